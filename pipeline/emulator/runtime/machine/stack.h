// A thread's local memory, which has a frame for each call.
#pragma once

#include <vector>

#include "../ptx/program.h"

namespace kp::emulator {

struct Frame {
  const Routine* routine;
  size_t base;
  Pc return_to = 0;
  const Slots* results = nullptr;    // the caller's
  size_t recursive_bytes = 0;        // that a GPU needs for the calls so far which were recursive
  std::vector<uint64_t> saved = {};  // the registers of an outer call of the same function
};

struct Stack {
  std::vector<char> bytes;
  std::vector<Frame> frames;
};

// A local address may say which array it was taken from, so that an overrun into the next one shows.
uint64_t with_origin(uint64_t address);

enum class Fit { inside, overrun, outside };
struct LocalPlace {
  Fit fit;
  char* data;
  int64_t offset;  // from the start of its array
  size_t array_bytes;
};
LocalPlace locate_local(Stack& stack, uint64_t address, size_t bytes);

void enter_kernel(Warp& warp);
// A slot of the current frame.
std::string read_slot(const Warp& warp, int lane, const Slot& slot, size_t bytes);
void write_slot(Warp& warp, int lane, const Slot& slot, std::string_view value);
void enter_function(Warp& warp, int lane, const Routine& callee, const Slots& arguments, const Slots& results);
Pc leave_function(Warp& warp, int lane);

}  // namespace kp::emulator
