#include "access.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ordering.h"
#include "races.h"

namespace kp::emulator {
namespace {

constexpr size_t widest_access = 32;

const char* verb_of(Effect effect) {
  if (effect == Effect::read) return "reads";
  return effect == Effect::write ? "writes" : "atomically updates";
}

Space space_of(uint64_t generic_address) {
  uint64_t window = generic_address & window_mask;
  if (window == shared_window) return Space::shared;
  return window == local_window ? Space::local : Space::global;
}

// Where an overrun that a GPU forgives reads and writes instead.
Span stray_bytes(size_t bytes) {
  alignas(widest_access) static char spare[widest_access];
  memset(spare, nan_byte, sizeof spare);
  return {nullptr, spare, bytes};
}

bool is_host_memory(uint64_t address) {
  uint64_t page = address - address % getpagesize();
  return msync(reinterpret_cast<void*>(page), 1, MS_ASYNC) == 0;
}

// memcpy of a size that is known only at run time is a call, and this is the emulator's hottest path.
void copy_bytes(char* to, const void* from, size_t bytes) {
  switch (bytes) {
    case sizeof(uint16_t):
      memcpy(to, from, sizeof(uint16_t));
      break;
    case sizeof(uint32_t):
      memcpy(to, from, sizeof(uint32_t));
      break;
    case sizeof(__int128):
      memcpy(to, from, sizeof(__int128));
      break;
    default:
      memcpy(to, from, bytes);
  }
}

bool are_contiguous(const WarpRegister& addresses, size_t bytes) {
  if (addresses[warp_size - 1] - addresses[0] != (warp_size - 1) * bytes) return false;
  uint64_t expected = addresses[0];
  uint64_t differences = 0;
  KP_FOR_ALL_LANES(lane) {
    differences |= addresses[lane] ^ expected;
    expected += bytes;
  }
  return !differences;
}

// Nonzero in each half in which the count of some word is.
inline uint32_t owners_of(Span span) {
  uint32_t any = 0;
  span.for_each_word([&any, counts = span.region->owners.counts.data()](size_t word) { any |= counts[word]; });
  return any;
}

void overwrite(Span span, const void* value) {
  if (span.region) span.region->mark_written(span.offset(), span.bytes);
  copy_bytes(span.data, value, span.bytes);
}

}  // namespace

[[gnu::cold]] std::string Access::summarize(int lane, Span span, Effect effect) const {
  if (span.region->is_tensor_memory) {
    return format("%s %s column %zu of tensor memory", warp_.thread(lane).c_str(), verb_of(effect),
                  span.offset() / TensorMemory::column_bytes);
  }
  return format("%s %s %zu bytes at offset %td of %s", warp_.thread(lane).c_str(), verb_of(effect), span.bytes,
                ptrdiff_t(span.offset()), span.region->name.c_str());
}

[[gnu::cold]] std::string Access::describe(int lane, Span span, Effect effect) const {
  return summarize(lane, span, effect) + warp_.location(lane, pc_);
}

[[gnu::cold]] std::string Access::own_end(int lane, Effect effect) const {
  return end_line(format("%s %s it", warp_.thread(lane).c_str(), verb_of(effect)), warp_.location(lane, pc_));
}

Epoch Access::epoch(const Region& region) const {
  bool is_atomic = manner_ == Manner::strong || manner_ == Manner::observing;
  bool is_strong = is_atomic || (manner_ == Manner::volatile_data && !region.is_shared);
  return {now, uint64_t(warp_.index), 0, manner_ == Manner::whole_warp, is_strong, warp_.block.id, pc_};
}

Epoch Access::as_left(Epoch own) const {
  if (!engine_) return own;
  own.block |= engine_bit;
  own.actor = actor_of(*engine_, warp_.index);
  return own;
}

Request& Access::request() { return request_ ? *request_ : request_.emplace(warp_.launch.counts[pc_], pattern_); }

void Access::note_touch(int lane, Span span, Effect effect) {
  Region& region = *span.region;
  if (options.is_smoke_run) region.reach = std::max(region.reach, span.offset() + span.bytes);
  if (region.is_argument && warp_.launch.concurrent.overlaps_caller) check_early_access(lane, span, effect);
  if (pattern_ == Pattern::uncounted || &region == warp_.launch.parameters) return;
  if (region.is_shared) {
    request().add_shared(lane, region.start + span.offset(), span.bytes);
  } else {
    request().add_global(span, /*reads=*/effect != Effect::write, /*writes=*/effect != Effect::read);
  }
}

Span Access::locate_in_stack(int lane, uint64_t address, size_t bytes, Effect effect) {
  LocalPlace place = locate_local(warp_.stacks[lane], address, bytes);
  if (place.fit == Fit::inside && address % bytes == 0) return {nullptr, place.data, bytes};

  bool is_misaligned = place.fit == Fit::inside;
  Hazard hazard = is_misaligned ? Hazard::alignment : Hazard::overrun;
  if (place.fit == Fit::outside || !findings.has(hazard)) {
    std::string cause =
        format("%s: %s %s %zu bytes at offset %ld of a local array%s, which has %zu bytes",
               is_misaligned ? "misaligned access" : "out of bounds", warp_.thread(lane).c_str(), verb_of(effect),
               bytes, place.offset, warp_.location(lane, pc_).c_str(), place.array_bytes);
    if (place.fit == Fit::outside) throw Fault{Error::illegal_address, cause};
    warp_.notice(hazard, cause);
  }
  return place.data ? Span{nullptr, place.data, bytes} : stray_bytes(bytes);
}

Region& Access::find_shared(int lane, uint32_t address) {
  Block* owner = warp_.block.owner_of(address);
  Region* region = owner ? owner->shared_near(address) : nullptr;
  if (!region) {
    fault(Error::illegal_address, "out of bounds: %s uses the shared address %#x%s", warp_.thread(lane).c_str(),
          address, warp_.location(lane, pc_).c_str());
  }
  if (owner != &warp_.block && !owner->live_warps) {
    fault(Error::launch_failure, "%s uses %s of a block that has exited%s", warp_.thread(lane).c_str(),
          region->name.c_str(), warp_.location(lane, pc_).c_str());
  }
  return *region;
}

Region& Access::find_global(int lane, uint64_t address, size_t bytes) {
  if (Region* region = find_region(address, bytes)) return *region;
  if (Region* region = find_borrowed_near(address)) return *region;
  const char* what = "";
  if (is_host_memory(address)) what = options.tuning ? ", which is a host pointer" : ", which is in no tensor";
  fault(Error::illegal_address, "out of bounds: %s uses the address %#lx%s%s", warp_.thread(lane).c_str(), address,
        warp_.location(lane, pc_).c_str(), what);
}

[[gnu::cold]] Span Access::overrun(int lane, Region& region, uint64_t address, size_t bytes, Effect effect) {
  bool is_forgiven = region.is_variable && bytes <= widest_access;
  if (is_forgiven && findings.has(Hazard::overrun)) return stray_bytes(bytes);
  Span wanted = {&region, region.data + (address - region.start), bytes};
  std::string cause =
      format("out of bounds: %s, which has %zu bytes", describe(lane, wanted, effect).c_str(), region.size);
  if (!is_forgiven) throw Fault{Error::illegal_address, cause};
  warp_.notice(Hazard::overrun, cause);
  return stray_bytes(bytes);
}

[[gnu::cold]] void Access::misaligned(int lane, Span span, Effect effect, size_t alignment) {
  if ((span.region->start + span.offset()) % alignment) {
    fault(Error::misaligned_address, "misaligned access: %s, which needs %zu-byte alignment",
          describe(lane, span, effect).c_str(), alignment);
  }
  if (findings.has(Hazard::alignment)) return;
  warp_.notice(
      Hazard::alignment,
      format("misaligned access, depending on where ptxas puts each shared array: %s. Declare it with __align__(%zu)",
             describe(lane, span, effect).c_str(), alignment));
}

[[gnu::cold]] void Access::check_early_access(int lane, Span span, Effect effect) {
  if (!options.check_races || findings.has(Hazard::early_access) || follows_earlier_grids(warp_, lane)) return;
  warp_.notice(Hazard::early_access,
               format("%s before griddepcontrol.wait, while the caller's last kernel may still be using that tensor. "
                      "Call cudaGridDependencySynchronize() first%s",
                      summarize(lane, span, effect).c_str(), own_end(lane, effect).c_str()));
}

Span Access::locate(int lane, uint64_t address, size_t bytes, Effect effect, size_t alignment) {
  Space space = space_ == Space::generic ? space_of(address) : space_;
  if (space == Space::local) {
    if (pattern_ != Pattern::uncounted) request().add_local(bytes);
    return locate_in_stack(lane, address, bytes, effect);
  }

  bool is_shared = space == Space::shared;
  if (is_shared) address = uint32_t(address);
  Region*& region = is_shared ? last_shared_ : last_global_;
  if (!region || !region->holds(address, bytes)) {
    region = is_shared ? &find_shared(lane, address) : &find_global(lane, address, bytes);
    if (!region->holds(address, bytes)) return overrun(lane, *region, address, bytes, effect);
  }
  Span span = {region, region->data + (address - region->start), bytes};
  region->touched_at = warp_.launch.started_at;
  if (!alignment) alignment = bytes;
  bool is_surely_aligned = (address & (alignment - 1)) == 0 && alignment <= region->trusted_alignment;
  if (!is_surely_aligned) misaligned(lane, span, effect, alignment);
  if (effect != Effect::read && region->read_only) {
    fault(Error::changed_input, "a read-only input is changed: %s", describe(lane, span, effect).c_str());
  }
  note_touch(lane, span, effect);
  return span;
}

// Most instructions stay within one region and break no rule. Otherwise this fails, and the lanes go one by one.
bool Access::locate_all(Lanes lanes, const WarpRegister& addresses, size_t bytes, Effect effect, Footprint& footprint) {
  int first = first_of(lanes);
  Space space = space_ == Space::generic ? space_of(addresses[first]) : space_;
  if (space == Space::local) return false;
  bool is_shared = space == Space::shared;
  Region& region = is_shared ? find_shared(first, addresses[first]) : find_global(first, addresses[first], bytes);
  if (bytes > region.size || bytes > region.trusted_alignment || region.start & (bytes - 1)) return false;
  if (effect != Effect::read && region.read_only) return false;

  uint64_t start = region.start + (is_shared && space_ == Space::generic ? shared_window : 0);
  uint64_t last = region.size - bytes;
  uint64_t multiple = bytes;
  uint64_t outside = 0;  // in its top bit
  footprint.is_contiguous = lanes == all_lanes && are_contiguous(addresses, bytes);
  for (int lane : each(footprint.is_contiguous ? only(0) | only(warp_size - 1) : lanes)) {
    uint64_t offset = footprint.offsets[lane] = addresses[lane] - start;
    multiple |= offset;
    outside |= offset | (last - offset);
  }
  if (int64_t(outside) < 0 || multiple & (bytes - 1)) return false;
  footprint.region = &region;
  footprint.lanes = lanes;
  footprint.bytes = bytes;
  footprint.multiple = multiple;
  uint32_t owners = 0;
  for (int lane : each(region.owners.spans ? lanes : 0)) owners |= owners_of(footprint.of(lane));
  if (owners & rivals(effect)) return false;

  region.touched_at = warp_.launch.started_at;
  bool may_be_early = region.is_argument && warp_.launch.concurrent.overlaps_caller;
  if (footprint.is_contiguous && !may_be_early) {
    if (!is_shared) note_touch(first, footprint.whole(), effect);  // in shared memory, it has no bank conflict
  } else if (may_be_early || options.is_smoke_run || pattern_ != Pattern::uncounted) {
    for (int lane : each(lanes)) note_touch(lane, footprint.of(lane), effect);
  }
  return true;
}

const char* Access::load(Lanes lanes, const WarpRegister& addresses, size_t bytes, char* values) {
  Footprint footprint;
  if (!locate_all(lanes, addresses, bytes, Effect::read, footprint)) {
    for (int lane : each(lanes)) {
      copy_bytes(values + lane * bytes, read(lane, locate(lane, addresses[lane], bytes, Effect::read)), bytes);
    }
    return values;
  }
  const Region& region = *footprint.region;
  if (!region.read_only) {
    if (options.check_races) record_read(*this, footprint);
    if (region.unwritten_bytes) fill(footprint);
  }
  if (footprint.is_contiguous) return footprint.whole().data;
  for (int lane : each(lanes)) copy_bytes(values + lane * bytes, footprint.of(lane).data, bytes);
  return values;
}

void Access::store(Lanes lanes, const WarpRegister& addresses, size_t bytes, const char* values) {
  Footprint footprint;
  if (!locate_all(lanes, addresses, bytes, Effect::write, footprint)) {
    for (int lane : each(lanes))
      write(lane, locate(lane, addresses[lane], bytes, Effect::write), values + lane * bytes);
    return;
  }
  if (options.check_races) record_write(*this, footprint, values + first_of(lanes) * bytes);
  warp_.launch.made_progress();
  if (footprint.is_contiguous) {
    std::fill_n(warp_.last_store, warp_size, Pc(pc_));
    return overwrite(footprint.whole(), values);
  }
  for (int lane : each(lanes)) {
    warp_.last_store[lane] = pc_;
    overwrite(footprint.of(lane), values + lane * bytes);
  }
}

// The bits of a count of owners that rule this access out.
uint32_t Access::rivals(Effect effect) const {
  if (effect == Effect::read) return AsyncOwners::writers;
  return manner_ == Manner::copying ? AsyncOwners::readers : AsyncOwners::readers | AsyncOwners::writers;
}

void Access::check_owner(int lane, Span span, Effect effect) {
  if (owners_of(span) & rivals(effect)) report_owner(lane, span, effect);
}

[[gnu::cold]] void Access::report_owner(int lane, Span span, Effect effect) const {
  const AsyncOwners& owners = span.region->owners;
  size_t word = span.offset() / AsyncOwners::word_bytes;
  while (!(owners.counts[word] & rivals(effect))) ++word;
  Pc started = owners.pcs[word];
  fault(Error::missing_wait, "missing wait: %s, which %s still owns%s%s", summarize(lane, span, effect).c_str(),
        warp_.program.annotations[started].starts->any, own_end(lane, effect).c_str(),
        warp_.program.start_of_work(started).c_str());
}

void Access::fill(int lane, Span span) {
  struct Reader {
    const Access* access;
    int lane;
  } reader = {this, lane};
  auto describe = [](Span span, const void* context) {
    auto [access, lane] = *static_cast<const Reader*>(context);
    return access->warp_.block.title() + ": " + access->describe(lane, span, Effect::read);
  };
  fill_unwritten(span, &warp_.program.instructions[pc_], describe, &reader);
}

void Access::fill(const Footprint& footprint) {
  const Region& region = *footprint.region;
  if (footprint.is_contiguous && !region.has_unwritten(footprint.offset(0), footprint.whole().bytes)) return;
  for (int lane : each(footprint.lanes)) {
    if (region.has_unwritten(footprint.offset(lane), footprint.bytes)) fill(lane, footprint.of(lane));
  }
}

const char* Access::read(int lane, Span span) {
  Region* region = span.region;
  if (!region || region->read_only) return span.data;
  if (region->owners.spans) check_owner(lane, span, Effect::read);
  if (options.check_races) record_read(*this, {lane, span});
  if (region->unwritten_bytes) fill(lane, span);
  return span.data;
}

void Access::write(int lane, Span span, const void* value) {
  if (Region* region = span.region) {
    if (region->owners.spans) check_owner(lane, span, Effect::write);
    if (options.check_races) record_write(*this, {lane, span}, static_cast<const char*>(value));
    warp_.last_store[lane] = pc_;
    warp_.launch.made_progress();
  }
  overwrite(span, value);
}

void Access::check_update(int lane, Span span) {
  Region* region = span.region;
  if (!region) return;
  if (region->owners.spans) check_owner(lane, span, Effect::update);
  if (options.check_races) record_write(*this, {lane, span}, nullptr);
  if (region->unwritten_bytes) fill(lane, span);
  region->mark_written(span.offset(), span.bytes);
  warp_.last_store[lane] = pc_;
}

void Access::check_start(int lane, Span span, Effect effect) {
  Region* region = span.region;
  if (!region || region->read_only) return;
  if (region->owners.spans) check_owner(lane, span, effect);
  if (options.check_races) require_order(*this, {lane, span}, effect);
  if (effect == Effect::read && region->unwritten_bytes) fill(lane, span);
}

void Access::start_all(Lanes lanes, const WarpRegister& addresses, size_t bytes, Effect effect, Span* spans) {
  Footprint footprint;
  if (!locate_all(lanes, addresses, bytes, effect, footprint)) {
    for (int lane : each(lanes)) check_start(lane, spans[lane] = locate(lane, addresses[lane], bytes, effect), effect);
    return;
  }
  if (options.check_races) require_order(*this, footprint, effect);
  if (effect == Effect::read && footprint.region->unwritten_bytes) fill(footprint);
  for (int lane : each(lanes)) spans[lane] = footprint.of(lane);
}

}  // namespace kp::emulator
