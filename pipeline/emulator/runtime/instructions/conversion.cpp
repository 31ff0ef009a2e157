// cvt, between any two types.
#include <algorithm>

#include "../base/vectors.h"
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

// Of one element of each lane.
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

  void operator()(const WarpRegister& source, int element, Lanes lanes, WarpRegister& result) const {
    if (!from.format) {
      for (int lane : each(lanes)) {
        __int128 value = value_of(from, source[lane]);
        result[lane] = to.format ? floating_from_integer(value) : saturated(to, value);
      }
      return;
    }
    WarpDoubles values;
    decode_all(from, source, element, values);
    // PTX says otherwise, but GPUs flush nothing on the way to float16.
    if (flushes && from.format == &float32 && to.format != &float16) flush_all(float32, values);
    for (int lane : each(whole == Whole::no ? 0 : lanes)) values[lane] = rounded(values[lane], whole);
    if (!to.format) {
      for (int lane : each(lanes)) result[lane] = integer_from_floating(values[lane]);
      return;
    }
    for (int lane : each(saturates ? lanes : 0)) values[lane] = within_0_and_1(values[lane]);
    for (int lane : each(rectifies ? lanes : 0)) values[lane] = rectified(values[lane]);
    encode_all(*to.format, values, lanes, rounding, stays_finite, result);
    if (flushes && to.format == &float32) flush_encoded(float32, result);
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
void resize(Type to, Type from, const WarpRegister& values, WarpRegister& result) {
  Type narrower = from.bits < to.bits ? from : to;
  KP_FOR_ALL_LANES(lane) result[lane] = to.extended(narrower.extended(values[lane]));
}

Action resize_integer(Type to, Type from, Register result, Register source) {
  return [=, loop = fastest<resize>()](Warp& warp, Lanes lanes) {
    warp.compute(result, lanes, [&](WarpRegister& resized) { loop(to, from, warp[source], resized); });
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
      warp.compute(result, lanes, [&](WarpRegister& converted) { convert(warp[first], 0, lanes, converted); });
    };
  }
  // A pair comes from a pair, or from two values of which the first is the upper.
  Register second = from.count == 2 ? first : statement.reg(2, from);
  return [=](Warp& warp, Lanes lanes) {
    WarpRegister upper;
    convert(warp[first], from.count - 1, lanes, upper);
    warp.compute(result, lanes, [&](WarpRegister& pairs) {
      convert(warp[second], 0, lanes, pairs);
      join_pairs(upper, to.bits, pairs);
    });
  };
}

}  // namespace
}  // namespace kp::emulator::conversion

kp::emulator::Action kp::emulator::decode_conversion(Statement& statement) {
  if (statement.opcode != "cvt") return {};
  return statement.take("pack") ? conversion::decode_pack(statement) : conversion::decode_cvt(statement);
}
