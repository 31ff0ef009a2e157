// ld and st.
#include <string.h>

#include "semantics.h"

namespace kp::emulator::loads {
namespace {

constexpr size_t most_elements = 8;
constexpr ptrdiff_t nearby_statements = 32;

// The registers that one access fills or empties.
struct Elements {
  Elements(Statement& statement, size_t operand) {
    take_vector_length(statement);
    Type written = statement.type();
    std::vector<Register> named = statement.regs(operand, written);
    if (named.size() > most_elements) statement.refuse();
    count = named.size();
    std::copy(named.begin(), named.end(), registers);
    // A 128-bit register is two of ours.
    type = {std::min(written.width(), 64), written.is_signed && !written.format};
    bytes = count * type.bits / 8;
  }

  void load(Warp& warp, int lane, const char* data) const {
    for (int index = 0; index < count; ++index) warp[registers[index]][lane] = type.extended(element(data, index));
  }

  uint64_t element(const char* data, int index) const {
    switch (type.bits) {
      case 8:
        return unaligned<uint8_t>(data, index);
      case 16:
        return unaligned<uint16_t>(data, index);
      case 32:
        return unaligned<uint32_t>(data, index);
      default:
        return unaligned<uint64_t>(data, index);
    }
  }

  template <class Word>
  static Word unaligned(const char* data, int index) {
    Word word;
    memcpy(&word, data + index * sizeof word, sizeof word);
    return word;
  }

  // Each register's unused upper bytes are overwritten by the next, so `data` needs room for one more.
  void gather(const Warp& warp, int lane, char* data) const {
    for (int index = 0; index < count; ++index) {
      memcpy(data + index * type.bits / 8, &warp[registers[index]].values[lane], sizeof(uint64_t));
    }
  }

