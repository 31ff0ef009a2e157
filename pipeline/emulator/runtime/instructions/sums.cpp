#include "sums.h"

#include <algorithm>

#include "../base/gpus.h"
#include "../base/vectors.h"

namespace kp::emulator::sums {
namespace {

using Strip = Factor::Strip;
using Tile = Sums::Tile;

constexpr int tile_size = tile_rows * tile_rows;
constexpr int32_t exponent_mask = 0x7f800000;
constexpr int32_t magnitude_mask = 0x7fffffff;
// Within these, no product of floats or sum of such overflows or underflows.
constexpr int factor_range = 50;
constexpr int sum_range = 2 * factor_range;

int32_t bits_of_power(int exponent) { return (exponent + float32.bias()) << float32.mantissa_bits; }
float power(int exponent) { return as_float(bits_of_power(exponent)); }
int least_exponent_of(const Format& format) { return 1 - format.bias(); }

int32_t is_beyond(int32_t magnitude, int range) {
  return (magnitude != 0) & ((magnitude < bits_of_power(-range)) | (magnitude > bits_of_power(range)));
}

// The figures are from recordings by Khattak and Mikaitis, and for formats that those lack from MMA-Sim's models.
Summation summation_on(int sm, const ProductKind& kind) {
  Summation how;
  how.saturates = kind.saturates;
  if (!kind.factors.format) return how;
  int bits = kind.factors.bits;
  bool is_float8 = bits == 8;
  how.aligned_bits = sm >= 90 ? 25 : sm >= 75 ? 24 : 23;
  how.depth = (sm >= 90 ? 256 : sm >= 75 ? 128 : 64) / bits;
  how.is_half = kind.sums.bits == 16;
  how.least_exponent = (how.is_half ? 4 : -108) - how.aligned_bits;
  if (kind.family == Instructions::wmma && bits == 32) how.depth = 4;  // ptxas makes two products of it
  if (is_float8 && (sm < 90 || kind.family == Instructions::wgmma)) how.aligned_bits = how.kept_bits = 13;
  how.is_through_halves = is_float8 && kind.family == Instructions::mma && sm >= 90 && sm < 120;
  if (bits == 4) how.aligned_bits = 35, how.group = kind.is_sparse ? 32 : 16;
  if (kind.is_sparse) how.depth *= sparsity;
  return how;
}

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

// The terms of one step come in pairs, `stride` apart.
struct Step {
  int first;
  int end;
  int stride;
};

template <class Visit>
void for_each_step(const Summation& how, int k, Visit visit) {
  if (how.is_through_halves && k > 16) {
    for (int first : {0, 2}) visit(Step{first, k, 4});
  } else {
    for (int first = 0; first < k; first += how.depth) visit(Step{first, std::min(k, first + how.depth), 2});
  }
}

// The rule for one element, whatever its values.
float take_step(const Strip& a, const Strip& b, int row, int column, Step step, const Summation& how, float before) {
  constexpr int most_terms = 64;
  double terms[most_terms] = {};
  double plain = before;
  double top = 0;
  int count = 0;
  for (int pair = step.first; pair < step.end; pair += step.stride) {
    for (int k = pair; k < pair + 2; ++k, ++count) {
      double product = double(a.values[k * tile_rows + row]) * b.values[k * tile_rows + column];
      terms[count / how.group] += product;
      plain += product;
      top = std::max(top, double(a.powers[k * tile_rows + row]) * b.powers[k * tile_rows + column]);
    }
  }
  if (!isfinite(plain)) return as_float(bits_of(plain));

  int least_normal = least_exponent_of(how.is_half ? float16 : float32);
  int exponent = std::max(top ? ilogb(top) : INT_MIN, how.least_exponent);
  if (before) exponent = std::max({exponent, ilogb(before), least_normal});
  double scale = ldexp(1, how.aligned_bits - exponent);
  int64_t units = int64_t(before * scale);
  for (int index = 0; index < count / how.group; ++index) units += int64_t(terms[index] * scale);
  double sum = units / scale;
  if (how.is_half) return decode(float16, encode(float16, sum));
  if (!units) return 0;
  double unit = ldexp(1, std::max(ilogb(sum), least_normal) - how.kept_bits);
  return fabs(sum) < 0x1p128 ? trunc(sum / unit) * unit : copysign(INFINITY, sum);
}

template <class T, int width>
struct Vector {
  typedef T Type [[gnu::vector_size(width * sizeof(T)), gnu::aligned(sizeof(T)), gnu::may_alias]];
};

// The same for a tile with nothing extreme in it. It takes most of the time of any large product.
template <int width>
void take_step_at_once(const Strip& a, const Strip& b, Step step, const Summation& how, Tile& tile) {
  using Floats = typename Vector<float, width>::Type;
  using Ints = typename Vector<int32_t, width>::Type;
  using Words = typename Vector<uint32_t, width>::Type;
  using Doubles = typename Vector<double, width>::Type;
  using Longs = typename Vector<uint64_t, width>::Type;
  constexpr int rows_at_once = 4;   // so many stay in the host's registers
  constexpr int terms_in_int = 16;  // each is under 2^27
  const float least_top = power(std::max(how.least_exponent, -sum_range));
  const float least_normal = power(how.is_half ? least_exponent_of(float16) : -sum_range);
  const uint32_t inverse = bits_of_power(how.aligned_bits) + uint32_t(bits_of_power(0));
  const float unit = power(-how.aligned_bits);
  const uint64_t kept = ~0ull << (float64.mantissa_bits - how.kept_bits);
#define KP_EACH_ROW _Pragma("GCC unroll 4") for (int row = 0; row < rows_at_once; ++row)
#define KP_EACH_TERM(first, end)                          \
  for (int pair = first; pair < end; pair += step.stride) \
  _Pragma("GCC unroll 2") for (int k = pair * tile_rows; k < (pair + 2) * tile_rows; k += tile_rows)
  for (int first = 0; first < tile_rows; first += rows_at_once) {
    for (int column = 0; column < tile_rows; column += width) {
      Floats tops[rows_at_once];
      KP_EACH_ROW {
        Floats before = *reinterpret_cast<Floats*>(&tile.rows[first + row][column]);
        Floats own = Floats(Ints(before) & exponent_mask);
        own = own > least_normal ? own : least_normal;
        tops[row] = before != 0 ? own : least_top;
      }
      KP_EACH_TERM(step.first, step.end) {
        Floats powers = *reinterpret_cast<const Floats*>(b.powers + k + column);
        KP_EACH_ROW {
          Floats product = a.powers[k + first + row] * powers;
          tops[row] = tops[row] > product ? tops[row] : product;
        }
      }
      Floats scales[rows_at_once];
      Doubles totals[rows_at_once];
      KP_EACH_ROW {
        scales[row] = Floats(inverse - Words(tops[row]));
        Floats before = *reinterpret_cast<Floats*>(&tile.rows[first + row][column]);
        totals[row] = __builtin_convertvector(__builtin_convertvector(before * scales[row], Ints), Doubles);
      }
      for (int start = step.first; start < step.end; start += terms_in_int / 2 * step.stride) {
        Words units[rows_at_once] = {};
        KP_EACH_TERM(start, std::min(step.end, start + terms_in_int / 2 * step.stride)) {
          Floats values = *reinterpret_cast<const Floats*>(b.values + k + column);
          KP_EACH_ROW units[row] +=
              Words(__builtin_convertvector(a.values[k + first + row] * values * scales[row], Ints));
        }
        KP_EACH_ROW totals[row] += __builtin_convertvector(Ints(units[row]), Doubles);
      }
      for (int row = 0; row < rows_at_once; ++row) {
        Floats& sums = *reinterpret_cast<Floats*>(&tile.rows[first + row][column]);
        Floats cut = __builtin_convertvector(Doubles(Longs(totals[row]) & kept), Floats) * (tops[row] * unit);
        if (!how.is_half) {
          sums = cut;
          continue;
        }
        // Adding a number whose last bit is one step of float16 has the host do the rounding.
        Floats own = Floats(Ints(cut) & exponent_mask);
        Doubles addend = __builtin_convertvector(own > least_normal ? own : least_normal, Doubles) * 0x1.8p42;
        Doubles exact = totals[row] * __builtin_convertvector(tops[row] * unit, Doubles);
        Floats rounded = __builtin_convertvector(exact + addend - addend, Floats);
        Floats size = Floats(Ints(rounded) & magnitude_mask);
        Floats result = Floats(Ints(size > 65504 ? INFINITY : size) | (Ints(cut) & ~magnitude_mask));
        sums = tops[row] == INFINITY ? sums : result;  // an earlier step has overflowed
      }
    }
  }
#undef KP_EACH_TERM
#undef KP_EACH_ROW
}

bool is_extreme(const Tile& tile) {
  int32_t any = 0;
  for (int index = 0; index < tile_size; ++index) {
    any |= is_beyond(bit_cast<int32_t>((&tile.rows[0][0])[index]) & magnitude_mask, sum_range);
  }
  return any;
}

// A float holds the exact sum of one instruction's products.
void add_integers(const Strip& a, const Strip& b, int k, const Summation& how, Tile& tile) {
  for (int row = 0; row < tile_rows; ++row) {
    float sums[tile_rows] = {};
    for (int at = 0; at < k * tile_rows; at += tile_rows) {
      for (int column = 0; column < tile_rows; ++column) sums[column] += a.values[at + row] * b.values[at + column];
    }
    for (int column = 0; column < tile_rows; ++column) {
      int64_t sum = bit_cast<int32_t>(tile.rows[row][column]) + int64_t(sums[column]);
      tile.rows[row][column] = as_float(how.saturates ? std::clamp<int64_t>(sum, INT32_MIN, INT32_MAX) : sum);
    }
  }
}

template <int width>
void add_steps(const Strip& a, const Strip& b, int k, const Summation& how, Tile& tile) {
  bool is_ordinary = how.group == 1 && !a.is_extreme && !b.is_extreme && !is_extreme(tile);
  for_each_step(how, k, [&](Step step) {
    if (is_ordinary) return take_step_at_once<width>(a, b, step, how, tile);
    for (int index = 0; index < tile_size; ++index) {
      float& sum = tile.rows[index / tile_rows][index % tile_rows];
      sum = take_step(a, b, index / tile_rows, index % tile_rows, step, how, sum);
    }
  });
}

void add_to_tile(const Strip& a, const Strip& b, int k, const Summation& how, Tile& tile) {
  using Add = decltype(&add_steps<4>);
  static const Add add = has_avx2() ? Add(with_avx2<add_steps<8>>) : add_steps<4>;
  if (!how.depth) return add_integers(a, b, k, how, tile);
  if (!how.is_through_halves) return add(a, b, k, how, tile);
  Tile products = {};
  add(a, b, k, how, products);
  const Format& format = how.is_half ? float16 : float32;
  for (int row = 0; row < tile_rows; ++row) {
    for (int column = 0; column < tile_rows; ++column) {
      float& sum = tile.rows[row][column];
      sum = decode(format, encode(format, double(sum) + products.rows[row][column]));
    }
  }
}

}  // namespace
}  // namespace kp::emulator::sums

namespace kp::emulator {

Summation summation_of(const ProductKind& kind) { return KP_OF_GPU(sums::summation_on(gpu.sm, kind)); }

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

void Sums::add_product(const Factor& a, const Factor& b, const Summation& how) {
  for (size_t index = 0; index < tiles_.size(); ++index) {
    sums::add_to_tile(a.strip(index % tiles_per_column_), b.strip(index / tiles_per_column_), a.k(), how,
                      tiles_[index]);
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
