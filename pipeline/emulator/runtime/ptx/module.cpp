#include "module.h"

#include <stdlib.h>
#include <string.h>

#include "../base/findings.h"
#include "../machine/regions.h"

namespace kp::emulator {
namespace {

std::vector<Variable> read_parameters(Tokens& tokens) {
  std::vector<Variable> parameters;
  if (!tokens.take("(")) return parameters;
  while (!tokens.take(")")) {
    // One that is passed in a register keeps no space.
    Space space = tokens.next() == ".param" ? Space::parameter : Space::generic;
    parameters.push_back(read_variable(tokens, space));
    tokens.take(",");
  }
  return parameters;
}

Triple read_triple(Tokens& tokens) {
  Triple triple;
  triple.x = tokens.integer();
  if (tokens.take(",")) triple.y = tokens.integer();
  if (tokens.take(",")) triple.z = tokens.integer();
  return triple;
}

void read_function(Tokens& tokens, Module& module, Function function) {
  function.module = &module;
  function.results = read_parameters(tokens);
  function.name = tokens.next();
  function.parameters = read_parameters(tokens);
  while (tokens.peek() != "{") {
    std::string_view directive = tokens.next();
    if (directive == ";" || directive.empty()) return;  // only a declaration
    if (directive == ".maxntid") function.most_threads = read_triple(tokens).volume();
    if (directive == ".reqntid") function.most_threads = (function.required_block = read_triple(tokens)).volume();
    if (directive == ".minnctapersm") function.fewest_blocks = tokens.integer();
    if (directive == ".maxnreg") function.most_registers = tokens.integer();
    if (directive == ".maxclusterrank") function.most_cluster_blocks = tokens.integer();
    if (directive == ".reqnctapercluster") function.cluster = read_triple(tokens);
    if (directive == ".pragma") tokens.skip_to_semicolon();
  }
  function.body = tokens.skip_braces();
  module.functions[function.name] = function;
}

void define_variable(Tokens& tokens, Module& module, Space space, std::string_view linkage) {
  Variable variable = read_global(tokens, module, space);
  variable.is_public = !linkage.empty();
  bool is_definition = linkage != ".extern" || (space == Space::shared && variable.bytes == 0);
  if (is_definition) module.variables[variable.name] = variable;
}

// A name that is private to its module wins. Of public ones the first does, so that weak copies are one.
template <class Item>
Item* find_linked(Module& own, std::map<std::string_view, Item> Module::* items, std::string_view name) {
  auto mine = (own.*items).find(name);
  if (mine != (own.*items).end() && !mine->second.is_public) return &mine->second;
  for (Module* module : own.linked) {
    auto found = (module->*items).find(name);
    if (found != (module->*items).end() && found->second.is_public) return &found->second;
  }
  return nullptr;
}

uint64_t read_symbols_address(Tokens& tokens, Module& module) {
  bool is_generic = tokens.take("generic");
  if (is_generic) tokens.expect("(");
  std::string_view name = tokens.next();
  if (is_generic) tokens.expect(")");
  Variable* variable = module.find_variable(name);
  uint64_t address = variable ? address_of(*variable) : uint64_t(module.find_function(name));
  return tokens.take("+") ? address + tokens.integer() : address;
}

uint64_t read_initial_value(Tokens& tokens, const Variable& variable) {
  if (tokens.at_name()) return read_symbols_address(tokens, *variable.module);
  Literal literal = tokens.literal();
  // As in 0xff00(name), which is one byte of an address.
  if (tokens.take("(")) {
    uint64_t address = read_symbols_address(tokens, *variable.module);
    tokens.expect(")");
    return (address & literal.bits) >> __builtin_ctzll(literal.bits);
  }
  bool needs_rounding = literal.kind == Literal::real && variable.type.format;
  return needs_rounding ? encode(*variable.type.format, bit_cast<double>(literal.bits)) : literal.bits;
}

void initialize(const Variable& variable) {
  size_t element_bytes = variable.type.width() / 8;
  char* next = variable.region->data;
  Tokens tokens(variable.initializer);
  while (!tokens.peek().empty()) {
    if (tokens.take("{") || tokens.take("}") || tokens.take(",") || tokens.take(";")) continue;
    uint64_t value = read_initial_value(tokens, variable);
    memcpy(next, &value, std::min(element_bytes, sizeof value));
    next += element_bytes;
  }
}

}  // namespace

Variable read_declarator(Tokens& tokens, Variable variable) {
  variable.name = tokens.next();
  variable.bytes = round_up(variable.type.width(), 8) / 8 * variable.vector_length;
  while (tokens.take("[")) {
    variable.bytes *= tokens.peek() == "]" ? 0 : tokens.integer();
    tokens.expect("]");
  }
  return variable;
}

Variable read_variable(Tokens& tokens, Space space) {
  Variable variable;
  variable.space = space;
  bool describes_pointee = false;
  while (tokens.at_modifier()) {
    std::string_view modifier = tokens.next().substr(1);
    if (modifier == "align") {
      size_t alignment = tokens.integer();
      if (!describes_pointee) variable.alignment = alignment;
    } else if (modifier == "attribute") {
      while (tokens.next() != ")") continue;
    } else if (modifier == "v2" || modifier == "v4") {
      variable.vector_length = modifier[1] - '0';
    } else if (const Type* type = type_named(modifier)) {
      variable.type = *type;
      variable.alignment = std::max<size_t>(variable.alignment, type->width() / 8 * variable.vector_length);
    }
    describes_pointee |= modifier == "ptr";
  }
  return read_declarator(tokens, variable);
}

Variable read_global(Tokens& tokens, Module& module, Space space) {
  Variable variable = read_variable(tokens, space);
  variable.module = &module;
  bool has_value = tokens.take("=");
  std::string_view rest = tokens.skip_to_semicolon();
  if (has_value) variable.initializer = rest;
  return variable;
}

Module::Module(std::string_view text) : linked{this} {
  Tokens tokens(text);
  while (!tokens.peek().empty()) {
    std::string_view linkage;
    std::string_view word = tokens.next();
    if (word == ".visible" || word == ".weak" || word == ".extern" || word == ".common") {
      linkage = word;
      word = tokens.next();
    }
    if (word == ".entry" || word == ".func") {
      Function function;
      function.is_kernel = word == ".entry";
      function.is_public = !linkage.empty();
      read_function(tokens, *this, function);
    } else if (word == ".global") {
      define_variable(tokens, *this, Space::global, linkage);
    } else if (word == ".const") {
      define_variable(tokens, *this, Space::constant, linkage);
    } else if (word == ".shared") {
      define_variable(tokens, *this, Space::shared, linkage);
    } else if (word == ".target") {
      sm = atoi(tokens.next().data() + strlen("sm_"));
    } else if (word == ".file") {
      uint64_t number = tokens.integer();
      std::string_view quoted = tokens.next();
      files[number] = quoted.substr(1, quoted.size() - 2);
    } else if (tokens.peek() == "{") {
      tokens.skip_braces();  // debug information
    }
  }
}

Variable* Module::find_variable(std::string_view name) { return find_linked(*this, &Module::variables, name); }
Function* Module::find_function(std::string_view name) { return find_linked(*this, &Module::functions, name); }

uint64_t address_of(Variable& variable) {
  if (!variable.region) {
    const char* kind = variable.space == Space::constant ? "__constant__" : "__device__";
    variable.region = allocate_variable(variable.bytes, format("%s '%s'", kind, source_name(variable.name).c_str()));
    initialize(variable);
  }
  return variable.region->start;
}

}  // namespace kp::emulator
