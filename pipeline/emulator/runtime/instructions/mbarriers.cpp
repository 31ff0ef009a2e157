// The mbarrier instructions. Whatever their scope, an arrival releases unless it is relaxed, and a wait acquires.
#include "semantics.h"

namespace kp::emulator::mbarriers {
namespace {

FoundMbarrier found_at(Warp& warp, int lane, const Address& address) {
  return find_mbarrier(warp, lane, address.space, address.in(warp[address.base], lane));
}

uint32_t byte_count(const Warp& warp, int lane, Register bytes) {
  uint32_t count = warp[bytes][lane];
  if (count > Mbarrier::largest_count)
    warp.forbid(lane, "has an mbarrier count %u bytes, which is 2^20 or more", count);
  return count;
}

Action decode_init(Statement& statement, Space space) {
  return [address = statement.address(0, space), count = statement.reg(1)](Warp& warp, Lanes lanes) {
    for (int lane : each(lanes)) {
      initialize_mbarrier(warp, lane, address.space, address.in(warp[address.base], lane), int32_t(warp[count][lane]));
    }
  };
}

Action decode_inval(Statement& statement, Space space) {
  return [address = statement.address(0, space)](Warp& warp, Lanes lanes) {
    for (int lane : each(lanes)) invalidate_mbarrier(found_at(warp, lane, address));
  };
}

Action decode_byte_count(Statement& statement, Space space, bool expects) {
  return [=, address = statement.address(0, space), bytes = statement.reg(1)](Warp& warp, Lanes lanes) {
    for (int lane : each(lanes)) {
      Mbarrier& barrier = found_at(warp, lane, address).barrier;
      uint32_t count = byte_count(warp, lane, bytes);
      if (expects) {
        barrier.expect_bytes(count);
      } else {
        barrier.complete_bytes(count);
      }
    }
  };
}

Action decode_arrive(Statement& statement, Space space, bool drops, bool is_relaxed) {
  bool expects_bytes = statement.take("expect_tx");
  bool may_complete = !statement.take("noComplete");
  Register token = statement.reg(0);
  Address address = statement.address(1, space);
  bool has_count = !expects_bytes && statement.operands.size() > 2;
  Register count = has_count ? statement.reg(2) : statement.program->constant(1);
  Register bytes = expects_bytes ? statement.reg(2) : zero_register;
  return [=](Warp& warp, Lanes lanes) {
    while (lanes) {
      // The lanes that arrive at one barrier show it their work together, which is much cheaper.
      uint64_t first_address = address.in(warp[address.base], first_of(lanes));
      Lanes together = 0;
      for (int lane : each(lanes)) together |= Lanes(address.in(warp[address.base], lane) == first_address) << lane;
      lanes &= ~together;
      View view = is_relaxed ? fenced(warp, together) : shown(warp, together);
      for (int lane : each(together)) {
        Mbarrier& barrier = found_at(warp, lane, address).barrier;
        int arrivals = int32_t(warp[count][lane]);
        barrier.expect_bytes(byte_count(warp, lane, bytes));
        if (arrivals < 1 || arrivals > barrier.pending()) {
          warp.forbid(lane, "arrives %d times at an mbarrier that lacks %d arrivals", arrivals, barrier.pending());
        }
        if (!may_complete && barrier.would_complete(arrivals)) warp.forbid(lane, "ends a phase with .noComplete");
        if (drops) barrier.drop(arrivals);
        warp[token][lane] = barrier.arrive(arrivals, std::exchange(view, {}));
      }
    }
  };
}

// A waiter knows only odd from even, so PTX asks that somebody sees each phase end before the next one begins.
void notice_unseen_phases(Warp& warp, int lane, Mbarrier& barrier) {
  int ended = barrier.take_ended_phases();
  if (ended <= 1) return;
  warp.notice(Hazard::unseen_phase,
              format("an mbarrier has ended %d phases since anybody waited for it, as if it got too many arrivals. "
                     "%s waits for it%s, and may pass too early or never",
                     ended, warp.thread(lane).c_str(), warp.location(lane).c_str()));
}

Action decode_wait(Statement& statement, Space space) {
  statement.ignore({"parity"});  // a token has its parity in the same bit
  Register result = statement.reg(0);
  Register phase = statement.reg(2);
  Address address = statement.address(1, space);
  return [=](Warp& warp, Lanes lanes) {
    Lanes unlucky = 0;
    Lanes lucky = 0;
    const Mbarrier* passed = nullptr;
    Span awaited;
    for (int lane : each(lanes)) {
      FoundMbarrier found = found_at(warp, lane, address);
      if (&found.owner != &warp.block) warp.forbid(lane, "waits for an mbarrier of another block");
      bool is_over = found.barrier.test(Mbarrier::parity_of(warp[phase][lane]));
      warp[result][lane] = is_over;
      if (!is_over) {
        unlucky |= only(lane);
        awaited = found.location;
        continue;
      }
      notice_unseen_phases(warp, lane, found.barrier);
      if (passed && passed != &found.barrier) learn(warp, std::exchange(lucky, 0), passed->view());
      passed = &found.barrier;
      lucky |= only(lane);
    }
    if (passed) learn(warp, lucky, passed->view());
    if (unlucky) warp.spin(unlucky, awaited);
  };
}

Action decode_pending_count(Statement& statement) {
  return [result = statement.reg(0), token = statement.reg(1)](Warp& warp, Lanes lanes) {
    for (int lane : each(lanes)) warp[result][lane] = Mbarrier::pending_count_of(warp[token][lane]);
  };
}

}  // namespace
}  // namespace kp::emulator::mbarriers

kp::emulator::Action kp::emulator::decode_mbarrier(Statement& statement) {
  using namespace mbarriers;
  if (statement.opcode != "mbarrier") return {};
  bool is_relaxed = statement.take("relaxed");
  statement.ignore({"release", "acquire", "cta", "cluster", "b64"});
  Space space = statement.space();
  if (statement.take("init")) return decode_init(statement, space);
  if (statement.take("inval")) return decode_inval(statement, space);
  if (statement.take("arrive")) return decode_arrive(statement, space, /*drops=*/false, is_relaxed);
  if (statement.take("arrive_drop")) return decode_arrive(statement, space, /*drops=*/true, is_relaxed);
  if (statement.take("expect_tx")) return decode_byte_count(statement, space, /*expects=*/true);
  if (statement.take("complete_tx")) return decode_byte_count(statement, space, /*expects=*/false);
  if (statement.take("test_wait") || statement.take("try_wait")) return decode_wait(statement, space);
  if (statement.take("pending_count")) return decode_pending_count(statement);
  statement.refuse();
}
