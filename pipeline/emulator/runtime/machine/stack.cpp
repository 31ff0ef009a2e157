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
constexpr size_t largest_frame = 512 << 10;  // as on a GPU
constexpr size_t frame_alignment = 64;
constexpr size_t return_address_bytes = 8;

void push_frame(Warp& warp, int lane, Frame frame) {
  Stack& stack = warp.stacks[lane];
  const Routine& routine = *frame.routine;
  size_t end = frame.base + std::max<size_t>(routine.frame_bytes, 1);
  if (end - frame.base > largest_frame || end >= 1 << origin_bits) {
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

std::string read_slot(const Warp& warp, int lane, const Slot& slot, size_t bytes) {
  const Stack& stack = warp.stacks[lane];
  if (slot.registers.empty()) return {&stack.bytes[stack.frames.back().base + slot.offset], bytes};
  std::string value;
  size_t each = std::min(bytes / slot.registers.size(), sizeof(uint64_t));
  for (Register reg : slot.registers) value.append(reinterpret_cast<const char*>(&warp[reg].values[lane]), each);
  return value;
}

void write_slot(Warp& warp, int lane, const Slot& slot, std::string_view value) {
  Stack& stack = warp.stacks[lane];
  if (slot.registers.empty()) value.copy(&stack.bytes[stack.frames.back().base + slot.offset], value.size());
  for (size_t index = 0; index < slot.registers.size(); ++index) {
    size_t each = std::min(value.size() / slot.registers.size(), sizeof(uint64_t));
    memcpy(&warp[slot.registers[index]][lane], &value[index * each], each);
  }
}

void enter_function(Warp& warp, int lane, const Routine& callee, const Slots& arguments, const Slots& results) {
  Stack& stack = warp.stacks[lane];
  std::vector<std::string> values;
  for (size_t index = 0; index < std::min(arguments.size(), callee.parameters.size()); ++index) {
    values.push_back(read_slot(warp, lane, arguments[index], callee.function->parameters[index].bytes));
  }
  Frame frame = {&callee, round_up(stack.bytes.size(), frame_alignment), warp.pc + 1, &results,
                 stack.frames.back().recursive_bytes};
  auto is_of_callee = [&](const Frame& outer) { return outer.routine == &callee; };
  if (std::any_of(stack.frames.begin(), stack.frames.end(), is_of_callee)) {
    for (Register reg : callee.registers) frame.saved.push_back(warp[reg][lane]);
    frame.recursive_bytes += callee.depot_bytes + return_address_bytes;
  }
  // The driver makes room for all other calls, whose depth ptxas can tell.
  if (size_t limit = warp.program.kernel->module->thread_memory->stack_bytes; frame.recursive_bytes > limit) {
    fault(Error::illegal_address,
          "the stack of %s overflows%s: its recursion needs over %zu bytes. Raise cudaLimitStackSize",
          warp.thread(lane).c_str(), warp.program.location(warp.pc).c_str(), limit);
  }
  push_frame(warp, lane, std::move(frame));
  for (size_t index = 0; index < values.size(); ++index)
    write_slot(warp, lane, callee.parameters[index], values[index]);
}

Pc leave_function(Warp& warp, int lane) {
  Stack& stack = warp.stacks[lane];
  const Routine& callee = *stack.frames.back().routine;
  const Slots& results = *stack.frames.back().results;
  std::vector<std::string> values;
  for (size_t index = 0; index < std::min(results.size(), callee.results.size()); ++index) {
    values.push_back(read_slot(warp, lane, callee.results[index], callee.function->results[index].bytes));
  }
  Frame frame = std::move(stack.frames.back());
  stack.frames.pop_back();
  for (size_t index = 0; index < frame.saved.size(); ++index) warp[callee.registers[index]][lane] = frame.saved[index];
  for (size_t index = 0; index < values.size(); ++index) write_slot(warp, lane, results[index], values[index]);
  const Frame& caller = stack.frames.back();
  stack.bytes.resize(caller.base + std::max<size_t>(caller.routine->frame_bytes, 1));
  return frame.return_to;
}

}  // namespace kp::emulator
