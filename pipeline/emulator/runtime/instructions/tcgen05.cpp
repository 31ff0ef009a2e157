// Tensor memory's allocation, a warp's loads and stores of it, and the waits for all of tcgen05's work.
//
// That work is done at once, and leaves epochs that no barrier covers. Only its own wait does, so a missing one shows.
#include "tcgen05.h"

#include <string.h>

#include "semantics.h"

namespace kp::emulator::tcgen05 {

std::vector<Block*> blocks_of(Warp& warp, int lane, bool is_of_pair) {
  Block* own = &warp.block;
  if (!is_of_pair) return {own};
  Block* peer = own->peer();
  if (!peer) warp.forbid(lane, "uses .cta_group::2 in a block that has no peer in its cluster");
  if (!peer->live_warps) warp.forbid(lane, "uses .cta_group::2 after its peer has exited");
  return own->rank < peer->rank ? std::vector{own, peer} : std::vector{peer, own};
}

namespace {

constexpr AsyncKind load = {"a tcgen05.ld", "the load", "That needs tcgen05.wait::ld first"};
constexpr AsyncKind store = {"a tcgen05.st", "the store", "That needs tcgen05.wait::st first"};

// For a pair, a warp of each block must run the instruction, and the first may wait for the second.
bool has_met_peer(Warp& warp, bool is_of_pair) {
  if (!is_of_pair) return true;
  TensorMemory& own = warp.block.tensor_memory;
  if (!std::exchange(own.awaits_peer, true)) {
    blocks_of(warp, 0, is_of_pair);
    ++own.paired_calls;
    warp.launch.made_progress();
  }
  if (warp.block.peer()->tensor_memory.paired_calls >= own.paired_calls) return true;
  warp.retry(all_lanes, "waits for a warp of its peer to allocate or free tensor memory too");
  return false;
}

int column_count(const Warp& warp, Register operand) {
  uint32_t count = warp.uniform(operand, 32, "count of columns");
  if (count < TensorMemory::fewest_columns || count > TensorMemory::columns || count & (count - 1)) {
    warp.forbid(0, "gives tensor memory %u columns, which is no power of two from 32 to 512", count);
  }
  return count;
}

Action decode_allocation(Statement& statement) {
  bool is_of_pair = take_pairing(statement);
  Address result = statement.address(0, statement.space());
  return [=, columns = statement.reg(1)](Warp& warp, Lanes) {
    int count = column_count(warp, columns);
    if (!has_met_peer(warp, is_of_pair)) return;
    int32_t first = warp.block.tensor_memory.allocate(warp, count);
    if (first < 0) return warp.retry(all_lanes, "waits for more tensor memory than its block has left");
    warp.block.tensor_memory.awaits_peer = false;
    Access access(warp, result.space, Manner::whole_warp);
    access.write(0, access.locate(0, result.in(warp[result.base], 0), sizeof first, Effect::write), &first);
  };
}

Action decode_release(Statement& statement) {
  bool is_of_pair = take_pairing(statement);
  return [=, address = statement.reg(0), columns = statement.reg(1)](Warp& warp, Lanes) {
    int count = column_count(warp, columns);
    if (!has_met_peer(warp, is_of_pair)) return;
    warp.block.tensor_memory.awaits_peer = false;
    warp.block.tensor_memory.free(warp, TensorAddress(warp.uniform(address, 32, "address")).column, count);
    warp.launch.made_progress();
  };
}

// A load or a store. Each warp of a warpgroup has a quarter of the lanes.
class Transfer {
 public:
  Transfer(Statement& statement, bool is_load) : is_load_(is_load) {
    statement.starts = is_load ? &load : &store;
    shape_ = Shape(statement.choose({"32x32b", "16x64b", "16x128b", "16x256b", "16x32bx2"}));
    statement.take_starting("x");
    columns_per_word_ = statement.take(is_load ? "pack::16b" : "unpack::16b") ? 2 : 1;
    size_t next = 0;
    if (is_load) registers_ = statement.regs(next++);
    if (statement.take("red")) {
      reduce_ = take_combine(statement);
      reduced_type_ = statement.type();
      reduced_ = statement.reg(next++);
    }
    address_ = {statement, next++};
    if (shape_ == two_halves) second_half_ = statement.number(next++);
    if (!is_load) registers_ = statement.regs(next);
  }

  void operator()(Warp& warp, Lanes) const {
    warp.uniform(address_.address.base, 32, "address");
    TensorAddress start = address_.in(warp, 0);
    int lanes = shape_ == by_lane ? warp_size : warp_size / 2;
    int quarter = warp.index % warps_per_group * warp_size;
    if (start.lane % lanes) warp.forbid(0, "moves %d lanes of tensor memory from lane %d on", lanes, start.lane);
    if (start.lane - start.lane % warp_size != quarter) {
      warp.notice_undefined(0, "names lane %d of tensor memory, where its warp has only lanes %d to %d", start.lane,
                            quarter, quarter + warp_size - 1);
    }
    std::map<int, Column> columns;
    Access access(warp, is_load_ ? Engine::tensor_load : Engine::tensor_store);
    for_each_part(start.column, [&](size_t index, int thread, int lane, int number, int shift) {
      auto [found, is_new] = columns.try_emplace(number);
      Column& column = found->second;
      if (is_new) {
        column.span = warp.block.tensor_memory.at(warp, 0, quarter + start.lane % warp_size, lanes, number);
        if (is_load_) memcpy(column.words, access.read(0, column.span), column.span.bytes);
      }
      uint64_t& value = warp[registers_[index]][thread];
      if (!is_load_) {
        column.words[lane] = low_bits(value >> shift, 32 / columns_per_word_);
      } else {
        value = shift ? uint16_t(value) | column.words[lane] << shift : column.words[lane];
      }
    });
    if (!is_load_) {
      for (auto& [number, column] : columns) access.write(0, column.span, column.words);
      return;
    }
    if (reduce_) reduce(warp);
    warp.background.registers.add(warp, registers_, /*stalls_users=*/true);
  }

