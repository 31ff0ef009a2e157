// What kernel files take from PyTorch's headers, for a build that has none: narrow floating types, and checks.
#ifndef KP_C10_H
#define KP_C10_H

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cuda_runtime.h>
#include <stdint.h>

// Files count on PyTorch's headers to bring these.
#include <algorithm>
#include <cassert>
#include <cmath>
#include <cstring>
#include <iostream>
#include <limits>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <type_traits>

#include "kp_abi.h"

#define C10_HOST_DEVICE __host__ __device__
#define C10_DEVICE __device__
#define C10_HOST __host__
#define C10_WARP_SIZE 32
#define C10_ALWAYS_INLINE __attribute__((always_inline)) inline
#define C10_RESTRICT __restrict
#define C10_LIKELY(condition) __builtin_expect(bool(condition), 1)
#define C10_UNLIKELY(condition) __builtin_expect(bool(condition), 0)
#define C10_LAUNCH_BOUNDS_1(threads) __launch_bounds__(threads)
#define C10_LAUNCH_BOUNDS_2(threads, blocks) __launch_bounds__(threads, blocks)
#define CUDA_KERNEL_ASSERT(condition) assert(condition)

// A failed one refuses the call, as KP_CHECK does. Files use it with and without a semicolon.
#define TORCH_CHECK(condition, ...)                                                                           \
  if (!(condition)) {                                                                                         \
    throw ::c10::Error(::kp::Status::refused, "expected " #condition " to be true", ::c10::str(__VA_ARGS__)); \
  }
#define STD_TORCH_CHECK TORCH_CHECK
#define TORCH_CHECK_VALUE TORCH_CHECK
#define TORCH_INTERNAL_ASSERT TORCH_CHECK
#define AT_ERROR(...) TORCH_CHECK(false, __VA_ARGS__)

#define C10_CUDA_CHECK(call)                                                                           \
  do {                                                                                                 \
    if (cudaError_t kp_error = (call)) throw ::c10::Error(kp_error, cudaGetErrorString(kp_error), ""); \
  } while (false)
#define AT_CUDA_CHECK C10_CUDA_CHECK
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())

