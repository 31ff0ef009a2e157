// What a launch asks of the hardware, by NVIDIA's documented rules. These are counts, and say nothing of time.
#pragma once

#include <string>
#include <vector>

#include "../ptx/program.h"
#include "regions.h"

namespace kp::emulator {

// Of one instruction, over all the warps that ran it. pipeline/device/device.py has the same fields in this order.
struct Counts {
  uint64_t instructions = 0;  // one for each warp
  uint64_t lanes = 0;         // that were active in those
  uint64_t bytes_read = 0;    // in global memory, like the next three
  uint64_t bytes_written = 0;
  uint64_t sectors_fetched = 0;
  uint64_t sectors_needed = 0;
  uint64_t bank_conflicts = 0;  // passes over shared memory beyond the fewest that could do
  uint64_t local_bytes = 0;
};

enum class Pattern {
  uncounted,
  by_lane,  // each lane has an address of its own
  hidden,   // the hardware divides the work as it likes, so nothing is known of banks
};

// The memory that one warp touches with one instruction.
class Request {
 public:
  Request(Counts& counts, Pattern pattern) : counts_(counts), pattern_(pattern) {}
  ~Request();

  void add_global(Span span, bool reads, bool writes);
  void add_shared(int lane, uint32_t address, size_t bytes);  // once for each lane, in their order
  void add_local(size_t bytes) { counts_.local_bytes += bytes; }

 private:
  struct Range {
    const Region* region;
    size_t start;
    size_t end;
  };
  static constexpr int banks = 32;

  void count_sectors();
  void count_conflicts();

  Counts& counts_;
  Pattern pattern_;
  std::vector<Range> ranges_;

  // Of the lanes that one pass over shared memory could serve.
  int phase_ = 0;
  uint32_t words_[banks];
  int word_count_ = 0;
  uint32_t busy_banks_ = 0;
};

// A line for each instruction that ran: the launch's number, the kernel, the counts, and the places it was inlined in.
std::vector<std::string> describe_counts(const Program& program, const std::vector<Counts>& counts, int launch);

}  // namespace kp::emulator
