// libdevice against libm in a wider type. Its functions are long runs of bit tricks, which fail on any slip.
#pragma once

#include "floating_inputs.cuh"

namespace maths {

// CUDA's guide allows each of these functions at most 5, and a unit halves just below a power of two.
constexpr double units = 10;

#define LIBM(name, function, ...) CASE(name, function(__VA_ARGS__), Near<T>{T(function##l(__VA_ARGS__)), units})

// A case that is the same in both types has one name.
template <class T>
__host__ __device__ void accurate(Results& results, T a, T b, T) {
  LIBM("exp", exp, a);
  LIBM("expm1", expm1, a);
  LIBM("log", log, a);
  LIBM("log1p", log1p, a);
  LIBM("pow", pow, a, b);
  LIBM("sin", sin, a);
  LIBM("tan", tan, a);
  LIBM("asin", asin, a);
  LIBM("atan2", atan2, a, b);
  LIBM("tanh", tanh, a);
  LIBM("erf", erf, a);
  LIBM("cbrt", cbrt, a);
  LIBM("hypot", hypot, a, b);
  CASE("rsqrt", rsqrt(a), Near<T>{T(1 / sqrtl(a)), units});
  SAME("fmod", fmod(a, b));
  SAME("round", round(a));
  SAME("ldexp", ldexp(a, s8(bits_of(b))));
}

// What --use_fast_math puts in their place.
__host__ __device__ void fast(Results& results, float a, float b, float) {
  constexpr double absolute_error = 0x1.6bp-21;  // PTX allows sin and cos 2^-20.5
  constexpr double units_of_a_power = 400;       // an exponent's rounding is magnified
  constexpr float least_vanishing_divisor = 0x1p126f;
  float angle = fabsf(a) < M_PI ? a : 1;
  CASE("__expf", __expf(a), Near<float>{expf(a), units_of_a_power, std::numeric_limits<float>::min()});
  CASE("__logf", __logf(a), Near<float>{logf(a), units, absolute_error});
  CASE("__sinf", __sinf(angle), Near<float>{sinf(angle), 0, absolute_error});
  CASE("__cosf", __cosf(angle), Near<float>{cosf(angle), 0, absolute_error});
  CASE("__powf", __powf(fabsf(angle) + 1, angle), Near<float>{powf(fabsf(angle) + 1, angle), units_of_a_power});
  CASE("__powf of a negative base", __powf(-fabsf(angle) - 1, 2), NAN);
  CASE("__fdividef", __fdividef(a, b), Near<float>{fabsf(b) > least_vanishing_divisor ? a * 0 : a / b, units});
  PTX("div.full.ftz.f32", R_RR(a, b), Near<float>{flushed(flushed(a) / flushed(b)), units});
  PTX("rcp.approx.ftz.f32", R_R(a), Near<float>{flushed(1 / flushed(a)), units});
  PTX("sqrt.approx.ftz.f32", R_R(a), Near<float>{sqrtf(flushed(a)), units});
  PTX("rsqrt.approx.ftz.f32", R_R(a), Near<float>{1 / sqrtf(flushed(a)), units});
  PTX("ex2.approx.ftz.f32", R_R(a), Near<float>{flushed(exp2f(a)), units});
  PTX("lg2.approx.ftz.f32", R_R(a), Near<float>{log2f(flushed(a)), units, 0x1p-22});
  PTX("tanh.approx.f32", R_R(a), Near<float>{tanhf(a), units, 0x1p-11 * fabsf(tanhf(a))});
}

// libm takes a signalling NaN for an error, as in pow(1, NaN), where CUDA has only one kind.
template <class T>
std::vector<Input> quiet_inputs() {
  std::vector<Input> inputs = floating_inputs<T>();
  for (Input& input : inputs) {
    if (isnan(from_bits<T>(input.a))) input.a = bits_of(T(NAN));
    if (isnan(from_bits<T>(input.b))) input.b = bits_of(T(NAN));
  }
  return inputs;
}

inline void run() {
  ::run<float, accurate<float>>(quiet_inputs<float>());
  ::run<double, accurate<double>>(quiet_inputs<double>());
  ::run<float, fast>(quiet_inputs<float>());
}

}  // namespace maths
