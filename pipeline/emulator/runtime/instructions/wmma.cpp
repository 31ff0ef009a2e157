// wmma. Its fragments are opaque, so ours have mma's layout, as a GPU's accumulators do.
#include <string.h>

#include <algorithm>

#include "../machine/access.h"
#include "warp_product.h"

namespace kp::emulator::wmma {
namespace {

constexpr int widest_alignment = 32;
constexpr int largest_piece = 16;  // bytes that are checked as one access

// Loads or stores one fragment. In memory it is lines of elements, which lie a stride apart.
struct Transfer {
  Transfer(Statement& statement, bool is_load) : is_load(is_load) {
    enum Which { a, b, c, d };
    Which which = Which(statement.choose({"a", "b", "c", "d"}));
    bool is_by_rows = statement.take("row");
    MatrixShape shape = take_shape(statement);
    type = statement.type();
    bool is_factor = which == a || which == b;
    role = is_factor ? Role::factor : Role::accumulator;
    rows = which == b ? shape.n : shape.m;
    columns = is_factor ? shape.k : shape.n;
    is_transposed = which == b ? is_by_rows : !is_by_rows;  // our B has a row for each n

    statement.ignore({"sync", "aligned", "col"});
    address = statement.address(is_load ? 1 : 0, statement.space());
    registers = statement.regs(is_load ? 0 : 1, type);
    bool has_stride = statement.operands.size() > 2;
    int line_length = is_transposed ? rows : columns;
    stride = has_stride ? statement.reg(2) : statement.program->constant(line_length);
    statement.meets(Meeting::whole_warp);
  }

  void move_lines(Warp& warp, Packed& lines) const {
    Access access(warp, address.space, Manner::whole_warp);
    access.count_as(Pattern::hidden);
    warp.uniform(address.base, address.bits, "pointer");
    uint64_t start = address.in(warp[address.base], 0);
    int64_t stride_bytes = int64_t(int32_t(warp.uniform(stride, 32, "stride"))) * type.bits / CHAR_BIT;
    if (stride_bytes < lines.row_bytes) warp.notice_undefined(0, "gives wmma a stride that is shorter than a line");
    // PTX wants each line aligned to a fragment's size, but CUDA's guide lets a stride be any multiple of 16 bytes.
    int fragment_bytes = registers.size() * std::max(type.bits / CHAR_BIT, 4);
    int alignment = std::min({fragment_bytes, lines.row_bytes, largest_piece});
    if (start % std::min(fragment_bytes, lines.row_bytes) && start % alignment == 0 && start % widest_alignment) {
      warp.notice(Hazard::alignment,
                  format("misaligned access: %s gives wmma a pointer that is not aligned to %d bytes%s",
                         warp.thread(0).c_str(), widest_alignment, warp.location(0).c_str()));
    }
    Effect effect = is_load ? Effect::read : Effect::write;
    int piece = std::min(lines.row_bytes, largest_piece);
    for (int line = 0; line < lines.rows; ++line) {
      for (int offset = 0; offset < lines.row_bytes; offset += piece) {
        uint64_t where = start + line * stride_bytes + offset;
        Span span = access.locate(0, where, piece, effect, alignment);
        if (is_load) {
          memcpy(lines.row(line) + offset, access.read(0, span), piece);
        } else {
          access.write(0, span, lines.row(line) + offset);
        }
      }
    }
  }

  void operator()(Warp& warp, Lanes) const {
    if (is_load) {
      Packed lines = is_transposed ? Packed(type, columns, rows) : Packed(type, rows, columns);
      move_lines(warp, lines);
      write_fragment(warp, registers, role, is_transposed ? lines.transposed() : lines);
    } else {
      Packed matrix = read_fragment(warp, registers, role, type, rows, columns);
      if (is_transposed) matrix = matrix.transposed();
      move_lines(warp, matrix);
    }
  }

  bool is_load;
  bool is_transposed;
  Type type;
  Role role;
  int rows;
  int columns;
  Address address;
  Register stride;
  std::vector<Register> registers;
};

Action decode_product(Statement& statement) {
  WarpProduct product;
  product.shape = take_shape(statement);
  product.d_type = statement.type();
  // With float16 factors, only the accumulators' types are given.
  auto is_type = [](std::string_view modifier) { return type_named(modifier) != nullptr; };
  bool names_factors = std::count_if(statement.modifiers.begin(), statement.modifiers.end(), is_type) > 1;
  product.a_type = names_factors ? statement.type() : *type_named("f16");
  product.b_type = names_factors ? statement.type() : *type_named("f16");
  product.c_type = statement.type();
  product.read_operands(statement, Instructions::wmma);
  return product;
}

}  // namespace
}  // namespace kp::emulator::wmma

kp::emulator::Action kp::emulator::decode_wmma(Statement& statement) {
  if (statement.opcode != "wmma") return {};
  if (statement.take("load")) return wmma::Transfer(statement, /*is_load=*/true);
  if (statement.take("store")) return wmma::Transfer(statement, /*is_load=*/false);
  statement.ignore({"mma"});
  return wmma::decode_product(statement);
}
