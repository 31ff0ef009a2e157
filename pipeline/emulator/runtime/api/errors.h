// How a call of the runtime fails.
//
// The toolkit's header declares every function in this folder, so a wrong signature doesn't compile.
#pragma once

#include <cuda_runtime_api.h>

#include <mutex>

#include "../base/findings.h"

// With --default-stream per-thread, the header gives some functions other names.
#define KP_PER_THREAD_NAME(name, suffix) extern "C" decltype(name) name##_##suffix __attribute__((alias(#name)))

namespace kp::emulator {

// Held during a launch, and for any change to allocations or modules.
using DeviceLock = std::unique_lock<std::recursive_mutex>;
DeviceLock lock_device();

// A call that is refused, after which the device works as before.
cudaError_t refuse(cudaError_t error, const char* pattern, ...) KP_PRINTF(2);
// A bug in a kernel, or something that we lack. In the tuner every later call fails too, as on a GPU.
cudaError_t record(const Fault& fault);
// Throws, because host code often answers an error with exit(), which would take Python with it.
cudaError_t raise(const Fault& fault);
cudaError_t sticky_error();
void forget_errors();

// Holds the lock, and raises any `Fault`.
template <class Body>
cudaError_t on_device(Body body) try {
  DeviceLock lock = lock_device();
  return body();
} catch (const Fault& fault) {
  return raise(fault);
}

}  // namespace kp::emulator
