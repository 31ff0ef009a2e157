// Comparing two values, and selecting one.
#include "../base/vectors.h"
#include "../machine/warp.h"
#include "families.h"

namespace kp::emulator::comparison {
namespace {

// A comparison is the set of orders for which it holds.
enum Order { less = 1, equal = 2, greater = 4, unordered = 8 };

struct Relation {
  std::string_view name;
  int orders;
};

const Relation relations[] = {
    {"eq", equal},
    {"ne", less | greater},
    {"lt", less},
    {"le", less | equal},
    {"gt", greater},
    {"ge", greater | equal},
    {"lo", less},
    {"ls", less | equal},
    {"hi", greater},
    {"hs", greater | equal},
    {"equ", equal | unordered},
    {"neu", less | greater | unordered},
    {"ltu", less | unordered},
    {"leu", less | equal | unordered},
    {"gtu", greater | unordered},
    {"geu", greater | equal | unordered},
    {"num", less | equal | greater},
    {"nan", unordered},
};

int take_orders(Statement& statement) {
  for (const Relation& relation : relations) {
    if (statement.take(relation.name)) return relation.orders;
  }
  statement.refuse();
}

template <class T>
Order order_of(T left, T right) {
  if (left < right) return less;
  if (left > right) return greater;
  return left == right ? equal : unordered;
}

// What set and setp have in common. The answer may be joined with a third operand.
struct Comparison {
  enum Junction { with_nothing = none_of_them, with_and, with_or, with_xor };

  explicit Comparison(Statement& statement) : orders(take_orders(statement)) {
    junction = Junction(statement.choose({"and", "or", "xor"}));
    flushes = statement.take("ftz");
    type = statement.type();
    a = statement.reg(1, type);
    b = statement.reg(2, type);
    if (junction != with_nothing) third = statement.predicate(3);
  }

  Order order_of_bits(uint64_t left, uint64_t right) const {
    if (type.format) return order_of(value_of(left), value_of(right));
    if (left == right) return equal;
    return type.is_less(left, right) ? less : greater;
  }

  double value_of(uint64_t bits) const {
    double value = decode(*type.format, bits);
    return flushes ? flushed(*type.format, value) : value;
  }

  [[gnu::noinline]] void read(const WarpRegister& bits, WarpDoubles& values) const {
    decode_all(type, bits, 0, values);
    if (flushes) flush_all(*type.format, values);
  }

  bool holds(const Warp& warp, int lane, int element) const {
    return orders & order_of_bits(type.element(warp[a][lane], element), type.element(warp[b][lane], element));
  }

  bool joined(const Warp& warp, int lane, bool answer) const {
    if (junction == with_nothing) return answer;
    bool other = third.in(warp[third.reg], lane);
    if (junction == with_and) return answer && other;
    if (junction == with_or) return answer || other;
    return answer != other;
  }

