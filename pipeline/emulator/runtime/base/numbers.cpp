#include "numbers.h"

#include <algorithm>

#include "vectors.h"

namespace kp::emulator {
namespace {

struct NamedType {
  std::string_view name;
  Type type;
};

// The common ones are first.
const NamedType named_types[] = {
    {"b32", {32}},
    {"s32", {32, true}},
    {"u32", {32}},
    {"f32", {32, true, &float32}},
    {"b64", {64}},
    {"s64", {64, true}},
    {"u64", {64}},
    {"f64", {64, true, &float64}},
    {"pred", {1}},
    {"b16", {16}},
    {"s16", {16, true}},
    {"u16", {16}},
    {"b8", {8}},
    {"s8", {8, true}},
    {"u8", {8}},
    {"s4", {4, true}},
    {"u4", {4}},
    {"s2", {2, true}},
    {"u2", {2}},
    {"b1", {1}},
    {"b128", {64, false, nullptr, 2}},
    {"s16x2", {16, true, nullptr, 2}},
    {"u16x2", {16, false, nullptr, 2}},
    {"f32x2", {32, true, &float32, 2}},
    {"tf32", {32, true, &tensor_float32}},
    {"f16", {16, true, &float16}},
    {"f16x2", {16, true, &float16, 2}},
    {"bf16", {16, true, &bfloat16}},
    {"bf16x2", {16, true, &bfloat16, 2}},
    {"e4m3", {8, true, &float8_e4m3}},
    {"e4m3x2", {8, true, &float8_e4m3, 2}},
    {"e5m2", {8, true, &float8_e5m2}},
    {"e5m2x2", {8, true, &float8_e5m2, 2}},
    {"e3m2", {6, true, &float6_e3m2}},
    {"e2m3", {6, true, &float6_e2m3}},
    {"e2m1", {4, true, &float4_e2m1}},
    {"ue8m0", {8, false, &scale_e8m0}},
    {"ue4m3", {8, false, &float8_e4m3}},
    {"e3m2x2", {8, true, &float6_e3m2, 2}},
    {"e2m3x2", {8, true, &float6_e2m3, 2}},
    {"e2m1x2", {4, true, &float4_e2m1, 2}},
    {"ue8m0x2", {8, false, &scale_e8m0, 2}},
};

// Beyond the range of every format but float64, and safe for `power_of_two`.
constexpr int huge_exponent = 200;

double power_of_two(int exponent) {
  return bit_cast<double>(uint64_t(exponent + float64.bias()) << float64.mantissa_bits);
}
uint64_t ones(int count) { return (uint64_t(1) << count) - 1; }
uint64_t infinity_bits(const Format& format) { return ones(format.exponent_bits) << format.mantissa_bits; }

uint64_t largest_finite(const Format& format) {
  if (format.specials == Format::infinity_and_nan) return infinity_bits(format) - 1;
  if (format.specials == Format::nan_only) return ones(format.magnitude_bits()) - 1;
  return ones(format.magnitude_bits());
}

// Whether a magnitude that lies `fraction` above `whole` goes to the next one.
bool rounds_away(uint64_t whole, double fraction, bool negative, Rounding rounding) {
  switch (rounding) {
    case Rounding::nearest_even:
      return fraction > 0.5 || (fraction == 0.5 && whole % 2);
    case Rounding::nearest_away:
      return fraction >= 0.5;
    case Rounding::down:
      return fraction > 0 && negative;
    case Rounding::up:
      return fraction > 0 && !negative;
    default:
      return false;
  }
}

uint64_t encode_magnitude(const Format& format, double value, Rounding rounding, bool saturate) {
  uint64_t largest = largest_finite(format);
  bool stays_finite = saturate || format.specials == Format::finite_only;
  uint64_t overflow = stays_finite ? largest : largest + 1;  // an infinity, or else a NaN
  if (isinf(value)) return overflow;

  double magnitude = std::min(fabs(value), power_of_two(huge_exponent));
  int least_exponent = 1 - format.bias();
  int own_exponent = int(bit_cast<uint64_t>(magnitude) >> float64.mantissa_bits) - float64.bias();
  int exponent = std::max(own_exponent, least_exponent);
  double steps = magnitude * power_of_two(format.mantissa_bits - exponent);
  int64_t whole = int64_t(steps);
  whole += rounds_away(whole, steps - double(whole), value < 0, rounding);
  // The mantissa's hidden bit, and a carry out of it, add themselves to the exponent.
  uint64_t bits = (uint64_t(exponent - least_exponent) << format.mantissa_bits) + whole;
  if (bits <= largest) return bits;
  // Too large a value overflows unless it is rounded toward zero, as any fraction over a half would be.
  constexpr double nearly_one = 0.75;
  return rounds_away(largest, nearly_one, value < 0, rounding) ? overflow : largest;
}

uint64_t encode_scale(double value, Rounding rounding, bool saturate) {
  int bias = scale_e8m0.bias();
  double magnitude = std::clamp(fabs(value), power_of_two(-bias), power_of_two(huge_exponent));
  int exponent = ilogb(magnitude);
  if (rounding == Rounding::up && magnitude > power_of_two(exponent)) ++exponent;
  uint64_t largest = largest_finite(scale_e8m0);
  return std::min<uint64_t>(exponent + bias, saturate ? largest : largest + 1);
}

// Of a format that has a sign, and whose values all fit a float. It has no branches, so a loop over it is vectorised.
class Decoder {
 public:
  explicit Decoder(const Format& format)
      : format_(format),
        largest_(largest_finite(format)),
        infinity_(format.specials == Format::infinity_and_nan ? infinity_bits(format) : 0) {}

