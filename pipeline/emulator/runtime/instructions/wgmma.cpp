// The asynchronous product of a warpgroup. It is computed when the last of the four warps gets to it. Its shared
// memory and its accumulators are then its own until a wait.
#include <string.h>

#include "../machine/ordering.h"
#include "../machine/proxy.h"
#include "../machine/races.h"
#include "descriptor.h"
#include "sums.h"

namespace kp::emulator::wgmma {
namespace {

constexpr int rows_per_warp = 16;

constexpr AsyncKind group_product = {"a wgmma", "the wgmma"};

// A factor in shared memory.
struct SharedFactor {
  // Gives `rows` rows from `first_row` on, each along k.
  Packed borrow(Warp& warp, int first_row, int rows, AsyncWork& product) const {
    Access access(warp, Space::shared, Manner::whole_warp);
    auto read = [&](const std::vector<uint32_t>& offsets, char* next) {
      // Chunks are checked as many at a time as a warp has lanes.
      for (size_t first = 0; first < offsets.size(); first += warp_size) {
        int count = std::min<int>(offsets.size() - first, warp_size);
        WarpRegister addresses;
        for (int index = 0; index < count; ++index)
          addresses[index] = warp.block.shared_address(offsets[first + index]);
        Span spans[warp_size];
        access.start_all(low_bits(all_lanes, count), addresses, chunk_bytes, Effect::read, spans);
        for (int index = 0; index < count; ++index, next += chunk_bytes) {
          require_proxy_fence(access, 0, all_lanes, spans[index]);
          product.lend_source(spans[index]);
          memcpy(next, spans[index].data, chunk_bytes);
        }
      }
    };
    return Descriptor(warp.uniform(descriptor, 64, "descriptor"), is_transposed).gather(type, first_row, rows, k, read);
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
    bool is_sparse = statement.take("sp");
    MatrixShape shape = take_shape(statement);
    n = shape.n;
    a.k = is_sparse ? shape.k / sparsity : shape.k;
    b.k = shape.k;
    d_type = statement.type();
    a.type = statement.type();
    b.type = statement.type();
    kind = {Instructions::wgmma, a.type, d_type, is_sparse, statement.take("satfinite")};
    statement.ignore({"and", "popc"});
    read_operands(statement);
    statement.program->uses_descriptors = true;
    statement.starts = &group_product;
  }

  // Which of the later ones there are depends on the types.
  void read_operands(Statement& statement) {
    size_t next = 0;
    d = statement.regs(next++);
    a_fragment = statement.regs(next++);
    is_a_in_shared = a_fragment.size() == 1;
    if (is_a_in_shared) a.descriptor = a_fragment[0];
    b.descriptor = statement.reg(next++);
    if (kind.is_sparse) {
      metadata = statement.reg(next++);
      selector = statement.number(next++);
    }
    accumulates = statement.predicate(next++);
    if (a.type.format) {
      int a_sign = statement.number(next++);
      int b_sign = statement.number(next++);
      negates = a_sign != b_sign;
    }
    bool can_transpose = a.type.format == &float16 || a.type.format == &bfloat16;
    if (!can_transpose) return;
    if (is_a_in_shared) a.is_transposed = statement.number(next++);
    b.is_transposed = statement.number(next);
  }

  Packed rows_of_a(Warp& warp, AsyncWork& product) const {
    if (!is_a_in_shared) return read_fragment(warp, a_fragment, Role::factor, a.type, rows_per_warp, a.k);
    int first_row = warp.index % warps_per_group * rows_per_warp;
    return a.borrow(warp, first_row, rows_per_warp, product);
  }

  void compute_rows(Warp& warp, const Factor& right, AsyncWork& product) const {
    static Factor left;
    static Sums sums;
    Packed rows = rows_of_a(warp, product);
    if (kind.is_sparse) rows = expand_sparse(warp, rows, metadata, selector, /*is_ordered=*/false);
    left.read(rows);
    if (negates) left.negate();
    if (accumulates.in(warp[accumulates.reg], 0)) {
      sums.read(warp, d, d_type, rows_per_warp, n);
    } else {
      sums.clear(rows_per_warp, n);
    }
    sums.add_product(left, right, summation.in(warp.launch, kind));
    sums.write(warp, d, d_type, kind.saturates);
    warp.background.registers.add(warp, d, /*stalls_users=*/false);
  }

  void operator()(Warp& warp, Lanes lanes) const {
    if (!warp.background.registers.has_fence) {
      int lane = first_of(lanes);
      warp.notice(Hazard::fence, format("%s starts its first wgmma%s with no wgmma.fence before it",
                                        warp.thread(lane).c_str(), warp.location(lane).c_str()));
    }
    Warpgroup& group = group_of(warp);
    warp.wait(lanes, "waits for its warpgroup");
    if (++group.arrived < warps_per_group) return;
    group.arrived = 0;

    synchronize_group(warp);
    AsyncWork product = {warp.pc};
    static Factor right;  // launches take turns on the device
    right.read(b.borrow(warp, /*first_row=*/0, n, product));
    for (int index = 0; index < warps_per_group; ++index) {
      Warp& member = member_of_group(warp, index);
      if (member[b.descriptor][0] != warp[b.descriptor][0]) {
        member.forbid(0, "gives a wgmma another descriptor than the rest of its warpgroup");
      }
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
  ProductKind kind;
  KnownSummation summation;
  bool negates = false;

  Register metadata = zero_register;
  int selector = 0;
};

// The first warp that waits for a product ends it for all four.
void finish_products(Warp& warp, size_t count) {
  Warpgroup& group = group_of(warp);
  int actor = first_tensor_core + warp.index / warps_per_group;
  while (group.finished.size() < count) {
    AsyncWork product = std::move(group.products[group.finished.size()]);
    product.take_back_sources();
    record_epoch(product.from, Effect::read, warp.block, actor, product.pc);
    group.finished.push_back(work_of(warp.block, actor));
  }
  if (count) learn(warp, all_lanes, group.finished[count - 1]);
  warp.background.registers.finished = count;
}

// Waits for all but the last few of the committed groups.
Action decode_wait(Statement& statement) {
  size_t left = statement.number(0);
  return [=](Warp& warp, Lanes) {
    std::vector<uint32_t>& ends = warp.background.registers.group_ends;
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
  if (statement.take("fence")) return [](Warp& warp, Lanes) { warp.background.registers.has_fence = true; };
  statement.ignore({"commit_group"});
  return [](Warp& warp, Lanes) {
    RegistersInFlight& flight = warp.background.registers;
    flight.group_ends.push_back(flight.writers.size());
  };
}
