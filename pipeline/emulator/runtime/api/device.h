// The GPU that we imitate.
#pragma once

#include <stddef.h>

namespace kp::emulator {

constexpr int most_threads_per_block = 1024;
constexpr int most_block_depth = 64;
constexpr int most_grid_width = 0x7fffffff;
constexpr int most_grid_height = 65535;
constexpr int most_threads_per_multiprocessor = 2048;
constexpr int most_blocks_per_multiprocessor = 32;
constexpr int registers_per_multiprocessor = 65536;
constexpr int first_sm_with_clusters = 90;
constexpr size_t default_shared_limit = 48 << 10;

// The compute capability for this thread's calls. Each op of a package may have its own.
int& imitated_sm();
int current_device();
size_t largest_shared(int sm);

}  // namespace kp::emulator