  float operator()(uint32_t bits) const {
    constexpr int float_bits = float32.mantissa_bits;
    constexpr uint32_t sign_bit = 1u << 31;
    bits >>= format_.padding_bits;
    uint32_t sign = bits >> format_.magnitude_bits() << 31;
    int32_t magnitude = bits & ones(format_.magnitude_bits());
    uint32_t normal = (uint32_t(magnitude) << (float_bits - format_.mantissa_bits)) +
                      ((float32.bias() - format_.bias()) << float_bits);
    // A subnormal value is what its mantissa adds to the least normal one.
    uint32_t least_normal = (1 + float32.bias() - format_.bias()) << float_bits;
    uint32_t subnormal = bit_cast<uint32_t>(as_float(normal + (1 << float_bits)) - as_float(least_normal)) & ~sign_bit;
    uint32_t finite = select(magnitude < 1 << format_.mantissa_bits, subnormal, normal);
    uint32_t special = select(magnitude == infinity_, sign | bit_cast<uint32_t>(INFINITY), bit_cast<uint32_t>(NAN));
    return as_float(select(magnitude > largest_, special, sign | finite));
  }

 private:
  Format format_;
  int32_t largest_;
  int32_t infinity_;
};

void decode_narrow(const Format& format, const WarpRegister& packed, int shift, WarpDoubles& values) {
  Decoder decoder(format);
  KP_FOR_ALL_LANES(lane) values[lane] = decoder(packed[lane] >> shift);
}

void decode_floats(const WarpRegister& packed, int shift, WarpDoubles& values) {
  KP_FOR_ALL_LANES(lane) values[lane] = as_float(packed[lane] >> shift);
}

// To the nearest. Adding a power of two whose last bit is one step of the format has the host do the rounding.
void encode_narrow(const Format& given, const WarpDoubles& values, bool saturate, WarpRegister& bits) {
  const Format format = given;
  int64_t largest = largest_finite(format);
  int64_t overflow = saturate || format.specials == Format::finite_only ? largest : largest + 1;
  int64_t least_normal = bit_cast<int64_t>(power_of_two(1 - format.bias()));
  int64_t huge = bit_cast<int64_t>(power_of_two(huge_exponent));
  int64_t infinity = infinity_bits(float64);
  int dropped_bits = float64.mantissa_bits - format.mantissa_bits;
  KP_FOR_ALL_LANES(lane) {
    uint64_t value = bit_cast<uint64_t>(values[lane]);
    int64_t unlimited = value & ones(63);
    int64_t magnitude = select(unlimited > huge, huge, unlimited);
    int64_t power = select(magnitude > least_normal, magnitude & infinity, least_normal);
    int64_t addend = power + (int64_t(dropped_bits) << float64.mantissa_bits);
    int64_t steps = bit_cast<int64_t>(bit_cast<double>(magnitude) + bit_cast<double>(addend)) - addend;
    int64_t rounded = (uint64_t(power - least_normal) >> dropped_bits) + steps;
    uint64_t number = value >> 63 << format.magnitude_bits() | select(rounded > largest, overflow, rounded);
    bits[lane] = select(unlimited > infinity, ones(format.magnitude_bits()), number) << format.padding_bits;
  }
}

void flush_below(double least_normal, WarpDoubles& values) {
  KP_FOR_ALL_LANES(lane) {
    uint64_t bits = bit_cast<uint64_t>(values[lane]);
    bool is_subnormal = int64_t(bits & ones(63)) < bit_cast<int64_t>(least_normal);
    values[lane] = bit_cast<double>(select(is_subnormal, bits & ~ones(63), bits));
  }
}

void encode_floats(const WarpDoubles& values, WarpRegister& bits) {
  KP_FOR_ALL_LANES(lane) bits[lane] = bits_of(float(values[lane]));
}

}  // namespace

void decode_all(Type type, const WarpRegister& packed, int element, WarpDoubles& values) {
  static const auto for_floats = fastest<decode_floats>();
  static const auto for_narrow = fastest<decode_narrow>();
  const Format& format = *type.format;
  int shift = element * type.bits;
  if (&format == &float32) return for_floats(packed, shift, values);
  if (&format != &float64 && &format != &scale_e8m0) return for_narrow(format, packed, shift, values);
  for (int lane = 0; lane < warp_size; ++lane) values[lane] = decode(format, type.element(packed[lane], element));
}

void encode_all(const Format& format, const WarpDoubles& values, Lanes lanes, Rounding rounding, bool saturate,
                WarpRegister& bits) {
  static const auto for_floats = fastest<encode_floats>();
  static const auto for_narrow = fastest<encode_narrow>();
  if (rounding == Rounding::nearest_even) {
    if (&format == &float32 && !saturate) return for_floats(values, bits);
    if (&format != &float64 && &format != &scale_e8m0) return for_narrow(format, values, saturate, bits);
  }
  bits.fill(0);
  for (int lane : each(lanes)) bits[lane] = encode(format, values[lane], rounding, saturate);
}

const Type* type_named(std::string_view name) {
  for (const NamedType& named : named_types) {
    if (named.name == name) return &named.type;
  }
  return nullptr;
}

int64_t Type::clamped(int64_t value) const {
  int64_t largest = ones(is_signed ? bits - 1 : bits);
  int64_t least = is_signed ? -largest - 1 : 0;
  return std::clamp(value, least, largest);
}

uint64_t encode(const Format& format, double value, Rounding rounding, bool saturate) {
  if (&format == &float64) return bit_cast<uint64_t>(value);
  if (&format == &float32 && rounding == Rounding::nearest_even && !saturate) return bits_of(float(value));
  if (isnan(value)) return ones(format.magnitude_bits()) << format.padding_bits;
  if (&format == &scale_e8m0) return encode_scale(value, rounding, saturate);
  uint64_t sign = uint64_t(bool(signbit(value))) << format.magnitude_bits();
  return (sign | encode_magnitude(format, value, rounding, saturate)) << format.padding_bits;
}

double decode(const Format& format, uint64_t bits) {
  if (&format == &float64) return bit_cast<double>(bits);
  if (&format == &float32) return as_float(bits);
  if (&format != &scale_e8m0) return Decoder(format)(bits);
  uint64_t exponent = bits & ones(format.exponent_bits);
  return exponent > largest_finite(format) ? NAN : power_of_two(int(exponent) - format.bias());
}

double flushed(const Format& format, double value) {
  double least_normal = power_of_two(1 - format.bias());
  return fabs(value) < least_normal ? copysign(0, value) : value;
}

void flush_encoded(const Format& format, WarpRegister& bits) {
  uint64_t exponent_mask = infinity_bits(format) << format.padding_bits;
  uint64_t sign_mask = uint64_t(1) << (format.magnitude_bits() + format.padding_bits);
  // Less one, only an exponent of zero has its top bit set.
  KP_FOR_ALL_LANES(lane) bits[lane] &= sign_mask | ((((bits[lane] & exponent_mask) - 1) >> 63) - 1);
}

void flush_all(const Format& format, WarpDoubles& values) {
  static const auto loop = fastest<flush_below>();
  loop(power_of_two(1 - format.bias()), values);
}

}  // namespace kp::emulator
