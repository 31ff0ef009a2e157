// PTX's types, and the floating formats behind them. Every floating value fits a double exactly.
#pragma once

#include <math.h>

#include <string_view>

#include "lanes.h"

namespace kp::emulator {

struct Format {
  // What the largest bit patterns stand for.
  enum Specials { infinity_and_nan, nan_only, finite_only };

  int exponent_bits;
  int mantissa_bits;
  Specials specials = infinity_and_nan;
  int padding_bits = 0;  // below the mantissa

  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  int magnitude_bits() const { return exponent_bits + mantissa_bits; }
};

inline constexpr Format float64{11, 52};
inline constexpr Format float32{8, 23};
inline constexpr Format tensor_float32{8, 10, Format::infinity_and_nan, 13};
inline constexpr Format float16{5, 10};
inline constexpr Format bfloat16{8, 7};
inline constexpr Format float8_e5m2{5, 2};
inline constexpr Format float8_e4m3{4, 3, Format::nan_only};
inline constexpr Format float6_e3m2{3, 2, Format::finite_only};
inline constexpr Format float6_e2m3{2, 3, Format::finite_only};
inline constexpr Format float4_e2m1{2, 1, Format::finite_only};
inline constexpr Format float4_in_byte{2, 1, Format::finite_only, 2};
// The scale of a block of narrow values. It is a power of two, with no sign and no zero.
inline constexpr Format scale_e8m0{8, 0, Format::nan_only};

struct Type {
  int bits = 64;  // of one element
  bool is_signed = false;
  const Format* format = nullptr;  // null for integers, bits and predicates
  int count = 1;                   // of elements in a register, as in f16x2

  int width() const { return bits * count; }
  // An integer's value, with its sign if it has one.
  uint64_t extended(uint64_t value) const {
    uint64_t sign = uint64_t(is_signed) << (bits - 1);  // vectors have no signed shift of 64 bits
    return (low_bits(value, bits) ^ sign) - sign;
  }
  uint64_t element(uint64_t packed, int index) const { return low_bits(packed >> (index * bits), bits); }
  bool is_less(uint64_t a, uint64_t b) const {
    uint64_t flip = uint64_t(!is_signed) << 63;
    return int64_t(a << (64 - bits) ^ flip) < int64_t(b << (64 - bits) ^ flip);
  }
  // The nearest value that an integer type of under 64 bits has.
  int64_t clamped(int64_t value) const;
};

// Null if `name` is no type.
const Type* type_named(std::string_view name);

// As in .rn, .rz, .rm, .rp and .rna.
enum class Rounding { nearest_even, toward_zero, down, up, nearest_away };

// With `saturate`, what is too large becomes the largest finite value.
uint64_t encode(const Format& format, double value, Rounding rounding = Rounding::nearest_even, bool saturate = false);
double decode(const Format& format, uint64_t bits);

// A floating value for each lane.
struct WarpDoubles {
  double& operator[](int lane) { return values[lane]; }
  double operator[](int lane) const { return values[lane]; }
  alignas(32) double values[warp_size];
};

// `decode` for a whole warp, of one element of each lane.
void decode_all(Type type, const WarpRegister& packed, int element, WarpDoubles& values);
// `encode` for these lanes at least.
void encode_all(const Format& format, const WarpDoubles& values, Lanes lanes, Rounding rounding, bool saturate,
                WarpRegister& bits);

// Puts `upper` above the `bits` bits that `lower` has.
inline void join_pairs(const WarpRegister& upper, int bits, WarpRegister& lower) {
  KP_FOR_ALL_LANES(lane) lower[lane] |= upper[lane] << bits;
}

inline float as_float(uint64_t bits) { return bit_cast<float>(uint32_t(bits)); }
// A GPU's arithmetic gives only one NaN.
inline uint64_t bits_of(float value) {
  constexpr uint32_t canonical_nan = 0x7fffffff;
  return select<uint32_t>(value != value, canonical_nan, bit_cast<uint32_t>(value));
}

// A subnormal value becomes a zero of its sign.
double flushed(const Format& format, double value);
void flush_all(const Format& format, WarpDoubles& values);
// For a result, since it is the rounded one that may be subnormal.
void flush_encoded(const Format& format, WarpRegister& bits);

// .sat, which makes a NaN zero.
inline double within_0_and_1(double value) {
  if (value > 1) return 1;
  return value > 0 ? value : 0;
}

// .relu, which keeps a NaN.
inline double rectified(double value) { return value <= 0 ? 0 : value; }

}  // namespace kp::emulator
