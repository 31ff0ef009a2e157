#include "statement.h"

#include <algorithm>

#include "../base/findings.h"

namespace kp::emulator {

bool Statement::has(std::string_view modifier) const {
  return std::find(modifiers.begin(), modifiers.end(), modifier) != modifiers.end();
}

bool Statement::take(std::string_view modifier) {
  auto found = std::find(modifiers.begin(), modifiers.end(), modifier);
  if (found == modifiers.end()) return false;
  modifiers.erase(found);
  return true;
}

int Statement::choose(Names names) {
  // In the order of the modifiers, for an instruction that has two from one list.
  for (std::string_view modifier : modifiers) {
    auto found = std::find(names.begin(), names.end(), modifier);
    if (found == names.end()) continue;
    take(modifier);
    return found - names.begin();
  }
  return none_of_them;
}

void Statement::ignore(Names names) {
  while (choose(names) != none_of_them) continue;
}

std::string_view Statement::take_starting(std::string_view start) {
  for (std::string_view modifier : modifiers) {
    if (starts_with(modifier, start) && take(modifier)) return modifier;
  }
  return {};
}

void Statement::ignore_cache_hints() {
  ignore({"ca", "cg", "cs", "lu", "cv", "wb", "wt", "nc"});
  while (!take_starting("L1::").empty() || !take_starting("L2::").empty()) continue;
}

Type Statement::type() {
  for (std::string_view modifier : modifiers) {
    const Type* type = type_named(modifier);
    if (type && take(modifier)) return *type;
  }
  refuse();
}

bool Statement::is_floating() const {
  for (std::string_view modifier : modifiers) {
    if (const Type* type = type_named(modifier)) return type->format;
  }
  return false;
}

Space Statement::space() {
  struct Named {
    std::string_view name;
    Space space;
  };
  static const Named spaces[] = {{"global", Space::global},
                                 {"const", Space::constant},
                                 {"shared", Space::shared},
                                 {"local", Space::local},
                                 {"param", Space::parameter}};
  for (std::string_view modifier : modifiers) {
    std::string_view unqualified = modifier.substr(0, modifier.find("::"));
    for (const Named& named : spaces) {
      if (unqualified == named.name && take(modifier)) return named.space;
    }
  }
  return Space::generic;
}

Rounding Statement::rounding() {
  int chosen = choose({"rn", "rz", "rm", "rp", "rna"});
  return chosen == none_of_them ? Rounding::nearest_even : Rounding(chosen);
}

std::string Statement::spelling() const {
  std::string text(opcode);
  for (std::string_view modifier : modifiers) {
    if (!type_named(modifier)) text.append(".").append(modifier);
  }
  return text;
}

std::string Statement::take_spelling() {
  std::string text = spelling();
  auto is_no_type = [](std::string_view modifier) { return !type_named(modifier); };
  modifiers.erase(std::remove_if(modifiers.begin(), modifiers.end(), is_no_type), modifiers.end());
  return text;
}

const Operand& Statement::operand(size_t index) const {
  if (index >= operands.size()) refuse(" with these operands");
  return operands[index];
}

Register Statement::register_for(const Item& item, Type type) {
  if (item.kind == Item::unknown || item.kind == Item::label) {
    refuse(format(" of %s", std::string(item.name).c_str()).c_str());
  }
  if (item.kind != Item::literal) return item.reg;
  const Literal& number = item.number;
  if (!type.format || number.kind == Literal::integer) return program->constant(number.bits);
  if (number.kind == Literal::float_bits && type.format == &float32) return program->constant(number.bits);
  double value = number.kind == Literal::real ? bit_cast<double>(number.bits) : as_float(number.bits);
  return program->constant(encode(*type.format, value));
}

Register Statement::reg(size_t index, Type type) {
  if (operand(index).items.size() != 1 || operand(index).negated || operand(index).offset)
    refuse(" with these operands");
  return register_for(operand(index).items[0], type);
}

Register Statement::reg_or_zero(size_t index, Type type) {
  return index < operands.size() ? reg(index, type) : zero_register;
}

std::vector<Register> Statement::regs(size_t index, Type type) {
  std::vector<Register> found;
  for (const Item& item : operand(index).items) {
    for (int part = 0; part < item.count; ++part) found.push_back(register_for(item, type) + part);
  }
  return found;
}

Slots Statement::slots(size_t index) {
  Slots found;
  for (const Item& item : operand(index).items) {
    Slot& slot = found.emplace_back(Slot{item.offset});
    if (item.kind == Item::variable) continue;
    for (int part = 0; part < item.count; ++part) slot.registers.push_back(register_for(item, {}) + part);
  }
  return found;
}

Address Statement::address(size_t index, Space space) {
  const Item& base = operand(index).items.at(0);
  if (base.kind == Item::variable) space = base.space;
  // A kernel's parameters are like constant memory. A function's are in its frame.
  if (space == Space::parameter) space = routine->function->is_kernel ? Space::constant : Space::local;
  int bits = space == Space::shared ? 32 : base.bits;
  return {register_for(base, {}), bits, operand(index).offset, space};
}

Predicate Statement::predicate(size_t index) {
  return {register_for(operand(index).items.at(0), {}), operand(index).negated};
}

int64_t Statement::number(size_t index) const {
  const Item& item = operand(index).items.at(0);
  if (item.kind != Item::literal) refuse(" with a register for a constant");
  return item.number.bits;
}

void Statement::meets(Meeting meeting, Register members, Register offered) {
  instruction.meeting = meeting;
  instruction.members = members;
  instruction.offered = offered;
}

const Statement* Statement::next_use() const {
  if (operands.empty()) return nullptr;
  const std::vector<Item>& written = operands[0].items;
  for (const Statement* later = this + 1; later < end_of_body; ++later) {
    for (const Operand& operand : later->operands) {
      for (const Item& item : operand.items) {
        auto is_it = [&](const Item& own) { return own.kind == item.kind && own.reg == item.reg; };
        if (std::any_of(written.begin(), written.end(), is_it)) return later;
      }
    }
  }
  return nullptr;
}

void Statement::refuse(const char* detail) const {
  fault(Error::unsupported, "the instruction '%s'%s", std::string(mnemonic).c_str(), detail);
}

}  // namespace kp::emulator
