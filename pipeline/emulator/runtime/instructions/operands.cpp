// A product's factors and accumulators, on their way between registers or memory and the form that sums.cpp adds in.
#include <algorithm>

#include "../base/vectors.h"
#include "sums.h"

namespace kp::emulator::sums {
namespace {

// Every value of a narrow type, or null for another type. Decoding is much of the cost of a small product.
const float* table_for(Type type) {
  constexpr int most_bits = 16;
  if (!type.format || type.bits > most_bits) return nullptr;
  static std::map<const Format*, std::vector<float>> tables;
  std::vector<float>& table = tables[type.format];
  size_t count = size_t(1) << type.bits;
  for (size_t bits = table.size(); bits < count; ++bits) table.push_back(decode(*type.format, bits));
  return table.data();
}

// The eight values of a strip for one k.
template <class BitsIn>
void read_column(Type type, const float* table, BitsIn bits_in, float* column) {
  if (table) {
#pragma GCC unroll 8
    for (int row = 0; row < tile_rows; ++row) column[row] = table[bits_in(row)];
  } else {
    for (int row = 0; row < tile_rows; ++row) {
      column[row] = type.format ? decode(*type.format, bits_in(row)) : int64_t(type.extended(bits_in(row)));
    }
  }
}

// The commonest factor, with every place known to the compiler.
void read_tile_of_halves(const WarpRegister& packed, const float* table, float* columns) {
#pragma GCC unroll 32
  for (int lane = 0; lane < warp_size; ++lane) {
    float* place = columns + lane % lanes_per_row * 2 * tile_rows + lane / lanes_per_row;
    uint32_t pair = packed[lane];
    place[0] = table[uint16_t(pair)];
    place[tile_rows] = table[pair >> 16];
  }
}

// Returns whether any is extreme.
bool find_powers_of(const float* values, int count, int32_t least_normal, float* powers) {
  int32_t extremes[warp_size] = {};
  for (int first = 0; first < count; first += warp_size, values += warp_size, powers += warp_size) {
    KP_FOR_ALL_LANES(index) {
      int32_t magnitude = bit_cast<int32_t>(values[index]) & magnitude_mask;
      int32_t own = magnitude & exponent_mask;
      powers[index] = bit_cast<float>(select(own > least_normal, own, least_normal) & -int32_t(magnitude != 0));
      extremes[index] |= is_beyond(magnitude, factor_range);
    }
  }
  int32_t any = 0;
  KP_FOR_ALL_LANES(index) any |= extremes[index];
  return any;
}

}  // namespace
}  // namespace kp::emulator::sums

