// Integer arithmetic and logic: a result in each lane, from up to four values of that lane.
#include <limits.h>

#include <algorithm>

#include "../base/vectors.h"
#include "../machine/warp.h"
#include "families.h"

namespace kp::emulator::integer {
namespace {

using u64 = uint64_t;
using i64 = int64_t;

// One lane's operands, by PTX's names. One that the instruction lacks is 0.
struct Values {
  Type type = {};
  u64 a = 0;
  u64 b = 0;
  u64 c = 0;
  u64 d = 0;
};

using Compute = u64(Values);

constexpr int word_bytes = sizeof(uint32_t);
constexpr int word_bits = word_bytes * CHAR_BIT;
constexpr int register_bits = sizeof(u64) * CHAR_BIT;
constexpr u64 all_ones = ~u64(0);
constexpr u64 not_found = all_ones;

u64 ones(u64 count) { return count >= register_bits ? all_ones : (u64(1) << count) - 1; }
bool bit_of(u64 value, int index) { return value >> index & 1; }
u64 byte_of(u64 value, int index) { return uint8_t(value >> (index * CHAR_BIT)); }

u64 add(Values v) { return v.a + v.b; }
u64 subtract(Values v) { return v.a - v.b; }
u64 add_saturating(Values v) { return v.type.clamped(v.type.extended(v.a) + v.type.extended(v.b)); }
u64 subtract_saturating(Values v) { return v.type.clamped(v.type.extended(v.a) - v.type.extended(v.b)); }
u64 negate(Values v) { return -v.a; }
u64 absolute(Values v) { return i64(v.type.extended(v.a)) < 0 ? -v.a : v.a; }
u64 minimum(Values v) { return select(v.type.is_less(v.a, v.b), v.a, v.b); }
u64 maximum(Values v) { return select(v.type.is_less(v.a, v.b), v.b, v.a); }
u64 minimum_or_zero(Values v) { return std::max<i64>(v.type.extended(minimum(v)), 0); }
u64 maximum_or_zero(Values v) { return std::max<i64>(v.type.extended(maximum(v)), 0); }
u64 add_distance(Values v) { return maximum(v) - minimum(v) + v.c; }

// Each `mad` serves for its `mul`, whose c is 0.
u64 multiply_low(Values v) { return v.a * v.b + v.c; }
u64 multiply_wide(Values v) { return v.type.extended(v.a) * v.type.extended(v.b) + v.c; }

// Those two for 32 bits, as in nearly every address. Vectors multiply these much faster.
u64 multiply_signed_words(Values v) { return i64(int32_t(v.a)) * int32_t(v.b) + v.c; }
u64 multiply_unsigned_words(Values v) { return u64(uint32_t(v.a)) * uint32_t(v.b) + v.c; }

u64 multiply_high(Values v) {
  using u128 = unsigned __int128;
  u64 a = v.type.extended(v.a);
  u64 b = v.type.extended(v.b);
  u128 product = v.type.is_signed ? __int128(i64(a)) * i64(b) : u128(a) * b;
  return u64(product >> v.type.bits) + v.c;
}

constexpr int narrow_factor_bits = 24;

u64 product_of_24_bits(Values v) {
  Type narrow = {narrow_factor_bits, v.type.is_signed};
  return narrow.extended(v.a) * narrow.extended(v.b);
}
u64 multiply_24_low(Values v) { return product_of_24_bits(v) + v.c; }
u64 multiply_24_high(Values v) {
  constexpr int below_top_word = 2 * narrow_factor_bits - word_bits;
  return (product_of_24_bits(v) >> below_top_word) + v.c;
}

u64 add_c_saturating(Values v, u64 product) { return add_saturating({v.type, product, v.c}); }
u64 multiply_high_saturating(Values v) { return add_c_saturating(v, multiply_high({v.type, v.a, v.b})); }
u64 multiply_24_high_saturating(Values v) { return add_c_saturating(v, multiply_24_high({v.type, v.a, v.b})); }

// Dividing by zero is no fault on a GPU, and neither is the one quotient that overflows.
u64 divide(Values v) {
  u64 a = v.type.extended(v.a);
  u64 b = v.type.extended(v.b);
  if (b == 0) return all_ones;
  if (!v.type.is_signed) return a / b;
  return i64(b) == -1 ? -a : i64(a) / i64(b);
}
u64 remainder(Values v) { return v.a - divide(v) * v.b; }

u64 bitwise_and(Values v) { return v.a & v.b; }
u64 bitwise_or(Values v) { return v.a | v.b; }
u64 bitwise_xor(Values v) { return v.a ^ v.b; }
u64 bitwise_not(Values v) { return ~v.a; }
u64 logical_not(Values v) { return v.type.extended(v.a) == 0; }

// d is a truth table. The number of a row has a bit for each of a, b and c, with a's at the top.
u64 look_up_logic(Values v) {
  constexpr int table_rows = 8;
  u64 result = 0;
  for (int row = 0; row < table_rows; ++row) {
    u64 a_fits = bit_of(row, 2) ? v.a : ~v.a;
    u64 b_fits = bit_of(row, 1) ? v.b : ~v.b;
    u64 c_fits = bit_of(row, 0) ? v.c : ~v.c;
    if (bit_of(v.d, row)) result |= a_fits & b_fits & c_fits;
  }
  return result;
}

// A shift by the whole width or more shifts everything out.
u64 kept_by_shift(u64 count) { return -u64(i64(count & ones(word_bits)) < register_bits); }
u64 shift_left(Values v) { return v.a << v.b % register_bits & kept_by_shift(v.b); }

u64 shift_right(Values v) {
  u64 value = v.type.extended(v.a);
  u64 signs = -(value >> (register_bits - 1) & v.type.is_signed);
  return ((value ^ signs) >> v.b % register_bits & kept_by_shift(v.b)) ^ signs;
}

// b above a.
u64 pair(Values v) { return v.b << word_bits | uint32_t(v.a); }
u64 wrapped(u64 count) { return count % word_bits; }
u64 clamped(u64 count) { return std::min<uint32_t>(count, word_bits); }
u64 funnel_left_wrapping(Values v) { return pair(v) << wrapped(v.c) >> word_bits; }
u64 funnel_left_clamping(Values v) { return pair(v) << clamped(v.c) >> word_bits; }
u64 funnel_right_wrapping(Values v) { return pair(v) >> wrapped(v.c); }
u64 funnel_right_clamping(Values v) { return pair(v) >> clamped(v.c); }
u64 mask_wrapping(Values v) { return ones(wrapped(v.b)) << wrapped(v.a); }
u64 mask_clamping(Values v) { return ones(clamped(v.b)) << clamped(v.a); }
u64 extend_from(Values v, int bits) { return bits ? Type{bits, v.type.is_signed}.extended(v.a) : 0; }
u64 extend_wrapping(Values v) { return extend_from(v, wrapped(v.b)); }
u64 extend_clamping(Values v) { return extend_from(v, clamped(v.b)); }

u64 count_ones(Values v) { return __builtin_popcountll(low_bits(v.a, v.type.bits)); }
int length_of(u64 value) { return value ? register_bits - __builtin_clzll(value) : 0; }
u64 count_leading_zeros(Values v) { return v.type.bits - length_of(low_bits(v.a, v.type.bits)); }

// The highest bit that is not a copy of the sign.
u64 find_highest(Values v) {
  u64 value = v.type.extended(v.a);
  if (v.type.is_signed && i64(value) < 0) value = ~value;
  return value ? length_of(value) - 1 : not_found;
}

// The shift that would bring that bit to the top.
u64 find_shift(Values v) {
  u64 highest = find_highest(v);
  return highest == not_found ? not_found : v.type.bits - 1 - highest;
}

// Counts c ones of a, from bit b on. A negative count goes down.
u64 find_nth_one(Values v) {
  int left = int32_t(v.c);
  if (left == 0) return bit_of(v.a, wrapped(v.b)) ? v.b : not_found;
  int step = left < 0 ? -1 : 1;
  for (int bit = int32_t(v.b); bit >= 0 && bit < word_bits; bit += step) {
    if (bit_of(v.a, bit)) left -= step;
    if (left == 0) return bit;
  }
  return not_found;
}

u64 reverse_bits(Values v) {
  u64 result = 0;
  for (int bit = 0; bit < v.type.bits; ++bit) result = result << 1 | bit_of(v.a, bit);
  return result;
}

// PTX takes a position or a length from the low byte. For 64 bits, GPUs take the whole word.
u64 field_operand(Values v, u64 operand) { return v.type.bits == word_bits ? byte_of(operand, 0) : uint32_t(operand); }

u64 extract_field(Values v) {
  u64 shifted = shift_right({v.type, v.a, field_operand(v, v.b)});
  return extend_from({v.type, shifted}, std::min<u64>(field_operand(v, v.c), register_bits));
}

// Puts a into b.
u64 insert_field(Values v) {
  u64 start = field_operand(v, v.c);
  u64 mask = shift_left({v.type, ones(field_operand(v, v.d)), start});
  u64 field = shift_left({v.type, v.a, start});
  return (v.b & ~mask) | (field & mask);
}

// Each hexadecimal digit of c picks a byte, or with its top bit that byte's sign.
u64 permute(Values v) {
  constexpr int digit_bits = 4;
  u64 result = 0;
  for (int index = 0; index < word_bytes; ++index) {
    u64 digit = v.c >> (index * digit_bits);
    int8_t picked = byte_of(pair(v), low_bits(digit, digit_bits - 1));
    bool takes_sign = bit_of(digit, digit_bits - 1);
    if (takes_sign) picked >>= CHAR_BIT - 1;
    result |= u64(uint8_t(picked)) << (index * CHAR_BIT);
  }
  return result;
}

// In prmt's named modes, c picks one of four patterns.
template <int... patterns>
u64 permute_by(Values v) {
  constexpr u64 choices[] = {patterns...};
  return permute({v.type, v.a, v.b, choices[v.c % sizeof...(patterns)]});
}

using RegisterFunction = void(Type type, const WarpRegister& a, const WarpRegister& b, const WarpRegister& c,
                              const WarpRegister& d, WarpRegister& result);

template <Compute compute>
void whole_warp(Type type, const WarpRegister& a, const WarpRegister& b, const WarpRegister& c, const WarpRegister& d,
                WarpRegister& result) {
  KP_FOR_ALL_LANES(lane) result[lane] = compute({type, a[lane], b[lane], c[lane], d[lane]});
}

template <Compute compute>
RegisterFunction* loop_of() {
  return fastest<whole_warp<compute>>();
}

struct Regular {
  std::string_view name;
  Compute* compute;
  RegisterFunction* (*for_warp)() =
      nullptr;  // the common ones have a loop of their own, which the compiler can vectorise
};

const Regular regular[] = {
    {"add", add, loop_of<add>},
    {"sub", subtract, loop_of<subtract>},
    {"mul.lo", multiply_low, loop_of<multiply_low>},
    {"mad.lo", multiply_low, loop_of<multiply_low>},
    {"mul.wide", multiply_wide, loop_of<multiply_wide>},
    {"mad.wide", multiply_wide, loop_of<multiply_wide>},
    {"and", bitwise_and, loop_of<bitwise_and>},
    {"or", bitwise_or, loop_of<bitwise_or>},
    {"xor", bitwise_xor, loop_of<bitwise_xor>},
    {"not", bitwise_not, loop_of<bitwise_not>},
    {"shl", shift_left, loop_of<shift_left>},
    {"shr", shift_right, loop_of<shift_right>},
    {"add.sat", add_saturating},
    {"sub.sat", subtract_saturating},
    {"neg", negate, loop_of<negate>},
    {"abs", absolute},
    {"min", minimum, loop_of<minimum>},
    {"max", maximum, loop_of<maximum>},
    {"min.relu", minimum_or_zero},
    {"max.relu", maximum_or_zero},
    {"sad", add_distance},
    {"mul.hi", multiply_high},
    {"mad.hi", multiply_high},
    {"mad.hi.sat", multiply_high_saturating},
    {"mul24.lo", multiply_24_low},
    {"mad24.lo", multiply_24_low},
    {"mul24.hi", multiply_24_high},
    {"mad24.hi", multiply_24_high},
    {"mad24.hi.sat", multiply_24_high_saturating},
    {"div", divide},
    {"rem", remainder},
    {"cnot", logical_not},
    {"lop3", look_up_logic},
    {"shf.l.wrap", funnel_left_wrapping},
    {"shf.l.clamp", funnel_left_clamping},
    {"shf.r.wrap", funnel_right_wrapping},
    {"shf.r.clamp", funnel_right_clamping},
    {"bmsk.wrap", mask_wrapping},
    {"bmsk.clamp", mask_clamping},
    {"szext.wrap", extend_wrapping},
    {"szext.clamp", extend_clamping},
    {"popc", count_ones},
    {"clz", count_leading_zeros},
    {"bfind", find_highest},
    {"bfind.shiftamt", find_shift},
    {"fns", find_nth_one},
    {"brev", reverse_bits},
    {"bfe", extract_field},
    {"bfi", insert_field},
    {"prmt", permute},
    {"prmt.f4e", permute_by<0x3210, 0x4321, 0x5432, 0x6543>},
    {"prmt.b4e", permute_by<0x5670, 0x6701, 0x7012, 0x0123>},
    {"prmt.rc8", permute_by<0x0000, 0x1111, 0x2222, 0x3333>},
    {"prmt.ecl", permute_by<0x3210, 0x3211, 0x3222, 0x3333>},
    {"prmt.ecr", permute_by<0x0000, 0x1110, 0x2210, 0x3210>},
    {"prmt.rc16", permute_by<0x1010, 0x3232, 0x1010, 0x3232>},
};

struct Operands {
  explicit Operands(Statement& statement)
      : result(statement.reg(0)),
        a(statement.reg(1)),
        b(statement.reg_or_zero(2)),
        c(statement.reg_or_zero(3)),
        d(statement.reg_or_zero(4)) {}

