#include "background.h"

#include <string.h>

#include <algorithm>

#include "access.h"
#include "ordering.h"

namespace kp::emulator {
namespace {

void change_owners(Span span, Use use, int change, Pc pc) {
  // Only the race check can afford counts for a whole tensor.
  if (!span.region || !(span.region->is_shared || options.check_races)) return;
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

void free_sources(Warp& warp, int lane, AsyncWork& copy) {
  copy.take_back_sources();
  for (Span from : std::exchange(copy.from, {})) Access(warp, Space::shared, Manner::plain, copy.pc).read(lane, from);
}

void land(Warp& warp, int lane, AsyncWork& copy) {
  Access access(warp, Space::global, copy.reduction.combine ? Manner::strong : Manner::copying, copy.pc);
  free_sources(warp, lane, copy);
  const char* data = copy.data.data();
  for (Span to : copy.to) {
    if (copy.reduction.combine) {
      reduce_into(access, lane, to, data, copy.reduction);
    } else {
      take_back(to, Use::writing);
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
  if (!registers.writers.empty() || registers.has_fence) registers = {};
}

void AsyncWork::lend_source(Span span) {
  lend(span, Use::reading, pc);
  from.push_back(span);
}

// A reduction owns nothing, since others may reduce into the same bytes.
void AsyncWork::lend_target(Span span) {
  if (!reduction.combine) lend(span, Use::writing, pc);
  to.push_back(span);
}

void AsyncWork::take_back_sources() {
  for (Span span : from) take_back(span, Use::reading);
}

void RegistersInFlight::add(const Warp& warp, const std::vector<Register>& registers, bool stalls_users) {
  writers.push_back({warp.pc, ++now, stalls_users});
  owners.resize(warp.program.register_count);
  for (Register reg : registers) owners[reg] = writers.size();
}

void lend(Span span, Use use, Pc pc) { change_owners(span, use, 1, pc); }
void take_back(Span span, Use use) { change_owners(span, use, -1, 0); }

void land_small_copies(Warp& warp, int lane, uint64_t serial) {
  land_before(warp, lane, warp.background.small[lane], serial);
}
void land_bulk_copies(Warp& warp, int lane, uint64_t serial) {
  land_before(warp, lane, warp.background.bulk[lane], serial);
}

void free_bulk_sources(Warp& warp, int lane, uint64_t serial) {
  for (AsyncWork& copy : warp.background.bulk[lane].pending) {
    if (copy.serial < serial) free_sources(warp, lane, copy);
  }
}

void finish_copies(Warp& warp, Lanes lanes) {
  if (!warp.background.has_copies) return;
  constexpr uint64_t all = ~0ull;
  for (int lane : each(lanes)) {
    land_small_copies(warp, lane, all);
    land_bulk_copies(warp, lane, all);
  }
}

void check_registers(Warp& warp, Lanes lanes) {
  const std::vector<Annotation>& annotations = warp.program.annotations;
  const Annotation& annotation = annotations[warp.pc];
  RegistersInFlight& flight = warp.background.registers;
  const AsyncKind* kind = annotations[flight.writers.back().pc].starts;
  if (annotation.starts == kind) return;
  uint32_t latest = 0;
  for (size_t index = annotation.written; index < annotation.registers.size(); ++index) {
    latest = std::max(latest, flight.owners[annotation.registers[index]]);
  }
  // Compilers copy registers freely, and ptxas takes those copies out again.
  if (annotation.opcode != "mov" && latest > flight.finished) {
    const RegistersInFlight::Writer& writer = flight.writers[latest - 1];
    if (writer.stalls_users) return finish_tensor_loads(warp, latest);
    int lane = first_of(lanes);
    fault(Error::missing_wait, "missing wait: %s uses an accumulator, which %s still owns%s%s",
          warp.thread(lane).c_str(), kind->any, end_line(warp.thread(lane) + " uses it", warp.location(lane)).c_str(),
          warp.program.start_of_work(writer.pc).c_str());
  }
  for (size_t index = 0; index < annotation.written; ++index) flight.owners[annotation.registers[index]] = latest;
}

void finish_tensor_loads(Warp& warp, uint32_t count) {
  RegistersInFlight& flight = warp.background.registers;
  if (count <= flight.finished) return;
  flight.finished = count;
  learn(warp, all_lanes, finished_work(warp, all_lanes, Engine::tensor_load, flight.writers[count - 1].tick));
}

}  // namespace kp::emulator
