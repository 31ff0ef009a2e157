#include "names.h"

#include "../base/findings.h"
#include "../machine/specials.h"

namespace kp::emulator {
namespace {

constexpr size_t outermost = 0;

Item variable_item(const Variable& variable, Space space, Register address) {
  Item item;
  item.kind = Item::variable;
  item.name = variable.name;
  item.space = space;
  item.reg = address;
  return item;
}

Item register_item(std::string_view name, Register reg) {
  Item item;
  item.kind = Item::in_register;
  item.name = name;
  item.reg = reg;
  return item;
}

}  // namespace

Scopes::Scopes(Program& program, Routine& routine) : program_(program), routine_(routine), scopes_{{outermost}} {
  const Function& function = *routine.function;
  auto& items = scopes_[outermost].items;
  items["_"] = register_item("_", sink_register);
  for (const Variable& result : function.results) routine.results.push_back(declare_slot(result));
  for (const Variable& parameter : function.parameters) {
    if (function.is_kernel) {
      items[parameter.name] = kernel_parameter(parameter);
    } else {
      routine.parameters.push_back(declare_slot(parameter));
    }
  }
}

Slot Scopes::declare_slot(const Variable& variable) {
  Item& item = scopes_[outermost].items[variable.name];
  if (variable.space == Space::parameter) return {(item = in_frame(variable)).offset};
  item = new_register(variable.name, variable);
  return {0, {routine_.registers.end() - item.count, routine_.registers.end()}};
}

void Scopes::open() {
  scopes_.push_back({current_});
  current_ = scopes_.size() - 1;
}

void Scopes::close() { current_ = scopes_[current_].parent; }

Item Scopes::new_register(std::string_view name, const Variable& declared) {
  Item item = register_item(name, program_.register_count);
  item.bits = declared.type.width();
  item.count = item.bits > 64 ? 2 : declared.vector_length;
  for (int part = 0; part < item.count; ++part) routine_.registers.push_back(program_.new_register());
  return item;
}

void Scopes::declare_registers(const Variable& declared, uint64_t count) {
  if (count) {
    scopes_[current_].numbered[declared.name] = declared;
  } else {
    scopes_[current_].items[declared.name] = new_register(declared.name, declared);
  }
}

Item Scopes::in_frame(const Variable& variable) {
  Item item = variable_item(variable, Space::local, program_.new_register());
  item.offset = round_up(routine_.frame_bytes, variable.alignment);
  routine_.frame_bytes = item.offset + variable.bytes;
  if (starts_with(variable.name, "__local_depot")) {
    routine_.depot_offset = item.offset;
    routine_.depot_bytes = variable.bytes;
  }
  routine_.registers.push_back(item.reg);
  routine_.locals.push_back({item.reg, item.offset});
  routine_.object_starts.push_back(item.offset);
  return item;
}

Item Scopes::kernel_parameter(const Variable& variable) {
  Item item = variable_item(variable, Space::constant, program_.new_register());
  item.offset = round_up(program_.parameter_bytes, variable.alignment);
  program_.parameter_bytes = item.offset + variable.bytes;
  program_.parameters.push_back({item.reg, item.offset});
  return item;
}

Item Scopes::shared_array(const Variable& variable) {
  for (const SharedArray& known : program_.shared_arrays) {
    if (known.variable == &variable) return variable_item(variable, Space::shared, known.address);
  }
  program_.shared_arrays.push_back({&variable, program_.new_register()});
  return shared_array(variable);
}

void Scopes::declare_variable(const Variable& variable) {
  // The program keeps a pointer to a shared one.
  Item item = variable.space == Space::shared ? shared_array(*new Variable(variable)) : in_frame(variable);
  scopes_[current_].items[variable.name] = item;
}

void Scopes::declare_static(Variable& variable) {
  scopes_[current_].items[variable.name] =
      variable_item(variable, variable.space, program_.constant(address_of(variable)));
}

void Scopes::declare_labels(std::string_view name, const std::vector<Item>& labels) {
  scopes_[current_].labels[name] = labels;
}

Item Scopes::outside(std::string_view name) {
  Module& module = *routine_.function->module;
  if (Variable* variable = module.find_variable(name)) {
    if (variable->space == Space::shared) return shared_array(*variable);
    return variable_item(*variable, variable->space, program_.constant(address_of(*variable)));
  }
  Item item;
  item.name = name;
  if (const Function* function = module.find_function(name)) {
    item.kind = Item::function;
    item.number.bits = uint64_t(function);
    item.reg = program_.constant(item.number.bits);
  } else if (Special special = special_named(name); special.value) {
    special.target = program_.new_register();
    program_.specials.push_back(special);
    item = register_item(name, special.target);
  }
  return item;
}

Item Scopes::find(std::string_view name) {
  std::string_view stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
  for (size_t index = current_;; index = scopes_[index].parent) {
    Scope& scope = scopes_[index];
    if (auto found = scope.items.find(name); found != scope.items.end()) return found->second;
    if (auto found = scope.numbered.find(stem); found != scope.numbered.end() && stem != name) {
      return scope.items[name] = new_register(name, found->second);
    }
    if (index == outermost) return scope.items[name] = outside(name);
  }
}

const std::vector<Item>* Scopes::labels_named(std::string_view name, size_t index) const {
  for (;; index = scopes_[index].parent) {
    auto found = scopes_[index].labels.find(name);
    if (found != scopes_[index].labels.end()) return &found->second;
    if (index == outermost) return nullptr;
  }
}

}  // namespace kp::emulator
