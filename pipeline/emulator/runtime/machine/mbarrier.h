// A barrier in shared memory, which counts arrivals and the bytes of copies. Its state is opaque, so we keep it apart.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "background.h"

namespace kp::emulator {

struct Block;

class Mbarrier {
 public:
  static constexpr int largest_count = (1 << 20) - 1;  // of arrivals, and of bytes

  Mbarrier(Block& block, Span location, int count);  // `location` may have held one before

  // Returns the token that a wait takes.
  uint64_t arrive(int count, const View& view);
  int pending() { return catch_up(), pending_; }
  bool would_complete(int count) { return pending() == count && !pending_bytes_; }
  void drop(int count) { expected_ -= count; }
  void expect_arrivals(int count);
  void expect_bytes(int64_t bytes);
  void complete_bytes(int64_t bytes);

  // These land when somebody waits.
  void add_copy(AsyncWork copy, const View& view = {});
  void add_arrival_after_copies(Warp& warp, int lane);

  // Whether the phase with this parity is over. If so, `view` has all that came before its end.
  bool test(int parity);
  // How many phases have ended since it was last asked.
  int take_ended_phases() { return std::exchange(ended_phases_, 0); }
  const View& view() const { return complete_; }

  static int parity_of(uint64_t token) { return token & 1; }
  static int pending_count_of(uint64_t token) { return token >> 1; }
  std::string describe() const;

  Epoch initialized = {};

 private:
  // A bulk copy, or with `warp` an arrival that follows one thread's cp.asyncs.
  struct Work {
    AsyncWork copy;
    View view;
    Warp* warp = nullptr;
    int lane = 0;
    uint64_t serial = 0;
  };

  void catch_up();
  void land_until_phase_ends();
  void land(Work& work);
  void end_phase_if_complete();

  Block* block_;
  int actor_;
  int expected_;
  int pending_;
  int64_t pending_bytes_ = 0;
  int parity_ = 0;
  int ended_phases_ = 0;
  std::vector<Work> work_;
  int queued_arrivals_ = 0;
  View gathering_;
  View complete_;
};

// The mbarrier that a lane names, in its own block or another. It must have been initialised.
struct FoundMbarrier {
  Mbarrier& barrier;
  Span location;
  Block& owner;
};
FoundMbarrier find_mbarrier(Warp& warp, int lane, Space space, uint64_t address);
void initialize_mbarrier(Warp& warp, int lane, Space space, uint64_t address, int count);
void invalidate_mbarrier(FoundMbarrier found);

}  // namespace kp::emulator
