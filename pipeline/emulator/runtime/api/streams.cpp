#include "streams.h"

#include <algorithm>

#include "device.h"
#include "stream_state.h"

using namespace kp::emulator;
using namespace kp::emulator::ordering;

namespace kp::emulator::ordering {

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

}  // namespace kp::emulator::ordering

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
