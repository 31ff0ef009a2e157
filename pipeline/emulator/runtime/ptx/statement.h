// One instruction as it is written, for a family of instructions to decode.
#pragma once

#include <initializer_list>

#include "program.h"

namespace kp::emulator {

// A name or a number in an operand.
struct Item {
  enum Kind { in_register, literal, variable, label, function, unknown } kind = unknown;
  std::string_view name;
  Register reg = zero_register;  // holds its value, or the variable's address
  int bits = 64;                 // of the register
  int count = 1;                 // of our registers from `reg` on, for a vector or 128 bits
  Literal number;
  Space space = Space::generic;  // of a variable
  size_t offset = 0;             // of a local variable in its frame, or of a label in its function
};

struct Operand {
  std::vector<Item> items;  // several for {a, b}, (a, b), a|b and [a, {b, c}]
  int64_t offset = 0;       // as in [a+4]
  bool is_list = false;     // of a call, in parentheses
  bool is_address = false;
  bool negated = false;  // as in !p
};

struct Address {
  Register base;
  int bits;
  int64_t offset;
  Space space;

  // 32-bit arithmetic wraps, and compilers rely on that.
  uint64_t in(const WarpRegister& bases, int lane) const { return low_bits(bases[lane] + offset, bits); }
  // Gives `addresses`, or `bases` if they are the same.
  const WarpRegister& in_all(const WarpRegister& bases, WarpRegister& addresses) const {
    if (offset == 0 && bits == 64) return bases;
    uint64_t mask = low_bits(~0ull, bits);
    KP_FOR_ALL_LANES(lane) addresses[lane] = (bases[lane] + offset) & mask;
    return addresses;
  }
};

struct Predicate {
  Register reg = all_ones_register;
  bool negated = false;

  bool in(const WarpRegister& values, int lane) const { return (values[lane] & 1) != negated; }
};

using Names = std::initializer_list<std::string_view>;
constexpr int none_of_them = -1;

struct Statement {
  // A modifier is removed once it has been asked for. Any that is left makes the instruction unsupported.
  bool take(std::string_view modifier);
  int choose(Names names);  // the index of the one that it has
  void ignore(Names names);
  void ignore_cache_hints();
  std::string_view take_starting(std::string_view start);
  Type type();
  Space space();
  Rounding rounding();
  // Takes all but the types, as in "mul.hi".
  std::string take_spelling();
  std::string spelling() const;
  bool has(std::string_view modifier) const;
  bool is_floating() const;

  // A number becomes a constant register, of `type` if it is floating.
  Register reg(size_t index, Type type = {});
  Register reg_or_zero(size_t index, Type type = {});
  std::vector<Register> regs(size_t index, Type type = {});
  Slots slots(size_t index);
  Address address(size_t index, Space space);
  Predicate predicate(size_t index);
  int64_t number(size_t index) const;
  const Operand& operand(size_t index) const;

  void meets(Meeting meeting, Register members = all_ones_register, Register offered = zero_register);
  // The next statement that names what this one writes, or null.
  const Statement* next_use() const;
  [[noreturn]] void refuse(const char* detail = "") const;

  std::string_view opcode;
  std::string_view mnemonic;  // with all its modifiers
  std::vector<std::string_view> modifiers;
  std::vector<Operand> operands;
  const SourceLocation* location = nullptr;
  std::string problem;  // why it could not be read, if so

  Instruction instruction;
  const AsyncKind* starts = nullptr;
  Program* program = nullptr;
  Routine* routine = nullptr;
  Register carry = sink_register;  // the function's carry flag
  const Statement* start_of_body = nullptr;
  const Statement* end_of_body = nullptr;

 private:
  Register register_for(const Item& item, Type type);
};

}  // namespace kp::emulator
