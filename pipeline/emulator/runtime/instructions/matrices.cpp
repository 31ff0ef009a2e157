#include "matrices.h"

#include <stdio.h>
#include <string.h>

#include <algorithm>

#include "../base/vectors.h"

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

double value_of_element(Type type, uint64_t bits) {
  if (type.format) return decode(*type.format, bits);
  return int64_t(type.extended(bits));
}

// Every value of a narrow floating type, or null for another type. Decoding is much of the cost of a small product.
const double* table_for(Type type) {
  constexpr int most_bits = 16;
  if (!type.format || type.bits > most_bits) return nullptr;
  static std::map<const Format*, std::vector<double>> tables;
  std::vector<double>& table = tables[type.format];
  size_t count = size_t(1) << type.bits;
  for (size_t bits = table.size(); bits < count; ++bits) table.push_back(decode(*type.format, bits));
  return table.data();
}

// The eight values of a strip for one k.
template <class BitsIn>
void read_column(Type type, const double* table, BitsIn bits_in, double* column) {
  if (table) {
#pragma GCC unroll 8
    for (int row = 0; row < tile_rows; ++row) column[place_in_strip(row)] = table[bits_in(row)];
  } else {
    for (int row = 0; row < tile_rows; ++row) column[place_in_strip(row)] = value_of_element(type, bits_in(row));
  }
}

// The commonest factor, with every place known to the compiler.
void read_tile_of_halves(const WarpRegister& packed, const double* table, double* columns) {
#pragma GCC unroll 32
  for (int lane = 0; lane < warp_size; ++lane) {
    double* place = columns + lane % lanes_per_row * 2 * tile_rows + place_in_strip(lane / lanes_per_row);
    uint32_t pair = packed[lane];
    place[0] = table[uint16_t(pair)];
    place[tile_rows] = table[pair >> 16];
  }
}

