#include "barriers.h"

#include "launch.h"
#include "ordering.h"

namespace kp::emulator {
namespace {

std::string waiting_text(const Arrival& arrival, Folding folding = Folding::folded) {
  int lane = first_of(arrival.lanes);
  return arrival.warp->thread(lane) + " waits in __syncthreads" + arrival.warp->location(lane, arrival.pc, folding);
}

}  // namespace

void Barrier::reset() {
  arrivals_.clear();
  warps_ = voters_ = votes_ = 0;
  view_ = {};
}

void Barrier::require_one_location(const Arrival& arrival) const {
  if (arrivals_.empty()) return;
  const Arrival& first = arrivals_.front();
  if (first.pc == arrival.pc || !first.is_syncthreads || !arrival.is_syncthreads) return;
  fault(Error::divergent_barrier, "divergent barrier: %s, but %s", waiting_text(first).c_str(),
        waiting_text(arrival).c_str());
}

void Barrier::arrive(const Arrival& arrival, int threads, Lanes votes) {
  Warp& warp = *arrival.warp;
  require_one_location(arrival);
  int lane = first_of(arrival.lanes);
  if (threads % warp_size) warp.forbid(lane, "uses a barrier for %d threads, which is no multiple of 32", threads);
  if (!arrivals_.empty()) {
    auto count = [&](int given) { return given == whole_block ? int(warp.block.warps.size()) * warp_size : given; };
    if (count(threads) != count(expected_threads_)) {
      warp.forbid(lane, "uses a barrier for %d threads, while others use it for %d", count(threads),
                  count(expected_threads_));
    }
    if (arrival.tally != arrivals_.front().tally) warp.forbid(lane, "mixes a reducing barrier with another kind");
  }
  arrivals_.push_back(arrival);
  expected_threads_ = threads;
  voters_ += count_of(arrival.lanes);
  votes_ += count_of(votes);
  // A barrier of the whole block covers its threads' own accesses with a tick, which is much cheaper.
  view_.add(threads == whole_block ? known(warp, arrival.lanes) : shown(warp, arrival.lanes));
  if (arrival.waits) {
    warp.wait(arrival.lanes, threads == whole_block ? "waits in __syncthreads" : "waits at a named barrier");
  }
  if (!warp.is_last_of_meeting) return;
  ++warps_;
  release_if_complete(warp.block);
}

// In PTX, going around a barrier looks like an early `return`. So these are suspicions, for the tuner to look into.
void Barrier::look_for_skippers(Block& block) const {
  const Arrival& first = arrivals_.front();
  if (!options.tuning || !first.is_syncthreads || findings.has(Hazard::skipped_barrier)) return;
  for (auto& warp : block.warps) {
    for (int lane : each(warp->launched() & ~warp->live)) {
      bool skipped = block.launch.lies_past_barrier(warp->last_store[lane], first.pc);
      Hazard hazard = skipped ? Hazard::skipped_barrier : Hazard::early_exit;
      if (findings.has(hazard)) continue;
      // The tuner looks for a `return` in every file that this names.
      warp->notice(hazard, format("divergent barrier: %s, but %s skipped it",
                                  waiting_text(first, Folding::whole).c_str(), warp->thread(lane).c_str()));
    }
  }
}

void Barrier::order_memory(Block& block) const {
  View view = view_;
  if (expected_threads_ == whole_block) {
    block.synchronized_at = ++now;
    view.seen.forget(block.id);
  }
  for (const Arrival& arrival : arrivals_) {
    if (!arrival.waits) continue;
    Warp& warp = *arrival.warp;
    // What the barrier knows includes what each lane did, so that can go.
    if (warp.has_views) {
      for (int lane : each(arrival.lanes)) warp.views[lane] = view;
    }
    learn(warp, arrival.lanes, view);
  }
}

int Barrier::result_of(Tally tally) const {
  if (tally == Tally::count) return votes_;
  return tally == Tally::all ? votes_ == voters_ : votes_ > 0;
}

void Barrier::release_if_complete(Block& block) {
  if (warps_ == 0) return;
  bool is_complete =
      expected_threads_ == whole_block ? warps_ >= block.live_warps : warps_ * warp_size >= expected_threads_;
  if (!is_complete) return;
  if (block.has_exits) look_for_skippers(block);
  order_memory(block);
  for (const Arrival& arrival : arrivals_) {
    if (!arrival.waits) continue;
    arrival.warp->wake(arrival.lanes);
    if (arrival.tally == Tally::none) continue;
    for (int lane : each(arrival.lanes)) (*arrival.warp)[arrival.result][lane] = result_of(arrival.tally);
  }
  reset();
}

void ClusterBarrier::arrive(Warp& warp, Lanes lanes, bool is_relaxed) {
  if (Lanes again = lanes & warp.arrived_in_cluster)
    warp.forbid(first_of(again), "arrives twice at its cluster's barrier");
  has_arrivals_ = true;
  warp.arrived_in_cluster |= lanes;
  gathering_.add(is_relaxed ? fenced(warp, lanes) : shown(warp, lanes));
  release_if_complete(warp.block.cluster);
}

void ClusterBarrier::wait(Warp& warp, Lanes lanes) {
  Lanes early = lanes & warp.arrived_in_cluster;
  learn(warp, lanes & ~early, complete_);
  warp.waiting_for_cluster |= early;
  warp.wait(early, "waits for its cluster");
}

void ClusterBarrier::release_if_complete(Cluster& cluster) {
  if (!has_arrivals_) return;
  for (auto& block : cluster.blocks) {
    for (auto& warp : block->warps) {
      if (warp->live & ~warp->arrived_in_cluster) return;
    }
  }
  has_arrivals_ = false;
  complete_ = std::exchange(gathering_, {});
  for (auto& block : cluster.blocks) {
    for (auto& warp : block->warps) {
      Lanes waiting = std::exchange(warp->waiting_for_cluster, 0);
      warp->arrived_in_cluster = 0;
      warp->wake(waiting);
      learn(*warp, waiting, complete_);
    }
  }
}

}  // namespace kp::emulator
