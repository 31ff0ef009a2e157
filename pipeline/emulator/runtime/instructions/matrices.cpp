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
  int selectors() const { return lanes_per_row / lanes_needed(); }

  // Which unit of its group a kept one is.
  int place_of(const WarpRegister& metadata, int row, int group, int kept_unit) const {
    int first_lane = row % tile_rows * lanes_per_row + selector_ * lanes_needed();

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
  static constexpr int rows_per_lane = 2;

  // Four lanes share rows r and r + 8. If fewer can hold the digits of both, the selector picks them.
  int lanes_needed() const { return rows_per_lane * groups_ / digits_per_lane; }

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

Packed expand_sparse(const Warp& warp, const Packed& kept, Register metadata, int selector, bool is_ordered) {
  SparseLayout layout(kept, selector);
  if (selector >= layout.selectors()) warp.forbid(0, "gives a sparse product the selector %d", selector);
  int unit_bytes = layout.unit_bytes();
  Packed dense(kept.type, kept.rows, kept.columns * sparsity);
  for (int row = 0; row < kept.rows; ++row) {
    for (int group = 0; group < layout.groups(); ++group) {
      const char* units = kept.row(row) + group * layout.kept_per_group * unit_bytes;
      char* to = dense.row(row) + group * layout.units_per_group * unit_bytes;
      int first = layout.place_of(warp[metadata], row, group, 0);
      int second = layout.place_of(warp[metadata], row, group, 1);
      memcpy(to + first * unit_bytes, units, unit_bytes);
      memcpy(to + second * unit_bytes, units + unit_bytes, unit_bytes);
      bool is_valid = is_ordered ? first < second : first != second;
      if (kept.type.format == &tensor_float32) is_valid = first % 2 == 0 && second == first + 1;
      // Rows beyond a matrix's edge are often all zeros, with their metadata.
      if (!is_valid && std::any_of(units, units + 2 * unit_bytes, [](char byte) { return byte; })) {
        warp.notice_undefined(0, "gives row %d of a sparse product the places %d and %d", row, first, second);
      }
    }
  }
  return dense;
}

void unpack_chunk(char* chunk, int bits) {
  unsigned __int128 packed;
  memcpy(&packed, chunk, sizeof packed);
  for (size_t index = 0; index < sizeof packed; ++index) chunk[index] = low_bits(packed >> (index * bits), bits);
}

}  // namespace kp::emulator
