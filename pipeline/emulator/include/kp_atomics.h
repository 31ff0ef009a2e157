// Atomics, and loads and stores with cache hints.
#pragma once

namespace kp::emulator {

// Keeps an argument out of template deduction, so that `atomicAdd(&counter, 1)` converts as in CUDA.
template <class T>
using Same = std::enable_if_t<true, T>;

// Threads switch only at barriers, so a plain access is atomic. It must only hide from the race check.
template <class T>
__attribute__((no_sanitize("thread"), noinline)) T load_unseen(const T* address) {
  return *address;
}

template <class T>
__attribute__((no_sanitize("thread"), noinline)) void store_unseen(T* address, T value) {
  *address = value;
}

}  // namespace kp::emulator

#define KP_ATOMIC_SCOPED(name, result, ...)                                       \
  template <class T>                                                              \
  KP_INLINE T name(T* address, ##__VA_ARGS__, kp::emulator::Same<T> value) {      \
    kp::emulator::atomic_access(address, sizeof(T));                              \
    T old = kp::emulator::load_unseen(address);                                   \
    kp::emulator::store_unseen<T>(address, result);                               \
    return old;                                                                   \
  }
#define KP_ATOMIC(name, ...)                 \
  KP_ATOMIC_SCOPED(name, __VA_ARGS__)        \
  KP_ATOMIC_SCOPED(name##_block, __VA_ARGS__) \
  KP_ATOMIC_SCOPED(name##_system, __VA_ARGS__)

KP_ATOMIC(atomicAdd, old + value)
KP_ATOMIC(atomicSub, old - value)
KP_ATOMIC(atomicExch, value)
KP_ATOMIC(atomicMin, value < old ? value : old)
KP_ATOMIC(atomicMax, value > old ? value : old)
KP_ATOMIC(atomicAnd, old & value)
KP_ATOMIC(atomicOr, old | value)
KP_ATOMIC(atomicXor, old ^ value)
KP_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
KP_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1)
KP_ATOMIC(atomicCAS, old == expected ? value : old, kp::emulator::Same<T> expected)
#undef KP_ATOMIC
#undef KP_ATOMIC_SCOPED

#define KP_LOAD(name)                  \
  template <class T>                   \
  KP_INLINE T name(const T* address) { \
    return *address;                   \
  }
KP_LOAD(__ldg) KP_LOAD(__ldca) KP_LOAD(__ldcg) KP_LOAD(__ldcs) KP_LOAD(__ldcv) KP_LOAD(__ldlu)
#undef KP_LOAD

#define KP_STORE(name)                                           \
  template <class T>                                             \
  KP_INLINE void name(T* address, kp::emulator::Same<T> value) { \
    *address = value;                                            \
  }
KP_STORE(__stwb) KP_STORE(__stcg) KP_STORE(__stcs) KP_STORE(__stwt)
#undef KP_STORE
