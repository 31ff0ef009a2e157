// The product of matrices that one warp holds in its registers.
#include "warp_product.h"

namespace kp::emulator {

void WarpProduct::read_operands(Statement& statement, Instructions family) {
  kind = {family, a_type, d_type, kind.is_sparse, statement.take("satfinite")};
  counts_differences = statement.take("xor");
  // wmma's loads have seen to .row and .col, and a product of two bits is their .and.
  statement.ignore({"sync", "aligned", "row", "col", "and", "popc", "rn"});
  d = statement.regs(0, d_type);
  a = statement.regs(1, a_type);
  b = statement.regs(2, b_type);
  c = statement.regs(3, c_type);
  statement.meets(Meeting::whole_warp);
}

// One fused multiply-add after another.
void WarpProduct::multiply_doubles(Warp& warp) const {
  Packed left = read_fragment(warp, a, Role::factor, a_type, shape.m, shape.k);
  Packed right = read_fragment(warp, b, Role::factor, b_type, shape.n, shape.k);
  Packed sums = read_fragment(warp, c, Role::accumulator, c_type, shape.m, shape.n);
  auto doubles = [](char* row) { return reinterpret_cast<double*>(row); };
  for (int row = 0; row < shape.m; ++row) {
    for (int column = 0; column < shape.n; ++column) {
      double& sum = doubles(sums.row(row))[column];
      for (int k = 0; k < shape.k; ++k) sum = fma(doubles(left.row(row))[k], doubles(right.row(column))[k], sum);
    }
  }
  write_fragment(warp, d, Role::accumulator, sums);
}

// Of the four lanes that share rows r and r + 8, one has the scales of each.
void WarpProduct::scale(const Warp& warp, const BlockScales& scales, int rows, Factor& factor) const {
  int needed = rows / tile_rows;
  int byte = uint16_t(warp[scales.byte][0]);
  int chosen = uint16_t(warp[scales.lane][0]);
  if (byte % blocks || byte >= int(sizeof(uint32_t)) || chosen >= lanes_per_row / needed) {
    warp.forbid(0, "takes block scales from byte %d and thread %d, which their size does not allow", byte, chosen);
  }
  for (int row = 0; row < rows; ++row) {
    uint32_t bytes = warp[scales.values][row % tile_rows * lanes_per_row + chosen * needed + row / tile_rows];
    for (int block = 0; block < blocks; ++block) {
      factor.scale(row, block, blocks, scale_type, bytes >> CHAR_BIT * (byte + block));
    }
  }
}

void WarpProduct::operator()(Warp& warp, Lanes) const {
  if (a_type.format == &float64) return multiply_doubles(warp);
  // Launches take turns on the device, so all can share these.
  static Factor left;
  static Factor right;
  static Sums sums;
  if (kind.is_sparse) {
    Packed kept = read_fragment(warp, a, Role::factor, a_type, shape.m, shape.k / sparsity);
    left.read(expand_sparse(warp, kept, metadata, selector, is_ordered));
  } else {
    left.read(warp, a, a_type, shape.m, shape.k);
  }
  right.read(warp, b, b_type, shape.n, shape.k);
  if (blocks) {
    scale(warp, a_scales, shape.m, left);
    scale(warp, b_scales, shape.n, right);
  }
  const Summation& how = summation.in(warp.launch, kind);
  sums.read(warp, c, c_type, shape.m, shape.n);
  if (counts_differences) {
    // For bits, x ^ y is x * (1 - y) + (1 - x) * y.
    right.complement();
    sums.add_product(left, right, how);
    left.complement();
    right.complement();
  }
  sums.add_product(left, right, how);
  sums.write(warp, d, d_type, kind.saturates);
}

namespace {

BlockScales read_block_scales(Statement& statement, size_t operand) {
  std::vector<Register> selectors = statement.regs(operand + 1);
  return {statement.reg(operand), selectors.at(0), selectors.at(1)};
}

}  // namespace

Action decode_mma(Statement& statement) {
  if (statement.opcode != "mma") return {};
  WarpProduct product;
  product.shape = take_shape(statement);
  product.d_type = statement.type();
  product.a_type = statement.type();
  product.b_type = statement.type();
  product.c_type = statement.type();
  // Volta's shape is four products at once, in a layout of its own.
  constexpr int voltas_k = 4;
  if (product.shape.k == voltas_k && product.a_type.format == &float16) statement.refuse();
  size_t next = 4;
  product.is_ordered = statement.take("sp::ordered_metadata");
  product.kind.is_sparse = product.is_ordered || statement.take("sp");
  if (product.kind.is_sparse) {
    product.metadata = statement.reg(next++);
    product.selector = statement.number(next++);
  }
  bool has_bytes = statement.choose({"kind::f8f6f4", "kind::mxf8f6f4"}) != none_of_them;
  if (has_bytes) {
    product.a_type = in_byte(product.a_type);
    product.b_type = in_byte(product.b_type);
  }
  if (statement.take("block_scale")) {
    statement.ignore({"kind::mxf4", "kind::mxf4nvf4", "scale_vec::1X", "scale_vec::2X"});
    product.blocks = has_bytes ? 1 : statement.take("scale_vec::4X") ? 4 : 2;
    product.scale_type = statement.type();
    product.a_scales = read_block_scales(statement, next);
    product.b_scales = read_block_scales(statement, next + 2);
  }
  product.read_operands(statement, Instructions::mma);
  return product;
}

}  // namespace kp::emulator
