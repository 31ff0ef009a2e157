// What the names in one function stand for.
#pragma once

#include <map>

#include "statement.h"

namespace kp::emulator {

class Scopes {
 public:
  // Declares the function's parameters and results.
  Scopes(Program& program, Routine& routine);

  // Inline assembly declares the same names again and again, each time in braces.
  void open();
  void close();
  size_t current() const { return current_; }

  // `count` is that of %r<count>, or 0 for a single name.
  void declare_registers(const Variable& declared, uint64_t count);
  void declare_variable(const Variable& variable);
  void declare_static(Variable& variable);
  void declare_labels(std::string_view name, const std::vector<Item>& labels);

  // A label is unknown until `labels_named` is asked, when the whole function has been read.
  Item find(std::string_view name);
  const std::vector<Item>* labels_named(std::string_view name, size_t scope) const;

 private:
  struct Scope {
    size_t parent = 0;
    std::map<std::string_view, Item> items = {};
    std::map<std::string_view, Variable> numbered = {};  // registers, which get an index when they are first named
    std::map<std::string_view, std::vector<Item>> labels = {};
  };

  Item new_register(std::string_view name, const Variable& declared);
  Slot declare_slot(const Variable& variable);
  Item in_frame(const Variable& variable);
  Item kernel_parameter(const Variable& variable);
  Item shared_array(const Variable& variable);
  Item outside(std::string_view name);

  Program& program_;
  Routine& routine_;
  std::vector<Scope> scopes_;
  size_t current_ = 0;
};

}  // namespace kp::emulator
