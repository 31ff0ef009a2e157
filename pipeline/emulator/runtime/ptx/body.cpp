#include "body.h"

#include <array>

#include "../base/findings.h"
#include "names.h"

namespace kp::emulator {
namespace {

class BodyReader {
 public:
  BodyReader(Program& program, Routine& routine)
      : program_(program),
        module_(*routine.function->module),
        tokens_(routine.function->body),
        scopes_(program, routine) {
    body_.routine = &routine;
    carry_ = program.new_register();
  }

  Body read() {
    while (!tokens_.peek().empty()) read_line();
    new_statement("ret");
    for (size_t index = 0; index < body_.statements.size(); ++index) {
      resolve_labels(body_.statements[index], statement_scopes_[index]);
      note_callees(body_.statements[index]);
    }
    return std::move(body_);
  }

 private:
  using Position = std::array<uint64_t, 3>;  // file, line and column

  void read_line() {
    if (tokens_.take("{")) return scopes_.open();
    if (tokens_.take("}")) return scopes_.close();
    if (tokens_.take(";")) return;
    if (tokens_.take(".loc")) return read_location();
    if (tokens_.take(".reg")) return read_registers();
    if (tokens_.take(".local")) return read_variables(Space::local);
    if (tokens_.take(".param")) return read_variables(Space::parameter);
    if (tokens_.take(".shared")) return read_variables(Space::shared);
    if (tokens_.take(".global")) return read_static(Space::global);
    if (tokens_.take(".const")) return read_static(Space::constant);
    if (!tokens_.at_modifier()) return read_statement_or_label();
    tokens_.skip_to_semicolon();  // any other directive
  }

  void read_statement_or_label() {
    bool is_guarded = tokens_.take("@");
    bool is_negated = is_guarded && tokens_.take("!");
    Item guard = is_guarded ? scopes_.find(tokens_.next()) : Item();
    std::string_view word = tokens_.next();
    if (tokens_.take(":")) return read_label(word);

    Statement& statement = new_statement(word);
    if (is_guarded) statement.instruction.guard = guard.reg;
    statement.instruction.guard_negated = is_negated;
    try {
      read_rest(statement);
    } catch (const Fault& unreadable) {
      statement.problem = unreadable.cause;
      tokens_.skip_to_semicolon();
    }
    for (std::vector<Operand>& operands : std::exchange(additions_, {})) {
      Statement& addition = new_statement("add");
      addition.modifiers = {"s64"};
      addition.operands = operands;
      std::swap(addition, body_.statements.end()[-2]);
    }
  }

  Statement& new_statement(std::string_view opcode) {
    statement_scopes_.push_back(scopes_.current());
    Statement& statement = body_.statements.emplace_back();
    statement.opcode = statement.mnemonic = opcode;
    statement.location = location_;
    statement.program = &program_;
    statement.routine = body_.routine;
    statement.carry = carry_;
    return statement;
  }

  static std::string_view joined(std::string_view first, std::string_view last) {
    return {first.data(), size_t(last.end() - first.begin())};
  }

  void read_rest(Statement& statement) {
    while (tokens_.at_modifier()) {
      statement.modifiers.push_back(tokens_.next().substr(1));
      statement.mnemonic = joined(statement.opcode, statement.modifiers.back());
    }
    while (!tokens_.take(";")) {
      statement.operands.push_back(read_operand(statement.opcode == "call"));
      if (tokens_.peek() != ";") tokens_.expect(",");
    }
  }

  Operand read_operand(bool is_of_call) {
    Operand operand;
    if (tokens_.take("[")) {
      operand.is_address = true;
      read_items(operand, "]");
    } else if (tokens_.take("{")) {
      read_items(operand, "}");
    } else if (is_of_call && tokens_.take("(")) {
      operand.is_list = true;
      read_items(operand, ")");
    } else {
      operand.negated = tokens_.take("!");
      read_item(operand);
    }
    if (tokens_.take("|")) read_item(operand);
    return operand;
  }

  void read_items(Operand& operand, std::string_view closing) {
    while (!tokens_.take(closing)) {
      if (tokens_.take("{")) {
        read_items(operand, "}");
      } else {
        read_item(operand);
      }
      tokens_.take(",");
    }
  }

  void read_item(Operand& operand) {
    if (!tokens_.at_name()) {
      Item& item = operand.items.emplace_back();
      item.kind = Item::literal;
      item.number = tokens_.literal();
      return;
    }
    std::string_view name = tokens_.next();
    Item item = scopes_.find(name);
    if (tokens_.at_modifier()) item = part_of(item, name, tokens_.next());
    int64_t offset = tokens_.peek() == "+" || tokens_.peek() == "-" ? tokens_.integer() : 0;
    if (offset && item.kind == Item::in_register && !operand.is_address) {
      item = sum_of(item, offset);
    } else if (offset) {
      operand.offset = offset;
    }
    operand.items.push_back(item);
  }

