// CUDA's functions for streams, events and graphs.
#include <time.h>

#include "device.h"
#include "stream_state.h"

using namespace kp::emulator;
using namespace kp::emulator::ordering;

struct CUevent_st {
  int device = current_device();
  Clock after;
  bool is_captured = false;
  double milliseconds = 0;  // until it is recorded
};

// It stands for the executable graph too.
struct CUgraph_st {
  Tasks tasks;
  std::vector<Region*> scratch;
  int users = 1;
};

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  DeviceLock lock = lock_device();
  *stream = reinterpret_cast<cudaStream_t>(++state().last_handle);
  if (options.tuning) state().streams[*stream] = {current_device(), !(flags & cudaStreamNonBlocking)};
  return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, cudaStreamDefault); }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int) {
  return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  DeviceLock lock = lock_device();
  auto found = state().streams.find(stream);
  if (stream && found != state().streams.end()) found->second.is_destroyed = true;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return on_device([&] { return wait_for(stream, "cudaStreamSynchronize"), sticky_error(); });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return on_device([&] { return wait_for(stream, "cudaStreamQuery"), sticky_error(); });
}

cudaError_t cudaDeviceSynchronize() {
  return on_device([&] { return wait_for_device("cudaDeviceSynchronize"), sticky_error(); });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  return on_device([&] { return enqueue(stream, {"a host function", [=](const Concurrent&) { function(data); }}); });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return cudaEventCreate(event); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return on_device([&] {
    if (cudaError_t error = require_own(stream)) return error;
    if (cudaError_t error = require_device(event->device, "an event")) return error;
    timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    *event = {event->device, caught_up(stream), is_captured(stream), time.tv_sec * 1e3 + time.tv_nsec / 1e6};
    return cudaSuccess;
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  return on_device([&] {
    if (is_captured(stream) && !event->is_captured && event->milliseconds) {
      break_capture("it waits for an event from outside the graph");
    }
    stream_of(stream).is_captured |= event->is_captured && is_capturing();
    join(stream_of(stream).after, event->after);
    return cudaSuccess;
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return on_device([&] {
    if (event->is_captured) break_capture("it waits for an event on the host");
    wait_until(event->after);
    return sticky_error();
  });
}

cudaError_t cudaEventQuery(cudaEvent_t event) { return cudaEventSynchronize(event); }

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  *milliseconds = end->milliseconds - start->milliseconds;
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return on_device([&] {
    *status = is_captured(stream) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    return cudaSuccess;
  });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  return on_device([&] {
    if (state().capture || !options.tuning) fault(Error::unsupported, "this capture of a graph");
    state().capture = {stream};
    stream_of(stream).is_captured = true;
    return cudaSuccess;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t* graph) {
  DeviceLock lock = lock_device();
  if (!state().capture) return refuse(cudaErrorIllegalState, "no capture has begun");
  Capture capture = *std::exchange(state().capture, std::nullopt);
  for (auto& [handle, stream] : state().streams) stream.is_captured = false;
  *graph = new CUgraph_st{capture.tasks, capture.scratch};
  if (capture.broken_by.empty()) return cudaSuccess;
  cudaGraphDestroy(std::exchange(*graph, nullptr));
  return refuse(cudaErrorStreamCaptureInvalidated, "%s", capture.broken_by.c_str());
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long) {
  ++graph->users;
  *executable = reinterpret_cast<cudaGraphExec_t>(graph);
  return cudaSuccess;
}

// Its tasks run in the order of their capture, which is one that the graph allows.
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) try {
  DeviceLock lock = lock_device();
  for (Task task : reinterpret_cast<cudaGraph_t>(executable)->tasks) {
    task.is_programmatic = false;
    if (cudaError_t error = enqueue(stream, task)) return error;
  }
  return cudaSuccess;
} catch (const Fault& fault) {
  return record(fault);
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  DeviceLock lock = lock_device();
  if (--graph->users) return cudaSuccess;
  for (Region* region : graph->scratch) disown(region);
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return cudaGraphDestroy(reinterpret_cast<cudaGraph_t>(executable));
}

KP_PER_THREAD_NAME(cudaStreamSynchronize, ptsz);
KP_PER_THREAD_NAME(cudaStreamQuery, ptsz);
KP_PER_THREAD_NAME(cudaStreamWaitEvent, ptsz);
KP_PER_THREAD_NAME(cudaStreamIsCapturing, ptsz);
KP_PER_THREAD_NAME(cudaStreamBeginCapture, ptsz);
KP_PER_THREAD_NAME(cudaStreamEndCapture, ptsz);
KP_PER_THREAD_NAME(cudaGraphLaunch, ptsz);
KP_PER_THREAD_NAME(cudaLaunchHostFunc, ptsz);
KP_PER_THREAD_NAME(cudaEventRecord, ptsz);