  Register registers[most_elements];
  int count;
  Type type;
  size_t bytes;
};

// Whether a value goes into a comparison, as a flag's does, rather than into arithmetic.
bool decides_branch(const Statement& load) {
  constexpr int most_steps = 4;
  const Statement* use = load.next_use();
  for (int step = 0; use && step < most_steps; ++step, use = use->next_use()) {
    if (use->opcode == "setp") return true;
    if (use->is_floating() || use->opcode == "st") return false;
  }
  return false;
}

struct Sum {
  Register base;
  int64_t offset;
};

// The address in a statement's second operand, with recent additions of constants undone.
Sum address_as_sum(const Statement& statement) {
  Sum sum = {statement.operand(1).items.at(0).reg, statement.operand(1).offset};
  const Statement* first = &statement - std::min(&statement - statement.start_of_body, nearby_statements);
  for (const Statement* earlier = &statement; earlier-- != first;) {
    if (earlier->opcode != "add" || !earlier->problem.empty()) continue;
    if (earlier->operand(0).items.at(0).reg != sum.base) continue;
    if (earlier->operand(2).items.at(0).kind != Item::literal) break;
    sum = {earlier->operand(1).items.at(0).reg, sum.offset + earlier->number(2)};
  }
  return sum;
}

// Whether an atomic on the same address follows, as in a loop around atomicCAS. Then a stale value does no harm.
bool is_first_guess(const Statement& load) {
  const Statement* end = &load + std::min(load.end_of_body - &load, nearby_statements);
  for (const Statement* later = &load + 1; later < end; ++later) {
    if (later->opcode == "bar" || later->opcode == "barrier") return false;
    if (later->opcode != "atom" || !later->problem.empty()) continue;
    Sum own = address_as_sum(load);
    Sum other = address_as_sum(*later);
    if (own.base == other.base && own.offset == other.offset) return true;
  }
  return false;
}

// We keep a function's parameters in its frame, but a GPU passes them in registers.
Pattern pattern_in(Space space) { return space == Space::parameter ? Pattern::uncounted : Pattern::by_lane; }

Action load_strongly(Elements elements, Address address, Manner manner) {
  return [=](Warp& warp, Lanes lanes) {
    Access access(warp, address.space, manner);
    access.count_as(Pattern::by_lane);
    uint64_t seen = 0;
    Span span;
    for (int lane : each(lanes)) {
      span = access.locate(lane, address.in(warp[address.base], lane), elements.bytes, Effect::read);
      acquire_from(warp, lane, span.data);
      elements.load(warp, lane, access.read(lane, span));
      seen = mixed(seen, uint64_t(span.data));
      for (int index = 0; index < elements.count; ++index) seen = mixed(seen, elements.element(span.data, index));
    }
    if (span.region) warp.poll(lanes, seen, span);
  };
}

Action decode_load(Statement& statement) {
  Semantics semantics(statement);
  // Kernels read with __ldcg what other blocks are writing, since it passes by the cache that could be stale.
  bool skips_l1 = statement.take("cg") || statement.take("cv");
  statement.ignore_cache_hints();
  Space space = statement.space();
  Pattern pattern = pattern_in(space);
  Address address = statement.address(1, space);
  Elements elements(statement, 0);
  if (semantics.is_strong) {
    bool is_data = semantics.is_volatile && !decides_branch(statement);
    return load_strongly(elements, address, is_data ? Manner::volatile_data : Manner::strong);
  }
  Manner manner = skips_l1 || is_first_guess(statement) ? Manner::strong : Manner::plain;
  return [=](Warp& warp, Lanes lanes) {
    Access access(warp, address.space, manner);
    access.count_as(pattern);
    const WarpRegister& bases = warp[address.base];
    for (int lane : each(lanes)) {
      Span span = access.locate(lane, address.in(bases, lane), elements.bytes, Effect::read);
      elements.load(warp, lane, access.read(lane, span));
    }
  };
}

// Into another block's shared memory, with an mbarrier that counts the bytes.
Action decode_remote_store(Statement& statement) {
  statement.ignore({"weak", "mbarrier::complete_tx::bytes"});
  Space space = statement.space();
  Address address = statement.address(0, space);
  Address barrier = statement.address(2, space);
  Elements elements(statement, 1);
  return [=](Warp& warp, Lanes lanes) {
    Access access(warp, address.space);
    for (int lane : each(lanes)) {
      char data[(most_elements + 1) * sizeof(uint64_t)];
      elements.gather(warp, lane, data);
      Span to = access.locate(lane, address.in(warp[address.base], lane), elements.bytes, Effect::write);
      access.check_start(lane, to, Effect::write);
      lend(to, Use::writing, warp.pc);
      BulkCopy copy = {{data, data + elements.bytes}, {to}};
      copy.pc = warp.pc;
      FoundMbarrier found = find_mbarrier(warp, lane, barrier.space, barrier.in(warp[barrier.base], lane));
      found.barrier.add_copy(copy, shown(warp, only(lane)));
    }
  };
}

Action decode_store(Statement& statement) {
  if (statement.take("async")) return decode_remote_store(statement);
  Semantics semantics(statement);
  statement.ignore_cache_hints();
  Space space = statement.space();
  Pattern pattern = pattern_in(space);
  Address address = statement.address(0, space);
  Elements elements(statement, 1);
  return [=](Warp& warp, Lanes lanes) {
    if (semantics.releases) fence(warp, lanes, semantics.scope);
    Access access(warp, address.space, semantics.is_strong ? Manner::strong : Manner::plain);
    access.count_as(pattern);
    const WarpRegister& bases = warp[address.base];
    for (int lane : each(lanes)) {
      char data[(most_elements + 1) * sizeof(uint64_t)];
      elements.gather(warp, lane, data);
      Span span = access.locate(lane, address.in(bases, lane), elements.bytes, Effect::write);
      access.write(lane, span, data);
      if (semantics.is_strong) release_at(warp, lane, span.data);
    }
  };
}

}  // namespace
}  // namespace kp::emulator::loads

kp::emulator::Action kp::emulator::decode_load_or_store(Statement& statement) {
  if (statement.opcode == "ld" || statement.opcode == "ldu") return loads::decode_load(statement);
  if (statement.opcode == "st") return loads::decode_store(statement);
  return {};
}
