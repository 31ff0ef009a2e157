// The asynchronous product of a warpgroup. It is computed when the last of the four warps gets to it. Its shared
// memory and its accumulators are then its own until a wait.
#include <string.h>

#include "../machine/ordering.h"
#include "../machine/proxy.h"
#include "../machine/races.h"
#include "matrices.h"
#include "tensor_map.h"

namespace kp::emulator::wgmma {
namespace {

constexpr int rows_per_warp = 16;

struct BitField {
  uint32_t in(uint64_t word) const { return low_bits(word >> position, length); }
  int position;
  int length;
};

// Where a matrix lies in shared memory. It is made of atoms of 8 lines, and a line is as long as the swizzle is wide.
class Descriptor {
 public:
  Descriptor(uint64_t bits, bool lines_run_along_k) {
    constexpr BitField start_chunk = {0, 14};
    constexpr BitField leading_chunks = {16, 14};
    constexpr BitField stride_chunks = {32, 14};
    constexpr BitField base_offset = {49, 3};
    constexpr BitField swizzle = {62, 2};
    constexpr uint32_t swizzle_widths[] = {chunk_bytes, 128, 64, 32};
    if (base_offset.in(bits)) fault(Error::unsupported, "a wgmma descriptor with a base offset");
    start_ = start_chunk.in(bits) * chunk_bytes;
    width_ = swizzle_widths[swizzle.in(bits)];
    across_lines_ = stride_chunks.in(bits) * chunk_bytes;
    along_lines_ = leading_chunks.in(bits) * chunk_bytes;
    // Only unswizzled lines along m or n have the two the other way round.
    if (!lines_run_along_k && width_ == chunk_bytes) std::swap(across_lines_, along_lines_);
  }

  uint32_t address(int line, uint32_t byte) const {
    uint32_t atom = line / tile_rows * across_lines_ + (byte >> __builtin_ctz(width_)) * along_lines_;
    uint32_t within_atom = line % tile_rows * width_ + (byte & (width_ - 1));
    return swizzled(start_ + atom + within_atom, width_);
  }

 private:
  uint32_t start_;
  uint32_t width_;
  // The bytes from one atom to the next.
  uint32_t across_lines_;
  uint32_t along_lines_;
};

// A factor in shared memory.
struct SharedFactor {
  // Gives `rows` rows from `first_row` on, each along k.
  Packed borrow(Warp& warp, int first_row, int rows, Product& product) const {
    Descriptor layout(warp[descriptor][0], /*lines_run_along_k=*/!is_transposed);
    Access access(warp, Space::shared, Manner::whole_warp);
    Packed lines = is_transposed ? Packed(type, k, rows) : Packed(type, rows, k);
    int first_line = is_transposed ? 0 : first_row;
    int first_byte = is_transposed ? first_row * type.bits / CHAR_BIT : 0;
    // Chunks are checked as many at a time as a warp has lanes.
    WarpRegister addresses;
    int count = 0;
    char* next = lines.row(0);
    auto take_chunks = [&] {
      Span spans[warp_size];
      access.start_all(low_bits(all_lanes, count), addresses, chunk_bytes, Effect::read, spans);
      for (int index = 0; index < count; ++index, next += chunk_bytes) {
        require_proxy_fence(access, 0, all_lanes, spans[index]);
        lend(spans[index], Use::reading, warp.pc);
        memcpy(next, spans[index].data, chunk_bytes);
      }
      product.borrowed.insert(product.borrowed.end(), spans, spans + std::exchange(count, 0));
    };
    for (int line = 0; line < lines.rows; ++line) {
      for (int byte = 0; byte < lines.row_bytes; byte += chunk_bytes) {
        addresses[count++] = warp.block.shared_address(layout.address(first_line + line, first_byte + byte));
        if (count == warp_size) take_chunks();
      }
    }
    if (count) take_chunks();
    return is_transposed ? lines.transposed() : lines;
  }

  Register descriptor;
  Type type;
  int k;
  bool is_transposed = false;
};

Warpgroup& group_of(Warp& warp) {
  Block& block = warp.block;
  block.warpgroups.resize(block.warps.size() / warps_per_group + 1);
  return block.warpgroups[warp.index / warps_per_group];
}

Warp& member_of_group(Warp& warp, int index) {
  int first = warp.index - warp.index % warps_per_group;
  return *warp.block.warps[first + index];
}

// A pipeline relies on this when one thread frees a buffer for its whole warpgroup.
void synchronize_group(Warp& warp) {
  View view;
  for (int index = 0; index < warps_per_group; ++index) {
    Warp& member = member_of_group(warp, index);
    if (member.pc != warp.pc) {
      fault(Error::illegal_instruction, "the warps of a warpgroup are at different wgmmas%s", warp.location(0).c_str());
    }
    view.add(shown(member, all_lanes));
  }
  for (int index = 0; index < warps_per_group; ++index) learn(member_of_group(warp, index), all_lanes, view);
}

// D = A * B + D, of which each warp has 16 rows.
struct GroupProduct {
  explicit GroupProduct(Statement& statement) {
    is_sparse = statement.take("sp");
    MatrixShape shape = take_shape(statement);
    n = shape.n;
    a.k = is_sparse ? shape.k / sparsity : shape.k;
    b.k = shape.k;
    d_type = statement.type();
    a.type = statement.type();
    b.type = statement.type();
    how.saturates = statement.take("satfinite");
    statement.ignore({"and", "popc"});
    read_operands(statement);
    statement.program->uses_wgmma = true;
  }

