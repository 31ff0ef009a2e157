// Barriers, shuffles and votes.
#pragma once

namespace kp::emulator {

template <class T>
union Word {
  static_assert(sizeof(T) <= 8);
  uint64_t word;
  T value;

  KP_INLINE explicit Word(uint64_t from) : word(from) {}
  KP_INLINE static uint64_t of(const T& value) {
    Word both(0);
    both.value = value;
    return both.word;
  }
};

// Reading a lane that took no part is undefined; all ones is a NaN, which won't go unnoticed.
template <class T>
KP_INLINE T shuffle(unsigned mask, T value, int source) {
  Lanes lanes = exchange(mask, Word<T>::of(value));
  return Word<T>(lanes.present >> source & 1 ? lanes.values[source] : ~0ull).value;
}

template <class T, class Combine>
KP_INLINE T reduce(unsigned mask, T value, Combine combine) {
  Lanes lanes = exchange(mask, Word<T>::of(value));
  for (int other = 0; other < 32; ++other) {
    if (other != lane() && lanes.present >> other & 1) value = combine(value, Word<T>(lanes.values[other]).value);
  }
  return value;
}

}  // namespace kp::emulator

#define KP_SITE const char *file = __builtin_FILE(), int line = __builtin_LINE()
KP_INLINE void __syncthreads(KP_SITE) { kp::emulator::barrier(false, file, line); }
KP_INLINE int __syncthreads_count(int vote, KP_SITE) { return kp::emulator::barrier(vote, file, line); }
KP_INLINE int __syncthreads_or(int vote, KP_SITE) { return kp::emulator::barrier(vote, file, line) > 0; }
KP_INLINE int __syncthreads_and(int vote, KP_SITE) { return !kp::emulator::barrier(!vote, file, line); }
#undef KP_SITE

KP_INLINE void __syncwarp(unsigned mask = ~0u) { kp::emulator::exchange(mask, 0); }
KP_INLINE unsigned __activemask(int line = __builtin_LINE()) { return kp::emulator::active_lanes(line); }
KP_INLINE void __threadfence() {}
KP_INLINE void __threadfence_block() {}
KP_INLINE void __threadfence_system() {}
KP_INLINE void __nanosleep(unsigned) {}
KP_INLINE void __trap() { kp::emulator::trap(); }

template <class T>
KP_INLINE T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return kp::emulator::shuffle(mask, value, (kp::emulator::lane() & -width) + (source & (width - 1)));
}

template <class T>
KP_INLINE T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  unsigned lane = kp::emulator::lane();
  return kp::emulator::shuffle(mask, value, lane % width >= delta ? lane - delta : lane);
}

template <class T>
KP_INLINE T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  unsigned lane = kp::emulator::lane();
  return kp::emulator::shuffle(mask, value, lane % width + delta < unsigned(width) ? lane + delta : lane);
}

template <class T>
KP_INLINE T __shfl_xor_sync(unsigned mask, T value, int lane_mask, int width = 32) {
  int lane = kp::emulator::lane(), other = lane ^ (lane_mask & 31);
  return kp::emulator::shuffle(mask, value, other / width <= lane / width ? other : lane);
}

KP_INLINE unsigned __ballot_sync(unsigned mask, int vote) {
  return kp::emulator::reduce(mask, unsigned(vote != 0) << kp::emulator::lane(), [](auto a, auto b) { return a | b; });
}
KP_INLINE int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
KP_INLINE int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

template <class T>
KP_INLINE unsigned __match_any_sync(unsigned mask, T value) {
  uint64_t own = kp::emulator::Word<T>::of(value);
  kp::emulator::Lanes lanes = kp::emulator::exchange(mask, own);
  unsigned same = 0;
  for (int lane = 0; lane < 32; ++lane) same |= unsigned(lanes.values[lane] == own) << lane;
  return same & lanes.present;
}

template <class T>
KP_INLINE unsigned __match_all_sync(unsigned mask, T value, int* all_equal) {
  unsigned same = __match_any_sync(mask, value);
  *all_equal = same == __ballot_sync(mask, 1);
  return *all_equal ? mask : 0;
}

#define KP_REDUCE(name, result)                                                \
  template <class T>                                                           \
  KP_INLINE T __reduce_##name##_sync(unsigned mask, T value) {                 \
    return kp::emulator::reduce(mask, value, [](T a, T b) { return result; }); \
  }
KP_REDUCE(add, a + b)
KP_REDUCE(min, a < b ? a : b)
KP_REDUCE(max, a > b ? a : b)
KP_REDUCE(and, a& b)
KP_REDUCE(or, a | b)
KP_REDUCE(xor, a ^ b)
#undef KP_REDUCE
