// Floating-point arithmetic. It is done in double and rounded once more, which gives the exactly rounded result in
// every narrower format. An approximate instruction is computed exactly.
#include <fenv.h>

#include "../machine/warp.h"
#include "families.h"

namespace kp::emulator::floating {
namespace {

double add(double a, double b, double) { return a + b; }
double subtract(double a, double b, double) { return a - b; }
double multiply(double a, double b, double) { return a * b; }
double divide(double a, double b, double) { return a / b; }
double reciprocal(double a, double, double) { return 1 / a; }
double square_root(double a, double, double) { return sqrt(a); }
double reciprocal_root(double a, double, double) { return 1 / sqrt(a); }
double sine(double a, double, double) { return sin(a); }
double cosine(double a, double, double) { return cos(a); }
double logarithm(double a, double, double) { return log2(a); }
double exponential(double a, double, double) { return exp2(a); }
double hyperbolic_tangent(double a, double, double) { return tanh(a); }
double fused(double a, double b, double c) { return fma(a, b, c); }

// The product of narrower values is exact. An inexact sum is made odd, so that it can't be taken for a tie later.
double fused_narrow(double a, double b, double c) {
  double product = a * b;
  double sum = product + c;
  double part_of_c = sum - product;
  double error = (product - (sum - part_of_c)) + (c - part_of_c);
  uint64_t bits = bit_cast<uint64_t>(sum);
  bool is_inexact = fabs(error) > 0;  // and not NaN
  bool is_too_small = (error > 0) == (sum > 0);
  if (is_inexact && bits % 2 == 0) bits += is_too_small ? 1 : -1;
  return bit_cast<double>(bits);
}

// div.approx multiplies by a reciprocal, which underflows for the largest divisors.
double divide_roughly(double a, double b, double) {
  constexpr double largest_invertible = 0x1p126;
  return fabs(b) > largest_invertible ? a * copysign(0, b) : a / b;
}

bool is_below(double a, double b) { return a < b || (a == b && signbit(a)); }  // -0 is below +0

// A NaN loses.
double minimum(double a, double b, double) { return isnan(a) || is_below(b, a) ? b : a; }
double maximum(double a, double b, double) { return isnan(a) || is_below(a, b) ? b : a; }

using Compute = double(double a, double b, double c);
using RegisterFunction = void(const WarpRegister& a, const WarpRegister& b, const WarpRegister& c,
                              WarpRegister& __restrict result);

template <Compute compute>
void whole_warp_floats(const WarpRegister& a, const WarpRegister& b, const WarpRegister& c,
                       WarpRegister& __restrict result) {
  for (int lane = 0; lane < warp_size; ++lane) {
    result[lane] = bits_of(float(compute(as_float(a[lane]), as_float(b[lane]), as_float(c[lane]))));
  }
}

struct Regular {
  std::string_view name;
  Compute* compute;
  RegisterFunction* for_plain_floats = nullptr;  // the common ones have a loop of their own
};

const Regular regular[] = {
    {"add", add, whole_warp_floats<add>},
    {"sub", subtract, whole_warp_floats<subtract>},
    {"mul", multiply, whole_warp_floats<multiply>},
    {"fma", fused, whole_warp_floats<fused_narrow>},
    {"mad", fused, whole_warp_floats<fused_narrow>},
    {"div", divide},
    {"min", minimum},
    {"max", maximum},
    {"rcp", reciprocal},
    {"sqrt", square_root},
    {"rsqrt", reciprocal_root},
    {"sin", sine},
    {"cos", cosine},
    {"lg2", logarithm},
    {"ex2", exponential},
    {"tanh", hyperbolic_tangent},
};

// Any instruction of that table, with any modifiers.
struct Arithmetic {
  double unrounded(double x, double y, double z) const {
    double value = takes_magnitudes ? compute(fabs(x), fabs(y), 0) : compute(x, y, z);
    if (takes_three) value = compute(value, takes_magnitudes ? fabs(z) : z, 0);
    if (multiplies_signs && signbit(x) != signbit(y)) value = -value;
    if (keeps_nan && (isnan(x) || isnan(y) || isnan(z))) value = NAN;
    if (saturates) value = within_0_and_1(value);
    if (rectifies) value = rectified(value);
    return value;
  }

  uint64_t on_elements(uint64_t a_bits, uint64_t b_bits, uint64_t c_bits) const {
    const Format& format = *type.format;
    double values[] = {decode(format, a_bits), decode(format, b_bits), decode(format, c_bits)};
    if (flushes) {
      for (double& value : values) value = flushed(format, value);
    }
    auto [x, y, z] = values;
    uint64_t bits = encode(format, unrounded(x, y, z), rounding);
    if (!flushes) return bits;
    // It is the rounded result that may be subnormal.
    return encode(format, flushed(format, decode(format, bits)));
  }

  void operator()(Warp& warp, Lanes lanes) const {
    static constexpr int host_modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};  // in Rounding's order
    if (rounding != Rounding::nearest_even) fesetround(host_modes[int(rounding)]);
    for (int lane : each(lanes)) {
      uint64_t packed = 0;
      for (int index = 0; index < type.count; ++index) {
        auto element = [&](Register reg) { return type.element(warp[reg][lane], index); };
        packed |= on_elements(element(a), element(b), element(c)) << (index * type.bits);
      }
      warp[result][lane] = packed;
    }
    if (rounding != Rounding::nearest_even) fesetround(FE_TONEAREST);
  }

