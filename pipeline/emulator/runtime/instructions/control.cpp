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
      if (chosen >= targets.size()) warp.forbid(lane, "takes case %u of a switch that has none such", chosen);
      warp.jump(only(lane), targets[chosen]);
    }
  };
}

// As in call (result), function, (arguments). Either list may be left out.
Action decode_call(Statement& statement) {
  size_t callee_at = statement.operand(0).is_list ? 1 : 0;
  bool has_arguments = callee_at + 1 < statement.operands.size() && statement.operand(callee_at + 1).is_list;
  Slots results = callee_at ? statement.slots(0) : Slots();
  Slots arguments = has_arguments ? statement.slots(callee_at + 1) : Slots();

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

// What each thread starts with, or 0 if the kernel's bounds don't say. Then ptxas ignores setmaxnreg.
int registers_at_entry(const Function& kernel) {
  if (kernel.most_registers) return kernel.most_registers;
  int warps = round_up(kernel.most_threads, warp_size) / warp_size * kernel.fewest_blocks;
  if (!warps) return 0;
  int each = registers_per_multiprocessor / round_up(warps, register_files) / warp_size;
  return each / registers_at_a_time * registers_at_a_time;
}

// A warp can get only what others of its block have given back, and waits for that.
Action decode_register_limit(Statement& statement) {
  int at_entry = registers_at_entry(*statement.program->kernel);
  if (!at_entry) return decode_hint(statement);
  bool increases = statement.take("inc");
  statement.ignore({"dec", "sync", "aligned", "u32"});
  return [=, wanted = int(statement.number(0))](Warp& warp, Lanes lanes) {
    int more = wanted - (warp.register_limit ? warp.register_limit : at_entry);
    if (warp.register_limit && (increases ? more < 0 : more > 0)) {
      warp.forbid(first_of(lanes), "%s its registers from %d to %d", increases ? "increases" : "decreases",
                  warp.register_limit, wanted);
    }
    if (more > warp.block.spare_registers) return warp.retry(lanes, "waits for registers that its block lacks");
    warp.block.spare_registers -= more;
    warp.register_limit = wanted;
    warp.launch.made_progress();
  };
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
    {"setmaxnreg", decode_register_limit},
    // There are no caches.
    {"prefetch", decode_hint},
    {"prefetchu", decode_hint},
    {"createpolicy", decode_hint},
    {"applypriority", decode_hint},
    {"discard", decode_hint},
    {"pmevent", decode_hint},
};

}  // namespace
}  // namespace kp::emulator::control

kp::emulator::Action kp::emulator::decode_control(Statement& statement) {
  const control::Decoder* decoder = find_named(control::decoders, statement.opcode);
  if (!decoder) return {};
  statement.ignore({"uni"});
  return decoder->decode(statement);
}
