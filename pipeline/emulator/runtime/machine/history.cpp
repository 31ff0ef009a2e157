#include "history.h"

#include <stdlib.h>
#include <string.h>

#include <algorithm>
#include <utility>

#include "../base/findings.h"
#include "regions.h"

namespace kp::emulator {
namespace {

constexpr size_t most_epochs = size_t(1) << (32 - lane_bits);

[[noreturn]] void lack_memory() { fault(Error::unsupported, "a race check of this size, for lack of memory"); }

}  // namespace

template <class Visit>
void History::for_each_slot(Visit visit) {
  for (auto& slots : stamps_) {
    for (Stamp*& stamps : slots) {
      if (stamps) visit(stamps);
    }
  }
}

History::~History() { for_each_slot(free); }

void History::clear() {
  if (epochs_.size() == 1) return;
  for_each_slot([&](Stamp* stamps) { memset(stamps, 0, granules_ * sizeof(Stamp)); });
  epochs_.resize(1);
  epochs_in_use_ = 0;
  search(0);
}

Stamp* History::new_stamps(size_t count) {
  void* stamps = calloc(count, sizeof(Stamp));
  if (!stamps) lack_memory();
  prefer_huge_pages(stamps, count * sizeof(Stamp));
  return static_cast<Stamp*>(stamps);
}

void History::refine(size_t multiple, size_t region_bytes) {
  int shift = std::min(shift_, __builtin_ctzll(multiple));
  size_t count = (region_bytes >> shift) + 1;
  for_each_slot([&](Stamp*& stamps) {
    Stamp* finer = new_stamps(count);
    for (size_t index = 0; index < count; ++index) {
      if (Stamp stamp = stamps[index >> (shift_ - shift)]) finer[index] = stamp;  // the rest stay untouched pages
    }
    free(std::exchange(stamps, finer));
  });
  granules_ = count;
  shift_ = shift;
}

Stamp History::add(const Epoch& epoch) {
  if (memcmp(&epoch, &epochs_.back(), sizeof epoch)) {
    // Seldom enough that going through all the stamps costs little for each epoch.
    constexpr size_t least_room = 1024;
    constexpr size_t granules_per_epoch = 4;
    size_t room = least_room + granules_ / granules_per_epoch + 2 * epochs_in_use_;
    if (epochs_.size() >= std::min(room, most_epochs)) drop_unused_epochs();
    epochs_.push_back(epoch);
  }
  return (epochs_.size() - 1) << lane_bits;
}

[[gnu::noinline]] void History::drop_unused_epochs() {
  std::vector<Stamp> renumbered(epochs_.size());
  for_each_slot([&](const Stamp* stamps) {
    for (size_t index = 0; index < granules_; ++index) renumbered[stamps[index] >> lane_bits] = 1;
  });
  renumbered[0] = 0;
  epochs_in_use_ = 1;
  for (size_t index = 1; index < epochs_.size(); ++index) {
    if (!renumbered[index]) continue;
    renumbered[index] = epochs_in_use_ << lane_bits;
    epochs_[epochs_in_use_++] = epochs_[index];
  }
  epochs_.resize(epochs_in_use_);
  for_each_slot([&](Stamp* stamps) {
    for (size_t index = 0; index < granules_; ++index) {
      if (Stamp stamp = stamps[index]) stamps[index] = renumbered[stamp >> lane_bits] | stamp % warp_size;
    }
  });
  search(0);
  if (epochs_in_use_ > most_epochs / 2) lack_memory();
}

void History::search(Tick tick) {
  auto is_earlier = [&](const Epoch& epoch) { return epoch.tick < tick; };
  searched_tick_ = tick;
  searched_stamp_ = (std::partition_point(epochs_.begin() + 1, epochs_.end(), is_earlier) - epochs_.begin())
                    << lane_bits;
}

}  // namespace kp::emulator
