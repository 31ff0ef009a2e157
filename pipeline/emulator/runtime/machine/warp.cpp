#include "warp.h"

#include <algorithm>

#include "launch.h"

namespace kp::emulator {
namespace {

// Backward jumps in one turn. After that the loop rests, in case it is waiting in a way that we don't recognise.
constexpr int jumps_per_turn = 1 << 14;

}  // namespace

Warp::Warp(Block& block, int index)
    : launch(block.launch),
      block(block),
      program(launch.program),
      index(index),
      registers_(new WarpRegister[program.register_count]()) {
  for (const Preset& constant : program.constants) registers_[constant.target].fill(constant.value);
  for (const Preset& parameter : program.parameters) {
    registers_[parameter.target].fill(launch.parameters->start + parameter.value);
  }
  for (const SharedArray& array : program.shared_arrays)
    registers_[array.address].fill(block.shared_address(array.offset));
  for (const Special& special : program.specials) {
    for (int lane : each(launched())) registers_[special.target][lane] = special.value(*this, lane, special.axis);
  }
}

Lanes Warp::launched() const {
  int threads = int(launch.shape.block.volume()) - index * warp_size;
  return threads >= warp_size ? all_lanes : only(threads) - 1;
}

void Warp::start() {
  live = launched();
  waiting_ = meeting_ = arrived_in_cluster = waiting_for_cluster = 0;
  spin_.lanes = register_limit = 0;
  std::fill_n(pcs_, warp_size, program.routines.front().entry);
  std::fill_n(last_store, warp_size, no_pc);
  std::fill_n(polls_, polls_kept, 0);
  if (std::exchange(has_views, false)) std::fill_n(views, warp_size, View());
  background.clear();
  for (const Special& special : program.specials) {
    if (special.is_of_position) registers_[special.target].fill(special.value(*this, 0, special.axis));
  }
  enter_kernel(*this);
}

void Warp::set(Register reg, Lanes lanes, const WarpRegister& values) {
  WarpRegister& held = registers_[reg];
  for_lanes(lanes, [&](int lane) { held[lane] = values[lane]; });
}

Lanes Warp::where(Register predicate, bool negated) const {
  const WarpRegister& held = registers_[predicate];
  Lanes lanes = lanes_where([&](int lane) { return Lanes(held[lane]) & 1; });
  return negated ? ~lanes : lanes;
}

bool Warp::take_turn() {
  resting_ = spin_.lanes = 0;
  jumps_left_ = jumps_per_turn;
  bool ran = false;
  for (;; ran = true) {
    Lanes ready = live & ~(waiting_ | meeting_ | resting_);
    if (ready) {
      run_lowest(ready);
    } else if (!meeting_ || !settle_a_meeting()) {
      break;
    }
  }
  if (jumps_left_ < 0 && !spin_.lanes) launch.made_progress();
  return ran;
}

Lanes Warp::at(Lanes lanes, Pc where) const {
  return lanes & lanes_where([&](int lane) { return pcs_[lane] == where; });
}

Pc Warp::lowest_pc(Lanes lanes) const {
  Pc lowest = no_pc;
  for (; lanes; lanes &= ~at(lanes, pcs_[first_of(lanes)])) lowest = std::min(lowest, pcs_[first_of(lanes)]);
  return lowest;
}

void Warp::run_lowest(Lanes ready) {
  next_ = pcs_[first_of(ready)];
  group_ = at(ready, next_);
  if (group_ != ready) group_ = at(ready, next_ = lowest_pc(ready));
  Pc next_lowest = lowest_pc(ready & ~group_);

  const Instruction* instructions = program.instructions.data();
  Counts* counts = launch.counts.empty() ? nullptr : launch.counts.data();
  stopped_ = 0;
  while (!stopped_ && next_ < next_lowest) {
    if (--launch.steps_left < 0) fault(Error::unsupported, "so many instructions");
    pc = next_++;
    const Instruction& instruction = instructions[pc];
    Lanes lanes = group_;
    if (counts) {
      ++counts[pc].instructions;
      counts[pc].lanes += __builtin_popcount(lanes);
    }
    if (instruction.guard != sink_register) lanes &= where(instruction.guard, instruction.guard_negated);
    if (!lanes) continue;
    if (background.registers.are_in_flight()) check_registers(*this, lanes);
    if (instruction.meeting == Meeting::none) {
      instruction.action(*this, lanes);
    } else {
      meet(instruction, lanes);
    }
  }
  stop_at(group_ & ~stopped_, next_);
}

void Warp::stop_at(Lanes lanes, Pc next) {
  stopped_ |= lanes;
  for_lanes(lanes, [&](int lane) { pcs_[lane] = next; });
}

void Warp::jump(Lanes lanes, Pc target) {
  bool must_rest = target <= pc && --jumps_left_ < 0;
  if (must_rest) resting_ |= lanes;
  if (lanes == group_ && !must_rest) {
    next_ = target;
  } else {
    stop_at(lanes, target);
  }
}

void Warp::exit(Lanes lanes) {
  finish_copies(*this, lanes);
  stop_at(lanes, pc);
  live &= ~lanes;
  launch.made_progress();
  block.after_exit(*this);
}

void Warp::rest(Lanes lanes) {
  stop_at(lanes, pc + 1);
  resting_ |= lanes;
}

void Warp::wait(Lanes lanes, const char* reason) {
  // Even the last to arrive ends its turn, so that warps go on in their own order, and messages name the first.
  rest(lanes);
  waiting_ |= lanes;
  for_lanes(lanes, [&](int lane) { reasons_[lane] = reason; });
}

void Warp::poll(Lanes lanes, uint64_t what_they_saw, Span location) {
  uint64_t signature = what_they_saw ^ (uint64_t(pc) << warp_size | lanes);
  if (std::exchange(polls_[pc % polls_kept], signature) == signature) spin(lanes, location);
}

void Warp::spin(Lanes lanes, Span location) {
  spin_ = {lanes, pc, location};
  launch.note_spin(location.region && !location.region->is_shared);
  rest(lanes);
}

void Warp::retry(Lanes lanes, const char* reason) {
  spin(lanes, {});
  spin_.reason = reason;
  stop_at(lanes, pc);
}

void Warp::forbid(int lane, const char* pattern, ...) const {
  va_list arguments;
  va_start(arguments, pattern);
  std::string deed = format_list(pattern, arguments);
  va_end(arguments);
  fault(Error::illegal_instruction, "%s %s%s", thread(lane).c_str(), deed.c_str(), location(lane).c_str());
}

void Warp::notice_undefined(int lane, const char* pattern, ...) const {
  if (findings.has(Hazard::undefined)) return;
  va_list arguments;
  va_start(arguments, pattern);
  std::string deed = format_list(pattern, arguments);
  va_end(arguments);
  notice(Hazard::undefined, format("%s %s%s", thread(lane).c_str(), deed.c_str(), location(lane).c_str()));
}

uint64_t Warp::uniform(Register reg, int bits, const char* what) const {
  const WarpRegister& values = registers_[reg];
  Lanes others = lanes_where([&](int lane) { return low_bits(values[lane] ^ values[0], bits) != 0; });
  if (others) forbid(first_of(others), "gives another %s than the first thread of its warp", what);
  return low_bits(values[0], bits);
}

void Warp::meet(const Instruction& instruction, Lanes lanes) {
  const WarpRegister& members = registers_[instruction.members];
  Lanes first_mask = members[first_of(lanes)];
  bool all_agree = instruction.members == all_ones_register ||
                   !(lanes & lanes_where([&](int lane) { return Lanes(members[lane]) != first_mask; }));
  if (!all_agree || lanes & ~first_mask) {
    for (int lane : each(lanes)) {
      if (!includes(members[lane], lane)) forbid(lane, "is not in the mask that it passes");
    }
  }
  if (instruction.meeting == Meeting::whole_warp && live != all_lanes) {
    int lane = first_of(lanes);
    fault(Error::illegal_instruction, "%s needs all 32 threads of a warp, but that of %s has %d left%s",
          std::string(program.annotations[pc].opcode).c_str(), thread(lane).c_str(), count_of(live),
          location(lane).c_str());
  }
  if (instruction.meeting == Meeting::members || instruction.meeting == Meeting::latecomers) {
    const WarpRegister& offered = registers_[instruction.offered];
    for_lanes(lanes, [&](int lane) { offers[lane] = offered[lane]; });
  }

  if (all_agree && (first_mask & live) == lanes) {
    partners = lanes;
    is_last_of_meeting = true;
    return instruction.action(*this, lanes);
  }
  for (int lane : each(lanes)) awaited_[lane] = members[lane];
  meeting_ |= lanes;
  stop_at(lanes, pc);
}

bool Warp::is_same_meeting(int lane, int other) const {
  Pc own = pcs_[lane];
  Pc others = pcs_[other];
  if ((awaited_[lane] & live) != (awaited_[other] & live)) return false;
  Meeting kind = program.instructions[own].meeting;
  if (own == others) return true;
  if (kind != program.instructions[others].meeting) return false;
  bool is_same_opcode = program.annotations[own].opcode == program.annotations[others].opcode;
  return kind == Meeting::barrier || (kind == Meeting::members && is_same_opcode);
}

// Lanes that have exited aren't waited for.
bool Warp::settle_a_meeting() {
  Pc lowest_latecomer = no_pc;
  for (int lane : each(meeting_)) {
    if (program.instructions[pcs_[lane]].meeting == Meeting::latecomers) {
      lowest_latecomer = std::min(lowest_latecomer, pcs_[lane]);
      continue;
    }
    Lanes wanted = awaited_[lane] & live;
    if (wanted & ~meeting_) continue;
    bool is_complete = true;
    for (int other : each(wanted)) is_complete &= is_same_meeting(lane, other);
    if (!is_complete) continue;
    hold_meeting(wanted);
    return true;
  }
  if (lowest_latecomer == no_pc) return false;
  hold_meeting(at(meeting_, lowest_latecomer));
  return true;
}

void Warp::hold_meeting(Lanes lanes) {
  partners = lanes;
  meeting_ &= ~lanes;
  while (lanes) {
    pc = pcs_[first_of(lanes)];
    group_ = at(lanes, pc);
    lanes &= ~group_;
    is_last_of_meeting = !lanes;
    stopped_ = 0;
    program.instructions[pc].action(*this, group_);
    stop_at(group_ & ~stopped_, pc + 1);
  }
}

std::string Warp::thread(int lane) const { return launch.thread_name(index * warp_size + lane); }

std::string Warp::location(int lane, Pc at, Folding folding) const {
  CallChain chain;
  chain.add(program.annotations[at].location);
  const std::vector<Frame>& frames = stacks[lane].frames;
  for (size_t depth = frames.size(); depth > 1; --depth) {
    chain.add(program.annotations[frames[depth - 1].return_to - 1].location);
  }
  return chain.text(folding);
}

std::string Warp::doing(int lane) const {
  if (includes(waiting_, lane)) return reasons_[lane] + location(lane, pcs_[lane] - 1);
  if (includes(meeting_, lane)) {
    bool is_barrier = program.instructions[pcs_[lane]].meeting == Meeting::barrier;
    return (is_barrier ? "waits at a barrier" : "waits for its warp") + location(lane, pcs_[lane]);
  }
  if (includes(spin_.lanes, lane)) {
    return (spin_.reason ? spin_.reason : block.describe_spin(spin_.location)) + location(lane, spin_.pc);
  }
  return "is in a loop" + location(lane, pcs_[lane]);
}

void Warp::notice(Hazard hazard, const std::string& message) const {
  findings.add(hazard, block.title() + ": " + message);
}

}  // namespace kp::emulator
