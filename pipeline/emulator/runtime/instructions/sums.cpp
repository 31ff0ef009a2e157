#include "sums.h"

#include <algorithm>

#include "../base/gpus.h"
#include "../base/vectors.h"

namespace kp::emulator::sums {
namespace {

using Strip = Factor::Strip;
using Tile = Sums::Tile;

constexpr int sum_range = 2 * factor_range;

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

void Sums::add_product(const Factor& a, const Factor& b, const Summation& how) {
  for (size_t index = 0; index < tiles_.size(); ++index) {
    sums::add_to_tile(a.strip(index % tiles_per_column_), b.strip(index / tiles_per_column_), a.k(), how,
                      tiles_[index]);
  }
}

}  // namespace kp::emulator