namespace kp::emulator {

void Factor::start(Type type, int rows, int k) {
  type_ = type;
  k_ = k;
  values_.resize(rows * k);
  powers_.resize(rows * k);
  are_extreme_.resize(rows / tile_rows);
}

void Factor::find_powers() {
  static const auto find = fastest<sums::find_powers_of>();
  if (!type_.format) return;
  int32_t least_normal = sums::bits_of_power(sums::least_exponent_of(*type_.format));
  for (size_t strip = 0; strip < are_extreme_.size(); ++strip) {
    size_t first = strip * k_ * tile_rows;
    are_extreme_[strip] = find(&values_[first], k_ * tile_rows, least_normal, &powers_[first]);
  }
}

void Factor::read(const Warp& warp, const std::vector<Register>& registers, Type type, int rows, int k) {
  start(type, rows, k);
  const float* table = sums::table_for(type);
  int per_register = 32 / type.bits;
  uint64_t mask = low_bits(~0ull, type.bits);
  auto next = registers.begin();
  if (registers.size() * per_register * warp_size < values_.size())
    fault(Error::unsupported, "a product with so few registers");
  for (int first_column = 0; first_column < k; first_column += lanes_per_row * per_register) {
    for (int first_row = 0; first_row < rows; first_row += tile_rows) {
      const WarpRegister& packed = warp[*next++];
      float* column = start_of(first_row) + first_column * tile_rows;
      if (table && type.bits == 16) {
        sums::read_tile_of_halves(packed, table, column);
        continue;
      }
      for (int piece = 0; piece < lanes_per_row; ++piece) {
        for (int shift = 0; shift < per_register * type.bits; shift += type.bits, column += tile_rows) {
          auto bits_in = [&](int row) { return packed[row * lanes_per_row + piece] >> shift & mask; };
          sums::read_column(type, table, bits_in, column);
        }
      }
    }
  }
  find_powers();
}

void Factor::read(const Packed& matrix) {
  Type type = matrix.type;
  start(type, matrix.rows, matrix.columns);
  const float* table = sums::table_for(type);
  uint64_t mask = low_bits(~0ull, type.bits);
  for (int first_row = 0; first_row < matrix.rows; first_row += tile_rows) {
    float* column = start_of(first_row);
    for (int bit = 0; bit < k_ * type.bits; bit += type.bits, column += tile_rows) {
      const char* first = matrix.row(first_row) + bit / CHAR_BIT;
      auto bits_in = [&](int row) {
        uint64_t word;
        memcpy(&word, first + row * matrix.row_bytes, sizeof word);
        return word >> bit % CHAR_BIT & mask;
      };
      sums::read_column(type, table, bits_in, column);
    }
  }
  find_powers();
}

void Factor::negate() {
  for (float& value : values_) value = -value;
}

void Factor::complement() {
  for (float& value : values_) value = 1 - value;
}

// Where float4 is summed in groups, a group has the exponent of its scales.
void Factor::scale(int row, int block, int count, Type type, uint8_t bits) {
  float scale = fabs(decode(*type.format, bits));
  float least = type.format == &scale_e8m0 ? scale : sums::power(sums::least_exponent_of(*type.format));
  float power = scale ? std::max(as_float(bit_cast<int32_t>(scale) & sums::exponent_mask), least) : 0;
  // Narrow values lie within 2^16 of 1.
  are_extreme_[row / tile_rows] |= sums::is_beyond(bit_cast<int32_t>(scale), sums::factor_range - 16);
  for (int k = block * k_ / count; k < (block + 1) * k_ / count; ++k) {
    size_t index = (row / tile_rows * k_ + k) * tile_rows + row % tile_rows;
    values_[index] *= scale;
    powers_[index] = type_.bits == 4 ? power : powers_[index] * power;
  }
}

void Sums::clear(int m, int n) {
  tiles_per_column_ = m / tile_rows;
  tiles_.assign(m * n / sums::tile_size, {});
}

// Lane after lane, the pairs that they hold are a tile's rows.
void Sums::read(const Warp& warp, const std::vector<Register>& registers, Type type, int m, int n) {
  tiles_per_column_ = m / tile_rows;
  tiles_.resize(m * n / sums::tile_size);
  const float* table = sums::table_for(type);
  for (size_t index = 0; index < tiles_.size(); ++index) {
    float* pairs = &tiles_[index].rows[0][0];
    const WarpRegister& first = warp[registers.at(table ? index : 2 * index)];
    if (table) {
      for (int at = 0; at < sums::tile_size; ++at) pairs[at] = table[type.element(first[at / 2], at % 2)];
      continue;
    }
    const WarpRegister& second = warp[registers.at(2 * index + 1)];
    WarpRegister both;
    KP_FOR_ALL_LANES(lane) both[lane] = uint32_t(first[lane]) | second[lane] << 32;
    memcpy(pairs, &both, sizeof both);
  }
}

void Sums::write(Warp& warp, const std::vector<Register>& registers, Type type, bool saturates) const {
  bool is_paired = type.bits == 16;
  for (size_t index = 0; index < tiles_.size(); ++index) {
    WarpRegister& first = warp[registers.at(is_paired ? index : 2 * index)];
    WarpRegister upper;
    WarpRegister& second = is_paired ? upper : warp[registers.at(2 * index + 1)];
    memcpy(&first, &tiles_[index], sizeof first);
    KP_FOR_ALL_LANES(lane) second[lane] = first[lane] >> 32;
    if (!is_paired && !(saturates && type.format)) continue;
    for (WarpRegister* bits : {&first, &second}) {
      WarpDoubles values;
      decode_all({32, true, &float32}, *bits, 0, values);
      encode_all(*type.format, values, all_lanes, Rounding::nearest_even, saturates, *bits);
    }
    if (is_paired) join_pairs(upper, type.bits, first);
  }
}

}  // namespace kp::emulator