  // Which of the later ones there are depends on the types.
  void read_operands(Statement& statement) {
    size_t next = 0;
    d = statement.regs(next++);
    a_fragment = statement.regs(next++);
    is_a_in_shared = a_fragment.size() == 1;
    if (is_a_in_shared) a.descriptor = a_fragment[0];
    b.descriptor = statement.reg(next++);
    if (is_sparse) {
      metadata = statement.reg(next++);
      selector = statement.number(next++);
    }
    accumulates = statement.predicate(next++);
    if (a.type.format) {
      int a_sign = statement.number(next++);
      int b_sign = statement.number(next++);
      how.negates = a_sign != b_sign;
    }
    bool can_transpose = a.type.format == &float16 || a.type.format == &bfloat16;
    if (!can_transpose) return;
    if (is_a_in_shared) a.is_transposed = statement.number(next++);
    b.is_transposed = statement.number(next);
  }

  Packed rows_of_a(Warp& warp, Product& product) const {
    if (!is_a_in_shared) return read_fragment(warp, a_fragment, Role::factor, a.type, rows_per_warp, a.k);
    int first_row = warp.index % warps_per_group * rows_per_warp;
    return a.borrow(warp, first_row, rows_per_warp, product);
  }

  void compute_rows(Warp& warp, const Factor& right, Product& product) const {
    static Factor left;
    static Sums sums;
    Packed rows = rows_of_a(warp, product);
    if (is_sparse) rows = expand_sparse(rows, warp[metadata], selector);
    left.read(rows);
    if (how.negates) left.negate();
    if (accumulates.in(warp[accumulates.reg], 0)) {
      sums.read(warp, d, d_type, rows_per_warp, n);
    } else {
      sums.clear(rows_per_warp, n);
    }
    sums.add_product(left, right);
    sums.write(warp, d, d_type, how.saturates);

    Background& background = warp.background;
    background.owners.resize(warp.program.register_count);
    ++background.started_products;
    for (Register reg : d) background.owners[reg] = background.started_products;
  }

  void operator()(Warp& warp, Lanes lanes) const {
    if (!warp.background.has_fenced_products) {
      int lane = first_of(lanes);
      warp.notice(Hazard::fence, format("%s starts its first wgmma%s with no wgmma.fence before it",
                                        warp.thread(lane).c_str(), warp.location(lane).c_str()));
    }
    Warpgroup& group = group_of(warp);
    warp.wait(lanes, "waits for its warpgroup");
    if (++group.arrived < warps_per_group) return;
    group.arrived = 0;

    synchronize_group(warp);
    Product product = {{}, warp.pc};
    static Factor right;  // launches take turns on the device
    right.read(b.borrow(warp, /*first_row=*/0, n, product));
    for (int index = 0; index < warps_per_group; ++index) {
      Warp& member = member_of_group(warp, index);
      compute_rows(member, right, product);
      member.wake(all_lanes);
    }
    group.products.push_back(std::move(product));
  }

  int n;
  SharedFactor a;  // only its type and k, unless it is in shared memory
  bool is_a_in_shared;
  std::vector<Register> a_fragment;
  SharedFactor b;
  Type d_type;
  std::vector<Register> d;
  Predicate accumulates;
  Multiplication how;

  bool is_sparse;
  Register metadata = zero_register;
  int selector = 0;
};

// The first warp that waits for a product ends it for all four.
void finish_products(Warp& warp, size_t count) {
  Warpgroup& group = group_of(warp);
  int actor = first_tensor_core + warp.index / warps_per_group;
  while (group.finished.size() < count) {
    Product product = std::move(group.products[group.finished.size()]);
    for (Span span : product.borrowed) take_back(span, Use::reading);
    record_epoch(product.borrowed, Effect::read, warp.block, actor, product.pc);
    group.finished.push_back(work_of(warp.block, actor));
  }
  if (count) learn(warp, all_lanes, group.finished[count - 1]);
  warp.background.finished_products = count;
}

// Waits for all but the last few of the committed groups.
Action decode_wait(Statement& statement) {
  size_t left = statement.number(0);
  return [=](Warp& warp, Lanes) {
    std::vector<uint32_t>& ends = warp.background.product_group_ends;
    if (ends.size() <= left) return;
    finish_products(warp, ends[ends.size() - left - 1]);
    ends.erase(ends.begin(), ends.end() - left);
  };
}

}  // namespace
}  // namespace kp::emulator::wgmma

kp::emulator::Action kp::emulator::decode_wgmma(Statement& statement) {
  if (statement.opcode != "wgmma") return {};
  statement.ignore({"sync", "aligned"});
  statement.meets(Meeting::whole_warp);
  if (statement.take("mma_async")) return wgmma::GroupProduct(statement);
  if (statement.take("wait_group")) return wgmma::decode_wait(statement);
  if (statement.take("fence")) return [](Warp& warp, Lanes) { warp.background.has_fenced_products = true; };
  statement.ignore({"commit_group"});
  return [](Warp& warp, Lanes) { warp.background.product_group_ends.push_back(warp.background.started_products); };
}
