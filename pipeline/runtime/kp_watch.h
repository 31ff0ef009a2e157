// Whether a winner has put any work on the device, so that the default may take a call that the winner refuses.
#pragma once

#include <cuda_runtime_api.h>

#pragma GCC visibility push(hidden)
namespace kp {

// How far this thread's candidate has come.
enum class Progress {
  nothing,    // it has tried to enqueue nothing
  refused,    // CUDA has refused all that it tried
  held_back,  // it went on regardless, and we dropped that work
  enqueued,   // it may have changed its arguments. Code that we don't watch is always here
};

inline thread_local Progress progress = Progress::enqueued;

// Whether CUDA says that it can't do what was asked, and so has not begun.
inline bool is_refusal(int error) {
  switch (error) {
    case cudaErrorInvalidValue:
    case cudaErrorInvalidConfiguration:
    case cudaErrorInvalidClusterSize:
    case cudaErrorLaunchOutOfResources:
    case cudaErrorCooperativeLaunchTooLarge:
    case cudaErrorMemoryAllocation:
      return true;
    default:
      return false;
  }
}

// The library's launches, copies and memsets are sent through here by pipeline/compile/watch.py.
template <class... Arguments>
cudaError_t watched(cudaError_t (*enqueue)(Arguments...), Arguments... arguments) {
  if (progress == Progress::enqueued) return enqueue(arguments...);

  // Few methods look for an error between two launches. The second must not run without the first.
  bool ignores_refusal = progress == Progress::refused && cudaPeekAtLastError() != cudaSuccess;
  if (ignores_refusal) progress = Progress::held_back;
  if (progress == Progress::held_back) return cudaErrorNotPermitted;

  progress = Progress::enqueued;  // beforehand, since the emulator throws from the middle of a kernel
  cudaError_t error = enqueue(arguments...);
  if (is_refusal(error)) progress = Progress::refused;
  return error;
}

}  // namespace kp
#pragma GCC visibility pop
