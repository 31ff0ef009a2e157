// Floating-point arithmetic. It is done in double and rounded once more, which gives the exactly rounded result in
// every narrower format. An approximate instruction is computed exactly.
#include <fenv.h>

#include <algorithm>

#include "../base/vectors.h"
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
  uint64_t is_inexact = select<uint64_t>(fabs(error) > 0, 1, 0);  // and not NaN
  uint64_t is_too_large = (bit_cast<uint64_t>(error) ^ bits) >> 63;
  return bit_cast<double>((bits - (is_inexact & is_too_large)) | is_inexact);
}

// div.approx multiplies by a reciprocal, which underflows for the largest divisors.
double divide_roughly(double a, double b, double) {
  constexpr double largest_invertible = 0x1p126;
  uint64_t underflowed = bit_cast<uint64_t>(a * copysign(0, b));
  return bit_cast<double>(select(fabs(b) > largest_invertible, underflowed, bit_cast<uint64_t>(a / b)));
}

bool is_below(double a, double b) { return a < b || (a == b && signbit(a)); }  // -0 is below +0

// A NaN loses.
double minimum(double a, double b, double) { return isnan(a) || is_below(b, a) ? b : a; }
double maximum(double a, double b, double) { return isnan(a) || is_below(a, b) ? b : a; }

constexpr int most_operands = 3;
using Compute = double(double a, double b, double c);

// The result takes the place of `a`.
using Loop = void(WarpDoubles& a, const WarpDoubles& b, const WarpDoubles& c, Lanes lanes);

template <Compute compute>
void all_at_once(WarpDoubles& a, const WarpDoubles& b, const WarpDoubles& c, Lanes) {
  KP_FOR_ALL_LANES(lane) a[lane] = compute(a[lane], b[lane], c[lane]);
}

template <Compute compute>
void one_by_one(WarpDoubles& a, const WarpDoubles& b, const WarpDoubles& c, Lanes lanes) {
  for (int lane : each(lanes)) a[lane] = compute(a[lane], b[lane], c[lane]);
}

// The commonest instructions need no doubles, since the host rounds floats as a GPU does.
using FloatLoop = void(const WarpRegister& a, const WarpRegister& b, const WarpRegister& c, bool flushes,
                       WarpRegister& result);

float add_floats(float a, float b, float) { return a + b; }
float subtract_floats(float a, float b, float) { return a - b; }
float multiply_floats(float a, float b, float) { return a * b; }
float fuse_floats(float a, float b, float c) { return fmaf(a, b, c); }

constexpr uint32_t sign_mask = 0x80000000;

uint32_t flush(uint32_t bits) {
  constexpr uint32_t exponent_mask = 0x7f800000;
  return select<uint32_t>(bits & exponent_mask, bits, bits & sign_mask);
}

template <float compute(float, float, float)>
void on_floats(const WarpRegister& a, const WarpRegister& b, const WarpRegister& c, bool flushes,
               WarpRegister& result) {
  auto on_bits = [](uint32_t x, uint32_t y, uint32_t z) {
    return bits_of(compute(as_float(x), as_float(y), as_float(z)));
  };
  if (flushes) {
    KP_FOR_ALL_LANES(lane) result[lane] = flush(on_bits(flush(a[lane]), flush(b[lane]), flush(c[lane])));
  } else {
    KP_FOR_ALL_LANES(lane) result[lane] = on_bits(a[lane], b[lane], c[lane]);
  }
}

// A product that would round up to the least normal value is flushed too.
void multiply_flushing(const WarpRegister& a, const WarpRegister& b, const WarpRegister&, bool, WarpRegister& result) {
  KP_FOR_ALL_LANES(lane) {
    double exact = double(as_float(flush(a[lane]))) * as_float(flush(b[lane]));
    result[lane] = bits_of(float(exact)) & select<uint64_t>(fabs(exact) < 0x1p-126, sign_mask, ~0u);
  }
}

// Without the host's own instruction, fmaf is slower than the way through doubles.
FloatLoop* fused_float_loop() {
  if (!has_avx2()) return nullptr;
  return with_avx2<on_floats<fuse_floats>>;
}

struct Regular {
  std::string_view name;
  Loop* loop;
  FloatLoop* (*float_loop)() = nullptr;
};

const Regular regular[] = {
    {"add", all_at_once<add>, fastest<on_floats<add_floats>>},
    {"sub", all_at_once<subtract>, fastest<on_floats<subtract_floats>>},
    {"mul", all_at_once<multiply>, fastest<on_floats<multiply_floats>>},
    {"fma", one_by_one<fused>, fused_float_loop},
    {"mad", one_by_one<fused>, fused_float_loop},
    {"div", all_at_once<divide>},
    {"min", one_by_one<minimum>},
    {"max", one_by_one<maximum>},
    {"rcp", all_at_once<reciprocal>},
    {"sqrt", all_at_once<square_root>},
    {"rsqrt", all_at_once<reciprocal_root>},
    {"sin", one_by_one<sine>},
    {"cos", one_by_one<cosine>},
    {"lg2", one_by_one<logarithm>},
    {"ex2", one_by_one<exponential>},
    {"tanh", one_by_one<hyperbolic_tangent>},
};

