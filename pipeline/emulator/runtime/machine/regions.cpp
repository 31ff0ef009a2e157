#include "regions.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include <algorithm>
#include <list>
#include <map>

#include "../base/findings.h"

namespace kp::emulator {
namespace {

constexpr size_t usual_margin = 16 << 20;
// An index that has overflowed 32 bits lands this far before a tensor of doubles.
constexpr size_t margin_of_smoke_run = size_t(1) << 34;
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

}  // namespace

History::~History() { free(cells_); }

void History::refine(size_t multiple, size_t region_bytes) {
  int shift = std::min(shift_, __builtin_ctzll(multiple));
  size_t count = (region_bytes >> shift) + 1;
  Cell* finer = static_cast<Cell*>(calloc(count, sizeof(Cell)));
  if (!finer) fault(Error::unsupported, "a race check on %zu bytes, for lack of memory", region_bytes);
  for (size_t index = 0; cells_ && index < count; ++index) {
    const Cell& cell = cells_[index >> (shift_ - shift)];
    if (cell.write.tick || cell.read.tick) finer[index] = cell;  // the rest stay untouched pages
  }
  free(cells_);
  cells_ = finer;
  shift_ = shift;
}

void Region::forget_contents() {
  memset(data, nan_byte, size);
  new_since = ++now;
  if (owned_words) async_owners.clear();
  owned_words = 0;
  if (!options.tuning) return;
  unwritten.assign(size, 1);
  unwritten_bytes = size;
}

void Region::mark_written(size_t offset, size_t bytes) {
  if (!unwritten_bytes) return;
  uint8_t* flags = &unwritten[offset];
  for (size_t index = 0; index < bytes; ++index) unwritten_bytes -= flags[index];
  memset(flags, 0, bytes);
}

Region* allocate(size_t bytes, const std::string& name) {
  Region* region = allocate_zeros(bytes, name);
  if (region && !options.is_smoke_run) region->forget_contents();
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
  if (!options.is_smoke_run) memcpy(elsewhere, region.data, region.size);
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

void fill_unwritten(Span span, const void* reader, std::string (*describe)(Span, const void*), const void* context) {
  const uint8_t* flags = &span.region->unwritten[span.offset()];
  if (!memchr(flags, 1, span.bytes)) return;
  std::vector<UnwrittenRead>& reads = findings.unwritten_reads;
  size_t number = 0;
  while (number < reads.size() && reads[number].reader != reader) ++number;
  if (number == reads.size()) reads.push_back({reader, describe(span, context)});

  bool is_chosen = options.filled_reader == every_reader || size_t(options.filled_reader) == number;
  for (size_t index = 0; index < span.bytes; ++index) {
    if (flags[index]) span.data[index] = is_chosen ? options.filler : nan_byte;
  }
}

}  // namespace kp::emulator
