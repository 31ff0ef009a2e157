// CUDA's math functions and intrinsics. The fast ones are exact here.
#pragma once

// A template loses to a function of the same name, so these can't clash with what a newer libc declares.
#define KP_FUNCTION(declaration, ...) \
  template <class = void>             \
  KP_INLINE declaration {             \
    return __VA_ARGS__;               \
  }

#define KP_MIN_MAX(R, A, B)                                                 \
  KP_INLINE R min(A a, B b) { return (R)b < (R)a || a != a ? (R)b : (R)a; } \
  KP_INLINE R max(A a, B b) { return (R)b > (R)a || a != a ? (R)b : (R)a; }
#define KP_MIXED(Narrow, Wide)       \
  KP_MIN_MAX(Narrow, Narrow, Narrow) \
  KP_MIN_MAX(Wide, Wide, Wide) KP_MIN_MAX(Wide, Narrow, Wide) KP_MIN_MAX(Wide, Wide, Narrow)
KP_MIXED(int, unsigned)
KP_MIXED(long, unsigned long)
KP_MIXED(long long, unsigned long long)
KP_MIXED(float, double)
#undef KP_MIXED
#undef KP_MIN_MAX

KP_FUNCTION(unsigned umin(unsigned a, unsigned b), min(a, b))
KP_FUNCTION(unsigned umax(unsigned a, unsigned b), max(a, b))
KP_FUNCTION(long long llmin(long long a, long long b), min(a, b))
KP_FUNCTION(long long llmax(long long a, long long b), max(a, b))

