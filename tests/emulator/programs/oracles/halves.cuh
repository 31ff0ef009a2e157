// Arithmetic in float16 and bfloat16, against the host versions in the toolkit's headers.
#pragma once

#include "floating_inputs.cuh"

namespace halves {

// The headers have no fma for the host. A double that is cut short, and made odd if that lost bits, rounds as the
// exact result would.
inline double fused(double a, double b, double c) {
  HostRounding rounding(FE_TOWARDZERO);
  feclearexcept(FE_INEXACT);
  double sum = fma(a, b, c);
  return from_bits<double>(bits_of(sum) | bool(fetestexcept(FE_INEXACT)));
}

inline half flushed(half value) {
  u64 sign = bits_of(value) & sign_bit<half>;
  return bits_of(value) - sign < least_normal<half> ? from_bits<half>(sign) : value;
}

// For bfloat16, the host's __hmax_nan alone doesn't put +0 above -0, as PTX does.
template <class T>
T greatest_or_nan(T a, T b) {
  T greatest = __hmax_nan(a, b);
  return __hisnan(greatest) ? greatest : __hmax(a, b);
}

// Both halves of a pair. In `expression`, x, y and z are the elements of a, b and c.
template <class Pair, class T = decltype(Pair::x)>
Pair each_half(Pair a, Pair b, Pair c, double expression(double x, double y, double z)) {
  return Pair(T(expression(float(a.x), float(b.x), float(c.x))), T(expression(float(a.y), float(b.y), float(c.y))));
}
#define BOTH(expression) each_half(a, b, c, [](double x, double y, double z) -> double { return expression; })

// An approximate result, with the error that PTX allows it.
template <class Pair>
struct Approximate {
  friend u64 bits_of(Approximate expected) { return ::bits_of(expected.value); }

  friend bool matches(u64 found, Approximate expected) {
    auto is_near = [&](float got, float want) {
      if (!isfinite(want)) return isnan(want) ? isnan(got) : got == want;
      return fabsf(got - want) <= expected.relative * fabsf(want) + expected.absolute;
    };
    Pair got = from_bits<Pair>(found);
    return is_near(got.x, expected.value.x) && is_near(got.y, expected.value.y);
  }

  Pair value;
  double relative;
  double absolute;
};

// A case that is the same in both types has one name.
template <class Pair>
__host__ __device__ void common(Results& results, Pair a, Pair b, Pair c) {
  using T = decltype(Pair::x);
  SAME("__hadd", __hadd(a.x, b.x));
  SAME("__hsub", __hsub(a.x, b.x));
  SAME("__hmul", __hmul(a.x, b.x));
  SAME("__hadd_sat", __hadd_sat(a.x, b.x));
  SAME("__hmax", __hmax(a.x, b.x));
  SAME("__hmin", __hmin(a.x, b.x));
  CASE("__hmax_nan", __hmax_nan(a.x, b.x), greatest_or_nan(a.x, b.x));
  SAME("__hlt", __hlt(a.x, b.x));
  SAME("__hgeu", __hgeu(a.x, b.x));
  SAME("__hisnan", __hisnan(a.x));
  // Which NaN these give is left open.
  SAME("__hneg", float(__hneg(a.x)));
  SAME("__habs2", float(__habs2(a).y));
  SAME("__hadd2", __hadd2(a, b));
  SAME("__hsub2", __hsub2(a, b));
  SAME("__hmul2", __hmul2(a, b));
  SAME("__hmin2", __hmin2(a, b));
  CASE("__hmax2_nan", __hmax2_nan(a, b), Pair(greatest_or_nan(a.x, b.x), greatest_or_nan(a.y, b.y)));
  SAME("__hle2", __hle2(a, b));
  SAME("__hneu2_mask", __hneu2_mask(a, b));
  SAME("__hbgt2", __hbgt2(a, b));
  CASE("__hfma", __hfma(a.x, b.x, c.x), T(fused(float(a.x), float(b.x), float(c.x))));
  CASE("__hfma2", __hfma2(a, b, c), BOTH(fused(x, y, z)));
  CASE("__hfma2_relu", __hfma2_relu(a, b, c), BOTH(rectified(fused(x, y, z))));
  CASE("h2floor", h2floor(a), BOTH(floor(x)));
  CASE("h2ceil", h2ceil(a), BOTH(ceil(x)));
  CASE("h2trunc", h2trunc(a), BOTH(trunc(x)));
  CASE("h2rint", h2rint(a), BOTH(rint(x)));
  CASE("h2sqrt", h2sqrt(a), BOTH(sqrt(x)));
}

__host__ __device__ void float16(Results& results, half2 a, half2 b, half2 c) {
  common(results, a, b, c);
  SAME("__hdiv", __hdiv(a.x, b.x));
  PTX("add.ftz.f16", H_HH(a.x, b.x), flushed(flushed(a.x) + flushed(b.x)));
  PTX("fma.rn.sat.f16x2", R_RRR(a, b, c), BOTH(within_0_and_1(fused(x, y, z))));
  // Each bound has half a unit more, for the rounding of what is expected.
  PTX("tanh.approx.f16x2", R_R(a), Approximate<half2>{BOTH(tanh(x)), 0x1p-11, 0x1.03p-11});
  PTX("ex2.approx.f16x2", R_R(a), Approximate<half2>{BOTH(exp2(x)), 0x1.93p-10, 0x1p-24});
  BLOCK("setp.f16x2", ".reg .pred p, q; setp.lt.f16x2 p|q, %1, %2; selp.b32 %0, 2, 0, q; @p add.u32 %0, %0, 1;",
        R_RR(a, b), 2 * (a.y < b.y) + (a.x < b.x));
}

__host__ __device__ void bfloat16(Results& results, nv_bfloat162 a, nv_bfloat162 b, nv_bfloat162 c) {
  common(results, a, b, c);
  PTX("tanh.approx.bf16x2", R_R(a), Approximate<nv_bfloat162>{BOTH(tanh(x)), 0x1p-8, 0x1p-8});
}

inline void run() {
  ::run<half2, float16>(paired_inputs<half>());
  ::run<nv_bfloat162, bfloat16>(paired_inputs<nv_bfloat16>());
}

}  // namespace halves
