// mma and wmma.mma, which differ only in how they are spelt.
#pragma once

#include "sums.h"

namespace kp::emulator {

// The scales of A's or B's blocks: a register, and which of its bytes and of each four lanes have them.
struct BlockScales {
  Register values;
  Register byte;
  Register lane;
};

// D = A * B + C
struct WarpProduct {
  // The shape and the types must be known.
  void read_operands(Statement& statement, Instructions family);
  void operator()(Warp& warp, Lanes lanes) const;

  MatrixShape shape;
  Type a_type;
  Type b_type;
  Type c_type;
  Type d_type;
  std::vector<Register> a;
  std::vector<Register> b;
  std::vector<Register> c;
  std::vector<Register> d;
  ProductKind kind = {};
  KnownSummation summation;
  bool counts_differences = false;  // .xor.popc

  bool is_ordered = false;
  Register metadata = zero_register;
  int selector = 0;

  int blocks = 0;  // in a row, each with a scale
  Type scale_type;
  BlockScales a_scales;
  BlockScales b_scales;

 private:
  void multiply_doubles(Warp& warp) const;
  void scale(const Warp& warp, const BlockScales& scales, int rows, Factor& factor) const;
};

}  // namespace kp::emulator
