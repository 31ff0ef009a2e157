#include "stack.h"

#include <string.h>

#include <algorithm>

#include "warp.h"

namespace kp::emulator {
namespace {

// The low half of an address is an offset plus this, so that a negative index borrows nothing from the origin above.
constexpr uint64_t stack_start = 1 << 28;
constexpr int origin_shift = 32;
constexpr int origin_bits = 24;
constexpr size_t largest_stack = 512 << 10;  // as on a GPU
constexpr size_t frame_alignment = 64;

void push_frame(Warp& warp, int lane, Frame frame) {
  Stack& stack = warp.stacks[lane];
  const Routine& routine = *frame.routine;
  // A frame with no bytes still counts, or a recursion might never end.
  size_t end = frame.base + std::max<size_t>(routine.frame_bytes, 1);
  if (end > largest_stack) {
    fault(Error::illegal_address, "the stack of %s overflows%s", warp.thread(lane).c_str(),
          warp.program.location(warp.pc).c_str());
  }
  stack.bytes.resize(end, nan_byte);
  for (const Preset& local : routine.locals) warp[local.target][lane] = stack_start + frame.base + local.value;
  stack.frames.push_back(std::move(frame));
}

size_t end_of_array(const Stack& stack, size_t start) {
  auto frame = stack.frames.rbegin();
  while (frame->base > start) ++frame;
  const std::vector<size_t>& starts = frame->routine->object_starts;
  auto next = std::upper_bound(starts.begin(), starts.end(), start - frame->base);
  return frame->base + (next == starts.end() ? frame->routine->frame_bytes : *next);
}

}  // namespace

uint64_t with_origin(uint64_t address) {
  uint64_t offset = uint32_t(address) - stack_start;
  return address | (offset + 1) << origin_shift;
}

LocalPlace locate_local(Stack& stack, uint64_t address, size_t bytes) {
  int64_t offset = int64_t(uint32_t(address)) - int64_t(stack_start);
  int64_t size = stack.bytes.size();
  bool is_inside = offset >= 0 && offset + int64_t(bytes) <= size;
  char* data = is_inside ? &stack.bytes[offset] : nullptr;
  int64_t origin = int64_t(low_bits(address >> origin_shift, origin_bits)) - 1;
  if (origin < 0 || origin >= size) return {is_inside ? Fit::inside : Fit::outside, data, offset, size_t(size)};

  int64_t end = end_of_array(stack, origin);
  bool fits = offset >= origin && offset + int64_t(bytes) <= end;
  return {fits ? Fit::inside : Fit::overrun, data, offset - origin, size_t(end - origin)};
}

void enter_kernel(Warp& warp) {
  const Routine& kernel = warp.program.routines.front();
  if (kernel.frame_bytes == 0 && warp.program.routines.size() == 1) return;
  for (int lane : each(warp.live)) {
    warp.stacks[lane].bytes.clear();
    warp.stacks[lane].frames.clear();
    push_frame(warp, lane, {&kernel, 0});
  }
}

void enter_function(Warp& warp, int lane, const Routine& callee, const std::vector<size_t>& arguments,
                    const std::vector<size_t>& results) {
  Stack& stack = warp.stacks[lane];
  size_t callers_base = stack.frames.back().base;
  size_t base = round_up(stack.bytes.size(), frame_alignment);
  Frame frame = {&callee, base, warp.pc + 1, results};
  auto is_of_callee = [&](const Frame& outer) { return outer.routine == &callee; };
  if (std::any_of(stack.frames.begin(), stack.frames.end(), is_of_callee)) {
    for (Register reg : callee.registers) frame.saved.push_back(warp[reg][lane]);
  }
  push_frame(warp, lane, std::move(frame));

  const std::vector<Variable>& parameters = callee.function->parameters;
  for (size_t index = 0; index < std::min(arguments.size(), parameters.size()); ++index) {
    char* to = &stack.bytes[base + callee.parameter_offsets[index]];
    memmove(to, &stack.bytes[callers_base + arguments[index]], parameters[index].bytes);
  }
}

Pc leave_function(Warp& warp, int lane) {
  Stack& stack = warp.stacks[lane];
  Frame frame = std::move(stack.frames.back());
  stack.frames.pop_back();
  const Frame& caller = stack.frames.back();
  const Routine& callee = *frame.routine;
  for (size_t index = 0; index < std::min(frame.result_places.size(), callee.result_offsets.size()); ++index) {
    char* to = &stack.bytes[caller.base + frame.result_places[index]];
    memmove(to, &stack.bytes[frame.base + callee.result_offsets[index]], callee.function->results[index].bytes);
  }
  for (size_t index = 0; index < frame.saved.size(); ++index) warp[callee.registers[index]][lane] = frame.saved[index];
  stack.bytes.resize(caller.base + std::max<size_t>(caller.routine->frame_bytes, 1));
  return frame.return_to;
}

}  // namespace kp::emulator
