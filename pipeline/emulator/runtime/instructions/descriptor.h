// A matrix in shared memory, as wgmma and tcgen05 describe it. It is made of atoms of 8 lines, and a line is as long as
// the swizzle is wide.
#pragma once

#include "matrices.h"
#include "tensor_map.h"

namespace kp::emulator {

struct BitField {
  uint32_t in(uint64_t word) const { return low_bits(word >> position, length); }
  int position;
  int length = 1;
};

class Descriptor {
 public:
  // Its lines run along k, unless it `is_transposed`.
  Descriptor(uint64_t bits, bool is_transposed);

  // Gives `rows` rows from `first_row` on, each along k. `read` copies the chunks at some offsets in a block's window.
  template <class Read>
  Packed gather(Type type, int first_row, int rows, int k, Read read) const {
    Packed lines = is_transposed_ ? Packed(type, k, rows) : Packed(type, rows, k);
    int first_line = is_transposed_ ? 0 : first_row;
    int first_byte = is_transposed_ ? first_row * type.bits / CHAR_BIT : 0;
    std::vector<uint32_t> offsets;
    for (int line = 0; line < lines.rows; ++line) {
      for (int byte = 0; byte < lines.row_bytes; byte += chunk_bytes) {
        offsets.push_back(offset_of(first_line + line, first_byte + byte));
      }
    }
    read(offsets, lines.row(0));
    return is_transposed_ ? lines.transposed() : lines;
  }

  const Swizzle& swizzle() const { return swizzle_; }

 private:
  uint32_t offset_of(int line, uint32_t byte) const;

  bool is_transposed_;
  uint32_t start_;
  Swizzle swizzle_;
  // The bytes from one atom to the next.
  uint32_t across_lines_;
  uint32_t along_lines_;
  bool is_continued_;  // a line that passes its atom's end goes on at the address `along_lines_`
};

}  // namespace kp::emulator