// Adds to one tile. Four neighbouring lanes have a row's even columns in `even`, and its odd ones in `odd`.
template <int width>
void add_to_tile(const double* a, const double* b, int k, WarpDoubles& even, WarpDoubles& odd) {
  typedef double Vector [[gnu::vector_size(width * sizeof(double)), gnu::aligned(sizeof(double)), gnu::may_alias]];
  constexpr int rows_at_once = 4;  // so many sums stay in the host's registers
  for (int first = 0; first < tile_rows; first += rows_at_once) {
    for (int piece = 0; piece < lanes_per_row; piece += width) {
      auto in = [&](WarpDoubles& sums, int row) {
        return reinterpret_cast<Vector*>(&sums[(first + row) * lanes_per_row + piece]);
      };
      Vector evens[rows_at_once];
      Vector odds[rows_at_once];
#pragma GCC unroll 4
      for (int row = 0; row < rows_at_once; ++row) evens[row] = *in(even, row), odds[row] = *in(odd, row);
      for (int step = 0; step < k * tile_rows; step += tile_rows) {
        Vector even_columns = *reinterpret_cast<const Vector*>(b + step + piece);
        Vector odd_columns = *reinterpret_cast<const Vector*>(b + step + piece + lanes_per_row);
#pragma GCC unroll 4
        for (int row = 0; row < rows_at_once; ++row) {
          double left = a[step + first / 2 + place_in_strip(row)];
          evens[row] += left * even_columns;
          odds[row] += left * odd_columns;
        }
      }
#pragma GCC unroll 4
      for (int row = 0; row < rows_at_once; ++row) *in(even, row) = evens[row], *in(odd, row) = odds[row];
    }
  }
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

void Factor::read(const Warp& warp, const std::vector<Register>& registers, Type type, int rows, int k) {
  k_ = k;
  values_.resize(rows * k);
  const double* table = table_for(type);
  int per_register = std::max(32 / type.bits, 1);
  uint64_t mask = low_bits(~0ull, type.bits);
  auto next = registers.begin();
  if (registers.size() * per_register * warp_size < values_.size())
    fault(Error::unsupported, "a product with so few registers");
  for (int first_column = 0; first_column < k; first_column += lanes_per_row * per_register) {
    for (int first_row = 0; first_row < rows; first_row += tile_rows) {
      const WarpRegister& packed = warp[*next++];
      double* column = start_of(first_row) + first_column * tile_rows;
      if (table && type.bits == 16) {
        read_tile_of_halves(packed, table, column);
        continue;
      }
      for (int piece = 0; piece < lanes_per_row; ++piece) {
        for (int shift = 0; shift < per_register * type.bits; shift += type.bits, column += tile_rows) {
          auto bits_in = [&](int row) { return packed[row * lanes_per_row + piece] >> shift & mask; };
          read_column(type, table, bits_in, column);
        }
      }
    }
  }
}

void Factor::read(const Packed& matrix) {
  k_ = matrix.columns;
  values_.resize(matrix.rows * k_);
  Type type = matrix.type;
  const double* table = table_for(type);
  uint64_t mask = low_bits(~0ull, type.bits);
  for (int first_row = 0; first_row < matrix.rows; first_row += tile_rows) {
    double* column = start_of(first_row);
    for (int bit = 0; bit < k_ * type.bits; bit += type.bits, column += tile_rows) {
      const char* first = matrix.row(first_row) + bit / CHAR_BIT;
      auto bits_in = [&](int row) {
        uint64_t word;
        memcpy(&word, first + row * matrix.row_bytes, sizeof word);
        return word >> bit % CHAR_BIT & mask;
      };
      read_column(type, table, bits_in, column);
    }
  }
}

void Factor::negate() {
  for (double& value : values_) value = -value;
}

void Factor::complement() {
  for (double& value : values_) value = 1 - value;
}

void Sums::clear(int m, int n) {
  tiles_per_column_ = m / tile_rows;
  values_.assign(m * n / warp_size, {});
}

void Sums::read(const Warp& warp, const std::vector<Register>& registers, Type type, int m, int n) {
  tiles_per_column_ = m / tile_rows;
  values_.resize(m * n / warp_size);
  int is_paired = type.bits == 16;
  for (size_t index = 0; index < values_.size(); ++index) {
    const WarpRegister& packed = warp[registers.at(index >> is_paired)];
    if (type.format) {
      decode_all(type, packed, index & is_paired, values_[index]);
    } else {
      KP_FOR_ALL_LANES(lane) values_[index][lane] = int32_t(packed[lane]);
    }
  }
}

void Sums::add_product(const Factor& a, const Factor& b) {
  using Add = decltype(&add_to_tile<2>);
  static const Add add = has_avx2() ? Add(with_avx2<add_to_tile<4>>) : add_to_tile<2>;
  for (size_t tile = 0; tile < values_.size() / 2; ++tile) {
    add(a.strip(tile % tiles_per_column_), b.strip(tile / tiles_per_column_), a.k(), values_[2 * tile],
        values_[2 * tile + 1]);
  }
}

void Sums::write(Warp& warp, const std::vector<Register>& registers, Type type, bool saturates) const {
  int is_paired = type.bits == 16;
  for (size_t index = 0; index < values_.size(); ++index) {
    const WarpDoubles& sums = values_[index];
    WarpRegister& result = warp[registers.at(index >> is_paired)];
    if (!type.format) {
      for (int lane = 0; lane < warp_size; ++lane)
        result[lane] = saturates ? type.clamped(sums[lane]) : int64_t(sums[lane]);
      continue;
    }
    WarpRegister upper;
    bool is_upper = index & is_paired;
    encode_all(*type.format, sums, all_lanes, Rounding::nearest_even, saturates, is_upper ? upper : result);
    if (is_upper) join_pairs(upper, type.bits, result);
  }
}

}  // namespace kp::emulator
