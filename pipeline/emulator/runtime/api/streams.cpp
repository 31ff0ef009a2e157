#include "streams.h"

#include <time.h>

#include <algorithm>
#include <optional>

#include "device.h"

using namespace kp::emulator;

namespace {

// All that is ever enqueued is numbered. A clock has, for each stream, the last number that something comes after.
using Serial = uint64_t;
using Clock = std::map<cudaStream_t, Serial>;

struct Point {
  cudaStream_t stream;
  Serial serial;
};

struct Enqueued {
  Serial serial;
  Work work;
};

struct Stream {
  int device = 0;
  bool is_blocking = true;  // it takes turns with the default stream
  bool is_destroyed = false;
  bool is_captured = false;
  Clock after = {};
  std::vector<Enqueued> unfinished = {};  // as far as the host knows
};

struct Owner {
  int device;
  std::optional<Point> exists_from;
};

struct Capture {
  cudaStream_t origin;
  Tasks tasks = {};
  std::vector<Region*> scratch = {};  // freed within the capture, and so the graph's own
  std::string broken_by = {};
};

// Never destroyed, since other libraries free memory while the process exits.
struct State {
  Serial serial = 0;
  Serial finished = 0;            // all up to this, when the host last waited for the whole device
  uintptr_t last_handle = 0x100;  // clear of CUDA's own
  std::map<cudaStream_t, Stream> streams = {{nullptr, {}}};
  Clock host;
  std::map<Region*, Owner> owners;
  std::optional<Point> call;  // where an op's call began in the caller's stream
  std::optional<Capture> capture;
};

State& state() {
  static auto* only = new State;
  return *only;
}

void join(Clock& clock, const Clock& other) {
  for (auto [stream, serial] : other) clock[stream] = std::max(clock[stream], serial);
}

bool follows(const Clock& clock, Point point) {
  auto found = clock.find(point.stream);
  return point.serial <= state().finished || (found != clock.end() && found->second >= point.serial);
}

// With one host thread, CUDA's two default streams are much the same.
cudaStream_t plain(cudaStream_t stream) {
  return stream == cudaStreamLegacy || stream == cudaStreamPerThread ? nullptr : stream;
}

// A package takes any handle, since its callers' streams are not ours.
Stream& stream_of(cudaStream_t handle) {
  auto found = state().streams.find(options.tuning ? plain(handle) : nullptr);
  if (found == state().streams.end() || found->second.is_destroyed) {
    fault(Error::launch_failure, "a stream is used that was destroyed, or never made");
  }
  return found->second;
}

const char* name_of(cudaStream_t stream) {
  if (!plain(stream)) return "the default stream";
  return state().call && stream == state().call->stream ? "the caller's stream" : "a stream of its own";
}

// All that the next thing in this stream comes after.
Clock& caught_up(cudaStream_t handle) {
  Stream& stream = stream_of(handle);
  join(stream.after, state().host);
  for (auto& [other_handle, other] : state().streams) {
    bool takes_turns = stream.is_blocking && other.is_blocking && (!plain(handle) || !other_handle);
    if (takes_turns) join(stream.after, other.after);
  }
  return stream.after;
}

Point advance(cudaStream_t stream) { return {plain(stream), caught_up(stream)[plain(stream)] = ++state().serial}; }

void wait_until(const Clock& clock) {
  join(state().host, clock);
  for (auto& [handle, stream] : state().streams) {
    std::vector<Enqueued>& left = stream.unfinished;
    if (!left.empty() && follows(state().host, {handle, left.back().serial})) left.clear();
  }
}

std::vector<Work> not_before(const Clock& clock) {
  std::vector<Work> found;
  for (auto& [handle, stream] : state().streams) {
    auto earlier = stream.unfinished.rbegin();
    for (; earlier != stream.unfinished.rend() && !follows(clock, {handle, earlier->serial}); ++earlier) {
      found.push_back(earlier->work);
    }
  }
  return found;
}

Concurrent concurrent_with(cudaStream_t handle, const Task& task) {
  Concurrent concurrent;
  concurrent.on_other_streams = not_before(caught_up(handle));
  if (!task.is_programmatic) return concurrent;
  const std::vector<Enqueued>& ahead = stream_of(handle).unfinished;
  const std::optional<Point>& call = state().call;
  if (ahead.empty()) {
    concurrent.overlaps_caller = call && call->stream == handle && !follows(state().host, *call);
  } else if (ahead.back().work.program) {
    concurrent.overlapped = {ahead.back().work};
  }
  return concurrent;
}

void require_ready(const Work& work, cudaStream_t stream) {
  for (auto& [region, owner] : state().owners) {
    if (region->touched_at < work.first) continue;
    const char* names[] = {work.name.c_str(), region->name.c_str()};
    if (owner.device != current_device()) {
      fault(Error::illegal_address, "%s on device %d uses %s, which is on device %d", names[0], current_device(),
            names[1], owner.device);
    }
    const Clock& clock = stream_of(stream).after;
    if (region->is_argument && state().call && !follows(clock, *state().call)) {
      fault(Error::unordered_stream,
            "%s uses %s on %s, which does not wait for the caller's. Pass `stream`, or wait for an event of it",
            names[0], names[1], name_of(stream));
    }
    if (owner.exists_from && !follows(clock, *owner.exists_from)) {
      fault(Error::unordered_stream, "%s uses %s on %s, which does not wait for its allocation on %s", names[0],
            names[1], name_of(stream), name_of(owner.exists_from->stream));
    }
  }
}

void run(cudaStream_t stream, const Task& task) {
  if (!options.tuning) return task.run({});
  Concurrent concurrent = concurrent_with(stream, task);
  Point point = advance(stream);
  Work work = {++now, 0, task.name, task.program};
  task.run(concurrent);
  work.last = now;
  require_ready(work, stream);
  stream_of(stream).unfinished.push_back({point.serial, work});
}

cudaError_t require_device(int device, const char* what) {
  if (device == current_device()) return cudaSuccess;
  return refuse(cudaErrorInvalidResourceHandle, "%s of device %d is used on device %d", what, device, current_device());
}

cudaError_t require_own(cudaStream_t stream) {
  return options.tuning && plain(stream) ? require_device(stream_of(stream).device, "a stream") : cudaSuccess;
}

bool is_capturing() { return state().capture && state().capture->broken_by.empty(); }

}  // namespace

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