  // As in %tid.x, or an element of a vector.
  Item part_of(Item whole, std::string_view name, std::string_view selector) {
    if (whole.count == 1) return scopes_.find(joined(name, selector));
    whole.reg += std::string_view("xyzwrgba").find(selector[1]) % 4;
    whole.count = 1;
    return whole;
  }

  // An operand such as `a + 1` becomes an addition of its own, before the statement that is being read.
  Item sum_of(const Item& base, int64_t offset) {
    Item sum = base;
    sum.name = {};
    sum.reg = program_.new_register();
    Item number;
    number.kind = Item::literal;
    number.number.bits = offset;
    additions_.push_back({{{sum}}, {{base}}, {{number}}});
    return sum;
  }

  void read_registers() {
    Variable declared = read_variable(tokens_, Space::generic);
    while (true) {
      uint64_t count = 0;
      if (tokens_.take("<")) {
        count = tokens_.integer();
        tokens_.expect(">");
      }
      scopes_.declare_registers(declared, count);
      if (!tokens_.take(",")) return;
      declared = read_declarator(tokens_, declared);
    }
  }

  void read_variables(Space space) {
    Variable first = read_variable(tokens_, space);
    scopes_.declare_variable(first);
    while (tokens_.take(",")) scopes_.declare_variable(read_declarator(tokens_, first));
  }

  // There is one of it, however many kernels call this function.
  void read_static(Space space) {
    Variable variable = read_global(tokens_, module_, space);
    scopes_.declare_static(module_.statics.try_emplace(variable.name.data(), variable).first->second);
  }

  void read_label(std::string_view name) {
    Operand targets;
    if (tokens_.take(".branchtargets")) {
      read_items(targets, ";");
    } else {
      Item& here = targets.items.emplace_back();
      here.kind = Item::label;
      here.offset = body_.statements.size();
    }
    scopes_.declare_labels(name, targets.items);
  }

  Position read_position() {
    Position position;
    for (uint64_t& number : position) number = tokens_.integer();
    return position;
  }

  // `inlined_at` gives only a position. The last .loc at that position says where that was inlined in turn.
  void read_location() {
    Position position = read_position();
    const SourceLocation* caller = nullptr;
    if (tokens_.take(",")) {
      while (tokens_.next() != "inlined_at") continue;
      Position call = read_position();
      caller = locations_.count(call) ? locations_[call] : new_location(call, nullptr);
    }
    location_ = new_location(position, caller);
  }

  const SourceLocation* new_location(Position position, const SourceLocation* caller) {
    auto [file, line, column] = position;
    program_.locations.push_back({module_.files[file], line, caller});
    return locations_[position] = &program_.locations.back();
  }

  void resolve_labels(Statement& statement, size_t scope) {
    if ((statement.opcode != "bra" && statement.opcode != "brx") || statement.operands.empty()) return;
    std::vector<Item>& items = statement.operands.back().items;
    const std::vector<Item>* labels = scopes_.labels_named(items.at(0).name, scope);
    if (!labels) return;
    items = *labels;
    for (Item& item : items) {
      // An entry of a table names a label in turn.
      if (item.kind == Item::unknown) item = scopes_.labels_named(item.name, scope)->front();
    }
  }

  void note_callees(const Statement& statement) {
    if (statement.opcode != "call") return;
    for (const Operand& operand : statement.operands) {
      if (operand.items.size() != 1) continue;
      const Item& item = operand.items[0];
      if (item.kind == Item::function) body_.callees.push_back(module_.find_function(item.name));
      if (item.kind == Item::in_register) add_every_function();
    }
  }

  // A pointer may come from anywhere, such as a virtual table.
  void add_every_function() {
    for (const Module* module : module_.linked) {
      for (const auto& [name, function] : module->functions) {
        if (!function.is_kernel) body_.callees.push_back(&function);
      }
    }
  }

  Program& program_;
  Module& module_;
  Tokens tokens_;
  Scopes scopes_;
  Body body_;
  Register carry_;
  std::vector<size_t> statement_scopes_;
  std::vector<std::vector<Operand>> additions_;
  const SourceLocation* location_ = nullptr;
  std::map<Position, const SourceLocation*> locations_;
};

}  // namespace

Body read_body(Program& program, Routine& routine) { return BodyReader(program, routine).read(); }

}  // namespace kp::emulator
