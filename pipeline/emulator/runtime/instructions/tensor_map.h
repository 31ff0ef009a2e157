// What we keep in a CUtensorMap, whose contents are the driver's own business.
#pragma once

#include <stdint.h>

#include <vector>

#include "../base/numbers.h"

namespace kp::emulator {

constexpr uint32_t chunk_bytes = 16;

// Within each row of `width` bytes in shared memory, each atom is moved by the number of its line.
struct Swizzle {
  uint32_t operator()(uint32_t address) const {
    constexpr uint32_t line_bytes = 128;
    return address ^ (address / line_bytes * atom & (width - 1));
  }

  uint8_t width = chunk_bytes;  // so that nothing moves
  uint8_t atom = chunk_bytes;
};

struct TensorMap {
  static constexpr uint16_t valid = 0x6d74;
  static constexpr int most_dimensions = 5;
  static constexpr int alignment = 64;

  // In shared memory, sixteen narrow elements may be padded to a chunk.
  uint32_t bytes_per_chunk() const { return is_padded ? 2 * type->bits : chunk_bytes; }

  uint16_t magic;
  uint8_t rank;
  Swizzle swizzle;
  bool fills_with_nan;
  bool rounds_to_tf32;
  bool is_padded;
  uint64_t unused;  // CUTLASS clears a bit of this word, to work around a fault in some drivers
  uint64_t address;
  const Type* type;
  // The innermost dimension is first. Strides are in bytes.
  uint64_t sizes[most_dimensions];
  uint64_t strides[most_dimensions];
  uint16_t box[most_dimensions];
};

static_assert(sizeof(TensorMap) <= 128);

// A piece of a box. Those of its elements that lie outside the tensor are left out of `bytes`.
struct BoxChunk {
  uint32_t shared_address;
  uint64_t global_address;
  uint32_t bytes;
};

// Adds to `chunks`, after those that lie at `shared_address` already. A box starts on a whole chunk.
void add_box(const TensorMap& map, const int32_t* corner, uint32_t shared_address, std::vector<BoxChunk>& chunks);

}  // namespace kp::emulator
