// What is known of each stream. streams.cpp judges work by it, and CUDA's calls in stream_calls.cpp change it.
#pragma once

#include <optional>

#include "streams.h"

namespace kp::emulator::ordering {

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

State& state();
Stream& stream_of(cudaStream_t handle);
Clock& caught_up(cudaStream_t handle);
void join(Clock& clock, const Clock& other);
void wait_until(const Clock& clock);
cudaError_t require_device(int device, const char* what);
cudaError_t require_own(cudaStream_t stream);
bool is_capturing();

}  // namespace kp::emulator::ordering
