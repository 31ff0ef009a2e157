// From the host's names for kernels and variables to their PTX.
//
// nvcc's host code registers each fatbin, and then what is in it. The PTX for each fatbin is in a note: see
// pipeline/emulator/build.py. Kernels' names repeat between candidates, so they are looked up by module.
#pragma once

#include "../ptx/program.h"

namespace kp::emulator {

// These give null for what was never registered, and throw a `Fault` if it has no PTX.
Function* find_kernel(const void* host_function);
Region* find_symbol(const void* host_variable);

// All that the library with this address has registered.
std::vector<Function*> kernels_beside(const void* address);

// That of the library with this address. A worker has many, and what one has set must not serve another.
ThreadMemory& thread_memory_beside(const void* address);

// Each of the two devices has its own values of variables, and its own attributes of kernels.
void swap_devices();

}  // namespace kp::emulator