  Compute* compute;
  Type type;
  Rounding rounding;
  bool flushes;
  bool saturates;
  bool rectifies;

  // For min and max.
  bool keeps_nan;
  bool takes_magnitudes;
  bool multiplies_signs;
  bool takes_three;

  Register result;
  Register a;
  Register b;
  Register c;
};

Action decode_regular(Statement& statement, const Regular& entry) {
  Arithmetic how;
  how.type = statement.type();
  how.rounding = statement.rounding();
  how.flushes = statement.take("ftz");
  how.saturates = statement.take("sat");
  how.rectifies = statement.take("relu");
  how.keeps_nan = statement.take("NaN");
  how.takes_magnitudes = statement.take("abs");
  how.multiplies_signs = statement.take("xorsign");
  bool is_min_or_max = entry.compute == minimum || entry.compute == maximum;
  bool has_c = statement.operands.size() > 3;
  how.takes_three = is_min_or_max && has_c;
  bool is_approximate = statement.take("approx");
  statement.ignore({"full"});
  how.result = statement.reg(0);
  how.a = statement.reg(1, how.type);
  how.b = statement.reg_or_zero(2, how.type);
  how.c = statement.reg_or_zero(3, how.type);

  // Rounding twice in one direction does no harm.
  bool rounds_to_nearest = how.rounding == Rounding::nearest_even;
  how.compute = entry.compute;
  if (how.compute == fused && how.type.format != &float64 && rounds_to_nearest) how.compute = fused_narrow;
  if (how.compute == divide && is_approximate) how.compute = divide_roughly;

  bool is_one_float = how.type.format == &float32 && how.type.count == 1;
  bool is_plain = is_one_float && rounds_to_nearest && !how.flushes && !how.saturates;
  if (!is_plain || !entry.for_plain_floats) return how;
  return [=, for_warp = entry.for_plain_floats](Warp& warp, Lanes lanes) {
    WarpRegister result;
    for_warp(warp[how.a], warp[how.b], warp[how.c], result);
    warp.set(how.result, lanes, result);
  };
}

// neg, abs and copysign leave all other bits alone, even of a NaN.
Action decode_sign_change(Statement& statement) {
  Type type = statement.type();
  bool flushes = statement.take("ftz");
  bool negates = statement.opcode == "neg";
  Register result = statement.reg(0);
  Register magnitudes = statement.reg(1, type);
  Register signs = negates ? magnitudes : zero_register;
  if (statement.opcode == "copysign") {
    signs = statement.reg(1, type);
    magnitudes = statement.reg(2, type);
  }
  return [=](Warp& warp, Lanes lanes) {
    uint64_t sign_bit = uint64_t(1) << (type.bits - 1);
    uint64_t least_normal = uint64_t(1) << type.format->mantissa_bits;
    for (int lane : each(lanes)) {
      uint64_t packed = 0;
      for (int index = 0; index < type.count; ++index) {
        uint64_t magnitude = type.element(warp[magnitudes][lane], index) & ~sign_bit;
        if (flushes && magnitude < least_normal) magnitude = 0;
        uint64_t sign = type.element(warp[signs][lane], index) & sign_bit;
        if (negates) sign ^= sign_bit;
        packed |= (sign | magnitude) << (index * type.bits);
      }
      warp[result][lane] = packed;
    }
  };
}

// testp asks whether a value is in a set of these. PTX counts zero as normal.
enum Kind { normal = 1, subnormal = 2, infinite = 4, not_a_number = 8 };

Kind kind_of(const Format& format, double value) {
  if (isnan(value)) return not_a_number;
  if (isinf(value)) return infinite;
  return flushed(format, value) == value ? normal : subnormal;
}

struct Test {
  std::string_view name;
  int kinds;
};

const Test tests[] = {
    {"testp.normal", normal},
    {"testp.subnormal", subnormal},
    {"testp.finite", normal | subnormal},
    {"testp.infinite", infinite},
    {"testp.number", normal | subnormal | infinite},
    {"testp.notanumber", not_a_number},
};

Action decode_test(Statement& statement) {
  const Test* test = find_named(tests, statement.take_spelling());
  if (!test) statement.refuse();
  Type type = statement.type();
  Register result = statement.reg(0);
  Register source = statement.reg(1, type);
  return [=](Warp& warp, Lanes lanes) {
    for (int lane : each(lanes)) {
      double value = decode(*type.format, warp[source][lane]);
      warp[result][lane] = bool(kind_of(*type.format, value) & test->kinds);
    }
  };
}

}  // namespace
}  // namespace kp::emulator::floating

kp::emulator::Action kp::emulator::decode_floating(Statement& statement) {
  using namespace floating;
  std::string_view opcode = statement.opcode;
  if (!statement.is_floating()) return {};
  if (const Regular* entry = find_named(regular, opcode)) return decode_regular(statement, *entry);
  if (opcode == "neg" || opcode == "abs" || opcode == "copysign") return decode_sign_change(statement);
  if (opcode == "testp") return decode_test(statement);
  return {};
}