cudaError_t kp::emulator::enqueue(cudaStream_t stream, Task task) {
  if (cudaError_t error = require_own(stream)) return error;
  if (is_captured(stream)) {
    advance(stream);
    state().capture->tasks.push_back(std::move(task));
    return cudaSuccess;
  }
  break_capture(format("%s is on %s, and would be left out", task.name.c_str(), name_of(stream)));
  run(stream, task);
  return cudaSuccess;
}

void kp::emulator::own(Region* region, const cudaStream_t* stream) {
  if (!options.tuning) return;
  Owner& owner = state().owners[region] = {current_device(), {}};
  if (!stream) return;
  if (!is_captured(*stream)) {
    owner.exists_from = advance(*stream);
    return;
  }
  enqueue(*stream, {"an allocation", [region](const Concurrent&) { region->forget_contents(); }});
}

void kp::emulator::disown(Region* region) {
  state().owners.erase(region);
  if (!region->is_borrowed) release(region);
}

void kp::emulator::free_in_order(cudaStream_t stream, Region* region) {
  if (is_captured(stream)) return state().capture->scratch.push_back(region);
  for (const Work& work : not_before(caught_up(stream))) {
    if (region->touched_at < work.first || region->touched_at > work.last) continue;
    fault(Error::unordered_stream, "%s is freed on %s, which does not wait for %s", region->name.c_str(),
          name_of(stream), work.name.c_str());
  }
  disown(region);
}

bool kp::emulator::is_in_call() { return state().call.has_value(); }

void kp::emulator::wait_for(cudaStream_t stream, const char* caller) {
  if (is_captured(stream)) break_capture(format("it waits for the device in %s", caller));
  wait_until(Clock(caught_up(stream)));
}

void kp::emulator::wait_for_device(const char* caller) {
  break_capture(format("it calls %s", caller));
  state().finished = state().serial;
  state().host.clear();
  std::map<cudaStream_t, Stream> kept;
  for (auto& [handle, stream] : state().streams) {
    if (!stream.is_destroyed) kept[handle] = {stream.device, stream.is_blocking};
  }
  state().streams = kept;
}

bool kp::emulator::is_captured(cudaStream_t stream) { return is_capturing() && stream_of(stream).is_captured; }

void kp::emulator::break_capture(const std::string& cause) {
  if (!is_capturing()) return;
  Capture& capture = *state().capture;
  capture.broken_by = cause;
  for (const Task& task : capture.tasks) task.run({});
}

extern "C" {

void kp_emulator_enter(cudaStream_t stream) {
  DeviceLock lock = lock_device();
  state().call = advance(stream);
  findings.launched.clear();
  findings.steps = 0;
  findings.is_whole = true;
}

void kp_emulator_leave() {
  DeviceLock lock = lock_device();
  std::vector<Work> left = not_before(caught_up(state().call->stream));
  state().call.reset();
  if (left.empty()) return;
  record({Error::unordered_stream,
          format("the caller's stream does not wait for %s, which is on another. Pass `stream`, or make it wait",
                 left.front().name.c_str())});
}

}  // extern "C"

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
