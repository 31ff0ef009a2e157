// A block's tensor memory on Blackwell: 512 columns of 128 lanes, each a 32-bit word. We keep it column by column.
#pragma once

#include <memory>
#include <vector>

#include "../ptx/program.h"
#include "regions.h"

namespace kp::emulator {

struct TensorAddress {
  explicit TensorAddress(uint32_t bits) : lane(bits >> 16), column(uint16_t(bits)) {}
  int lane;
  int column;
};

class TensorMemory {
 public:
  static constexpr int lanes = 128;
  static constexpr int columns = 512;
  static constexpr int fewest_columns = 32;  // of an allocation
  static constexpr size_t column_bytes = lanes * sizeof(uint32_t);

  void start();
  // Gives the first column, or -1 if there is no room now.
  int allocate(Warp& warp, int count);
  void free(Warp& warp, int first, int count);
  void require_all_freed(const Program& program) const;

  // Some lanes of a column, which must be allocated. `thread` is the warp's lane that asks.
  Span at(const Warp& warp, int thread, int first_lane, int lane_count, int column);

  bool may_allocate = true;
  int paired_calls = 0;  // allocations and the like that it has begun together with its peer
  bool awaits_peer = false;

 private:
  static constexpr int units = columns / fewest_columns;
  static uint32_t units_of(int first, int count) {
    return low_bits(~0ull, count / fewest_columns) << first / fewest_columns;
  }

  uint32_t allocated_ = 0;  // a bit for each unit
  Pc allocated_at_[units];
  int last_count_ = columns;
  std::vector<char> bytes_;
  Region region_;
};

}  // namespace kp::emulator
