// The latest accesses to each granule of a region. Granules start large, and are split when a smaller access comes.
#pragma once

#include <vector>

#include "vector_clock.h"

namespace kp::emulator {

// An epoch in a word: its index in a history's table, above its lane. So the lanes of a warp share one entry.
// A later entry has no earlier tick, and 0 stands for no access.
using Stamp = uint32_t;
constexpr int lane_bits = 5;

class History {
 public:
  // Two readers will do: the latest, and one that it is not ordered after.
  enum Slot { write, read, other_read, slot_count };
  // Strong accesses have slots of their own, or one would hide a plain access from the next strong one.
  enum Strength { strong, plain, strength_count };

  History() = default;
  History(const History&) = delete;
  ~History();
  void clear();

  // Makes the granule divide `multiple`.
  void fit(size_t multiple, size_t region_bytes) {
    if (!granules_ || multiple & ((size_t(1) << shift_) - 1)) refine(multiple, region_bytes);
  }
  int shift() const { return shift_; }  // the logarithm of the granule

  // A stamp for each granule. Most regions never fill most slots, and for those this is null.
  Stamp* stamps(int strength, int slot) const { return stamps_[strength][slot]; }
  Stamp* stamps_to_fill(int strength, int slot) {
    Stamp*& stamps = stamps_[strength][slot];
    return stamps ? stamps : stamps = new_stamps(granules_);
  }

  // Gives lane 0's stamp. It may renumber all the others.
  Stamp add(const Epoch& epoch);
  Epoch epoch(Stamp stamp) const {
    Epoch epoch = epochs_[stamp >> lane_bits];
    epoch.lane = stamp % warp_size;
    return epoch;
  }
  // Every stamp below this one is from before `tick`.
  Stamp first_since(Tick tick) {
    if (tick != searched_tick_) search(tick);
    return searched_stamp_;
  }

 private:
  static Stamp* new_stamps(size_t count);
  template <class Visit>
  void for_each_slot(Visit visit);
  void refine(size_t multiple, size_t region_bytes);
  void drop_unused_epochs();
  void search(Tick tick);

  Stamp* stamps_[strength_count][slot_count] = {};
  size_t granules_ = 0;
  int shift_ = 4;
  std::vector<Epoch> epochs_ = {Epoch{}};
  size_t epochs_in_use_ = 0;  // when the others were last dropped
  Tick searched_tick_ = 0;
  Stamp searched_stamp_ = 1 << lane_bits;
};

}  // namespace kp::emulator
