// Branches, calls and exits, and the hints that mean nothing to an emulator.
#include "../machine/launch.h"
#include "../machine/ordering.h"
#include "families.h"
#include "library.h"

namespace kp::emulator::control {
namespace {

Pc target_of(const Statement& statement, const Item& label) {
  if (label.kind != Item::label) statement.refuse(" with this target");
  return statement.routine->entry + label.offset;
}

Action decode_branch(Statement& statement) {
  Pc target = target_of(statement, statement.operand(0).items.at(0));
  return [=](Warp& warp, Lanes lanes) { warp.jump(lanes, target); };
}

Action decode_switch(Statement& statement) {
  statement.ignore({"idx"});
  Register index = statement.reg(0);
  std::vector<Pc> targets;
  for (const Item& label : statement.operand(1).items) targets.push_back(target_of(statement, label));
  return [=](Warp& warp, Lanes lanes) {
    for (int lane : each(lanes)) {
      uint32_t chosen = warp[index][lane];
      if (chosen >= targets.size()) {
        fault(Error::illegal_instruction, "a switch has no case %u%s", chosen, warp.location(lane).c_str());
      }
      warp.jump(only(lane), targets[chosen]);
    }
  };
}

std::vector<size_t> frame_offsets(const Statement& statement, size_t operand) {
  std::vector<size_t> offsets;
  for (const Item& item : statement.operand(operand).items) {
    if (item.kind != Item::variable) statement.refuse(" with arguments in registers");
    offsets.push_back(item.offset);
  }
  return offsets;
}

// As in call (result), function, (arguments). Either list may be left out.
Action decode_call(Statement& statement) {
  const std::vector<Item>& first = statement.operand(0).items;
  bool has_results = first.empty() || first[0].kind == Item::variable;
  size_t callee_at = has_results ? 1 : 0;
  std::vector<size_t> results;
  std::vector<size_t> arguments;
  if (has_results) results = frame_offsets(statement, 0);
  if (callee_at + 1 < statement.operands.size()) arguments = frame_offsets(statement, callee_at + 1);

  const Item& callee = statement.operand(callee_at).items.at(0);
  if (callee.kind == Item::unknown) return library_call(callee.name, arguments, results);
  return [=, pointer = callee.reg](Warp& warp, Lanes lanes) {
    while (lanes) {
      uint64_t address = warp[pointer][first_of(lanes)];
      const Routine* routine = warp.program.routine_of(address);
      if (!routine) {
        fault(Error::illegal_address, "%#lx is called%s, but is no function", address,
              warp.location(first_of(lanes)).c_str());
      }
      Lanes callers = 0;
      for (int lane : each(lanes)) callers |= warp[pointer][lane] == address ? only(lane) : 0;
      for (int lane : each(callers)) enter_function(warp, lane, *routine, arguments, results);
      warp.jump(callers, routine->entry);
      lanes &= ~callers;
    }
  };
}

Action decode_return(Statement& statement) {
  bool ends_thread = statement.opcode == "exit" || statement.routine->function->is_kernel;
  if (ends_thread) return [](Warp& warp, Lanes lanes) { warp.exit(lanes); };
  return [](Warp& warp, Lanes lanes) {
    for (int lane : each(lanes)) warp.jump(only(lane), leave_function(warp, lane));
  };
}

Action decode_trap(Statement&) {
  return [](Warp& warp, Lanes lanes) {
    int lane = first_of(lanes);
    fault(Error::launch_failure, "__trap() was called by %s%s", warp.thread(lane).c_str(), warp.location(lane).c_str());
  };
}

Action decode_sleep(Statement& statement) {
  statement.type();
  return [duration = statement.reg(0)](Warp& warp, Lanes lanes) {
    warp.launch.nanoseconds += uint32_t(warp[duration][first_of(lanes)]);
  };
}

Action decode_hint(Statement& statement) {
  statement.modifiers.clear();
  return [](Warp&, Lanes) {};
}

// launch_dependents lets the next grid start, and makes no write visible to it.
Action decode_grid_dependency(Statement& statement) {
  if (!statement.take("wait")) return decode_hint(statement);
  return [](Warp& warp, Lanes lanes) { learn(warp, lanes, after_earlier_grids(warp.launch)); };
}

struct Decoder {
  std::string_view name;
  Family* decode;
};

const Decoder decoders[] = {
    {"bra", decode_branch},
    {"brx", decode_switch},
    {"call", decode_call},
    {"ret", decode_return},
    {"exit", decode_return},
    {"trap", decode_trap},
    {"brkpt", decode_trap},
    {"nanosleep", decode_sleep},
    {"griddepcontrol", decode_grid_dependency},
    // There are no caches, and registers are never short.
    {"prefetch", decode_hint},
    {"prefetchu", decode_hint},
    {"createpolicy", decode_hint},
    {"applypriority", decode_hint},
    {"discard", decode_hint},
    {"pmevent", decode_hint},
    {"setmaxnreg", decode_hint},
};

}  // namespace
}  // namespace kp::emulator::control

kp::emulator::Action kp::emulator::decode_control(Statement& statement) {
  const control::Decoder* decoder = find_named(control::decoders, statement.opcode);
  if (!decoder) return {};
  statement.ignore({"uni"});
  return decoder->decode(statement);
}
