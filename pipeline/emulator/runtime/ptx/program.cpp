#include "program.h"

#include <algorithm>

#include "../base/findings.h"
#include "../instructions/families.h"
#include "../machine/block.h"
#include "body.h"

namespace kp::emulator {
namespace {

Action refusal(const std::string& what) {
  return [what](Warp& warp, Lanes lanes) {
    fault(Error::unsupported, "%s%s", what.c_str(), warp.location(first_of(lanes)).c_str());
  };
}

Instruction decode_statement(Statement& statement) {
  try {
    if (!statement.problem.empty()) fault(Error::unsupported, "%s", statement.problem.c_str());
    for (Family* family : families) {
      statement.instruction.action = family(statement);
      if (statement.instruction.action) break;
    }
    // So that no modifier which changes the meaning is ever passed over.
    if (!statement.instruction.action || !statement.modifiers.empty()) statement.refuse();
  } catch (const Fault& unsupported) {
    statement.instruction.action = refusal(unsupported.cause);
    statement.instruction.meeting = Meeting::none;
  }
  return statement.instruction;
}

Annotation annotate(const Statement& statement) {
  Annotation annotation;
  annotation.opcode = statement.opcode;
  annotation.starts = statement.starts;
  annotation.location = statement.location;
  for (const Operand& operand : statement.operands) {
    for (const Item& item : operand.items) {
      if (item.kind == Item::in_register) annotation.registers.push_back(item.reg);
      if (item.kind == Item::label) annotation.targets.push_back(statement.routine->entry + item.offset);
    }
    if (&operand == &statement.operands.front()) annotation.written = annotation.registers.size();
  }
  return annotation;
}

// Callees come first in `bodies`. Lanes with the lowest Pc run first, so the rest of a warp waits for a call's end.
void read_with_callees(Program& program, const Function& function, std::vector<Body>& bodies) {
  if (program.routine_of(uint64_t(&function))) return;
  Routine& routine = program.routines.emplace_back();
  routine.function = &function;
  Body body = read_body(program, routine);
  for (const Function* callee : body.callees) read_with_callees(program, *callee, bodies);
  bodies.push_back(std::move(body));
}

}  // namespace

Register Program::constant(uint64_t value) {
  auto [found, is_new] = constants_by_value_.try_emplace(value, register_count);
  if (is_new) constants.push_back({new_register(), value});
  return found->second;
}

const Routine* Program::routine_of(uint64_t function_address) const {
  for (const Routine& routine : routines) {
    if (uint64_t(routine.function) == function_address) return &routine;
  }
  return nullptr;
}

bool Program::leads_to(Pc from, Pc to) const {
  std::vector<char> seen(instructions.size());
  std::vector<Pc> unexplored = {from + 1};
  while (!unexplored.empty()) {
    Pc pc = unexplored.back();
    unexplored.pop_back();
    if (pc == to) return true;
    if (pc >= seen.size() || std::exchange(seen[pc], true)) continue;
    const Annotation& annotation = annotations[pc];
    for (Pc target : annotation.targets) unexplored.push_back(target);
    bool leaves = !annotation.targets.empty() || annotation.opcode == "ret" || annotation.opcode == "exit";
    bool is_conditional = instructions[pc].guard != sink_register;
    if (!leaves || is_conditional) unexplored.push_back(pc + 1);
  }
  return false;
}

std::string Program::location(Pc pc) const {
  CallChain chain;
  chain.add(annotations[pc].location);
  return chain.text();
}

std::string Program::start_of_work(Pc pc) const {
  return end_line(format("%s starts", annotations[pc].starts->the), location(pc));
}

const Program& program_of(Function& kernel) {
  if (kernel.program) return *kernel.program;
  Program& program = *new Program;
  program.kernel = &kernel;
  program.constant(0);      // zero_register
  program.new_register();   // sink_register
  program.constant(~0ull);  // all_ones_register

  std::vector<Body> bodies;
  read_with_callees(program, kernel, bodies);
  Pc entry = 0;
  for (Body& body : bodies) {
    body.routine->entry = entry;
    entry += body.statements.size();
    for (Statement& statement : body.statements) {
      statement.start_of_body = body.statements.data();
      statement.end_of_body = body.statements.data() + body.statements.size();
    }
  }
  for (Body& body : bodies) {
    for (Statement& statement : body.statements) {
      program.instructions.push_back(decode_statement(statement));
      program.annotations.push_back(annotate(statement));
    }
    std::sort(body.routine->object_starts.begin(), body.routine->object_starts.end());
  }
  place_shared_arrays(program);
  kernel.program = &program;
  return program;
}

}  // namespace kp::emulator
