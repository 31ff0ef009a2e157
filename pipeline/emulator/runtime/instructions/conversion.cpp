// cvt, between any two types.
#include <algorithm>

#include "../machine/warp.h"
#include "families.h"

namespace kp::emulator::conversion {
namespace {

// As in .rni and its kin.
enum class Whole { no = none_of_them, nearest, toward_zero, down, up };

double rounded(double value, Whole whole) {
  switch (whole) {
    case Whole::nearest:
      return nearbyint(value);
    case Whole::toward_zero:
      return trunc(value);
    case Whole::down:
      return floor(value);
    case Whole::up:
      return ceil(value);
    default:
      return value;
  }
}

__int128 value_of(Type type, uint64_t bits) {
  if (type.is_signed) return int64_t(type.extended(bits));
  return type.extended(bits);
}

uint64_t saturated(Type type, __int128 value) {
  int magnitude_bits = type.is_signed ? type.bits - 1 : type.bits;
  __int128 limit = __int128(1) << magnitude_bits;
  __int128 least = type.is_signed ? -limit : 0;
  return uint64_t(std::clamp(value, least, limit - 1));
}

bool has_64_bits(Type type) { return type.bits == 64; }

// Of one element.
struct Conversion {
  // `nearest` and `other` are the two doubles around an integer.
  uint64_t floating_between(double nearest, double other) const {
    if (to.format != &float64) {
      // The odd one can't be taken for a tie in a narrower format.
      bool is_odd = bit_cast<uint64_t>(nearest) % 2;
      return encode(*to.format, is_odd ? nearest : other, rounding);
    }
    if (rounding == Rounding::nearest_even) return encode(float64, nearest);
    bool goes_down = rounding == Rounding::down || (rounding == Rounding::toward_zero && nearest > 0);
    return encode(float64, goes_down ? std::min(nearest, other) : std::max(nearest, other));
  }

  uint64_t floating_from_integer(__int128 exact) const {
    double value = from.is_signed ? double(int64_t(exact)) : double(uint64_t(exact));
    if (saturates) return encode(*to.format, within_0_and_1(value));
    __int128 error = has_64_bits(from) ? exact - __int128(value) : 0;
    if (error == 0) return encode(*to.format, value, rounding);
    return floating_between(value, nextafter(value, error > 0 ? INFINITY : -INFINITY));
  }

  uint64_t integer_from_floating(double value) const {
    if (isnan(value)) {
      bool gives_top_bit = has_64_bits(from) || has_64_bits(to);
      return gives_top_bit ? to.extended(uint64_t(1) << (to.bits - 1)) : 0;
    }
    constexpr double beyond_any_integer = 0x1p65;
    constexpr double within_int64 = 0x1p62;
    if (fabs(value) < within_int64) return saturated(to, int64_t(value));  // a cast to __int128 is slow
    return saturated(to, __int128(std::clamp(value, -beyond_any_integer, beyond_any_integer)));
  }

  uint64_t floating_from_floating(double value) const {
    if (saturates) value = within_0_and_1(value);
    if (rectifies) value = rectified(value);
    uint64_t bits = encode(*to.format, value, rounding, stays_finite);
    if (flushes && to.format == &float32) return bits_of(float(flushed(float32, as_float(bits))));
    return bits;
  }

  uint64_t operator()(uint64_t bits) const {
    if (!from.format) {
      __int128 value = value_of(from, bits);
      return to.format ? floating_from_integer(value) : saturated(to, value);
    }
    double value = decode(*from.format, bits);
    if (flushes && from.format == &float32) value = flushed(float32, value);
    value = rounded(value, whole);
    return to.format ? floating_from_floating(value) : integer_from_floating(value);
  }

  Type to = {};
  Type from = {};
  Rounding rounding = {};
  Whole whole = {};
  bool flushes = false;  // only float32
  bool saturates = false;
  bool stays_finite = false;
  bool rectifies = false;
};

// The result may go into a wider register, so it has its own type's sign.
Action resize_integer(Type to, Type from, Register result, Register source) {
  Type narrower = from.bits < to.bits ? from : to;
  return [=](Warp& warp, Lanes lanes) {
    const WarpRegister& values = warp[source];
    WarpRegister resized;
    for (int lane = 0; lane < warp_size; ++lane) resized[lane] = to.extended(narrower.extended(values[lane]));
    warp.set(result, lanes, resized);
  };
}

// Saturates two integers, and shifts them in below a third.
Action decode_pack(Statement& statement) {
  statement.ignore({"sat"});
  Type to = statement.type();
  statement.ignore({"s32", "b32"});
  Register result = statement.reg(0);
  Register upper = statement.reg(1);
  Register lower = statement.reg(2);
  Register rest = statement.reg_or_zero(3);
  return [=](Warp& warp, Lanes lanes) {
    for (int lane : each(lanes)) {
      uint64_t packed = warp[rest][lane];
      for (Register source : {upper, lower}) {
        int64_t value = to.clamped(int32_t(warp[source][lane]));
        packed = packed << to.bits | low_bits(value, to.bits);
      }
      warp[result][lane] = packed;
    }
  };
}

Action decode_cvt(Statement& statement) {
  Type to = statement.type();
  Type from = statement.type();
  Conversion convert = {to, from};
  convert.rounding = statement.rounding();
  convert.whole = Whole(statement.choose({"rni", "rzi", "rmi", "rpi"}));
  convert.flushes = statement.take("ftz");
  convert.saturates = statement.take("sat");
  convert.stays_finite = statement.take("satfinite");
  convert.rectifies = statement.take("relu");
  Register result = statement.reg(0);
  Register first = statement.reg(1, from);
  if (!to.format && !from.format && !convert.saturates) return resize_integer(to, from, result, first);
  if (to.count == 1) {
    return [=](Warp& warp, Lanes lanes) {
      for (int lane : each(lanes)) warp[result][lane] = convert(warp[first][lane]);
    };
  }
  // A pair comes from a pair, or from two values of which the first is the upper.
  Register second = from.count == 2 ? first : statement.reg(2, from);
  return [=](Warp& warp, Lanes lanes) {
    for (int lane : each(lanes)) {
      uint64_t upper = convert(from.element(warp[first][lane], from.count - 1));
      uint64_t lower = convert(from.element(warp[second][lane], 0));
      warp[result][lane] = upper << to.bits | lower;
    }
  };
}

}  // namespace
}  // namespace kp::emulator::conversion

kp::emulator::Action kp::emulator::decode_conversion(Statement& statement) {
  if (statement.opcode != "cvt") return {};
  return statement.take("pack") ? conversion::decode_pack(statement) : conversion::decode_cvt(statement);
}