#define KP_REAL(T, f)                                                 \
  KP_FUNCTION(T rsqrt##f(T x), 1 / sqrt(x))                           \
  KP_FUNCTION(T rcbrt##f(T x), 1 / cbrt(x))                           \
  KP_FUNCTION(T rhypot##f(T x, T y), 1 / hypot(x, y))                 \
  KP_FUNCTION(T norm3d##f(T x, T y, T z), sqrt(x * x + y * y + z * z)) \
  KP_FUNCTION(T normcdf##f(T x), erfc(-x / M_SQRT2) / 2)              \
  KP_FUNCTION(T sinpi##f(T x), sin(M_PI * x))                          \
  KP_FUNCTION(T cospi##f(T x), cos(M_PI * x))                          \
  KP_FUNCTION(void sincospi##f(T x, T* s, T* c), void((*s = sinpi##f(x), *c = cospi##f(x))))
KP_REAL(float, f)
KP_REAL(double, )
#undef KP_REAL
KP_FUNCTION(float rsqrt(float x), rsqrtf(x))
KP_FUNCTION(float fdividef(float a, float b), a / b)

// glibc declares these names without exporting them, so only a macro can supply them.
#define __expf expf
#define __exp2f exp2f
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __tanhf tanhf
#define __powf powf
#define __sincosf sincosf

KP_FUNCTION(float __fdividef(float a, float b), a / b)
KP_FUNCTION(float __saturatef(float x), fminf(fmaxf(x, 0), 1))
KP_FUNCTION(float __frsqrt_rn(float x), 1 / sqrt(double(x)))
KP_FUNCTION(float __fmaf_rn(float a, float b, float c), fmaf(a, b, c))
KP_FUNCTION(double __fma_rn(double a, double b, double c), fma(a, b, c))

#define KP_ROUNDED(T, f)                        \
  KP_FUNCTION(T __##f##add_rn(T a, T b), a + b) \
  KP_FUNCTION(T __##f##sub_rn(T a, T b), a - b) \
  KP_FUNCTION(T __##f##mul_rn(T a, T b), a * b) \
  KP_FUNCTION(T __##f##div_rn(T a, T b), a / b) \
  KP_FUNCTION(T __##f##rcp_rn(T x), 1 / x)      \
  KP_FUNCTION(T __##f##sqrt_rn(T x), sqrt(x))
KP_ROUNDED(float, f)
KP_ROUNDED(double, d)
#undef KP_ROUNDED

namespace kp::emulator {
// A GPU's conversion saturates, where a CPU's gives one fixed value for all that is out of range.
template <class T>
KP_INLINE T saturated(double x) {
  using Limits = std::numeric_limits<T>;
  return x != x ? 0 : x <= double(Limits::min()) ? Limits::min() : x >= double(Limits::max()) ? Limits::max() : T(x);
}
}  // namespace kp::emulator

#define KP_CONVERT(Real, name, T)                                                     \
  KP_FUNCTION(T __##Real##2##name##_rn(Real x), kp::emulator::saturated<T>(rint(x)))  \
  KP_FUNCTION(T __##Real##2##name##_rz(Real x), kp::emulator::saturated<T>(trunc(x))) \
  KP_FUNCTION(T __##Real##2##name##_rd(Real x), kp::emulator::saturated<T>(floor(x))) \
  KP_FUNCTION(T __##Real##2##name##_ru(Real x), kp::emulator::saturated<T>(ceil(x)))  \
  KP_FUNCTION(Real __##name##2##Real##_rn(T x), Real(x))
#define KP_CONVERT_ALL(name, T) KP_CONVERT(float, name, T) KP_CONVERT(double, name, T)
KP_CONVERT_ALL(int, int)
KP_CONVERT_ALL(uint, unsigned)
KP_CONVERT_ALL(ll, long long)
KP_CONVERT_ALL(ull, unsigned long long)
#undef KP_CONVERT_ALL
#undef KP_CONVERT
KP_FUNCTION(float __double2float_rn(double x), float(x))

KP_FUNCTION(int __float_as_int(float x), __builtin_bit_cast(int, x))
KP_FUNCTION(unsigned __float_as_uint(float x), __builtin_bit_cast(unsigned, x))
KP_FUNCTION(float __int_as_float(int x), __builtin_bit_cast(float, x))
KP_FUNCTION(float __uint_as_float(unsigned x), __builtin_bit_cast(float, x))
KP_FUNCTION(long long __double_as_longlong(double x), __builtin_bit_cast(long long, x))
KP_FUNCTION(double __longlong_as_double(long long x), __builtin_bit_cast(double, x))
KP_FUNCTION(int __double2hiint(double x), __double_as_longlong(x) >> 32)
KP_FUNCTION(int __double2loint(double x), __double_as_longlong(x))
KP_FUNCTION(double __hiloint2double(int hi, int lo), __longlong_as_double(uint64_t(hi) << 32 | unsigned(lo)))

KP_FUNCTION(int __popc(unsigned x), __builtin_popcount(x))
KP_FUNCTION(int __popcll(unsigned long long x), __builtin_popcountll(x))
KP_FUNCTION(int __clz(int x), x ? __builtin_clz(x) : 32)
KP_FUNCTION(int __clzll(long long x), x ? __builtin_clzll(x) : 64)
KP_FUNCTION(int __ffs(int x), __builtin_ffs(x))
KP_FUNCTION(int __ffsll(long long x), __builtin_ffsll(x))
KP_FUNCTION(int __mul24(int a, int b), (a << 8 >> 8) * (b << 8 >> 8))
KP_FUNCTION(unsigned __umul24(unsigned a, unsigned b), (a & 0xffffff) * (b & 0xffffff))
KP_FUNCTION(int __mulhi(int a, int b), int64_t(a) * b >> 32)
KP_FUNCTION(unsigned __umulhi(unsigned a, unsigned b), uint64_t(a) * b >> 32)
KP_FUNCTION(long long __mul64hi(long long a, long long b), __int128_t(a) * b >> 64)
KP_FUNCTION(unsigned long long __umul64hi(unsigned long long a, unsigned long long b), __uint128_t(a) * b >> 64)
KP_FUNCTION(unsigned __sad(int a, int b, unsigned c), llabs(int64_t(a) - b) + c)
KP_FUNCTION(unsigned __usad(unsigned a, unsigned b, unsigned c), llabs(int64_t(a) - b) + c)
KP_FUNCTION(unsigned __funnelshift_l(unsigned lo, unsigned hi, unsigned n), (uint64_t(hi) << 32 | lo) << (n & 31) >> 32)
KP_FUNCTION(unsigned __funnelshift_r(unsigned lo, unsigned hi, unsigned n), (uint64_t(hi) << 32 | lo) >> (n & 31))

KP_INLINE unsigned long long __brevll(unsigned long long x) {
  unsigned long long reversed = 0;
  for (int bit = 0; bit < 64; ++bit) reversed = reversed << 1 | (x >> bit & 1);
  return reversed;
}
KP_FUNCTION(unsigned __brev(unsigned x), __brevll(x) >> 32)

KP_INLINE unsigned __byte_perm(unsigned x, unsigned y, unsigned selector) {
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= ((uint64_t(y) << 32 | x) >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
  return result;
}

KP_INLINE int __dp4a(int a, int b, int sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += int8_t(a >> shift) * int8_t(b >> shift);
  return sum;
}
KP_INLINE unsigned __dp4a(unsigned a, unsigned b, unsigned sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += uint8_t(a >> shift) * uint8_t(b >> shift);
  return sum;
}
