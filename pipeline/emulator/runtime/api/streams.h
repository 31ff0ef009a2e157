// Work runs as soon as it is enqueued, unless a graph captures it. Streams keep track of the order that CUDA promises,
// so that work which relies on more is found.
#pragma once

#include <functional>

#include "../machine/launch.h"
#include "errors.h"

namespace kp::emulator {

// A launch, a copy or a memset.
struct Task {
  std::string name;  // as in `Work`
  std::function<void(const Concurrent&)> run;
  const Program* program = nullptr;
  bool is_programmatic = false;  // it may start before the kernel ahead of it has ended
};

// These throw a `Fault`.
cudaError_t enqueue(cudaStream_t stream, Task task);
void free_in_order(cudaStream_t stream, Region* region);

// The memory belongs to the current device. With a stream, it exists only from this point in that stream's order.
void own(Region* region, const cudaStream_t* stream = nullptr);
void disown(Region* region);

// These go around an op's method, when it is watched.
extern "C" void kp_emulator_enter(cudaStream_t stream);
extern "C" void kp_emulator_leave();
bool is_in_call();

// The host waits. `caller` is the runtime's function, for messages.
void wait_for(cudaStream_t stream, const char* caller);
void wait_for_device(const char* caller);

// What a capture has gathered.
using Tasks = std::vector<Task>;
bool is_captured(cudaStream_t stream);
// For what no graph can hold. Any capture fails when it ends, and until then the call goes on as an ordinary one.
void break_capture(const std::string& cause);

}  // namespace kp::emulator
