#include "proxy.h"

#include <algorithm>

#include "ordering.h"

namespace kp::emulator {
namespace {

bool is_fenced(const VectorClock& clock, const Epoch& write) { return clock.covers_marked(write, proxy_fenced_bit); }

// CUTLASS has no fence between cp.async and a product.
bool needs_fence(const Program& program, const Epoch& write) {
  if (write.actor >= first_tensor_core) return false;
  std::string_view opcode = program.annotations[write.pc].opcode;
  return opcode != "cp" && opcode != "mbarrier";
}

// When all threads fence after their barrier, each does so for its own writes, and the starter waits for none of them.
bool is_fenced_too_late(const Warp& warp, int lane, Lanes starters, const Epoch& write) {
  const ProxyFence& fence = warp.background.proxy_fence;
  bool is_of_warp = write.block == warp.block.id && write.actor == warp.index;
  if (!is_of_warp || !includes(fence.lanes & ~starters, write.lane) || is_fenced(fence.known_before, write))
    return false;
  Epoch fencing = write;
  fencing.tick = fence.tick;
  Tick synchronized = std::max({warp.block.synchronized_at, warp.synchronized_at, last_met(warp, lane, write.lane)});
  return fence.tick >= synchronized && !warp.views[lane].seen.covers(fencing);
}

[[noreturn]] [[gnu::cold]] void report(const Access& access, int lane, Span span, const Epoch& write) {
  const Warp& warp = access.warp();
  std::string author = warp.block.author_of(write);
  fault(Error::missing_proxy_fence,
        "missing proxy fence: %s reads %zu bytes at offset %zu of %s, which %s wrote. Each writer needs "
        "fence.proxy.async after its writes, and before the barrier%s%s",
        warp.program.annotations[warp.pc].starts->any, span.bytes, span.offset(), span.region->name.c_str(),
        author.c_str(), end_line(warp.thread(lane) + " starts it", warp.location(lane)).c_str(),
        end_line(author + " wrote it", warp.program.location(write.pc)).c_str());
}

}  // namespace

void fence_async_proxy(Warp& warp, Lanes lanes) {
  if (!options.check_races) return;
  VectorClock known_before = known(warp, lanes).seen;
  learn(warp, lanes, {shown(warp, lanes).seen.marked(proxy_fenced_bit)});
  warp.background.proxy_fence = {lanes, now, known_before};
}

void require_proxy_fence(const Access& access, int lane, Lanes starters, Span span) {
  if (!options.check_races || !span.region) return;
  const Warp& warp = access.warp();
  const History& history = span.region->history;
  size_t end = (span.offset() + span.bytes) >> history.shift();
  for (int strength = 0; strength < History::strength_count; ++strength) {
    const Stamp* writes = history.stamps(strength, History::write);
    Stamp previous = 0;
    for (size_t granule = span.offset() >> history.shift(); writes && granule < end; ++granule) {
      if (!writes[granule] || std::exchange(previous, writes[granule]) == writes[granule]) continue;
      Epoch write = history.epoch(writes[granule]);
      if (!needs_fence(warp.program, write)) continue;
      if (!is_fenced(warp.views[lane].seen, write) || is_fenced_too_late(warp, lane, starters, write)) {
        report(access, lane, span, write);
      }
    }
  }
}

}  // namespace kp::emulator
