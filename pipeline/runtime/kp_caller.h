// How Python calls an op. It is the same for every op, and runs the code that the op's C function runs.
#pragma once

#include <limits.h>
#include <stdint.h>

#include "kp_abi.h"
#include "kp_dlpack.h"

#pragma GCC visibility push(hidden)
namespace kp {

// A dtype as one number, which has the bytes of the struct.
inline int64_t dtype_number(DLDataType dtype) {
  return dtype.code | dtype.bits << CHAR_BIT | int64_t(dtype.lanes) << 2 * CHAR_BIT;
}

inline DLDataType numbered_dtype(int64_t number) {
  return {uint8_t(number), uint8_t(number >> CHAR_BIT), uint16_t(number >> 2 * CHAR_BIT)};
}

// One parameter. The arguments come first, then the dtypes that are passed by keyword, and then the results.
struct Slot {
  void* items;  // one item or a list's, as the C function has them. Null if it is absent, or is to be made
  int64_t count;
};

struct Shape {
  int64_t sizes[max_rank];
  int rank;
  bool is_reordered;
  int order[max_rank];  // if so, of its dimensions in memory, from the outermost
};

// What a call needs from the caller's framework. Neither method throws.
class Caller {
 public:
  enum class Then { go_on, wait, give_up };

  // New tensors with no gaps for a slot, one for each shape. Null if that fails.
  virtual DLTensor* make(int slot, const Shape* shapes, int64_t count, int64_t dtype) = 0;
  // Comes just before the launch. `wait` asks that the stream's work be finished before the call returns.
  virtual Then prepare() = 0;
};

// Returns what the C function would.
using Function = int(const Slot* slots, void* stream, Caller* caller);

}  // namespace kp
#pragma GCC visibility pop
