#include "background.h"

#include <string.h>

#include <algorithm>

#include "access.h"

namespace kp::emulator {
namespace {

void change_owners(Span span, Use use, int change, Pc pc) {
  if (!span.region || !span.region->is_shared) return;
  AsyncOwners& owners = span.region->owners;
  if (owners.counts.empty()) {
    owners.counts.resize(span.region->size / AsyncOwners::word_bytes + 1);
    owners.pcs.resize(owners.counts.size());
  }
  uint32_t step = change * (use == Use::writing ? AsyncOwners::writer : AsyncOwners::reader);
  span.for_each_word([step, counts = owners.counts.data()](size_t word) { counts[word] += step; });
  if (change > 0) span.for_each_word([pc, pcs = owners.pcs.data()](size_t word) { pcs[word] = pc; });
  owners.spans += change;
}

void reduce_into(Access& access, int lane, Span to, const char* data, const Reduction& reduction) {
  size_t step = reduction.type.width() / 8;
  access.check_update(lane, to);
  for (size_t offset = 0; offset < to.bytes; offset += step) {
    uint64_t old = 0;
    uint64_t value = 0;
    memcpy(&old, to.data + offset, step);
    memcpy(&value, data + offset, step);
    uint64_t result = reduction.combine(reduction.type, old, value, 0);
    memcpy(to.data + offset, &result, step);
  }
}

void land(Warp& warp, int lane, const SmallCopy& copy) {
  take_back(copy.to, Use::writing);
  Access(warp, Space::shared, Manner::copying, copy.pc).write(lane, copy.to, copy.data);
}

void land(Warp& warp, int lane, const BulkCopy& copy) {
  Access access(warp, Space::global, copy.reduction.combine ? Manner::strong : Manner::copying, copy.pc);
  for (Span from : copy.borrowed) {
    take_back(from, Use::reading);
    Access(warp, Space::shared, Manner::plain, copy.pc).read(lane, from);
  }
  const char* data = copy.data.data();
  for (Span to : copy.to) {
    if (copy.reduction.combine) {
      reduce_into(access, lane, to, data, copy.reduction);
    } else {
      access.write(lane, to, data);
    }
    data += to.bytes;
  }
}

template <class Copy>
void land_before(Warp& warp, int lane, CopyQueue<Copy>& queue, uint64_t serial) {
  auto copy = queue.pending.begin();
  for (; copy != queue.pending.end() && copy->serial < serial; ++copy) land(warp, lane, *copy);
  queue.pending.erase(queue.pending.begin(), copy);
}

}  // namespace

void Background::clear() {
  // Threads that exit have landed their copies.
  if (std::exchange(has_copies, false)) {
    for (auto& queue : small) queue.group_ends.clear();
    for (auto& queue : bulk) queue.group_ends.clear();
  }
  proxy_fence.lanes = 0;
  has_fenced_products = false;
  started_products = finished_products = 0;
  product_group_ends.clear();
  owners.clear();
}

void lend(Span span, Use use, Pc pc) { change_owners(span, use, 1, pc); }
void take_back(Span span, Use use) { change_owners(span, use, -1, 0); }

void land_small_copies(Warp& warp, int lane, uint64_t serial) {
  land_before(warp, lane, warp.background.small[lane], serial);
}
void land_bulk_copies(Warp& warp, int lane, uint64_t serial) {
  land_before(warp, lane, warp.background.bulk[lane], serial);
}

void finish_copies(Warp& warp, Lanes lanes) {
  if (!warp.background.has_copies) return;
  constexpr uint64_t all = ~0ull;
  for (int lane : each(lanes)) {
    land_small_copies(warp, lane, all);
    land_bulk_copies(warp, lane, all);
  }
}

void check_accumulators(Warp& warp, Lanes lanes) {
  const Annotation& annotation = warp.program.annotations[warp.pc];
  if (annotation.opcode == "wgmma") return;
  Background& background = warp.background;
  uint32_t latest = 0;
  for (size_t index = annotation.written; index < annotation.registers.size(); ++index) {
    latest = std::max(latest, background.owners[annotation.registers[index]]);
  }
  // Compilers copy accumulators freely, and ptxas takes those copies out again.
  if (annotation.opcode != "mov" && latest > background.finished_products) {
    int lane = first_of(lanes);
    Pc started = warp.block.warpgroups[warp.index / warps_per_group].products[latest - 1].pc;
    fault(Error::missing_wait, "missing wait: %s uses an accumulator, which a wgmma still owns%s%s",
          warp.thread(lane).c_str(), end_line(warp.thread(lane) + " uses it", warp.location(lane)).c_str(),
          end_line("the wgmma starts", warp.program.location(started)).c_str());
  }
  for (size_t index = 0; index < annotation.written; ++index) background.owners[annotation.registers[index]] = latest;
}

}  // namespace kp::emulator
