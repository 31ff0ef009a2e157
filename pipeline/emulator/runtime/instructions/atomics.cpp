// atom and red.
#include <string.h>

#include "semantics.h"

namespace kp::emulator::atomics {
namespace {

using u64 = uint64_t;

u64 on_floats(const Type& type, u64 old, u64 b, double (*compute)(double, double)) {
  u64 packed = 0;
  for (int index = 0; index < type.count; ++index) {
    double held = decode(*type.format, type.element(old, index));
    double given = decode(*type.format, type.element(b, index));
    packed |= encode(*type.format, compute(held, given)) << (index * type.bits);
  }
  return packed;
}

u64 add(const Type& type, u64 old, u64 b, u64) {
  return type.format ? on_floats(type, old, b, [](double x, double y) { return x + y; }) : old + b;
}
u64 add_flushing(const Type& type, u64 old, u64 b, u64) {
  if (type.format != &float32) return add(type, old, b, 0);
  return on_floats(type, old, b,
                   [](double x, double y) { return flushed(float32, flushed(float32, x) + flushed(float32, y)); });
}
u64 minimum(const Type& type, u64 old, u64 b, u64) {
  if (type.format) return on_floats(type, old, b, fmin);
  return type.is_less(b, old) ? b : old;
}
u64 maximum(const Type& type, u64 old, u64 b, u64) {
  if (type.format) return on_floats(type, old, b, fmax);
  return type.is_less(old, b) ? b : old;
}
u64 increment(const Type& type, u64 old, u64 limit, u64) { return type.is_less(old, limit) ? old + 1 : 0; }
u64 decrement(const Type& type, u64 old, u64 limit, u64) {
  return old == 0 || type.is_less(limit, old) ? limit : old - 1;
}
u64 bitwise_and(const Type&, u64 old, u64 b, u64) { return old & b; }
u64 bitwise_or(const Type&, u64 old, u64 b, u64) { return old | b; }
u64 bitwise_xor(const Type&, u64 old, u64 b, u64) { return old ^ b; }
u64 exchange(const Type&, u64, u64 b, u64) { return b; }
u64 compare_and_swap(const Type& type, u64 old, u64 b, u64 c) { return old == low_bits(b, type.bits) ? c : old; }

struct Operation {
  std::string_view name;
  Combine* combine;
};

const Operation operations[] = {{"add", add},       {"min", minimum},         {"max", maximum},   {"inc", increment},
                                {"dec", decrement}, {"and", bitwise_and},     {"or", bitwise_or}, {"xor", bitwise_xor},
                                {"exch", exchange}, {"cas", compare_and_swap}};

// On one value, on each of a vector, or on the two halves of a 128-bit one.
struct Atomic {
  explicit Atomic(Statement& statement) : semantics(statement), combine(take_combine(statement)) {
    if (!combine) statement.refuse();
    statement.ignore_cache_hints();
    statement.ignore({"noftz"});
    take_vector_length(statement);
    type = statement.type();
    size_t next = 0;
    if (statement.opcode == "atom") results = statement.regs(next++);
    address = statement.address(next++, statement.space());
    b = statement.regs(next++, type);
    c = combine == compare_and_swap ? statement.regs(next, type) : b;
    element_bytes = std::min(type.width(), 64) / 8;
    is_observed = !results.empty() && statement.next_use();
  }

  // Returns a digest of what was there.
  u64 update(Warp& warp, int lane, Span span) const {
    char* data = span.data;
    Combine* combine_here = span.region && span.region->is_shared ? combine : for_global_memory(combine);
    constexpr size_t most_elements = 8;
    u64 old[most_elements] = {};
    bool is_swap_refused = false;
    for (size_t index = 0; index < b.size(); ++index) {
      memcpy(&old[index], data + index * element_bytes, element_bytes);
      is_swap_refused |= combine == compare_and_swap && old[index] != low_bits(warp[b[index]][lane], type.bits);
    }
    u64 seen = u64(data);
    for (size_t index = 0; index < b.size(); ++index) {
      u64 value =
          is_swap_refused ? old[index] : combine_here(type, old[index], warp[b[index]][lane], warp[c[index]][lane]);
      if (low_bits(value, element_bytes * 8) != old[index]) warp.launch.made_progress();
      memcpy(data + index * element_bytes, &value, element_bytes);
      seen = mixed(seen, old[index]);
    }
    for (size_t index = 0; index < results.size(); ++index) warp[results[index]][lane] = old[index];
    return seen;
  }

  void operator()(Warp& warp, Lanes lanes) const {
    if (semantics.releases) fence(warp, lanes, semantics.scope);
    Access access(warp, address.space, is_observed ? Manner::observing : Manner::strong);
    access.count_as(Pattern::by_lane);
    u64 seen = 0;
    Span span;
    for (int lane : each(lanes)) {
      span = access.locate(lane, address.in(warp[address.base], lane), element_bytes * b.size(), Effect::update);
      if (!span.region && address.space == Space::generic && address.in(warp[address.base], lane) >= local_window) {
        warp.forbid(lane, "uses an atomic on local memory");
      }
      if (is_observed) acquire_from(warp, lane, span.data);
      access.check_update(lane, span);
      release_at(warp, lane, span.data);
      seen = mixed(seen, update(warp, lane, span));
    }
    if (is_observed) warp.poll(lanes, seen, span);
  }

  Semantics semantics;
  Combine* combine;
  Type type;
  size_t element_bytes;
  Address address;
  std::vector<Register> results;
  std::vector<Register> b;  // the operands, as the PTX ISA names them
  std::vector<Register> c;
  bool is_observed;
};

}  // namespace
}  // namespace kp::emulator::atomics

kp::emulator::Combine* kp::emulator::take_combine(Statement& statement) {
  for (const atomics::Operation& operation : atomics::operations) {
    if (statement.take(operation.name)) return operation.combine;
  }
  return nullptr;
}

kp::emulator::Combine* kp::emulator::for_global_memory(Combine* combine) {
  return combine == atomics::add ? atomics::add_flushing : combine;
}

kp::emulator::Action kp::emulator::decode_atomic(Statement& statement) {
  if (statement.opcode != "atom" && statement.opcode != "red") return {};
  return atomics::Atomic(statement);
}
