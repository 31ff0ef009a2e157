// ldmatrix, stmatrix and movmatrix, on tiles of 8 rows of 16 bytes.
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

struct Tiles {
  char* row(int index) { return reinterpret_cast<char*>(tiles) + index * Tile::row_bytes; }

  // ldmatrix.m16n16: each two tiles are a square of bytes.
  Tiles with_squares_transposed(int rows) {
    constexpr int side = Tile::row_bytes;
    Tiles result;
    for (int to = 0; to < rows; ++to) {
      for (int byte = 0; byte < side; ++byte) result.row(to)[byte] = row(to / side * side + byte)[to % side];
    }
    return result;
  }

  // stmatrix.m16n8: a lane's four bytes are two columns of rows r and r + 8, and each column is stored as a row.
  Tiles with_bytes_transposed(int rows) {
    Tiles result;
    for (int to = 0; to < rows; ++to) {
      int column = to % tile_rows;
      for (size_t byte = 0; byte < Tile::row_bytes; ++byte) {
        result.row(to)[byte] = row(to - column + byte % tile_rows)[column / 2 * 4 + byte / tile_rows * 2 + column % 2];
      }
    }
    return result;
  }

  Tile tiles[most_tiles];
};

// Each of the first 8 lanes gives the address of a row of the first tile, and so on.
Action decode_transfer(Statement& statement, bool is_load, bool has_transposition) {
  statement.ignore({"x1", "x2", "x4", "m8n16", "b8", "b8x16"});
  bool transposes_bytes = statement.choose({"m16n16", "m16n8"}) != none_of_them;
  bool is_transposed = has_transposition && !transposes_bytes;
  int packed_bits = statement.take("b4x16_p64") ? 4 : statement.take("b6x16_p32") ? 6 : 0;
  Address address = statement.address(is_load ? 1 : 0, statement.space());
  std::vector<Register> registers = statement.regs(is_load ? 0 : 1);
  if (registers.size() > most_tiles) statement.refuse();
  int rows = registers.size() * tile_rows;
  Lanes givers = low_bits(all_lanes, rows);
  return [=](Warp& warp, Lanes) {
    Access access(warp, address.space, Manner::whole_warp);
    access.count_as(Pattern::by_lane);
    WarpRegister spare;
    const WarpRegister& addresses = address.in_all(warp[address.base], spare);
    if (address.space == Space::generic && (addresses[0] & window_mask) != shared_window) {
      warp.forbid(0, "moves a matrix that is not in shared memory");
    }
    Tiles all;
    if (is_load) {
      const char* loaded = access.load(givers, addresses, Tile::row_bytes, all.row(0));
      if (loaded != all.row(0)) memcpy(all.row(0), loaded, sizeof all);
      for (int row = 0; packed_bits && row < rows; ++row) unpack_chunk(all.row(row), packed_bits);
      if (transposes_bytes) all = all.with_squares_transposed(rows);
      for (size_t index = 0; index < registers.size(); ++index)
        all.tiles[index].to_register(warp[registers[index]], is_transposed);
    } else {
      for (size_t index = 0; index < registers.size(); ++index)
        all.tiles[index].from_register(warp[registers[index]], is_transposed);
      if (transposes_bytes) all = all.with_bytes_transposed(rows);
      access.store(givers, addresses, Tile::row_bytes, all.row(0));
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
