// Barriers of a warp, a block and a cluster, and fences.
#include "../machine/proxy.h"
#include "semantics.h"

namespace kp::emulator::synchronization {
namespace {

Action decode_warp_barrier(Statement& statement) {
  statement.ignore({"sync"});
  statement.meets(Meeting::members, statement.reg(0));
  return [](Warp& warp, Lanes) {
    if (warp.is_last_of_meeting) synchronize_lanes(warp, warp.partners);
  };
}

Action decode_cluster_barrier(Statement& statement) {
  bool is_relaxed = statement.take("relaxed");
  statement.ignore({"aligned", "release", "acquire"});
  if (statement.take("arrive")) {
    return [=](Warp& warp, Lanes lanes) { warp.block.cluster.barrier.arrive(warp, lanes, is_relaxed); };
  }
  statement.ignore({"wait"});
  return [](Warp& warp, Lanes lanes) { warp.block.cluster.barrier.wait(warp, lanes); };
}

Action decode_block_barrier(Statement& statement) {
  bool is_aligned = statement.take("aligned") || statement.opcode == "bar";
  bool waits = !statement.take("arrive");
  Tally tally = Tally(statement.choose({"popc", "and", "or"}) + 1);
  statement.ignore({"cta", "sync", "red", "u32", "pred"});
  bool has_tally = tally != Tally::none;
  size_t first = has_tally ? 1 : 0;
  size_t end = statement.operands.size() - first;
  Register result = has_tally ? statement.reg(0) : sink_register;
  Register number = statement.reg(first);
  Register count = first + 1 < end ? statement.reg(first + 1) : zero_register;
  Predicate vote = has_tally ? statement.predicate(end) : Predicate();
  bool is_syncthreads = is_aligned && count == zero_register && number == zero_register;
  statement.meets(Meeting::barrier);
  return [=](Warp& warp, Lanes lanes) {
    int lane = first_of(lanes);
    uint32_t chosen = warp[number][lane];
    if (chosen >= barrier_count) warp.forbid(lane, "uses barrier %u, where a block has 16", chosen);
    Barrier& barrier = warp.block.barriers[chosen];
    Lanes votes = has_tally ? lanes & warp.where(vote.reg, vote.negated) : 0;
    barrier.arrive({&warp, lanes, warp.pc, waits, is_syncthreads, tally, result}, int32_t(warp[count][lane]), votes);
  };
}

Action decode_fence(Statement& statement) {
  // Of the other paths to memory, only the async proxy's to shared memory is checked.
  if (statement.has("proxy") || statement.has("mbarrier_init")) {
    bool is_checked = !statement.take_starting("async").empty() && !statement.has("global");
    bool releases = is_checked && statement.has("release");
    statement.modifiers.clear();
    return [=](Warp& warp, Lanes lanes) {
      if (is_checked) fence_async_proxy(warp, lanes);
      if (releases) fence(warp, lanes, Scope::device);
    };
  }
  statement.take_starting("sync_restrict::");
  return [scope = Semantics(statement).scope](Warp& warp, Lanes lanes) { fence(warp, lanes, scope); };
}

}  // namespace
}  // namespace kp::emulator::synchronization

kp::emulator::Action kp::emulator::decode_synchronization(Statement& statement) {
  using namespace synchronization;
  if (statement.opcode == "fence" || statement.opcode == "membar") return decode_fence(statement);
  if (statement.opcode != "bar" && statement.opcode != "barrier") return {};
  if (statement.take("warp")) return decode_warp_barrier(statement);
  if (statement.take("cluster")) return decode_cluster_barrier(statement);
  return decode_block_barrier(statement);
}
