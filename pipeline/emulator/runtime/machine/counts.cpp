#include "counts.h"

#include <algorithm>
#include <tuple>

#include "../base/text.h"

namespace kp::emulator {
namespace {

constexpr size_t sector_bytes = 32;
constexpr size_t bank_bytes = 4;
constexpr char unit_separator = '\x1f';  // no path has one

}  // namespace

Request::~Request() {
  count_sectors();
  count_conflicts();
}

// An allocation starts on a sector, so offsets serve as addresses, and are the same on every machine.
void Request::add_global(Span span, bool reads, bool writes) {
  if (reads) counts_.bytes_read += span.bytes;
  if (writes) counts_.bytes_written += span.bytes;
  Range range = {span.region, span.offset(), span.offset() + span.bytes};
  bool goes_on = !ranges_.empty() && ranges_.back().region == range.region && ranges_.back().end == range.start;
  if (goes_on) {
    ranges_.back().end = range.end;
  } else {
    ranges_.reserve(warp_size);
    ranges_.push_back(range);
  }
}

// One pass serves 128 bytes. So 8-byte accesses go by half-warps, and 16-byte ones by quarters.
void Request::add_shared(int lane, uint32_t address, size_t bytes) {
  if (pattern_ != Pattern::by_lane) return;
  int words_each = std::max<int>(bytes / bank_bytes, 1);
  int phase = lane / (banks / words_each);
  if (std::exchange(phase_, phase) != phase) count_conflicts();
  for (int index = 0; index < words_each; ++index) {
    uint32_t word = address / bank_bytes + index;
    uint32_t bank = 1u << word % banks;
    bool is_bank_busy = std::exchange(busy_banks_, busy_banks_ | bank) & bank;
    // Lanes that want the same word share it.
    if (is_bank_busy && std::find(words_, words_ + word_count_, word) != words_ + word_count_) continue;
    words_[word_count_++] = word;
  }
}

void Request::count_sectors() {
  std::sort(ranges_.begin(), ranges_.end(),
            [](const Range& a, const Range& b) { return std::tie(a.region, a.start) < std::tie(b.region, b.start); });
  size_t distinct_bytes = 0;
  const Region* region = nullptr;
  size_t covered = 0;  // the end of what has been counted in `region`
  for (const Range& range : ranges_) {
    if (std::exchange(region, range.region) != range.region) covered = 0;
    if (range.end <= covered) continue;
    distinct_bytes += range.end - std::max(range.start, covered);
    size_t first_new = std::max(range.start / sector_bytes, round_up(covered, sector_bytes) / sector_bytes);
    counts_.sectors_fetched += round_up(range.end, sector_bytes) / sector_bytes - first_new;
    covered = range.end;
  }
  counts_.sectors_needed += round_up(distinct_bytes, sector_bytes) / sector_bytes;
}

// Different words of one bank take a pass each.
void Request::count_conflicts() {
  if (word_count_ > count_of(busy_banks_)) {
    int passes[banks] = {};
    for (int index = 0; index < word_count_; ++index) ++passes[words_[index] % banks];
    counts_.bank_conflicts += *std::max_element(passes, passes + banks) - 1;
  }
  word_count_ = busy_banks_ = 0;
}

[[gnu::cold]] std::vector<std::string> describe_counts(const Program& program, const std::vector<Counts>& counts,
                                                       int launch) {
  std::vector<std::string> lines;
  for (Pc pc = 0; pc < counts.size(); ++pc) {
    const Counts& own = counts[pc];
    if (!own.instructions) continue;
    std::string line =
        format("%d%c%s%c%lu %lu %lu %lu %lu %lu %lu %lu", launch, unit_separator,
               std::string(program.kernel->name).c_str(), unit_separator, own.instructions, own.lanes, own.bytes_read,
               own.bytes_written, own.sectors_fetched, own.sectors_needed, own.bank_conflicts, own.local_bytes);
    for (const SourceLocation* location = program.annotations[pc].location; location; location = location->caller) {
      line += format("%c%s:%lu", unit_separator, std::string(location->file).c_str(), location->line);
    }
    lines.push_back(line);
  }
  return lines;
}

}  // namespace kp::emulator
