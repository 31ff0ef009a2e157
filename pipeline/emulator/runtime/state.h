// What the parts of the runtime share. Blocks run one after another, and their threads are fibers.
#pragma once

#include <stdint.h>

#include <mutex>
#include <string>

#include "kp_threads.h"

namespace kp::emulator {

// A wrong answer, such as a race. No real launch ends with this code.
constexpr cudaError_t wrong = cudaErrorUnknown;

// Set by the tuner, which owns all the memory that a kernel sees. A package's callers bring their own.
struct Options {
  bool strict = false;
  bool check_races = false;
  int sm = 80;
};
extern Options options;

// Held during a launch, and for any change to the allocations.
extern std::recursive_mutex device;

// cuda_api.cpp
cudaError_t fail(cudaError_t error, const std::string& cause);
constexpr size_t default_shared_limit = 48 << 10;
size_t largest_shared(int sm);
size_t dynamic_shared_limit(const void* kernel);  // 0 unless the kernel has asked for one

// threads.cpp. The clock ticks whenever threads are synchronised.
struct Moment {
  uint64_t clock : 52;
  uint64_t thread : 11;
  uint64_t atomic : 1;
};
enum Relation { ordered, other_thread, other_warp, other_block };

bool in_kernel();
Moment now();
Relation relation(Moment earlier);
bool in_this_block(Moment earlier);
bool in_this_launch(Moment earlier);
std::string thread_name(int thread);
// Ends the launch. In `cause`, the tuner turns each `place` into a file and line.
[[noreturn]] void fault(cudaError_t error, const std::string& cause);
std::string place(const void* code);

// memory.cpp
void* allocate(size_t bytes);
bool release(void* address);
bool fits_allocation(const void* address, size_t bytes);
void begin_launch(size_t dynamic_bytes, size_t shared_limit);
void settle_writes();

}  // namespace kp::emulator
