#include "races.h"

#include <string.h>

#include "ordering.h"

namespace kp::emulator {
namespace {

enum class Distance { ordered, own_warp, own_block, other_block };

// One lane's access, to be held against earlier ones.
class Check {
 public:
  Check(const Access& access, int lane, Span span, Effect effect)
      : access_(access),
        warp_(access.warp()),
        span_(span),
        effect_(effect),
        own_(access.epoch(lane, *span.region)),
        horizon_(std::max(warp_.launch.started_at, span.region->new_since)) {
    History& history = span.region->history;
    first = history.cell_at(span.offset(), span.bytes, span.region->size);
    granule = history.granule();
    end = first + (span.bytes >> __builtin_ctzll(granule));
  }

  bool follows(const Epoch& earlier) const {
    if (earlier.tick < horizon_) return true;
    if (earlier.block == own_.block) {
      if (earlier.tick < warp_.block.synchronized_at) return true;
      bool is_own_warp = earlier.actor == own_.actor;
      bool is_own_thread = earlier.lane == own_.lane || earlier.by_whole_warp || own_.by_whole_warp;
      if (is_own_warp && (is_own_thread || earlier.tick < warp_.synchronized_at)) return true;
    }
    return warp_.has_views && warp_.views[own_.lane].seen.covers(earlier);
  }

  void require(const Epoch& earlier, Effect earlier_effect) const {
    if (!follows(earlier) && !(earlier.is_strong && own_.is_strong)) report(earlier, earlier_effect);
  }

  // Of two readers that are not ordered before us, the one from further away is likelier to matter.
  Distance distance(const Epoch& earlier) const {
    if (follows(earlier)) return Distance::ordered;
    if (earlier.block != own_.block) return Distance::other_block;
    return earlier.actor == own_.actor ? Distance::own_warp : Distance::own_block;
  }

  const Epoch& own() const { return own_; }

  Cell* first;
  Cell* end;
  size_t granule;

 private:
  [[gnu::cold]] [[gnu::noinline]] void report(const Epoch& earlier, Effect earlier_effect) const {
    // Whoever resets a flag or a counter has seen its last change, though no fence came after that.
    if (earlier.is_strong && has_released(warp_.launch, span_.data)) return;
    bool is_own_warp = earlier.block == own_.block && earlier.actor == own_.actor;
    bool only_met = is_own_warp && earlier.tick < last_met(warp_, own_.lane, earlier.lane);
    if (!only_met && !span_.region->is_variable) throw Fault{Error::race, describe(earlier, earlier_effect, only_met)};
    // A __device__ variable is often a flag or a statistic, on which no result depends.
    Hazard hazard = only_met ? Hazard::shuffle : Hazard::variable_race;
    if (!findings.has(hazard)) warp_.notice(hazard, describe(earlier, earlier_effect, only_met));
  }

  std::string author_of(const Epoch& epoch) const {
    if (epoch.actor >= first_copy_engine) return "an asynchronous copy";
    if (epoch.actor >= first_tensor_core) return "a wgmma";
    return warp_.launch.thread_name(epoch.actor * warp_size + epoch.lane);
  }

  std::string describe(const Epoch& earlier, Effect earlier_effect, bool only_met) const {
    bool is_own_block = earlier.block == own_.block;
    std::string text = "race: " + access_.describe(own_.lane, span_, effect_) + ", which " + author_of(earlier);
    if (!is_own_block) text += " of another block";
    text += earlier_effect == Effect::read ? " read" : " wrote";
    text += warp_.program.location(earlier.pc);
    if (only_met) return text + " with only a shuffle or a vote between them, which orders no memory. Add __syncwarp()";
    return is_own_block ? text + " with no barrier between them" : text;
  }

  const Access& access_;
  const Warp& warp_;
  Span span_;
  Effect effect_;
  Epoch own_;
  Tick horizon_;
};

}  // namespace

void record_read(const Access& access, int lane, Span span) {
  Check check(access, lane, span, Effect::read);
  for (Cell* cell = check.first; cell < check.end; ++cell) {
    check.require(cell->write, Effect::write);
    Distance distance = check.distance(cell->read);
    bool is_worth_keeping = distance != Distance::ordered && distance >= check.distance(cell->other_read);
    if (is_worth_keeping) cell->other_read = cell->read;
    cell->read = check.own();
  }
}

void record_write(const Access& access, int lane, Span span, const char* value) {
  Check check(access, lane, span, value ? Effect::write : Effect::update);
  const Epoch& own = check.own();
  size_t offset = 0;
  for (Cell* cell = check.first; cell < check.end; ++cell, offset += check.granule) {
    bool follows_write = check.follows(cell->write);
    bool is_harmless = !follows_write && value && memcmp(span.data + offset, value + offset, check.granule) == 0;
    if (!follows_write && !(is_harmless && !cell->write.is_strong)) check.require(cell->write, Effect::write);
    check.require(cell->read, Effect::read);
    check.require(cell->other_read, Effect::read);
    // Keeping an earlier atomic shows a later plain access that is ordered after this one only.
    bool is_one_of_many = !follows_write && !value && access.manner() != Manner::observing;
    if (!is_one_of_many) cell->write = own;
  }
}

void require_order(const Access& access, int lane, Span span, Effect effect) {
  Check check(access, lane, span, effect);
  for (const Cell* cell = check.first; cell < check.end; ++cell) {
    // When a cp.async lands, we know whether it has written the same as another.
    if (access.manner() != Manner::copying || effect == Effect::read) check.require(cell->write, Effect::write);
    if (effect == Effect::read) continue;
    check.require(cell->read, Effect::read);
    check.require(cell->other_read, Effect::read);
  }
}

void record_epoch(Span span, Effect effect, const Block& block, int actor, Pc pc) {
  if (!options.check_races) return;
  History& history = span.region->history;
  Cell* cell = history.cell_at(span.offset(), span.bytes, span.region->size);
  Epoch epoch = {};
  epoch.tick = now;
  epoch.actor = actor;
  epoch.block = block.id;
  epoch.pc = pc;
  for (size_t offset = 0; offset < span.bytes; offset += history.granule(), ++cell) {
    if (effect != Effect::read) {
      *cell = {epoch, {}, {}};
      continue;
    }
    if (cell->read.actor != epoch.actor) cell->other_read = cell->read;
    cell->read = epoch;
  }
}

}  // namespace kp::emulator
