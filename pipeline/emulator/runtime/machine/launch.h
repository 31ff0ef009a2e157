// One run of a kernel. Clusters run one after another, and overlap only when one waits for a later one.
#pragma once

#include <optional>
#include <unordered_map>

#include "../base/gpus.h"
#include "block.h"
#include "counts.h"

namespace kp::emulator {

struct Shape {
  Triple grid;  // in blocks
  Triple block;
  Triple cluster;
  size_t dynamic_shared_bytes = 0;
  bool is_cooperative = false;
  bool shares_multiprocessor = false;  // known only for a kernel that uses tensor memory
};

// A launch, a copy or a memset of the same call, with the ticks that it began and ended at.
struct Work {
  Tick first;
  Tick last;
  std::string name;                  // as in "kernel 'scan'" or "a memset"
  const Program* program = nullptr;  // of a launch
};

// The earlier work that may still be running when this starts.
struct Concurrent {
  std::vector<Work> on_other_streams;
  // For a programmatic launch, until a thread's griddepcontrol.wait.
  std::vector<Work> overlapped;
  bool overlaps_caller = false;

  bool is_programmatic() const { return overlaps_caller || !overlapped.empty(); }
};

// Holds a copy or a memset against the accesses of work on other streams, and leaves its own epochs.
void record_transfer(Span span, bool writes, const std::string& name, const std::vector<Work>& on_other_streams);

// What the strong writes to one location have passed on.
struct Release {
  VectorClock for_device;
  VectorClock for_block;
  uint32_t block = 0;
};

// The clusters of a launch that have yet to start, by their numbers.
struct Unstarted {
  bool empty() const { return next == end && !spared; }
  uint64_t take() { return spared ? *std::exchange(spared, std::nullopt) : next++; }
  // For a running cluster that will do its work instead. On a GPU many start at once, so the second is spared.
  std::optional<uint64_t> cancel();

  uint64_t next = 0;
  uint64_t end = 0;
  std::optional<uint64_t> spared = {};
};

struct Launch {
  Launch(const Program& program, const Shape& shape, void* const* arguments);
  ~Launch();

  // Throws a `Fault` that names the kernel.
  void run();
  // Runs the first and the last cluster, each as far as it gets alone. It throws only for a stray access.
  // Returns whether both ran to their end.
  bool smoke_run();

  Triple clusters() const;
  std::string thread_name(int thread) const;
  // Whether a thread that made this store has gone past the barrier for good.
  bool lies_past_barrier(Pc store, Pc barrier);

  void made_progress() { has_progressed = true; }
  void note_spin(bool on_global_memory) {
    ++spins;
    if (options.is_smoke_run && on_global_memory) steps_left = 0;  // it may be waiting for a block that was skipped
    may_wait_for_later_block |= on_global_memory;
  }

  const Program& program;
  const Shape shape;
  Concurrent concurrent;
  Unstarted unstarted;
  const Tick started_at;
  Region* const parameters;
  Region* const workspace;  // for a cooperative launch's barrier
  std::unordered_map<const char*, Release> releases;
  std::vector<Counts> counts;      // for each instruction; empty unless the tuner has asked for them
  int64_t steps_left = INT64_MAX;  // instructions
  uint64_t nanoseconds = 0;        // what the clocks read. It is no estimate of anything

  // In the current round of turns.
  bool has_progressed = false;
  bool may_wait_for_later_block = false;
  uint64_t spins = 0;

 private:
  std::map<std::pair<Pc, Pc>, bool> stores_past_barriers_;
};

std::string text_of(Triple triple);

}  // namespace kp::emulator
