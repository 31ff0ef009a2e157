// What the matrix instructions have in common: how a matrix is spread over a warp, and how it lies in memory.
//
// One layout serves for all. A matrix is cut into tiles of 8 rows, which are numbered down the columns. Lane l has a
// piece of row l / 4 of each tile. For A and B the piece is one register, and a row runs along k. For an accumulator it
// is two elements.
#pragma once

#include <limits.h>

#include "../machine/warp.h"
#include "families.h"

namespace kp::emulator {

constexpr int tile_rows = 8;
constexpr int lanes_per_row = 4;

// A is m x k, B is k x n, and the accumulators are m x n.
struct MatrixShape {
  int m;
  int n;
  int k;
};
MatrixShape take_shape(Statement& statement);

// Elements as they lie in memory, row after row.
struct Packed {
  Packed(Type type, int rows, int columns)
      : type(type),
        rows(rows),
        columns(columns),
        row_bytes(columns * type.bits / CHAR_BIT),
        bytes(rows * row_bytes + sizeof(uint64_t)) {}  // any element can be moved as 64 bits

  char* row(int index) { return &bytes[index * row_bytes]; }
  const char* row(int index) const { return &bytes[index * row_bytes]; }
  Packed transposed() const;  // of elements that are whole bytes

  Type type;
  int rows;
  int columns;
  int row_bytes;
  std::vector<char> bytes;
};

enum class Role { factor, accumulator };

// Registers beyond those that the matrix needs are copies, as wmma has for float16.
Packed read_fragment(const Warp& warp, const std::vector<Register>& registers, Role role, Type type, int rows,
                     int columns);
void write_fragment(Warp& warp, const std::vector<Register>& registers, Role role, const Packed& matrix);

constexpr int sparsity = 2;  // a sparse A is given as one in so many of its elements

// Sixteen rows of a sparse A, with their zeros put back. With `is_ordered`, a group's two places must increase.
Packed expand_sparse(const Warp& warp, const Packed& kept, Register metadata, int selector, bool is_ordered);

// Sixteen elements of 4 or 6 bits, which lie at the start of a chunk, each get a byte.
void unpack_chunk(char* chunk, int bits);

// A type of under 8 bits, as it lies in a byte of a register.
inline Type in_byte(Type type) { return {8, true, type.bits == 4 ? &float4_in_byte : type.format}; }

}  // namespace kp::emulator
