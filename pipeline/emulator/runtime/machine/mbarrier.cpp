#include "mbarrier.h"

#include <string.h>

#include "ordering.h"
#include "races.h"

namespace kp::emulator {
namespace {

constexpr size_t mbarrier_bytes = 8;
// What its own bytes hold for as long as it is one.
constexpr uint64_t valid_mbarrier = 0x7265697272616d6b;
constexpr int copy_engines = (1 << actor_bits) - first_copy_engine;  // as many as an epoch can tell apart

Span locate_mbarrier(Access& access, int lane, uint64_t address) {
  Span location = access.locate(lane, address, mbarrier_bytes, Effect::update);
  if (location.region && location.region->is_shared) return location;
  const Warp& warp = access.warp();
  fault(Error::illegal_address, "%s uses an mbarrier outside shared memory%s", warp.thread(lane).c_str(),
        warp.location(lane).c_str());
}

}  // namespace

Mbarrier::Mbarrier(Block& block, Span location, int count) : block_(&block), expected_(count), pending_(count) {
  auto replaced = block.mbarriers.find(location.data);
  bool is_new = replaced == block.mbarriers.end();
  actor_ = is_new ? first_copy_engine + block.mbarriers.size() % copy_engines : replaced->second.actor_;
}

// A phase can end with nobody waiting. So if the work in flight would end this one, what comes now is for the next.
void Mbarrier::catch_up() {
  if (pending_ - queued_arrivals_ <= 0) land_until_phase_ends();
}

uint64_t Mbarrier::arrive(int count, const View& view) {
  catch_up();
  uint64_t token = uint64_t(pending_) << 1 | parity_;
  gathering_.add(view);
  pending_ -= count;
  end_phase_if_complete();
  return token;
}

void Mbarrier::expect_arrivals(int count) {
  catch_up();
  pending_ += count;
}

void Mbarrier::expect_bytes(int64_t bytes) {
  catch_up();
  pending_bytes_ += bytes;
}

void Mbarrier::complete_bytes(int64_t bytes) {
  pending_bytes_ -= bytes;
  end_phase_if_complete();
}

void Mbarrier::end_phase_if_complete() {
  block_->launch.made_progress();
  if (pending_ != 0 || pending_bytes_ != 0) return;
  parity_ ^= 1;
  ++ended_phases_;
  pending_ = expected_;
  complete_ = gathering_;
}

void Mbarrier::add_copy(AsyncWork copy, const View& view) { work_.push_back({std::move(copy), view}); }

void Mbarrier::add_arrival_after_copies(Warp& warp, int lane) {
  ++queued_arrivals_;
  work_.push_back({{}, shown(warp, only(lane)), &warp, lane, warp.background.small[lane].started});
}

void Mbarrier::land(Work& work) {
  gathering_.add(work.view);
  if (work.warp) {
    // They land as that thread's own writes, so whoever waits here learns a little more than it should.
    land_small_copies(*work.warp, work.lane, work.serial);
    gathering_.add(shown(*work.warp, only(work.lane)));
    --queued_arrivals_;
    --pending_;
    return end_phase_if_complete();
  }
  AsyncWork& copy = work.copy;
  copy.take_back_sources();
  const char* data = copy.data.data();
  for (Span to : copy.to) {
    take_back(to, Use::writing);
    memcpy(to.data, data, to.bytes);
    to.region->mark_written(to.offset(), to.bytes);
    data += to.bytes;
  }
  record_epoch(copy.to, Effect::write, *block_, actor_, copy.pc);
  gathering_.add(work_of(*block_, actor_));
  complete_bytes(copy.data.size() - copy.padding_bytes);
}

void Mbarrier::land_until_phase_ends() {
  int parity = parity_;
  auto work = work_.begin();
  for (; work != work_.end() && parity_ == parity; ++work) land(*work);
  work_.erase(work_.begin(), work);
}

bool Mbarrier::test(int parity) {
  if (parity_ == parity) catch_up();
  return parity_ != parity;
}

std::string Mbarrier::describe() const {
  int64_t bytes = pending_bytes_;
  for (const Work& work : work_) bytes -= work.copy.data.size() - work.copy.padding_bytes;
  return format("phase %d lacks %d of %d arrivals and %ld bytes", parity_, pending_ - queued_arrivals_, expected_,
                bytes);
}

FoundMbarrier find_mbarrier(Warp& warp, int lane, Space space, uint64_t address) {
  Access access(warp, space);
  Span location = locate_mbarrier(access, lane, address);
  Block& owner = *warp.block.owner_of(location.region->start);
  auto found = owner.mbarriers.find(location.data);
  if (found == owner.mbarriers.end() || memcmp(location.data, &valid_mbarrier, mbarrier_bytes)) {
    fault(Error::uninitialized_mbarrier, "an mbarrier is used %s: %s",
          found == owner.mbarriers.end() ? "before its init" : "after it was invalidated or overwritten",
          access.describe(lane, location, Effect::update).c_str());
  }
  if (options.check_races && !warp.views[lane].seen.covers_marked(found->second.initialized, init_only_bit)) {
    require_order(access, {lane, location}, Effect::read);
  }
  return {found->second, location, owner};
}

void initialize_mbarrier(Warp& warp, int lane, Space space, uint64_t address, int count) {
  Access access(warp, space);
  Span location = locate_mbarrier(access, lane, address);
  if (count < 1 || count > Mbarrier::largest_count) warp.forbid(lane, "gives an mbarrier a count of %d", count);
  Block& block = warp.block;
  if (block.owner_of(location.region->start) != &block) warp.forbid(lane, "initialises an mbarrier of another block");
  access.write(lane, location, &valid_mbarrier);
  Mbarrier barrier(block, location, count);
  barrier.initialized = access.epoch(*location.region);
  barrier.initialized.lane = lane;
  block.mbarriers.insert_or_assign(location.data, barrier);
}

void invalidate_mbarrier(FoundMbarrier found) { memset(found.location.data, nan_byte, mbarrier_bytes); }

}  // namespace kp::emulator
