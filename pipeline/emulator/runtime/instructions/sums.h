// The product itself, summed as each architecture's tensor cores do.
//
// They take a few terms in each step, with the sum so far. The products are exact. Each term is cut off some bits below
// the largest exponent among them, where a product's is the sum of its factors', and their exact sum is cut off again.
#pragma once

#include <string.h>

#include "../machine/launch.h"
#include "matrices.h"

namespace kp::emulator {

enum class Instructions { mma, wmma, wgmma, tcgen05 };

// What decides how a product is summed, apart from the GPU.
struct ProductKind {
  Instructions family;
  Type factors;  // A's type
  Type sums;
  bool is_sparse = false;
  bool saturates = false;
};

struct Summation {
  bool operator==(const Summation& other) const { return memcmp(this, &other, sizeof other) == 0; }

  int depth = 0;  // terms in a step; 0 for integers, whose sums are exact
  int aligned_bits = 0;
  int kept_bits = 23;      // of a step's sum. One for float16 is rounded to the nearest instead
  int least_exponent = 0;  // that terms are aligned to
  int group = 1;           // products that are added exactly, and then count as one term
  // ptxas has turned float8 into float16. Two steps take every other pair of terms, and C is added last.
  int is_through_halves = false;
  int is_half = false;
  int saturates = false;
};

Summation summation_of(const ProductKind& kind);

// Asking the GPU takes as long as a small product, so an instruction does it once in a launch.
class KnownSummation {
 public:
  const Summation& in(const Launch& launch, const ProductKind& kind) const {
    if (std::exchange(asked_in_, launch.started_at) != launch.started_at) how_ = summation_of(kind);
    return how_;
  }

 private:
  mutable Tick asked_in_ = 0;
  mutable Summation how_;
};

// A or B as floats, with a row for each m or n. It keeps its memory from one product to the next.
class Factor {
 public:
  // Eight rows, with their values for each k together.
  struct Strip {
    const float* values;
    const float* powers;  // of two, that stand for the exponents; 0 for a zero
    bool is_extreme;      // some value is not finite, or too large or too small to be summed in floats
  };

  void read(const Warp& warp, const std::vector<Register>& registers, Type type, int rows, int k);
  void read(const Packed& matrix);
  void negate();
  void complement();  // of bits
  // Multiplies one of the `count` blocks of a row.
  void scale(int row, int block, int count, Type type, uint8_t bits);

  int k() const { return k_; }
  Strip strip(int index) const {
    return {&values_[index * k_ * tile_rows], &powers_[index * k_ * tile_rows], bool(are_extreme_[index])};
  }

 private:
  void start(Type type, int rows, int k);
  void find_powers();
  float* start_of(int first_row) { return &values_[first_row * k_]; }

  Type type_;
  int k_ = 0;
  std::vector<float> values_;
  std::vector<float> powers_;
  std::vector<char> are_extreme_;
};

// The accumulators.
class Sums {
 public:
  // Floats, which may hold values of float16, or the bits of integers.
  struct Tile {
    alignas(32) float rows[tile_rows][tile_rows];
  };

  void clear(int m, int n);
  void read(const Warp& warp, const std::vector<Register>& registers, Type type, int m, int n);
  void add_product(const Factor& a, const Factor& b, const Summation& how);
  void write(Warp& warp, const std::vector<Register>& registers, Type type, bool saturates) const;
  // Eight that follow each other in a row.
  float* at(int row, int column) {
    return tiles_[column / tile_rows * tiles_per_column_ + row / tile_rows].rows[row % tile_rows];
  }

 private:
  int tiles_per_column_ = 0;
  std::vector<Tile> tiles_;
};

namespace sums {

constexpr int tile_size = tile_rows * tile_rows;
constexpr int32_t exponent_mask = 0x7f800000;
constexpr int32_t magnitude_mask = 0x7fffffff;
// Within these, no product of floats or sum of such overflows or underflows.
constexpr int factor_range = 50;

inline int32_t bits_of_power(int exponent) { return (exponent + float32.bias()) << float32.mantissa_bits; }
inline float power(int exponent) { return as_float(bits_of_power(exponent)); }
inline int least_exponent_of(const Format& format) { return 1 - format.bias(); }

inline int32_t is_beyond(int32_t magnitude, int range) {
  return (magnitude != 0) & ((magnitude < bits_of_power(-range)) | (magnitude > bits_of_power(range)));
}

}  // namespace sums
}  // namespace kp::emulator
