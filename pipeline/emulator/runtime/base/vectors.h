// Hot loops are compiled twice, and the CPU that runs them chooses. So one object serves every x86-64 machine.
#pragma once

#include <stdlib.h>

namespace kp::emulator {

#ifdef __x86_64__
#define KP_AVX2 [[gnu::target("avx2,fma")]]
inline bool has_avx2() {
  __builtin_cpu_init();  // we may be in a static constructor
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && !getenv("KP_TEST_NO_AVX2");
}
#else
#define KP_AVX2
inline bool has_avx2() { return false; }
#endif

template <auto loop, class... Arguments>
KP_AVX2 [[gnu::flatten]] auto with_avx2(Arguments... arguments) -> decltype(loop(arguments...)) {
  return loop(arguments...);
}

// Either gives the same bits, since the build lets the compiler fuse nothing.
template <auto loop>
decltype(loop) fastest() {
  if (has_avx2()) return with_avx2<loop>;
  return loop;
}

}  // namespace kp::emulator
