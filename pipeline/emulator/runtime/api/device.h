// What every GPU that we imitate has in common.
#pragma once

#include "../base/gpus.h"

namespace kp::emulator {

constexpr int most_threads_per_block = 1024;
constexpr int most_block_depth = 64;
constexpr int most_grid_width = 0x7fffffff;
constexpr int most_grid_height = 65535;
constexpr size_t default_shared_limit = 48 << 10;

// What a multiprocessor keeps back for each block.
inline size_t reserved_bytes_of(const Gpu& gpu) { return gpu.sm >= 80 ? 1024 : 0; }

int current_device();

}  // namespace kp::emulator
