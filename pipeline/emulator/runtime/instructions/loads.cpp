// ld and st.
#include <limits.h>
#include <string.h>

#include "semantics.h"

namespace kp::emulator::loads {
namespace {

constexpr size_t most_elements = 8;
constexpr ptrdiff_t nearby_statements = 32;

// Room for the widest access of every lane.
struct Values {
  char bytes[warp_size * most_elements * sizeof(uint64_t)];
};

// These move element `index` of the `count` that each lane has.
template <class Word>
void unpack(const char* values, int count, int index, WarpRegister& result) {
  auto word_at = [&](int position) {
    Word word;
    memcpy(&word, values + position * sizeof word, sizeof word);
    return word;
  };
  if (count == 1) {
    KP_FOR_ALL_LANES(lane) result[lane] = word_at(lane);
  } else {
    for (int lane = 0; lane < warp_size; ++lane) result[lane] = word_at(lane * count + index);
  }
}

template <class Word>
void pack(const WarpRegister& source, int count, int index, char* values) {
  Word words[warp_size];
  KP_FOR_ALL_LANES(lane) words[lane] = source[lane];
  if (count == 1) {
    memcpy(values, words, sizeof words);
    return;
  }
  for (int lane = 0; lane < warp_size; ++lane) {
    memcpy(values + (lane * count + index) * sizeof(Word), &words[lane], sizeof(Word));
  }
}

struct Mover {
  void (*unpack)(const char* values, int count, int index, WarpRegister& result);
  void (*pack)(const WarpRegister& source, int count, int index, char* values);
};

Mover mover_for(Type type) {
  switch (type.bits) {
    case 8:
      return {type.is_signed ? unpack<int8_t> : unpack<uint8_t>, pack<uint8_t>};
    case 16:
      return {type.is_signed ? unpack<int16_t> : unpack<uint16_t>, pack<uint16_t>};
    case 32:
      return {type.is_signed ? unpack<int32_t> : unpack<uint32_t>, pack<uint32_t>};
    default:
      return {unpack<uint64_t>, pack<uint64_t>};
  }
}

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
    bytes = count * type.bits / CHAR_BIT;
    mover = mover_for(type);
  }

  // `values` has `bytes` for each lane.
  void unpack(Warp& warp, Lanes lanes, const char* values) const {
    for (int index = 0; index < count; ++index) {
      warp.compute(registers[index], lanes, [&](WarpRegister& result) { mover.unpack(values, count, index, result); });
    }
  }

  void pack(const Warp& warp, char* values) const {
    for (int index = 0; index < count; ++index) mover.pack(warp[registers[index]], count, index, values);
  }

  uint64_t element(const char* data, int index) const {
    uint64_t value = 0;
    memcpy(&value, data + index * type.bits / CHAR_BIT, type.bits / CHAR_BIT);
    return type.extended(value);
  }

  Mover mover;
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
    Span span = {};
    for (int lane : each(lanes)) {
      span = access.locate(lane, address.in(warp[address.base], lane), elements.bytes, Effect::read);
      acquire_from(warp, lane, span.data);
      const char* data = access.read(lane, span);
      seen = mixed(seen, uint64_t(span.data));
      for (int index = 0; index < elements.count; ++index) {
        seen = mixed(seen, warp[elements.registers[index]][lane] = elements.element(data, index));
      }
    }
    if (span.region) warp.poll(lanes, seen, span);
  };
}

// A kernel's parameter that is named needs no check, and is the same in every lane.
Action load_parameter(Elements elements, size_t offset) {
  return [=](Warp& warp, Lanes lanes) {
    for (int index = 0; index < elements.count; ++index) {
      uint64_t value = elements.element(warp.launch.parameters->data + offset, index);
      warp.compute(elements.registers[index], lanes, [&](WarpRegister& result) { result.fill(value); });
    }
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
  const Item& base = statement.operand(1).items[0];
  if (space == Space::parameter && base.kind == Item::variable && base.space == Space::constant) {
    size_t offset = base.offset + address.offset;
    size_t end = statement.program->parameter_bytes;
    if (offset < end && elements.bytes <= end - offset && offset % elements.bytes == 0)
      return load_parameter(elements, offset);
  }
  Manner manner = skips_l1 || is_first_guess(statement) ? Manner::strong : Manner::plain;
  return [=](Warp& warp, Lanes lanes) {
    Access access(warp, address.space, manner);
    access.count_as(pattern);
    WarpRegister spare;
    const WarpRegister& addresses = address.in_all(warp[address.base], spare);
    Values values;
    elements.unpack(warp, lanes, access.load(lanes, addresses, elements.bytes, values.bytes));
  };
}

// Into another block's shared memory, with an mbarrier that counts the bytes.
Action decode_remote_store(Statement& statement) {
  statement.starts = &async_copy;
  statement.ignore({"weak", "mbarrier::complete_tx::bytes"});
  Space space = statement.space();
  Address address = statement.address(0, space);
  Address barrier = statement.address(2, space);
  Elements elements(statement, 1);
  return [=](Warp& warp, Lanes lanes) {
    Access access(warp, address.space);
    Values values;
    elements.pack(warp, values.bytes);
    for (int lane : each(lanes)) {
      const char* data = values.bytes + lane * elements.bytes;
      Span to = access.locate(lane, address.in(warp[address.base], lane), elements.bytes, Effect::write);
      access.check_start(lane, to, Effect::write);
      AsyncWork copy = {warp.pc};
      copy.data.assign(data, data + elements.bytes);
      copy.lend_target(to);
      FoundMbarrier found = find_mbarrier(warp, lane, barrier.space, barrier.in(warp[barrier.base], lane));
      if (!to.region || &found.owner != warp.block.owner_of(to.region->start)) {
        warp.forbid(lane, "stores into one block, and counts the bytes at an mbarrier of another");
      }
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
    WarpRegister spare;
    const WarpRegister& addresses = address.in_all(warp[address.base], spare);
    Values values;
    elements.pack(warp, values.bytes);
    if (!semantics.is_strong) return access.store(lanes, addresses, elements.bytes, values.bytes);
    for (int lane : each(lanes)) {
      Span span = access.locate(lane, addresses[lane], elements.bytes, Effect::write);
      access.write(lane, span, values.bytes + lane * elements.bytes);
      release_at(warp, lane, span.data);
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
