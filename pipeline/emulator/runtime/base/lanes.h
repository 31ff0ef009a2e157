// A warp's lanes, and a register's value in each.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace kp::emulator {

constexpr int warp_size = 32;

using Lanes = uint32_t;  // a bit for each
constexpr Lanes all_lanes = ~0u;

inline Lanes only(int lane) { return 1u << lane; }
inline bool includes(Lanes lanes, int lane) { return lanes >> lane & 1; }
inline int first_of(Lanes lanes) { return __builtin_ctz(lanes); }
inline int count_of(Lanes lanes) { return __builtin_popcount(lanes); }

// As in `for (int lane : each(lanes))`.
struct each {
  explicit each(Lanes lanes) : left(lanes) {}
  each begin() const { return *this; }
  each end() const { return each(0); }
  int operator*() const { return first_of(left); }
  void operator++() { left &= left - 1; }
  bool operator!=(each other) const { return left != other.left; }
  Lanes left;
};

// A loop for the compiler to vectorise. No lane may read what another writes, but a result may be an operand too.
#define KP_FOR_ALL_LANES(lane) _Pragma("GCC ivdep") _Pragma("GCC unroll 8") for (int lane = 0; lane < warp_size; ++lane)

// For a body that may go in such a loop.
template <class Body>
void for_lanes(Lanes lanes, Body body) {
  if (lanes == all_lanes) {
    KP_FOR_ALL_LANES(lane) body(lane);
  } else {
    for (int lane : each(lanes)) body(lane);
  }
}

// The bits above a register's own width mean nothing: whoever reads it cuts it to the instruction's type.
struct WarpRegister {
  uint64_t& operator[](int lane) { return values[lane]; }
  uint64_t operator[](int lane) const { return values[lane]; }
  void fill(uint64_t value) { KP_FOR_ALL_LANES(lane) values[lane] = value; }
  alignas(32) uint64_t values[warp_size];
};

// An index into a warp's registers. Constants, addresses of variables and special registers are among them.
using Register = uint32_t;

inline uint64_t low_bits(uint64_t value, int count) { return value << (64 - count) >> (64 - count); }
inline size_t round_up(size_t value, size_t step) { return (value + step - 1) / step * step; }

template <class To, class From>
To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

// The compiler would not vectorise a branch.
template <class Word>
Word select(bool condition, Word if_true, Word if_false) {
  Word mask = -Word(condition);
  return (if_true & mask) | (if_false & ~mask);
}

// The lanes whose word has its top bit set.
inline Lanes top_bits(const uint32_t (&words)[warp_size]) {
  Lanes lanes = 0;
#ifdef __SSE2__
  const __m128i* quads = reinterpret_cast<const __m128i*>(words);
  auto eight_from = [&](int quad) {
    return _mm_packs_epi32(_mm_loadu_si128(quads + quad), _mm_loadu_si128(quads + quad + 1));
  };
  auto sixteen_from = [&](int quad) {
    return Lanes(_mm_movemask_epi8(_mm_packs_epi16(eight_from(quad), eight_from(quad + 2))));
  };
  lanes = sixteen_from(0) | sixteen_from(4) << 16;
#else
  for (int lane = 0; lane < warp_size; ++lane) lanes |= words[lane] >> 31 << lane;
#endif
  return lanes;
}

// `holds` gives 0 or 1.
template <class Holds>
Lanes lanes_where(Holds holds) {
  uint32_t words[warp_size];
  KP_FOR_ALL_LANES(lane) words[lane] = -uint32_t(holds(lane));
  return top_bits(words);
}

struct Triple {
  uint32_t x = 1;
  uint32_t y = 1;
  uint32_t z = 1;

  uint64_t volume() const { return uint64_t(x) * y * z; }
  // The position of item `index` in a box of this size.
  Triple position(uint64_t index) const {
    return {uint32_t(index % x), uint32_t(index / x % y), uint32_t(index / x / y)};
  }
  uint32_t along(int axis) const {
    const uint32_t sizes[] = {x, y, z};
    return sizes[axis];
  }
};

}  // namespace kp::emulator
