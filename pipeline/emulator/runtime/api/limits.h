// What a GPU would refuse to launch, and how many blocks it would hold at once.
#pragma once

#include "../machine/launch.h"
#include "errors.h"

namespace kp::emulator {

// Sets the runtime's last error, if there is one.
cudaError_t check_limits(const Program& program, const Shape& shape);

int most_threads(const Function& kernel, const Gpu& gpu);
size_t dynamic_shared_limit(const Program& program);
int blocks_per_multiprocessor(const Program& program, int threads, size_t dynamic_shared_bytes, const Gpu& gpu);

}  // namespace kp::emulator
