// ldmatrix, stmatrix and movmatrix, on tiles of 8 x 8 elements of 16 bits.
#include <string.h>

#include "../machine/access.h"
#include "matrices.h"

namespace kp::emulator::matrix_moves {
namespace {

constexpr size_t most_tiles = warp_size / tile_rows;

// Four lanes share a row, and each has two neighbouring elements in one register.
struct Tile {
  static constexpr size_t row_bytes = tile_rows * sizeof(uint16_t);

  Tile transposed() const {
    Tile result;
    for (int row = 0; row < tile_rows; ++row) {
#pragma GCC unroll 8
      for (int column = 0; column < tile_rows; ++column) result.rows[row][column] = rows[column][row];
    }
    return result;
  }

  void to_register(WarpRegister& values, bool is_transposed) const {
    uint32_t pairs[warp_size];
    memcpy(pairs, (is_transposed ? transposed() : *this).rows, sizeof pairs);
    KP_FOR_ALL_LANES(lane) values[lane] = pairs[lane];
  }

  void from_register(const WarpRegister& values, bool is_transposed) {
    uint32_t pairs[warp_size];
    KP_FOR_ALL_LANES(lane) pairs[lane] = values[lane];
    memcpy(rows, pairs, sizeof pairs);
    if (is_transposed) *this = transposed();
  }

  uint16_t rows[tile_rows][tile_rows];
};

// Each of the first 8 lanes gives the address of a row of the first tile, and so on.
Action decode_transfer(Statement& statement, bool is_load, bool is_transposed) {
  statement.ignore({"x1", "x2", "x4"});
  Address address = statement.address(is_load ? 1 : 0, statement.space());
  std::vector<Register> registers = statement.regs(is_load ? 0 : 1);
  if (registers.size() > most_tiles) statement.refuse();
  Lanes givers = low_bits(all_lanes, registers.size() * tile_rows);
  return [=](Warp& warp, Lanes) {
    Access access(warp, address.space, Manner::whole_warp);
    access.count_as(Pattern::by_lane);
    WarpRegister spare;
    const WarpRegister& addresses = address.in_all(warp[address.base], spare);
    Tile tiles[most_tiles];
    char* values = reinterpret_cast<char*>(tiles);
    if (is_load) {
      const char* loaded = access.load(givers, addresses, Tile::row_bytes, values);
      if (loaded != values) memcpy(values, loaded, sizeof tiles);
      for (size_t index = 0; index < registers.size(); ++index)
        tiles[index].to_register(warp[registers[index]], is_transposed);
    } else {
      for (size_t index = 0; index < registers.size(); ++index)
        tiles[index].from_register(warp[registers[index]], is_transposed);
      access.store(givers, addresses, Tile::row_bytes, values);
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
