// cp.async, and the groups in which it and bulk copies are waited for.
#include <string.h>

#include "bulk_copies.h"
#include "semantics.h"

namespace kp::emulator::copies {
namespace {

Action decode_small_copy(Statement& statement) {
  statement.starts = &async_copy;
  bool has_policy = statement.has("L2::cache_hint");
  statement.ignore_cache_hints();
  Address to = statement.address(0, statement.space());
  Address from = statement.address(1, statement.space());
  size_t bytes = statement.number(2);
  if (bytes != 4 && bytes != 8 && bytes != SmallCopy::most_bytes) statement.refuse(" of this size");
  // A fourth operand says how many bytes to read, or is a predicate that says to read none. The rest are zeros.
  bool has_fourth = statement.operands.size() - has_policy > 3;
  bool is_predicate = has_fourth && statement.operand(3).items.at(0).bits == 1;
  Predicate ignores = is_predicate ? statement.predicate(3) : Predicate{zero_register};
  Register count = has_fourth && !is_predicate ? statement.reg(3) : statement.reg(2);
  return [=](Warp& warp, Lanes lanes) {
    Access source(warp, from.space);
    Access target(warp, to.space, Manner::copying);
    source.count_as(Pattern::by_lane);
    target.count_as(Pattern::by_lane);
    warp.background.has_copies = true;
    auto wanted_by = [&](int lane) {
      return ignores.in(warp[ignores.reg], lane) ? 0 : size_t(uint32_t(warp[count][lane]));
    };
    WarpRegister spares[2];
    const WarpRegister& sources = from.in_all(warp[from.base], spares[0]);
    const WarpRegister& targets = to.in_all(warp[to.base], spares[1]);
    Lanes whole = 0;
    for (int lane : each(lanes)) whole |= Lanes(wanted_by(lane) == bytes) << lane;
    char buffer[(warp_size + 1) * SmallCopy::most_bytes];
    const char* values = whole ? source.load(whole, sources, bytes, buffer) : buffer;
    if (values != buffer) memcpy(buffer, values, warp_size * bytes);
    for (int lane : each(lanes & ~whole)) {
      memset(buffer + lane * bytes, 0, bytes);
      if (size_t wanted = wanted_by(lane)) {
        if (wanted > bytes) warp.forbid(lane, "gives a cp.async of %zu bytes a source of %zu", bytes, wanted);
        Span span = source.locate(lane, sources[lane], wanted, Effect::read, bytes);
        memcpy(buffer + lane * bytes, source.read(lane, span), wanted);
      }
    }

    Span spans[warp_size];
    target.start_all(lanes, targets, bytes, Effect::write, spans);
    for (int lane : each(lanes)) {
      CopyQueue<SmallCopy>& queue = warp.background.small[lane];
      SmallCopy& copy = queue.pending.emplace_back();
      copy.to = spans[lane];
      memcpy(copy.data, buffer + lane * bytes, sizeof copy.data);  // a constant size is faster, and the rest is unused
      copy.serial = queue.started++;
      copy.pc = warp.pc;
      lend(copy.to, Use::writing, warp.pc);
    }
  };
}

template <class Copy>
void commit(CopyQueue<Copy>& queue) {
  queue.group_ends.push_back(queue.started);
}

// The serial before which copies must land, if only the latest `left` groups may stay in flight.
template <class Copy>
uint64_t end_of_groups(const CopyQueue<Copy>& queue, size_t left) {
  return queue.group_ends.size() > left ? queue.group_ends.rbegin()[left] : 0;
}

template <class Copy>
uint64_t retire_groups(CopyQueue<Copy>& queue, size_t left) {
  uint64_t serial = end_of_groups(queue, left);
  std::vector<uint64_t>& ends = queue.group_ends;
  ends.erase(ends.begin(), ends.end() - std::min(left, ends.size()));
  return serial;
}

Action decode_commit(bool is_bulk) {
  return [=](Warp& warp, Lanes lanes) {
    warp.background.has_copies = true;
    for (int lane : each(lanes)) {
      if (is_bulk) {
        commit(warp.background.bulk[lane]);
      } else {
        commit(warp.background.small[lane]);
      }
    }
  };
}

Action decode_wait(Statement& statement, bool is_bulk, bool commits) {
  bool is_for_sources = statement.take("read");
  size_t left = commits ? 0 : statement.number(0);
  return [=](Warp& warp, Lanes lanes) {
    Background& background = warp.background;
    for (int lane : each(lanes)) {
      if (commits) commit(background.small[lane]);
      if (is_for_sources) {
        free_bulk_sources(warp, lane, end_of_groups(background.bulk[lane], left));
      } else if (is_bulk) {
        land_bulk_copies(warp, lane, retire_groups(background.bulk[lane], left));
      } else {
        land_small_copies(warp, lane, retire_groups(background.small[lane], left));
      }
    }
  };
}

Action decode_arrival(Statement& statement) {
  bool is_counted_already = statement.take("noinc");
  statement.ignore({"arrive", "b64"});
  Address address = statement.address(0, statement.space());
  return [=](Warp& warp, Lanes lanes) {
    for (int lane : each(lanes)) {
      Mbarrier& barrier = find_mbarrier(warp, lane, address.space, address.in(warp[address.base], lane)).barrier;
      barrier.expect_arrivals(is_counted_already ? 0 : 1);
      barrier.add_arrival_after_copies(warp, lane);
    }
    warp.launch.made_progress();
  };
}

}  // namespace
}  // namespace kp::emulator::copies

kp::emulator::Action kp::emulator::decode_copy(Statement& statement) {
  using namespace copies;
  if (statement.opcode != "cp" || !statement.take("async")) return {};
  bool is_bulk = statement.take("bulk");
  if (statement.has("prefetch")) {
    statement.modifiers.clear();
    return [](Warp&, Lanes) {};
  }
  if (statement.take("commit_group")) return decode_commit(is_bulk);
  if (statement.take("wait_group")) return decode_wait(statement, is_bulk, /*commits=*/false);
  if (statement.take("wait_all")) return decode_wait(statement, is_bulk, /*commits=*/true);
  if (statement.take("mbarrier")) return decode_arrival(statement);
  return is_bulk ? decode_bulk_copy(statement) : decode_small_copy(statement);
}