namespace c10 {

using std::nullopt;
using std::optional;

template <class... Parts>
std::string str(const Parts&... parts) {
  std::ostringstream text;
  static_cast<void>((text << ... << parts));
  return text.str();
}

struct Error : std::runtime_error, kp::Status {
  Error(int cause, const char* otherwise, const std::string& text) : runtime_error(text.empty() ? otherwise : text) {
    set(cause, what());
  }
};

// clang-format off
// Each is its bits, and computes as a float. `Native` is CUDA's type.
#define KP_NARROW_FLOAT(Name, Native, Bits, from_float)                                                  \
  struct Name {                                                                                          \
    struct from_bits_t {};                                                                               \
    C10_HOST_DEVICE static constexpr from_bits_t from_bits() { return {}; }                              \
                                                                                                         \
    Name() = default;                                                                                    \
    C10_HOST_DEVICE constexpr Name(Bits bits, from_bits_t) : x(bits) {}                                  \
    C10_HOST_DEVICE Name(float value) : Name(from_float) {}                                              \
    C10_HOST_DEVICE Name(const Native& value) : x(detail::bits_as<Bits>(value)) {}                       \
    C10_HOST_DEVICE operator Native() const { return detail::bits_as<Native>(x); }                       \
    C10_HOST_DEVICE operator float() const { return detail::widened(detail::bits_as<Native>(x)); }       \
                                                                                                         \
    Bits x;                                                                                              \
  };                                                                                                     \
  C10_HOST_DEVICE inline Name operator-(Name a) { return -float(a); }                                    \
  KP_OPERATOR(Name, +) KP_OPERATOR(Name, -) KP_OPERATOR(Name, *) KP_OPERATOR(Name, /)                    \
  KP_COMPARISON(Name, <) KP_COMPARISON(Name, <=) KP_COMPARISON(Name, ==)                                 \
  KP_COMPARISON(Name, >) KP_COMPARISON(Name, >=) KP_COMPARISON(Name, !=)

// Without these, those of float and of CUDA's type would fit equally well.
#define KP_COMPARISON(Name, op)                                                                          \
  C10_HOST_DEVICE inline bool operator op(Name a, Name b) { return float(a) op float(b); }               \
  template <class T, class = detail::Mixed<Name, T>>                                                     \
  C10_HOST_DEVICE bool operator op(Name a, T b) { return float(a) op b; }                                \
  template <class T, class = detail::Mixed<Name, T>>                                                     \
  C10_HOST_DEVICE bool operator op(T a, Name b) { return a op float(b); }

// With a float or a double the result has that type, and with an integer the narrow one.
#define KP_OPERATOR(Name, op)                                                                            \
  C10_HOST_DEVICE inline Name operator op(Name a, Name b) { return float(a) op float(b); }               \
  C10_HOST_DEVICE inline Name& operator op##=(Name& a, Name b) { return a = a op b; }                    \
  C10_HOST_DEVICE inline float& operator op##=(float& a, Name b) { return a op##= float(b); }           \
  template <class T, class Result = detail::Mixed<Name, T>>                                              \
  C10_HOST_DEVICE Result operator op(Name a, T b) {                                                      \
    return Result(float(a)) op Result(b);                                                                \
  }                                                                                                      \
  template <class T, class Result = detail::Mixed<Name, T>>                                              \
  C10_HOST_DEVICE Result operator op(T a, Name b) {                                                      \
    return Result(a) op Result(float(b));                                                                \
  }
// clang-format on

namespace detail {

template <class Narrow, class T>
using Mixed = std::enable_if_t<std::is_arithmetic_v<T>, std::conditional_t<std::is_integral_v<T>, Narrow, T>>;

template <class To, class From>
C10_HOST_DEVICE To bits_as(const From& from) {
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

// PyTorch's flags turn off the conversions of CUDA's types, but not these functions.
C10_HOST_DEVICE inline float widened(__half value) { return __half2float(value); }
C10_HOST_DEVICE inline float widened(__nv_bfloat16 value) { return __bfloat162float(value); }
C10_HOST_DEVICE inline float widened(__nv_fp8_e4m3 value) { return float(value); }
C10_HOST_DEVICE inline float widened(__nv_fp8_e5m2 value) { return float(value); }

template <class Native>
C10_HOST_DEVICE Native float8(float value, __nv_saturation_t saturation, __nv_fp8_interpretation_t format) {
  return bits_as<Native>(__nv_cvt_float_to_fp8(value, saturation, format));
}

}  // namespace detail

KP_NARROW_FLOAT(Half, __half, uint16_t, __float2half(value))
KP_NARROW_FLOAT(BFloat16, __nv_bfloat16, uint16_t, __float2bfloat16(value))
KP_NARROW_FLOAT(Float8_e4m3fn, __nv_fp8_e4m3, uint8_t, detail::float8<__nv_fp8_e4m3>(value, __NV_SATFINITE, __NV_E4M3))
KP_NARROW_FLOAT(Float8_e5m2, __nv_fp8_e5m2, uint8_t, detail::float8<__nv_fp8_e5m2>(value, __NV_NOSAT, __NV_E5M2))

#undef KP_COMPARISON
#undef KP_OPERATOR
#undef KP_NARROW_FLOAT

}  // namespace c10

namespace at {
using namespace c10;
}

namespace torch {
using namespace c10;
namespace headeronly {
using namespace c10;
}
}  // namespace torch

// By their bits. The sign is the highest.
#define KP_LIMITS(Name, least, largest, step, infinite)                                                            \
  template <>                                                                                                      \
  struct std::numeric_limits<c10::Name> {                                                                          \
    static constexpr bool is_specialized = true, is_signed = true, is_integer = false;                             \
    static constexpr bool has_infinity = infinite != 0;                                                            \
    C10_HOST_DEVICE static constexpr c10::Name of(int bits) { return {decltype(c10::Name::x)(bits), {}}; }         \
    C10_HOST_DEVICE static constexpr c10::Name min() { return of(least); }                                         \
    C10_HOST_DEVICE static constexpr c10::Name max() { return of(largest); }                                       \
    C10_HOST_DEVICE static constexpr c10::Name lowest() { return of(largest | 1 << (8 * sizeof(c10::Name) - 1)); } \
    C10_HOST_DEVICE static constexpr c10::Name epsilon() { return of(step); }                                      \
    C10_HOST_DEVICE static constexpr c10::Name infinity() { return of(infinite); }                                 \
    C10_HOST_DEVICE static constexpr c10::Name quiet_NaN() { return of((1 << (8 * sizeof(c10::Name) - 1)) - 1); }  \
  };

KP_LIMITS(Half, 0x0400, 0x7bff, 0x1400, 0x7c00)
KP_LIMITS(BFloat16, 0x0080, 0x7f7f, 0x3c00, 0x7f80)
KP_LIMITS(Float8_e4m3fn, 0x08, 0x7e, 0x20, 0)
KP_LIMITS(Float8_e5m2, 0x04, 0x7b, 0x34, 0x7c)

#undef KP_LIMITS

#endif
