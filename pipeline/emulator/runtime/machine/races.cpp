#include "races.h"

#include <string.h>

#include "ordering.h"

namespace kp::emulator {
namespace {

enum class Distance { ordered, own_warp, own_block, other_block, other_work };

const Work* work_at(const std::vector<Work>& works, Tick tick) {
  for (const Work& work : works) {
    if (work.first <= tick && tick <= work.last) return &work;
  }
  return nullptr;
}

const char* past_tense(Effect effect) { return effect == Effect::read ? "read" : "wrote"; }

[[gnu::cold]] std::string end_in(const Work& work, const Epoch& epoch, Effect effect) {
  if (!work.program) return "";
  return end_line(format("%s %s it", work.name.c_str(), past_tense(effect)), work.program->location(epoch.pc));
}

[[noreturn]] [[gnu::cold]] void report_streams(const std::string& access, const std::string& own_end, const Work& work,
                                               const Epoch& earlier, Effect earlier_effect) {
  fault(Error::unordered_stream,
        "unordered streams: %s, which %s %s on another stream. Use one stream, or order the two with an event%s%s",
        access.c_str(), work.name.c_str(), past_tense(earlier_effect), own_end.c_str(),
        end_in(work, earlier, earlier_effect).c_str());
}

// One lane's access, to be held against earlier ones.
class Check {
 public:
  Check(const Access& access, int lane, Span span, Effect effect)
      : access_(access), warp_(access.warp()), span_(span), effect_(effect), own_(access.epoch(lane, *span.region)) {
    History& history = span.region->history;
    first = history.cell_at(span.offset(), span.bytes, span.region->size);
    granule = history.granule();
    end = first + (span.bytes >> __builtin_ctzll(granule));
  }

  bool follows(const Epoch& earlier) const {
    if (earlier.tick < span_.region->new_since) return true;
    if (earlier.tick < warp_.launch.started_at) return !concurrent_work(earlier);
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
    if (earlier.tick < warp_.launch.started_at) return Distance::other_work;
    if (earlier.block != own_.block) return Distance::other_block;
    return earlier.actor == own_.actor ? Distance::own_warp : Distance::own_block;
  }

  const Epoch& own() const { return own_; }

  Cell* first;
  Cell* end;
  size_t granule;

 private:
  // The work that made an access before this launch, if that may still be running.
  const Work* concurrent_work(const Epoch& earlier) const {
    const Concurrent& concurrent = warp_.launch.concurrent;
    if (const Work* work = work_at(concurrent.on_other_streams, earlier.tick)) return work;
    const Work* work = work_at(concurrent.overlapped, earlier.tick);
    return work && !follows_earlier_grids(warp_, own_.lane) ? work : nullptr;
  }

  [[noreturn]] [[gnu::cold]] void report_work(const Work& work, const Epoch& earlier, Effect earlier_effect) const {
    std::string access = access_.summarize(own_.lane, span_, effect_);
    std::string own_end = access_.own_end(own_.lane, effect_);
    if (work_at(warp_.launch.concurrent.on_other_streams, earlier.tick)) {
      report_streams(access, own_end, work, earlier, earlier_effect);
    }
    fault(Error::race,
          "race: %s, which %s %s. This launch overlaps it until griddepcontrol.wait, so call "
          "cudaGridDependencySynchronize() first%s%s",
          access.c_str(), work.name.c_str(), past_tense(earlier_effect), own_end.c_str(),
          end_in(work, earlier, earlier_effect).c_str());
  }

  [[gnu::cold]] [[gnu::noinline]] void report(const Epoch& earlier, Effect earlier_effect) const {
    if (earlier.tick < warp_.launch.started_at) report_work(*concurrent_work(earlier), earlier, earlier_effect);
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
    std::string author = author_of(earlier) + (is_own_block ? "" : " of another block");
    const char* remark = is_own_block ? " with no barrier between them" : "";
    if (only_met) remark = " with only a shuffle or a vote between them, which orders no memory. Add __syncwarp()";
    const char* did = past_tense(earlier_effect);
    return format("race: %s, which %s %s%s%s%s", access_.summarize(own_.lane, span_, effect_).c_str(), author.c_str(),
                  did, remark, access_.own_end(own_.lane, effect_).c_str(),
                  end_line(format("%s %s it", author.c_str(), did), warp_.program.location(earlier.pc)).c_str());
  }

  const Access& access_;
  const Warp& warp_;
  Span span_;
  Effect effect_;
  Epoch own_;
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

void require_earlier_grids(const Access& access, int lane, Span span) {
  const Launch& launch = access.warp().launch;
  if (launch.concurrent.overlapped.empty()) return;
  Check check(access, lane, span, Effect::write);
  auto require = [&](const Epoch& earlier, Effect effect) {
    if (work_at(launch.concurrent.overlapped, earlier.tick)) check.require(earlier, effect);
  };
  for (const Cell* cell = check.first; cell < check.end; ++cell) {
    require(cell->write, Effect::write);
    require(cell->read, Effect::read);
    require(cell->other_read, Effect::read);
  }
}

void record_transfer(Span span, bool writes, const std::string& name, const std::vector<Work>& on_other_streams) {
  if (!span.region || span.region->read_only || !span.bytes) return;
  auto require = [&](const Epoch& earlier, Effect effect) {
    const Work* work = work_at(on_other_streams, earlier.tick);
    if (!work) return;
    std::string access = format("%s %s %zu bytes at offset %zu of %s", name.c_str(), writes ? "writes" : "reads",
                                span.bytes, span.offset(), span.region->name.c_str());
    report_streams(access, "", *work, earlier, effect);
  };
  History& history = span.region->history;
  Cell* cell = history.cell_at(span.offset(), span.bytes, span.region->size);
  Epoch own = {};
  own.tick = now;
  for (size_t offset = 0; offset < span.bytes; offset += history.granule(), ++cell) {
    require(cell->write, Effect::write);
    if (writes) {
      require(cell->read, Effect::read);
      require(cell->other_read, Effect::read);
      *cell = {own, {}, {}};
      continue;
    }
    if (work_at(on_other_streams, cell->read.tick)) cell->other_read = cell->read;
    cell->read = own;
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