  int orders;
  Junction junction;
  bool flushes;
  Type type;
  Register a;
  Register b;
  Predicate third;
};

// Every loop and bounds check has one of these, so they have no branches.
void compare_integers(const Comparison& comparison, const Warp& warp, WarpRegister& answers) {
  const WarpRegister& a = warp[comparison.a];
  const WarpRegister& b = warp[comparison.b];
  Type type = comparison.type;
  uint64_t orders = comparison.orders;
  KP_FOR_ALL_LANES(lane) {
    uint64_t unless_less = select(type.is_less(b[lane], a[lane]), orders / greater, orders / equal);
    answers[lane] = select(type.is_less(a[lane], b[lane]), orders / less, unless_less);
  }
}

void compare_floats(const Comparison& comparison, const Warp& warp, WarpRegister& answers) {
  WarpDoubles a;
  WarpDoubles b;
  comparison.read(warp[comparison.a], a);
  comparison.read(warp[comparison.b], b);
  uint64_t orders = comparison.orders;
  KP_FOR_ALL_LANES(lane) {
    uint64_t answer = select(a[lane] == b[lane], orders / equal, orders / unordered);
    answer = select(a[lane] > b[lane], orders / greater, answer);
    answers[lane] = select(a[lane] < b[lane], orders / less, answer);
  }
}

Action decode_setp(Statement& statement) {
  Comparison comparison(statement);
  std::vector<Register> results = statement.regs(0);
  Register first = results[0];
  if (comparison.type.count == 1 && comparison.junction == Comparison::with_nothing && results.size() == 1) {
    auto loop = comparison.type.format ? fastest<compare_floats>() : fastest<compare_integers>();
    return [=](Warp& warp, Lanes lanes) {
      warp.compute(first, lanes, [&](WarpRegister& answers) { loop(comparison, warp, answers); });
    };
  }
  Register second = results.size() > 1 ? results[1] : sink_register;
  return [=](Warp& warp, Lanes lanes) {
    for (int lane : each(lanes)) {
      bool answer = comparison.holds(warp, lane, 0);
      // The second result is for the upper half of a pair, or else the opposite.
      bool other = comparison.type.count == 2 ? comparison.holds(warp, lane, 1) : !answer;
      // Both are joined before either is written, since a result may be the third operand too.
      answer = comparison.joined(warp, lane, answer);
      other = comparison.joined(warp, lane, other);
      warp[first][lane] = answer;
      warp[second][lane] = other;
    }
  };
}

Action decode_set(Statement& statement) {
  Type result_type = statement.type();
  Comparison comparison(statement);
  Register result = statement.reg(0);
  int bits = result_type.width() / comparison.type.count;
  uint64_t truth = result_type.format ? encode(*result_type.format, 1) : low_bits(~0ull, bits);
  return [=](Warp& warp, Lanes lanes) {
    for (int lane : each(lanes)) {
      uint64_t packed = 0;
      for (int index = 0; index < comparison.type.count; ++index) {
        bool answer = comparison.holds(warp, lane, index);
        if (comparison.joined(warp, lane, answer)) packed |= truth << (index * bits);
      }
      warp[result][lane] = packed;
    }
  };
}

Action decode_selp(Statement& statement) {
  Type type = statement.type();
  Register result = statement.reg(0);
  Register a = statement.reg(1, type);
  Register b = statement.reg(2, type);
  Predicate choice = statement.predicate(3);
  if (choice.negated) std::swap(a, b);
  return [=](Warp& warp, Lanes lanes) {
    const WarpRegister& if_true = warp[a];
    const WarpRegister& if_false = warp[b];
    const WarpRegister& choices = warp[choice.reg];
    warp.compute(result, lanes, [&](WarpRegister& selected) {
      KP_FOR_ALL_LANES(lane) {
        uint64_t mask = -(choices[lane] & 1);
        selected[lane] = (if_true[lane] & mask) | (if_false[lane] & ~mask);
      }
    });
  };
}

// By the sign of a third value.
Action decode_slct(Statement& statement) {
  Type type = statement.type();
  Type deciding = statement.type();
  bool flushes = statement.take("ftz");
  Register result = statement.reg(0);
  Register a = statement.reg(1, type);
  Register b = statement.reg(2, type);
  Register c = statement.reg(3, deciding);
  return [=](Warp& warp, Lanes lanes) {
    for (int lane : each(lanes)) {
      double value = deciding.format ? as_float(warp[c][lane]) : int32_t(warp[c][lane]);
      if (flushes) value = flushed(float32, value);
      Register chosen = value >= 0 ? a : b;
      warp[result][lane] = warp[chosen][lane];
    }
  };
}

}  // namespace
}  // namespace kp::emulator::comparison

kp::emulator::Action kp::emulator::decode_comparison(Statement& statement) {
  using namespace comparison;
  if (statement.opcode == "setp") return decode_setp(statement);
  if (statement.opcode == "set") return decode_set(statement);
  if (statement.opcode == "selp") return decode_selp(statement);
  if (statement.opcode == "slct") return decode_slct(statement);
  return {};
}
