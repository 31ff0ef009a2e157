#include "matrices.h"

#include <stdio.h>
#include <string.h>

#include <algorithm>

namespace kp::emulator {
namespace {

// Where each register of a lane lies in a matrix, in bytes.
class FragmentLayout {
 public:
  FragmentLayout(Role role, const Packed& matrix) {
    constexpr int accumulators_per_piece = 2;
    int element_bytes = matrix.type.bits / CHAR_BIT;
    register_bytes_ = std::max<int>(element_bytes, sizeof(uint32_t));
    piece_bytes_ = role == Role::factor ? register_bytes_ : accumulators_per_piece * element_bytes;
    row_bytes_ = matrix.row_bytes;
    tiles_per_column_ = matrix.rows / tile_rows;
    count_ = matrix.rows * matrix.row_bytes / register_bytes_ / warp_size;
  }

  // Of lane 0's register.
  size_t start_of(int index) const {
    int registers_per_piece = piece_bytes_ / register_bytes_;
    int tile = index % count_ / registers_per_piece;
    int first_row = tile % tiles_per_column_ * tile_rows;
    int first_byte = tile / tiles_per_column_ * lanes_per_row * piece_bytes_;
    int within_piece = index % registers_per_piece * register_bytes_;
    return first_row * row_bytes_ + first_byte + within_piece;
  }

  // From there to another lane's.
  size_t offset_of(int lane) const {
    int row = lane / lanes_per_row;
    int piece = lane % lanes_per_row;
    return row * row_bytes_ + piece * piece_bytes_;
  }

  int count() const { return count_; }
  int register_bytes() const { return register_bytes_; }

 private:
  int register_bytes_;
  int piece_bytes_;
  int row_bytes_;
  int tiles_per_column_;
  int count_;
};

// A memcpy of a constant size is inlined.
void copy_register(void* to, const void* from, int bytes) {
  if (bytes == sizeof(uint32_t)) {
    memcpy(to, from, sizeof(uint32_t));
  } else {
    memcpy(to, from, sizeof(uint64_t));
  }
}

// Every value of a narrow floating type, or null for another type. Decoding is most of the cost of a small product.
const double* table_for(Type type) {
  constexpr int most_bits = 16;
  if (!type.format || type.bits > most_bits) return nullptr;
  static std::map<const Format*, std::vector<double>> tables;
  std::vector<double>& table = tables[type.format];
  size_t count = size_t(1) << type.bits;
  for (size_t bits = table.size(); bits < count; ++bits) table.push_back(decode(*type.format, bits));
  return table.data();
}

double value_of_element(Type type, uint64_t bits) {
  if (type.format) return decode(*type.format, bits);
  return int64_t(type.extended(bits));
}

std::vector<double> values_of(const Packed& matrix, int row_step, int column_step) {
  Type type = matrix.type;
  const double* table = table_for(type);
  std::vector<double> values(matrix.rows * matrix.columns);
  for (int row = 0; row < matrix.rows; ++row) {
    for (int column = 0; column < matrix.columns; ++column) {
      uint64_t bits = matrix.get(row, column);
      values[row * row_step + column * column_step] = table ? table[bits] : value_of_element(type, bits);
    }
  }
  return values;
}

uint64_t rounded_sum(double sum, Type type, bool saturates) {
  if (type.format) return encode(*type.format, sum, Rounding::nearest_even, saturates);
  return saturates ? type.clamped(int64_t(sum)) : int64_t(sum);
}

// A sparse row is groups of four units, of which two are kept. A digit of metadata says which.
class SparseLayout {
 public:
  static constexpr int units_per_group = 4;
  static constexpr int kept_per_group = 2;

  // A unit is 16 bits for a wide type, so a tf32 is two. For a narrow type it is a byte, which may be two elements.
  SparseLayout(const Packed& kept, int selector) : is_wide_(kept.type.bits > CHAR_BIT), selector_(selector) {
    groups_ = kept.row_bytes / (kept_per_group * unit_bytes());
  }

  int unit_bytes() const { return is_wide_ ? sizeof(uint16_t) : sizeof(uint8_t); }
  int groups() const { return groups_; }

  // Which unit of its group a kept one is.
  int place_of(const WarpRegister& metadata, int row, int group, int kept_unit) const {
    // Four lanes share rows r and r + 8. If fewer can hold the digits of both, the selector picks them.
    constexpr int rows_per_lane = 2;
    int lanes_needed = rows_per_lane * groups_ / digits_per_lane;
    int first_lane = row % tile_rows * lanes_per_row + selector_ * lanes_needed;

    // The two rows take turns: half a register each for a wide type, and a whole one for a narrow type.
    int turn_digits = is_wide_ ? digits_per_lane / 2 : digits_per_lane;
    int turn = group / turn_digits * rows_per_lane + row / tile_rows;
    int digit = turn * turn_digits + group % turn_digits;

    int lane = (first_lane + digit / digits_per_lane) % warp_size;
    int field = digit % digits_per_lane * kept_per_group + kept_unit;
    return low_bits(metadata[lane] >> (field * place_bits), place_bits);
  }

