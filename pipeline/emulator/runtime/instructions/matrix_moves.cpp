// ldmatrix, stmatrix and movmatrix, on tiles of 8 x 8 elements of 16 bits.
#include <string.h>

#include "../machine/access.h"
#include "matrices.h"

namespace kp::emulator::matrix_moves {
namespace {

// Four lanes share a row, and each has two neighbouring elements in one register.
struct Tile {
  static constexpr int element_bits = 16;
  enum Half { lower, upper, halves };

  uint16_t& element(int lane, Half half, bool is_transposed) {
    int row = lane / lanes_per_row;
    int column = lane % lanes_per_row * halves + half;
    return is_transposed ? rows[column][row] : rows[row][column];
  }

  void to_register(WarpRegister& values, bool is_transposed) {
    for (int lane = 0; lane < warp_size; ++lane) {
      uint32_t upper_element = element(lane, upper, is_transposed);
      values[lane] = upper_element << element_bits | element(lane, lower, is_transposed);
    }
  }

  void from_register(const WarpRegister& values, bool is_transposed) {
    for (int lane = 0; lane < warp_size; ++lane) {
      element(lane, lower, is_transposed) = values[lane];
      element(lane, upper, is_transposed) = values[lane] >> element_bits;
    }
  }

  uint16_t rows[tile_rows][tile_rows];
};

// Each of the first 8 lanes gives the address of a row of the first tile, and so on.
Action decode_transfer(Statement& statement, bool is_load, bool is_transposed) {
  statement.ignore({"x1", "x2", "x4"});
  Address address = statement.address(is_load ? 1 : 0, statement.space());
  std::vector<Register> registers = statement.regs(is_load ? 0 : 1);
  Effect effect = is_load ? Effect::read : Effect::write;
  return [=](Warp& warp, Lanes) {
    Access access(warp, address.space, Manner::whole_warp);
    access.count_as(Pattern::by_lane);
    WarpRegister bases = warp[address.base];  // a result may overwrite them
    int lane = 0;
    for (Register reg : registers) {
      Tile tile;
      if (!is_load) tile.from_register(warp[reg], is_transposed);
      for (auto& row : tile.rows) {
        Span span = access.locate(lane, address.in(bases, lane), sizeof row, effect);
        if (is_load) {
          memcpy(row, access.read(lane, span), sizeof row);
        } else {
          access.write(lane, span, row);
        }
        ++lane;
      }
      if (is_load) tile.to_register(warp[reg], is_transposed);
    }
  };
}

Action decode_transposition(Statement& statement) {
  return [result = statement.reg(0), source = statement.reg(1)](Warp& warp, Lanes) {
    Tile tile;
    tile.from_register(warp[source], /*is_transposed=*/false);
    tile.to_register(warp[result], /*is_transposed=*/true);
  };
}

}  // namespace
}  // namespace kp::emulator::matrix_moves

kp::emulator::Action kp::emulator::decode_matrix_move(Statement& statement) {
  std::string_view opcode = statement.opcode;
  if (opcode != "ldmatrix" && opcode != "stmatrix" && opcode != "movmatrix") return {};
  statement.ignore({"sync", "aligned", "m8n8", "b16"});
  statement.meets(Meeting::whole_warp);
  bool is_transposed = statement.take("trans");
  if (opcode == "movmatrix") return matrix_moves::decode_transposition(statement);
  return matrix_moves::decode_transfer(statement, opcode == "ldmatrix", is_transposed);
}
