// A block's numbered barriers, and a cluster's one. Threads that have exited are not waited for.
#pragma once

#include <vector>

#include "../ptx/program.h"
#include "vector_clock.h"

namespace kp::emulator {

struct Block;
struct Cluster;

constexpr int barrier_count = 16;
constexpr int whole_block = 0;

// What __syncthreads_count and its kin give.
enum class Tally { none, count, all, any };

struct Arrival {
  Warp* warp;
  Lanes lanes;
  Pc pc;
  bool waits;
  bool is_syncthreads;  // then all threads must be at this very instruction
  Tally tally;
  Register result;
};

class Barrier {
 public:
  // The lanes have met the rest of their warp. `threads` is how many the barrier is for, or `whole_block`.
  void arrive(const Arrival& arrival, int threads, Lanes votes);
  void release_if_complete(Block& block);
  void reset();

 private:
  void require_one_location(const Arrival& arrival) const;
  void look_for_skippers(Block& block) const;
  void order_memory(Block& block) const;
  int result_of(Tally tally) const;

  std::vector<Arrival> arrivals_;
  int warps_ = 0;
  int expected_threads_ = whole_block;
  int voters_ = 0;
  int votes_ = 0;
  View view_;
};

class ClusterBarrier {
 public:
  void arrive(Warp& warp, Lanes lanes, bool is_relaxed);
  void wait(Warp& warp, Lanes lanes);
  void release_if_complete(Cluster& cluster);

 private:
  bool has_arrivals_ = false;
  View gathering_;
  View complete_;
};

}  // namespace kp::emulator