 private:
  enum Shape { by_lane, two_words, four_words, eight_words, two_halves };

  struct Column {
    Span span;
    uint32_t words[warp_size];
  };

  // Calls `visit` with each thread's register, the lane and the column that it has, and where in the register that is.
  template <class Visit>
  void for_each_part(int first_column, Visit visit) const {
    for (size_t index = 0; index < registers_.size(); ++index) {
      for (int thread = 0; thread < warp_size; ++thread) {
        auto [lane, word] = place_of(thread, index);
        int column = first_column + word * columns_per_word_ + (thread >= warp_size / 2 ? second_half_ : 0);
        for (int part = 0; part < columns_per_word_; ++part) visit(index, thread, lane, column + part, 16 * part);
      }
    }
  }

  std::pair<int, int> place_of(int thread, int index) const {
    switch (shape_) {
      case by_lane:
        return {thread, index};
      case two_words:
        return {thread / 4 + thread % 2 * 8, 2 * index + thread / 2 % 2};
      case four_words:
        return {thread / 4 + index % 2 * 8, index / 2 * 4 + thread % 4};
      case eight_words:
        return {thread / 4 + index / 2 % 2 * 8, index / 4 * 8 + thread % 4 * 2 + index % 2};
      default:
        return {thread % 16, index};
    }
  }

  void reduce(Warp& warp) const {
    for (int thread = 0; thread < warp_size; ++thread) {
      uint64_t total = warp[registers_[0]][thread];
      for (Register reg : registers_) total = reduce_(reduced_type_, total, warp[reg][thread], 0);
      warp[reduced_][thread] = total;
    }
  }

  bool is_load_;
  Shape shape_;
  int columns_per_word_;
  int second_half_ = 0;
  TensorOperand address_;
  std::vector<Register> registers_;
  Combine* reduce_ = nullptr;
  Type reduced_type_;
  Register reduced_ = sink_register;
};

Action decode_commit(Statement& statement) {
  take_pairing(statement);
  statement.ignore({"mbarrier::arrive::one", "b64"});
  Address barrier = statement.address(0, statement.space());
  bool is_multicast = statement.take("multicast::cluster");
  Register mask = is_multicast ? statement.reg(1) : zero_register;
  return [=](Warp& warp, Lanes lanes) {
    for (int lane : each(lanes)) {
      View view = shown(warp, only(lane));
      view.add(finished_work(warp, only(lane), Engine::tensor_core, ++now));
      uint32_t address = barrier.in(warp[barrier.base], lane);
      for (int rank : each(is_multicast ? uint16_t(warp[mask][lane]) : only(address >> rank_shift))) {
        find_mbarrier(warp, lane, Space::shared, in_block(address, rank)).barrier.arrive(1, view);
      }
    }
  };
}

Action decode_for_warp(Statement& statement) {
  statement.ignore({"sync", "aligned", "b32"});
  statement.meets(Meeting::whole_warp);
  if (statement.take("alloc")) return decode_allocation(statement);
  if (statement.take("dealloc")) return decode_release(statement);
  if (statement.take("ld")) return Transfer(statement, /*is_load=*/true);
  if (statement.take("st")) return Transfer(statement, /*is_load=*/false);
  if (statement.take("wait::ld")) {
    return [](Warp& warp, Lanes) { finish_tensor_loads(warp, warp.background.registers.writers.size()); };
  }
  if (statement.take("wait::st")) {
    return [](Warp& warp, Lanes lanes) { learn(warp, lanes, finished_work(warp, lanes, Engine::tensor_store, ++now)); };
  }
  if (!statement.take("relinquish_alloc_permit")) statement.refuse();
  take_pairing(statement);
  return [](Warp& warp, Lanes) { warp.block.tensor_memory.may_allocate = false; };
}

}  // namespace
}  // namespace kp::emulator::tcgen05

kp::emulator::Action kp::emulator::decode_tcgen05(Statement& statement) {
  using namespace tcgen05;
  if (statement.opcode != "tcgen05") return {};
  statement.program->uses_tensor_memory = statement.program->uses_descriptors = true;
  if (statement.take("mma")) return decode_product(statement);
  if (statement.take("cp")) return tcgen05::decode_copy(statement);
  if (statement.take("commit")) return tcgen05::decode_commit(statement);
  // CUTLASS has neither fence, so they can't be asked for. After the first, a relaxed arrival is enough.
  if (statement.take("fence::before_thread_sync"))
    return [](Warp& warp, Lanes lanes) { fence(warp, lanes, Scope::device); };
  if (statement.take("fence::after_thread_sync")) return [](Warp&, Lanes) {};
  return decode_for_warp(statement);
}
