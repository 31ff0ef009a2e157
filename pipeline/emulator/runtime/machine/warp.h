// 32 threads. Those at the lowest instruction run first and together, which makes lanes converge again.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "../base/findings.h"
#include "../ptx/program.h"
#include "background.h"
#include "vector_clock.h"
#include "stack.h"

namespace kp::emulator {

struct Block;
struct Launch;

constexpr Pc no_pc = ~0u;

class Warp {
 public:
  Warp(Block& block, int index);
  // For the block's next position in the grid.
  void start();
  // Runs until every lane has exited, waits or rests. Returns whether any lane could run.
  bool take_turn();

  Lanes launched() const;
  WarpRegister& operator[](Register reg) { return registers_[reg]; }
  const WarpRegister& operator[](Register reg) const { return registers_[reg]; }
  void set(Register reg, Lanes lanes, const WarpRegister& values);
  // `fill` writes all the lanes of the register that it is given, which may be one that it reads.
  template <class Fill>
  void compute(Register reg, Lanes lanes, Fill fill) {
    fill(lanes == all_lanes ? registers_[reg] : spare_);
    if (lanes != all_lanes) set(reg, lanes, spare_);
  }
  Lanes where(Register predicate, bool negated = false) const;

  // For instructions that decide what a lane does next.
  void jump(Lanes lanes, Pc target);
  void exit(Lanes lanes);
  void rest(Lanes lanes);                      // until the next turn
  void wait(Lanes lanes, const char* reason);  // until `wake`
  void wake(Lanes lanes) { waiting_ &= ~lanes; }

  // Tells of a read that another thread may be meant to change. Lanes that see the same again are spinning.
  void poll(Lanes lanes, uint64_t what_they_saw, Span location);
  void spin(Lanes lanes, Span location);
  // They run this instruction again in their next turn.
  void retry(Lanes lanes, const char* reason);

  // For what PTX forbids, and for what it leaves undefined though GPUs are known to forgive it. The text has no
  // subject.
  [[noreturn]] void forbid(int lane, const char* pattern, ...) const KP_PRINTF(3);
  void notice_undefined(int lane, const char* pattern, ...) const KP_PRINTF(3);
  // The low `bits` of an operand that all 32 lanes must agree in.
  uint64_t uniform(Register reg, int bits, const char* what) const;

  // For messages.
  std::string thread(int lane) const;
  std::string location(int lane) const { return location(lane, pc); }
  std::string location(int lane, Pc at, Folding folding = Folding::folded) const;
  std::string doing(int lane) const;  // for a lane that waits or spins
  void notice(Hazard hazard, const std::string& message) const;

  Launch& launch;
  Block& block;
  const Program& program;
  const int index;
  Pc pc = 0;
  Lanes live = 0;

  // While the instructions of a meeting run.
  Lanes partners = 0;
  bool is_last_of_meeting = false;  // partners may be at different instructions
  WarpRegister offers;

  // See ordering.h.
  View views[warp_size];
  bool has_views = false;
  Tick synchronized_at = 0;
  Tick all_met_at = 0;
  Tick met_at[warp_size][warp_size] = {};

  Stack stacks[warp_size];
  Background background;
  Pc last_store[warp_size];
  Lanes arrived_in_cluster = 0;
  Lanes waiting_for_cluster = 0;
  int register_limit = 0;  // that setmaxnreg has given it, if it has

 private:
  struct Spin {
    Lanes lanes = 0;
    Pc pc;
    Span location;
    const char* reason = nullptr;
  };
  static constexpr int polls_kept = 8;

  void run_lowest(Lanes ready);
  void stop_at(Lanes lanes, Pc next);
  void meet(const Instruction& instruction, Lanes lanes);
  bool is_same_meeting(int lane, int other) const;
  bool settle_a_meeting();
  void hold_meeting(Lanes lanes);
  Pc lowest_pc(Lanes lanes) const;
  Lanes at(Lanes lanes, Pc where) const;

  std::unique_ptr<WarpRegister[]> registers_;
  WarpRegister spare_ = {};
  Pc pcs_[warp_size];  // of lanes outside `group_`
  Lanes group_ = 0;    // those that are running
  Pc next_ = 0;
  Lanes stopped_ = 0;  // those of `group_` that don't go on to `next_`
  int jumps_left_ = 0;

  Lanes resting_ = 0;
  Lanes waiting_ = 0;
  const char* reasons_[warp_size];
  Lanes meeting_ = 0;
  Lanes awaited_[warp_size];

  uint64_t polls_[polls_kept];
  Spin spin_;
};

}  // namespace kp::emulator
