// What the parts of Blackwell's tcgen05 family have in common.
#pragma once

#include "../machine/access.h"
#include "families.h"

namespace kp::emulator::tcgen05 {

// Whether it is for a pair of blocks.
inline bool take_pairing(Statement& statement) { return statement.choose({"cta_group::1", "cta_group::2"}) == 1; }

// The thread's own block, or both of its pair with the even one first.
std::vector<Block*> blocks_of(Warp& warp, int lane, bool is_of_pair);

// As in [a + 4].
struct TensorOperand {
  TensorOperand() = default;
  TensorOperand(Statement& statement, size_t operand) : address(statement.address(operand, Space::shared)) {}
  TensorAddress in(const Warp& warp, int lane) const { return TensorAddress(address.in(warp[address.base], lane)); }

  Address address = {};
};

// One thread starts these, and they end before the arrival of its next tcgen05.commit.
Action decode_product(Statement& statement);
Action decode_copy(Statement& statement);

}  // namespace kp::emulator::tcgen05
