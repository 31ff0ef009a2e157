// The product of matrices that one warp holds in its registers.
#include "warp_product.h"

namespace kp::emulator {

void WarpProduct::read_operands(Statement& statement) {
  how.saturates = statement.take("satfinite");
  how.counts_differences = statement.take("xor");
  // wmma's loads have seen to .row and .col, and a product of two bits is their .and.
  statement.ignore({"sync", "aligned", "row", "col", "and", "popc", "rn"});
  d = statement.regs(0, d_type);
  a = statement.regs(1, a_type);
  b = statement.regs(2, b_type);
  c = statement.regs(3, c_type);
  statement.meets(Meeting::whole_warp);
}

void WarpProduct::operator()(Warp& warp, Lanes) const {
  // Launches take turns on the device, so all can share these.
  static Factor left;
  static Factor right;
  static Sums sums;
  if (is_sparse) {
    Packed kept = read_fragment(warp, a, Role::factor, a_type, shape.m, shape.k / sparsity);
    left.read(expand_sparse(kept, warp[metadata], selector));
  } else {
    left.read(warp, a, a_type, shape.m, shape.k);
  }
  right.read(warp, b, b_type, shape.n, shape.k);
  sums.read(warp, c, c_type, shape.m, shape.n);
  if (how.counts_differences) {
    // For bits, x ^ y is x * (1 - y) + (1 - x) * y.
    right.complement();
    sums.add_product(left, right);
    left.complement();
    right.complement();
  }
  sums.add_product(left, right);
  sums.write(warp, d, d_type, how.saturates);
}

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
  product.is_sparse = statement.choose({"sp", "sp::ordered_metadata"}) != none_of_them;
  if (product.is_sparse) {
    product.metadata = statement.reg(4);
    product.selector = statement.number(5);
  }
  // With float8 operands, Blackwell's spelling means the same.
  statement.ignore({"kind::f8f6f4"});
  product.read_operands(statement);
  return product;
}

}  // namespace kp::emulator