 private:
  static constexpr int place_bits = 2;
  static constexpr int digits_per_lane = 8;

  bool is_wide_;
  int selector_;
  int groups_;
};

}  // namespace

MatrixShape take_shape(Statement& statement) {
  for (std::string_view modifier : statement.modifiers) {
    MatrixShape shape;
    bool is_shape = sscanf(std::string(modifier).c_str(), "m%dn%dk%d", &shape.m, &shape.n, &shape.k) == 3;
    if (!is_shape) continue;
    statement.take(modifier);
    return shape;
  }
  statement.refuse();
}

uint64_t Packed::get(int row_index, int column) const {
  int bit = column * type.bits;
  uint64_t word;
  memcpy(&word, row(row_index) + bit / CHAR_BIT, sizeof word);
  return low_bits(word >> (bit % CHAR_BIT), type.bits);
}

Packed Packed::transposed() const {
  Packed result(type, columns, rows);
  int size = type.bits / CHAR_BIT;
  for (int from = 0; from < rows; ++from) {
    for (int to = 0; to < columns; ++to) memcpy(result.row(to) + from * size, row(from) + to * size, size);
  }
  return result;
}

Packed read_fragment(const Warp& warp, const std::vector<Register>& registers, Role role, Type type, int rows,
                     int columns) {
  Packed matrix(type, rows, columns);
  FragmentLayout layout(role, matrix);
  for (int index = 0; index < layout.count(); ++index) {
    char* start = &matrix.bytes[layout.start_of(index)];
    const WarpRegister& values = warp[registers.at(index)];
    for (int lane = 0; lane < warp_size; ++lane) {
      copy_register(start + layout.offset_of(lane), &values.values[lane], layout.register_bytes());
    }
  }
  return matrix;
}

void write_fragment(Warp& warp, const std::vector<Register>& registers, Role role, const Packed& matrix) {
  FragmentLayout layout(role, matrix);
  for (size_t index = 0; index < registers.size(); ++index) {
    const char* start = &matrix.bytes[layout.start_of(index)];
    WarpRegister& values = warp[registers[index]];
    for (int lane = 0; lane < warp_size; ++lane) {
      copy_register(&values[lane], start + layout.offset_of(lane), layout.register_bytes());
    }
  }
}

Packed expand_sparse(const Packed& kept, const WarpRegister& metadata, int selector) {
  SparseLayout layout(kept, selector);
  int unit_bytes = layout.unit_bytes();
  Packed dense(kept.type, kept.rows, kept.columns * sparsity);
  for (int row = 0; row < kept.rows; ++row) {
    for (int group = 0; group < layout.groups(); ++group) {
      for (int unit = 0; unit < layout.kept_per_group; ++unit) {
        int from = group * layout.kept_per_group + unit;
        int to = group * layout.units_per_group + layout.place_of(metadata, row, group, unit);
        memcpy(dense.row(row) + to * unit_bytes, kept.row(row) + from * unit_bytes, unit_bytes);
      }
    }
  }
  return dense;
}

std::vector<double> values_of_a(const Packed& a) { return values_of(a, a.columns, 1); }
std::vector<double> values_of_b(const Packed& b) { return values_of(b, 1, b.rows); }

Packed multiply_add(const std::vector<double>& a, const std::vector<double>& b, const Packed& c, Type result_type,
                    Multiplication how) {
  constexpr int strip = 8;  // n is a multiple of this, and so many sums stay in the host's registers
  int m = c.rows;
  int n = c.columns;
  int k = a.size() / m;
  int element_bytes = result_type.bits / CHAR_BIT;
  std::vector<double> start = values_of_a(c);
  Packed result(result_type, m, n);
  for (int row = 0; row < m; ++row) {
    for (int first = 0; first < n; first += strip) {
      double sums[strip];
      std::copy_n(&start[row * n + first], strip, sums);
      for (int step = 0; step < k; ++step) {
        double left = how.sign * a[row * k + step];
        const double* right = &b[step * n + first];
        // For bits, x ^ y is x + (1 - 2x) * y. Adding -0 changes nothing, not even a zero.
        double addend = how.counts_differences ? left : -0.0;
        double factor = how.counts_differences ? 1 - 2 * left : left;
#pragma GCC unroll strip
        for (int column = 0; column < strip; ++column) sums[column] += factor * right[column] + addend;
      }
      // Each element's unused upper bytes are overwritten by the next.
      for (int column = 0; column < strip; ++column) {
        uint64_t bits = rounded_sum(sums[column], result_type, how.saturates);
        memcpy(result.row(row) + (first + column) * element_bytes, &bits, sizeof bits);
      }
    }
  }
  return result;
}

}  // namespace kp::emulator
