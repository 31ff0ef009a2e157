// A kernel and all that it can call, decoded into one array of instructions.
#pragma once

#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "call_chain.h"
#include "module.h"

namespace kp::emulator {

class Warp;

// What an instruction does in some lanes. It is std::function less the copying, which halves the time to compile.
class Action {
 public:
  Action() = default;
  template <class Body>
  Action(Body body) : body_(new Body(std::move(body))), run_(call<Body>) {}

  explicit operator bool() const { return run_; }
  void operator()(Warp& warp, Lanes lanes) const { run_(body_, warp, lanes); }

 private:
  template <class Body>
  static void call(const void* body, Warp& warp, Lanes lanes) {
    (*static_cast<const Body*>(body))(warp, lanes);
  }

  const void* body_ = nullptr;  // lives as long as the process, as programs do
  void (*run_)(const void*, Warp&, Lanes) = nullptr;
};

// Every program has these.
constexpr Register zero_register = 0;
constexpr Register sink_register = 1;  // written as _
constexpr Register all_ones_register = 2;

using Pc = uint32_t;  // an index into a program's instructions

// Whom a lane waits for before it runs an instruction.
enum class Meeting : uint8_t {
  none,
  members,     // those in a mask, each at some instruction with this opcode
  barrier,     // the rest of its warp, at some barrier
  whole_warp,  // all 32, at this very instruction
  latecomers,  // any that may still get here, as for activemask
};

struct Instruction {
  Action action;
  Register guard = sink_register;  // the sink stands for none
  bool guard_negated = false;
  Meeting meeting = Meeting::none;
  Register members = all_ones_register;
  Register offered = zero_register;  // to the others at the meeting
};

// A kind of work that goes on in the background.
struct AsyncKind {
  const char* any;  // as a message first names it
  const char* the;
  const char* cure = "";
};

// What only checks and messages need to know of an instruction.
struct Annotation {
  std::string_view opcode;
  const AsyncKind* starts = nullptr;
  const SourceLocation* location = nullptr;  // null without -lineinfo
  std::vector<Register> registers;           // all that it names
  size_t written = 0;                        // how many of those are its first operand
  std::vector<Pc> targets;                   // of a branch
};

// A register whose value is known before the kernel runs.
struct Preset {
  Register target;
  uint64_t value;
};

using SpecialValue = uint64_t(const Warp& warp, int lane, int axis);

struct Special {
  Register target;
  SpecialValue* value;
  int axis;
  bool is_of_position;  // of the block in the grid. The others stay as they are for a whole launch
};

struct SharedArray {
  const Variable* variable;
  Register address;
  uint32_t offset = 0;  // in the block's window
};

// An argument or a result of a call: in the frame, or else in registers.
struct Slot {
  size_t offset = 0;
  std::vector<Register> registers = {};
};
using Slots = std::vector<Slot>;

// A function within a program.
struct Routine {
  const Function* function;
  Pc entry = 0;
  std::vector<Register> registers;  // those that it declares
  // Its frame in a thread's local memory. The values are offsets into that.
  size_t frame_bytes = 0;
  size_t depot_offset = 0;  // of the one array that holds all those of the source
  size_t depot_bytes = 0;
  std::vector<Preset> locals;
  std::vector<size_t> object_starts;  // sorted
  Slots parameters;
  Slots results;
};

struct Program {
  const Function* kernel;
  std::vector<Instruction> instructions;
  std::vector<Annotation> annotations;
  std::deque<Routine> routines;  // the kernel's is first
  std::deque<SourceLocation> locations;

  Register register_count = 0;
  std::vector<Preset> constants;
  std::vector<Special> specials;

  std::vector<Preset> parameters;  // the kernel's, with their offsets
  size_t parameter_bytes = 0;

  std::vector<SharedArray> shared_arrays;
  size_t static_shared_bytes = 0;
  bool uses_descriptors = false;  // of matrices in shared memory
  bool uses_tensor_memory = false;

  Register new_register() { return register_count++; }
  Register constant(uint64_t value);
  const Routine* routine_of(uint64_t function_address) const;
  // Whether control can get from just after one instruction to another, within a function.
  bool leads_to(Pc from, Pc to) const;
  // As in " at k.cu:3, called from k.cu:7". Empty without -lineinfo.
  std::string location(Pc pc) const;
  // The `end_line` of an instruction that starts asynchronous work.
  std::string start_of_work(Pc pc) const;

 private:
  std::map<uint64_t, Register> constants_by_value_;
};

// Decodes the kernel on first use. An instruction that we lack faults only when it is reached.
const Program& program_of(Function& kernel);

}  // namespace kp::emulator
