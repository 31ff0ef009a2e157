#include "regions.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <list>
#include <map>

#include "../base/findings.h"

namespace kp::emulator {
namespace {

constexpr size_t usual_margin = 16 << 20;
// An index that has overflowed 32 bits lands this far before a tensor of doubles.
constexpr size_t margin_of_smoke_run = size_t(1) << 34;
constexpr size_t borrowed_margin = 1024;  // anything may lie beside a caller's tensor, so it is small
constexpr size_t largest_allocation = size_t(1) << 36;
constexpr size_t largest_of_smoke_run = size_t(1) << 40;

// By the end of the margin after each. Never destroyed, since other libraries free memory while the process exits.
std::map<uint64_t, Region*>& allocations() {
  static auto* regions = new std::map<uint64_t, Region*>;
  return *regions;
}

thread_local std::list<Region> borrowed;

char* map_pages(size_t bytes, int protection) {
  void* address = mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return address == MAP_FAILED ? nullptr : static_cast<char*>(address);
}

Region* allocate_zeros(size_t bytes, const std::string& name) {
  size_t margin = options.is_smoke_run ? margin_of_smoke_run : usual_margin;
  char* mapping = bytes <= (options.is_smoke_run ? largest_of_smoke_run : largest_allocation)
                      ? map_pages(bytes + 2 * margin, PROT_NONE)
                      : nullptr;
  if (!mapping || mprotect(mapping + margin, bytes, PROT_READ | PROT_WRITE)) return nullptr;
  Region* region = new Region;
  region->name = name;
  region->data = mapping + margin;
  region->start = uint64_t(region->data);
  region->size = bytes;
  region->margin = margin;
  return allocations()[region->start + bytes + margin] = region;
}

constexpr size_t flags_per_word = 64;

// Calls `visit` with the index of each word that has flags for these bytes, and with the mask of those.
template <class Visit>
void for_each_mask(size_t offset, size_t bytes, Visit visit) {
  for (size_t end = offset + bytes; offset < end;) {
    size_t count = std::min(end - offset, flags_per_word - offset % flags_per_word);
    visit(offset / flags_per_word, low_bits(~0ull, count) << offset % flags_per_word, count);
    offset += count;
  }
}

// Leaves no pages behind, but keeps the addresses. Linux can since 5.7.
bool move_pages([[maybe_unused]] char* from, [[maybe_unused]] char* to, [[maybe_unused]] size_t bytes) {
#ifdef MREMAP_DONTUNMAP
  return mremap(from, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP, to) == to;
#else
  return false;
#endif
}

}  // namespace

void prefer_huge_pages(void* data, size_t bytes) {
  constexpr size_t least_bytes = 4 << 20;
  if (bytes < least_bytes) return;
  size_t into_page = uint64_t(data) % getpagesize();
  madvise(static_cast<char*>(data) - into_page, bytes + into_page, MADV_HUGEPAGE);
}

void Region::forget_contents() {
  memset(data, nan_byte, size);
  history.clear();
  if (owners.spans) owners = {};
  if (!options.tuning) return;
  unwritten.assign(size / flags_per_word + 1, ~0ull);
  unwritten_bytes = size;
}

void Region::mark_written(size_t offset, size_t bytes) {
  if (!unwritten_bytes) return;
  for_each_mask(offset, bytes, [&](size_t index, uint64_t mask, size_t count) {
    uint64_t found = unwritten[index] & mask;
    if (!found) return;
    unwritten_bytes -= found == mask ? count : __builtin_popcountll(found);
    unwritten[index] ^= found;
  });
}

bool Region::has_unwritten(size_t offset, size_t bytes) const {
  if (!unwritten_bytes) return false;
  uint64_t found = 0;
  for_each_mask(offset, bytes, [&](size_t index, uint64_t mask, size_t) { found |= unwritten[index] & mask; });
  return found;
}

Region* allocate(size_t bytes, const std::string& name) {
  Region* region = allocate_zeros(bytes, name);
  if (!region || options.is_smoke_run) return region;
  prefer_huge_pages(region->data, bytes);
  region->forget_contents();
  return region;
}

Region* allocate_variable(size_t bytes, const std::string& name) {
  Region* region = allocate_zeros(bytes, name);
  if (!region) fault(Error::unsupported, "%s, for lack of memory", name.c_str());
  region->is_variable = true;
  return region;
}

void release(Region* region) {
  size_t margin = region->margin;
  allocations().erase(region->start + region->size + margin);
  if (uint64_t(region->data) != region->start) munmap(region->data, region->size);
  munmap(reinterpret_cast<void*>(region->start - margin), region->size + 2 * margin);
  delete region;
}

void keep_host_out(Region& region) {
  if (uint64_t(region.data) != region.start) return;
  char* elsewhere = map_pages(region.size, PROT_READ | PROT_WRITE);
  if (!elsewhere) return;
  size_t whole_pages = round_up(region.size, getpagesize());
  if (!options.is_smoke_run && !move_pages(region.data, elsewhere, whole_pages))
    memcpy(elsewhere, region.data, region.size);
  madvise(region.data, region.size, MADV_DONTNEED);
  mprotect(region.data, region.size, PROT_NONE);
  region.data = elsewhere;
}

Region& borrow(void* data, size_t bytes, const std::string& name) {
  Region& region = borrowed.emplace_back();
  region.name = name;
  region.data = static_cast<char*>(data);
  region.start = uint64_t(data);
  region.size = bytes;
  region.is_borrowed = true;
  return region;
}

void give_back(void* data) {
  borrowed.remove_if([&](const Region& region) { return region.data == data; });
}

void give_back_all() { borrowed.clear(); }

Region* find_region(uint64_t address, size_t bytes) {
  auto found = allocations().upper_bound(address);
  if (found != allocations().end() && address >= found->second->start - found->second->margin) return found->second;
  // Views may overlap, as when one tensor is both read and written.
  Region* best = nullptr;
  for (Region& region : borrowed) {
    if (region.holds(address, bytes) && (!best || best->read_only)) best = &region;
  }
  return best;
}

Region* find_borrowed_near(uint64_t address) {
  auto distance = [&](const Region& region) {
    return address < region.start ? region.start - address : address - std::min(address, region.start + region.size);
  };
  auto nearest = std::min_element(borrowed.begin(), borrowed.end(),
                                  [&](const Region& a, const Region& b) { return distance(a) < distance(b); });
  return nearest != borrowed.end() && distance(*nearest) < borrowed_margin ? &*nearest : nullptr;
}

void fill_unwritten(Span span, const void* reader, std::string (*describe)(Span, const void*), const void* context) {
  if (!span.region->has_unwritten(span.offset(), span.bytes)) return;
  std::vector<UnwrittenRead>& reads = findings.unwritten_reads;
  size_t number = 0;
  while (number < reads.size() && reads[number].reader != reader) ++number;
  if (number == reads.size()) reads.push_back({reader, describe(span, context)});

  bool is_chosen = options.filled_reader == every_reader || size_t(options.filled_reader) == number;
  for (size_t index = 0; index < span.bytes; ++index) {
    if (span.region->has_unwritten(span.offset() + index, 1)) span.data[index] = is_chosen ? options.filler : nan_byte;
  }
}

}  // namespace kp::emulator
