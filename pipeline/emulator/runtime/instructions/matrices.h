// What mma, wmma and wgmma have in common: how a matrix is spread over a warp, and the product itself.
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

// Sixteen rows of a sparse A, with their zeros put back.
Packed expand_sparse(const Packed& kept, const WarpRegister& metadata, int selector);

struct Multiplication {
  bool negates = false;
  bool saturates = false;
  bool counts_differences = false;  // .xor.popc
};

inline int place_in_strip(int row) { return row % 2 * lanes_per_row + row % tile_rows / 2; }

// A or B as doubles, with a row for each m or n. It keeps its memory from one product to the next.
class Factor {
 public:
  void read(const Warp& warp, const std::vector<Register>& registers, Type type, int rows, int k);
  void read(const Packed& matrix);
  void negate();
  void complement();  // of bits

  int k() const { return k_; }
  // Eight rows, with their values for each k together. The even rows come first, as an accumulator's columns do.
  const double* strip(int index) const { return &values_[index * k_ * tile_rows]; }

 private:
  double* start_of(int first_row) { return &values_[first_row * k_]; }

  int k_ = 0;
  std::vector<double> values_;
};

// The accumulators. They sum in double, and round once. Tensor cores keep fewer bits.
class Sums {
 public:
  void clear(int m, int n);
  void read(const Warp& warp, const std::vector<Register>& registers, Type type, int m, int n);
  void add_product(const Factor& a, const Factor& b);
  void write(Warp& warp, const std::vector<Register>& registers, Type type, bool saturates) const;

 private:
  int tiles_per_column_ = 0;
  std::vector<WarpDoubles> values_;  // for each tile, every lane's first element and then its second
};

}  // namespace kp::emulator
