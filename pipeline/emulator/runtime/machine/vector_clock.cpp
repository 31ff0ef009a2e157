#include "vector_clock.h"

#include <algorithm>

namespace kp::emulator {
namespace {

// By block, then by actor, and then the latest first.
bool comes_before(const Fact& a, const Fact& b) {
  if (a.block != b.block) return a.block < b.block;
  if (a.actor != b.actor) return a.actor < b.actor;
  return a.tick > b.tick;
}

// Drops what a later fact says too.
void prune(std::vector<Fact>& sorted) {
  size_t kept = 0;
  constexpr uint32_t no_block = ~0u;
  Fact previous = {no_block};
  Tick whole_block = 0;
  Lanes covered = 0;
  for (Fact fact : sorted) {
    if (fact.block != previous.block) whole_block = 0;
    if (fact.block != previous.block || fact.actor != previous.actor) covered = 0;
    previous = fact;
    fact.lanes &= ~covered;
    if (!fact.lanes || fact.tick <= whole_block) continue;
    covered |= fact.lanes;
    if (fact.actor == every_actor) whole_block = fact.tick;
    sorted[kept++] = fact;
  }
  sorted.erase(sorted.begin() + kept, sorted.end());
}

bool are_equal(const Fact& a, const Fact& b) {
  return a.block == b.block && a.actor == b.actor && a.lanes == b.lanes && a.tick == b.tick;
}

}  // namespace

Tick now = 1;

VectorClock::VectorClock(std::initializer_list<Fact> sorted) {
  std::vector<Fact> facts = sorted;
  assign(facts);
}

void VectorClock::assign(std::vector<Fact>& facts) {
  prune(facts);
  // Keeping the old list lets lanes that know the same go on sharing it.
  if (facts_ && std::equal(facts.begin(), facts.end(), facts_->begin(), facts_->end(), are_equal)) return;
  facts_ = facts.empty() ? nullptr : std::make_shared<const std::vector<Fact>>(std::move(facts));
}

Lanes VectorClock::covered_lanes(const Epoch& epoch) const {
  if (!facts_) return 0;
  Lanes lanes = 0;
  auto is_of_earlier_block = [&](const Fact& fact) { return fact.block < epoch.block; };
  auto fact = std::partition_point(facts_->begin(), facts_->end(), is_of_earlier_block);
  for (; fact != facts_->end() && fact->block == epoch.block; ++fact) {
    bool is_about_it = fact->actor == every_actor || fact->actor == epoch.actor;
    if (is_about_it && epoch.tick < fact->tick) lanes |= fact->lanes;
  }
  return lanes && epoch.by_whole_warp ? all_lanes : lanes;
}

void VectorClock::add(const VectorClock& other) {
  if (other.empty() || is(other)) return;
  if (empty()) {
    facts_ = other.facts_;
    return;
  }
  std::vector<Fact> both(facts_->size() + other.facts_->size());
  std::merge(facts_->begin(), facts_->end(), other.facts_->begin(), other.facts_->end(), both.begin(), comes_before);
  assign(both);
}

void VectorClock::forget(uint32_t block) {
  if (empty()) return;
  std::vector<Fact> facts = *facts_;
  for (Fact& fact : facts) {
    if (fact.block == block) fact.lanes = 0;
  }
  assign(facts);
}

VectorClock VectorClock::marked(uint32_t bit) const {
  VectorClock clock;
  if (empty()) return clock;
  std::vector<Fact> facts = *facts_;
  for (Fact& fact : facts) {
    if (fact.block & bit) fact.lanes = 0;
    fact.block |= bit;
  }
  clock.assign(facts);
  return clock;
}

bool View::is(const View& other) const {
  return seen.is(other.seen) && fenced_for_block.is(other.fenced_for_block) &&
         fenced_for_device.is(other.fenced_for_device);
}

void View::add(const View& other) {
  seen.add(other.seen);
  fenced_for_block.add(other.fenced_for_block);
  fenced_for_device.add(other.fenced_for_device);
}

}  // namespace kp::emulator