// Any instruction of that table, with any modifiers.
struct Arithmetic {
  void compute_with_modifiers(WarpDoubles (&values)[most_operands], Lanes lanes) const {
    const WarpDoubles x = values[0], y = values[1], z = values[2];
    for (WarpDoubles& operand : values) {
      for (int lane : each(takes_magnitudes ? lanes : 0)) operand[lane] = fabs(operand[lane]);
    }
    loop(values[0], values[1], values[2], lanes);
    if (takes_three) loop(values[0], values[2], values[2], lanes);
    for (int lane : each(lanes)) {
      double& value = values[0][lane];
      if (multiplies_signs && signbit(x[lane]) != signbit(y[lane])) value = -value;
      if (keeps_nan && (isnan(x[lane]) || isnan(y[lane]) || isnan(z[lane]))) value = NAN;
      if (saturates) value = within_0_and_1(value);
      if (rectifies) value = rectified(value);
    }
  }

  void on_element(const Warp& warp, Lanes lanes, int element, WarpRegister& bits) const {
    WarpDoubles values[most_operands];
    for (int index = 0; index < operand_count; ++index) {
      decode_all(type, warp[operands[index]], element, values[index]);
      if (flushes) flush_all(*type.format, values[index]);
    }
    if (takes_magnitudes || takes_three || multiplies_signs || keeps_nan || saturates || rectifies) {
      std::fill(values + operand_count, values + most_operands, WarpDoubles{});
      compute_with_modifiers(values, lanes);
    } else {
      loop(values[0], values[1], values[2], lanes);
    }
    if (flushes_before_rounding) flush_all(float32, values[0]);
    encode_all(*type.format, values[0], lanes, rounding, /*saturate=*/false, bits);
    if (flushes) flush_encoded(*type.format, bits);
  }

  void operator()(Warp& warp, Lanes lanes) const {
    static constexpr int host_modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};  // in Rounding's order
    if (rounding != Rounding::nearest_even) fesetround(host_modes[int(rounding)]);
    WarpRegister upper;
    if (type.count == 2) on_element(warp, lanes, 1, upper);
    warp.compute(result, lanes, [&](WarpRegister& bits) {
      on_element(warp, lanes, 0, bits);
      if (type.count == 2) join_pairs(upper, type.bits, bits);
    });
    if (rounding != Rounding::nearest_even) fesetround(FE_TONEAREST);
  }

  Loop* loop;
  Type type;
  Rounding rounding;
  bool flushes;
  bool flushes_before_rounding;
  bool saturates;
  bool rectifies;

  // For min and max.
  bool keeps_nan;
  bool takes_magnitudes;
  bool multiplies_signs;
  bool takes_three;

  Register result;
  Register operands[most_operands];
  int operand_count;
};

Action decode_regular(Statement& statement, const Regular& entry) {
  Arithmetic how;
  how.type = statement.type();
  how.rounding = statement.rounding();
  how.flushes = statement.take("ftz");
  bool is_flushed_early = entry.name == "div" || (entry.name == "mul" && how.rounding == Rounding::nearest_even);
  how.flushes_before_rounding = how.flushes && how.type.format == &float32 && is_flushed_early;
  how.saturates = statement.take("sat");
  how.rectifies = statement.take("relu");
  how.keeps_nan = statement.take("NaN");
  how.takes_magnitudes = statement.take("abs");
  how.multiplies_signs = statement.take("xorsign");
  bool is_approximate = statement.take("approx");
  statement.ignore({"full"});
  how.result = statement.reg(0);
  for (int index = 0; index < most_operands; ++index) how.operands[index] = statement.reg_or_zero(1 + index, how.type);
  how.operand_count = std::min<int>(statement.operands.size() - 1, most_operands);
  how.takes_three = (entry.name == "min" || entry.name == "max") && how.operand_count == most_operands;

  // Rounding twice in one direction does no harm.
  bool rounds_to_nearest = how.rounding == Rounding::nearest_even;
  bool is_fused = entry.loop == one_by_one<fused>;
  how.loop = entry.loop;
  if (is_fused && how.type.format != &float64 && rounds_to_nearest) how.loop = fastest<all_at_once<fused_narrow>>();
  if (entry.name == "div" && is_approximate) how.loop = fastest<all_at_once<divide_roughly>>();

  bool is_plain = how.type.format == &float32 && how.type.count == 1 && rounds_to_nearest && !how.saturates;
  FloatLoop* loop = is_plain && entry.float_loop ? entry.float_loop() : nullptr;
  if (!loop) return how;
  if (how.flushes_before_rounding) loop = fastest<multiply_flushing>();
  return [=](Warp& warp, Lanes lanes) {
    warp.compute(how.result, lanes, [&](WarpRegister& result) {
      loop(warp[how.operands[0]], warp[how.operands[1]], warp[how.operands[2]], how.flushes, result);
    });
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
    uint64_t least_kept = uint64_t(flushes) << type.format->mantissa_bits;
    uint64_t flip = negates ? sign_bit : 0;
    warp.compute(result, lanes, [&](WarpRegister& packed) {
      WarpRegister changed = {};
      for (int shift = 0; shift < type.width(); shift += type.bits) {
        KP_FOR_ALL_LANES(lane) {
          uint64_t magnitude = warp[magnitudes][lane] >> shift & (sign_bit - 1);
          uint64_t flushed_away = -((magnitude - least_kept) >> 63);
          uint64_t sign = (warp[signs][lane] >> shift ^ flip) & sign_bit;
          changed[lane] |= (sign | (magnitude & ~flushed_away)) << shift;
        }
      }
      packed = changed;
    });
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
