#include "tensor_memory.h"

#include "access.h"

namespace kp::emulator {

void TensorMemory::start() {
  may_allocate = true;
  awaits_peer = false;
  allocated_ = paired_calls = 0;
  last_count_ = columns;
}

int TensorMemory::allocate(Warp& warp, int count) {
  if (!may_allocate) warp.forbid(0, "allocates tensor memory after tcgen05.relinquish_alloc_permit");
  if (count > last_count_)
    warp.notice_undefined(0, "allocates more columns of tensor memory than its block did before");
  if (!allocated_) {
    bytes_.resize(columns * column_bytes);
    region_.name = "tensor memory";
    region_.data = bytes_.data();
    region_.size = bytes_.size();
    region_.is_tensor_memory = true;
    region_.forget_contents();
  }
  for (int passed = 0; passed < columns; passed += count) {
    // Where another block may have come first, the address is not 0.
    int first = warp.launch.shape.shares_multiprocessor ? columns - count - passed : passed;
    if (allocated_ & units_of(first, count)) continue;
    allocated_ |= units_of(first, count);
    for (int unit : each(units_of(first, count))) allocated_at_[unit] = warp.pc;
    last_count_ = count;
    return first;
  }
  return -1;
}

void TensorMemory::free(Warp& warp, int first, int count) {
  if (first % fewest_columns || first + count > columns || units_of(first, count) & ~allocated_) {
    warp.forbid(0, "frees %d columns of tensor memory from column %d, which are not allocated", count, first);
  }
  // Whoever gets them next may write them at once.
  Access access(warp, Space::shared, Manner::whole_warp);
  for (int column = first; column < first + count; ++column) {
    access.check_start(0, at(warp, 0, 0, lanes, column), Effect::write);
  }
  allocated_ &= ~units_of(first, count);
}

void TensorMemory::require_all_freed(const Program& program) const {
  if (!allocated_) return;
  fault(Error::leaked_tensor_memory, "it exits with %d columns of tensor memory that need tcgen05.dealloc%s",
        count_of(allocated_) * fewest_columns,
        end_line("they are allocated", program.location(allocated_at_[first_of(allocated_)])).c_str());
}

Span TensorMemory::at(const Warp& warp, int thread, int first_lane, int lane_count, int column) {
  bool is_inside = column < columns && first_lane + lane_count <= lanes;
  if (!is_inside || !includes(allocated_, column / fewest_columns)) {
    fault(Error::illegal_address, "out of bounds: %s uses lane %d of column %d of tensor memory%s, which %s",
          warp.thread(thread).c_str(), first_lane, column, warp.location(thread).c_str(),
          is_inside ? "is not allocated" : "has 128 lanes and 512 columns");
  }
  return {&region_, &bytes_[column * column_bytes + first_lane * sizeof(uint32_t)], lane_count * sizeof(uint32_t)};
}

}  // namespace kp::emulator
