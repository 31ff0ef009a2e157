// The half and bfloat16 functions that the toolkit's headers define for devices only.
#pragma once

#define KP_UNARY(H, H2, name, ...)                                       \
  KP_FUNCTION(H h##name(H h), [](float x) { return H(__VA_ARGS__); }(h)) \
  KP_FUNCTION(H2 h2##name(H2 h), H2(h##name(h.x), h##name(h.y)))

#define KP_FMA(H, H2, suffix, ...)                                                                \
  KP_FUNCTION(H __hfma##suffix(H a, H b, H c),                                                    \
              [](double x) { return H(__VA_ARGS__); }(fma(double(float(a)), float(b), float(c)))) \
  KP_FUNCTION(H2 __hfma2##suffix(H2 a, H2 b, H2 c), H2(__hfma##suffix(a.x, b.x, c.x), __hfma##suffix(a.y, b.y, c.y)))

#define KP_HALF(H, H2)                     \
  KP_UNARY(H, H2, sqrt, sqrtf(x))          \
  KP_UNARY(H, H2, rsqrt, 1 / sqrtf(x))     \
  KP_UNARY(H, H2, rcp, 1 / x)              \
  KP_UNARY(H, H2, exp, expf(x))            \
  KP_UNARY(H, H2, exp2, exp2f(x))          \
  KP_UNARY(H, H2, exp10, exp10f(x))        \
  KP_UNARY(H, H2, log, logf(x))            \
  KP_UNARY(H, H2, log2, log2f(x))          \
  KP_UNARY(H, H2, log10, log10f(x))        \
  KP_UNARY(H, H2, sin, sinf(x))            \
  KP_UNARY(H, H2, cos, cosf(x))            \
  KP_UNARY(H, H2, tanh, tanhf(x))          \
  KP_UNARY(H, H2, tanh_approx, tanhf(x))   \
  KP_UNARY(H, H2, ceil, ceilf(x))          \
  KP_UNARY(H, H2, floor, floorf(x))        \
  KP_UNARY(H, H2, rint, rintf(x))          \
  KP_UNARY(H, H2, trunc, truncf(x))        \
  KP_FMA(H, H2, , x)                       \
  KP_FMA(H, H2, _sat, fmin(fmax(x, 0), 1)) \
  KP_FMA(H, H2, _relu, x < 0 ? 0 : x)

#define KP_TO_INTEGER(H, from, name, T)                                             \
  KP_FUNCTION(T __##from##2##name##_rn(H h), kp::emulator::saturated<T>(rintf(h)))  \
  KP_FUNCTION(T __##from##2##name##_rd(H h), kp::emulator::saturated<T>(floorf(h))) \
  KP_FUNCTION(T __##from##2##name##_ru(H h), kp::emulator::saturated<T>(ceilf(h)))

KP_HALF(__half, __half2)
KP_HALF(__nv_bfloat16, __nv_bfloat162)
KP_TO_INTEGER(__half, half, int, int)
KP_TO_INTEGER(__half, half, short, short)
KP_TO_INTEGER(__nv_bfloat16, bfloat16, int, int)
KP_TO_INTEGER(__nv_bfloat16, bfloat16, short, short)

#undef KP_TO_INTEGER
#undef KP_HALF
#undef KP_FMA
#undef KP_UNARY
#undef KP_FUNCTION