  Values of(const Warp& warp, int lane, Type type) const {
    return {type, warp[a][lane], warp[b][lane], warp[c][lane], warp[d][lane]};
  }

  Register result;
  Register a;
  Register b;
  Register c;
  Register d;
};

// As for add.s16x2.
u64 compute_pair(Compute* compute, Values v) {
  u64 lower = compute(v);
  u64 upper = compute({v.type, v.type.element(v.a, 1), v.type.element(v.b, 1)});
  return upper << v.type.bits | low_bits(lower, v.type.bits);
}

Action decode_regular(Statement& statement, const Regular& entry) {
  statement.take_spelling();
  Type type = statement.type();
  Operands operands(statement);
  if (entry.for_warp && type.count == 1) {
    RegisterFunction* for_warp = entry.for_warp();
    if (type.bits == word_bits && (entry.compute == multiply_low || entry.compute == multiply_wide)) {
      for_warp = type.is_signed ? loop_of<multiply_signed_words>() : loop_of<multiply_unsigned_words>();
    }
    return [=](Warp& warp, Lanes lanes) {
      warp.compute(operands.result, lanes, [&](WarpRegister& result) {
        for_warp(type, warp[operands.a], warp[operands.b], warp[operands.c], warp[operands.d], result);
      });
    };
  }
  return [=, compute = entry.compute](Warp& warp, Lanes lanes) {
    for (int lane : each(lanes)) {
      Values values = operands.of(warp, lane, type);
      warp[operands.result][lane] = type.count == 1 ? compute(values) : compute_pair(compute, values);
    }
  };
}

bool takes_carry(std::string_view opcode) { return opcode == "addc" || opcode == "subc" || opcode == "madc"; }

// add.cc, addc and their kin. A subtraction adds the complement, so its carry means that nothing was borrowed. PTX says
// the opposite, but it shows only if addc follows sub.cc, and nvcc's own 128-bit division relies on this reading.
Action decode_with_carry(Statement& statement) {
  bool subtracts = starts_with(statement.opcode, "sub");
  Register first_carry = subtracts ? all_ones_register : zero_register;
  Register carry_in = takes_carry(statement.opcode) ? statement.carry : first_carry;
  Register carry_out = statement.take("cc") ? statement.carry : sink_register;
  Compute* multiply = nullptr;
  if (statement.take("lo")) multiply = multiply_low;
  if (statement.take("hi")) multiply = multiply_high;
  Type type = statement.type();
  Operands operands(statement);
  return [=](Warp& warp, Lanes lanes) {
    for (int lane : each(lanes)) {
      Values v = operands.of(warp, lane, type);
      u64 first = multiply ? multiply({type, v.a, v.b}) : v.a;
      u64 second = multiply ? v.c : v.b;
      if (subtracts) second = ~second;
      bool carry = bit_of(warp[carry_in][lane], 0);
      __int128 sum = __int128(low_bits(first, type.bits)) + low_bits(second, type.bits) + carry;
      warp[operands.result][lane] = u64(sum);
      warp[carry_out][lane] = u64(sum >> type.bits);
    }
  };
}

// dp4a, and dp2a, which takes the lower or the upper two bytes of b.
Action decode_dot_product(Statement& statement) {
  int count = statement.opcode == "dp4a" ? 4 : 2;
  int first_byte = statement.take("hi") ? count : 0;
  statement.ignore({"lo"});
  Type a_type = {word_bits / count, statement.type().is_signed};
  Type b_type = {CHAR_BIT, statement.type().is_signed};
  Operands operands(statement);
  return [=](Warp& warp, Lanes lanes) {
    for (int lane : each(lanes)) {
      u64 sum = warp[operands.c][lane];
      for (int index = 0; index < count; ++index) {
        u64 left = a_type.element(warp[operands.a][lane], index);
        u64 right = b_type.element(warp[operands.b][lane], first_byte + index);
        sum += a_type.extended(left) * b_type.extended(right);
      }
      warp[operands.result][lane] = sum;
    }
  };
}

}  // namespace
}  // namespace kp::emulator::integer

kp::emulator::Action kp::emulator::decode_integer(Statement& statement) {
  using namespace integer;
  std::string_view opcode = statement.opcode;
  if (statement.is_floating()) return {};
  if (const Regular* entry = find_named(regular, statement.spelling())) return decode_regular(statement, *entry);
  if (statement.has("cc") || takes_carry(opcode)) return decode_with_carry(statement);
  if (opcode == "dp4a" || opcode == "dp2a") return decode_dot_product(statement);
  return {};
}
