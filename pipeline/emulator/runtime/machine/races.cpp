#include "races.h"

#include <string.h>

#include <algorithm>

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

Effect effect_in(int slot) { return slot == History::write ? Effect::write : Effect::read; }

// Accesses from before this tick are ordered before all that the warp does now.
Tick horizon(const Warp& warp, const Region& region) {
  const Launch& launch = warp.launch;
  bool has_one_clock = launch.shape.cluster.volume() == 1 && !warp.program.uses_tensor_memory;
  if (region.is_shared && has_one_clock) return warp.block.synchronized_at;
  const Concurrent& concurrent = launch.concurrent;
  Tick tick = launch.started_at;
  for (const Work& work : concurrent.on_other_streams) tick = std::min(tick, work.first);
  for (const Work& work : concurrent.overlapped) tick = std::min(tick, work.first);
  return tick;
}

// One instruction's access, to be held against earlier ones.
class Check {
 public:
  Check(const Access& access, const Footprint& footprint, Effect effect)
      : access_(access),
        warp_(access.warp()),
        footprint_(footprint),
        history_(footprint.region->history),
        effect_(effect),
        own_(access.epoch(*footprint.region)),
        strength_(own_.is_strong ? History::strong : History::plain),
        lane_(first_of(footprint.lanes)) {
    history_.fit(footprint.multiple, footprint.region->size);
    shift_ = history_.shift();
    stamp_ = history_.add(access.as_left(own_));
    settled_ = history_.first_since(horizon(warp_, *footprint.region));
  }

  void record_read() {
    Stamp* reads = history_.stamps_to_fill(strength_, History::read);
    if (is_all_settled(History::read)) return stamp_all(reads);
    for_each_granule([&](size_t granule) {
      require(History::write, granule);
      // Of two readers that are not ordered before us, the one from further away is likelier to matter.
      Stamp latest = std::exchange(reads[granule], stamp_ | lane_);
      Distance away = distance(latest);
      if (away == Distance::ordered) return;
      Stamp& other = history_.stamps_to_fill(strength_, History::other_read)[granule];
      if (away >= distance(other)) other = latest;
    });
  }

  void record_write(const char* values) {
    Stamp* writes = history_.stamps_to_fill(strength_, History::write);
    Stamp* strong_writes = history_.stamps(History::strong, History::write);
    if (!strong_writes && is_all_settled(History::other_read)) return stamp_all(writes);
    Stamp* plain_writes = history_.stamps(History::plain, History::write);
    bool is_blind_update = !values && access_.manner() != Manner::observing;
    for_each_granule([&](size_t granule) {
      bool is_under_strong = strong_writes && strong_writes[granule];
      if (is_under_strong && !own_.is_strong) require(std::exchange(strong_writes[granule], 0), Effect::write);
      if (plain_writes && !follows(plain_writes[granule])) {
        if (is_under_strong || !stores_the_same(values, granule)) report(plain_writes[granule], Effect::write);
        plain_writes[granule] = 0;
      }
      require(History::read, granule);
      require(History::other_read, granule);
      // Keeping an earlier atomic shows a later plain access that is ordered after this one only.
      if (!is_blind_update || follows(writes[granule])) writes[granule] = stamp_ | lane_;
    });
  }

  // For the slots from `first` to `last`, and the stamps in them that `matters` chooses.
  template <class Matters>
  void require_slots(int first, int last, Matters matters) {
    for (int slot = first; slot <= last; ++slot) {
      for (int strength = own_.is_strong ? History::plain : History::strong; strength < History::strength_count;
           ++strength) {
        const Stamp* stamps = history_.stamps(strength, slot);
        if (!stamps) continue;
        for_each_granule([&](size_t granule) {
          if (matters(stamps[granule])) require(stamps[granule], effect_in(slot));
        });
      }
    }
  }

 private:
  // How the lanes of an earlier epoch stand to a lane of ours.
  struct Verdict {
    Stamp entry = 0;
    Lanes ordered;
    Distance of_the_rest;
  };
  static constexpr int verdicts_kept = 4;

  template <class Visit>
  void for_each_granule(Visit visit) {
    size_t count = footprint_.bytes >> shift_;
    for (int lane : each(footprint_.lanes)) {
      if (warp_.has_views && !warp_.views[lane].seen.is(warp_.views[lane_].seen)) {
        for (Verdict& verdict : verdicts_) verdict.entry = 0;
      }
      lane_ = lane;
      size_t first = footprint_.offset(lane) >> shift_;
      for (size_t granule = first; granule < first + count; ++granule) visit(granule);
    }
  }

  // Most accesses are of a whole warp to one range, whose history is old news. This looks at slots up to `last`.
  bool is_all_settled(int last) const {
    if (!footprint_.is_contiguous) return false;
    Stamp any_recent = 0;
    for (int strength = 0; strength < History::strength_count; ++strength) {
      for (int slot = 0; slot <= last; ++slot) {
        const Stamp* stamps = history_.stamps(strength, slot);
        if (!stamps) continue;
        stamps += footprint_.offset(0) >> shift_;
        for (size_t left = footprint_.bytes >> shift_; left; --left, stamps += warp_size) {
          for (int index = 0; index < warp_size; ++index) any_recent |= stamps[index] >= settled_;
        }
      }
    }
    return !any_recent;
  }

  void stamp_all(Stamp* stamps) const {
    stamps += footprint_.offset(0) >> shift_;
    uint32_t count = footprint_.bytes >> shift_;
    int lane_shift = __builtin_ctz(count);
    Stamp own = stamp_;
    for (uint32_t first = 0; first < count * warp_size; first += warp_size, stamps += warp_size) {
      for (int index = 0; index < warp_size; ++index) stamps[index] = own | (first + index) >> lane_shift;
    }
  }

  Distance distance(Stamp earlier) {
    if (earlier < settled_) return Distance::ordered;
    Stamp entry = earlier >> lane_bits;
    Verdict& verdict = verdicts_[entry % verdicts_kept];
    if (verdict.entry != entry) verdict = judge(earlier);
    int lane = earlier % warp_size;
    bool is_own_thread = verdict.of_the_rest == Distance::own_warp && lane == lane_;
    return is_own_thread || includes(verdict.ordered, lane) ? Distance::ordered : verdict.of_the_rest;
  }
  bool follows(Stamp earlier) { return distance(earlier) == Distance::ordered; }

  [[gnu::noinline]] Verdict judge(Stamp stamp) const {
    Epoch earlier = history_.epoch(stamp);
    Stamp entry = stamp >> lane_bits;
    if (earlier.tick < warp_.launch.started_at) {
      return {entry, concurrent_work(earlier) ? 0 : all_lanes, Distance::other_work};
    }
    Distance away = Distance::other_block;
    if (earlier.block == own_.block) {
      away = earlier.actor == own_.actor ? Distance::own_warp : Distance::own_block;
      bool is_as_one = earlier.by_whole_warp || own_.by_whole_warp || earlier.tick < warp_.synchronized_at;
      bool is_ordered = earlier.tick < warp_.block.synchronized_at || (away == Distance::own_warp && is_as_one);
      if (is_ordered) return {entry, all_lanes, away};
    }
    return {entry, warp_.views[lane_].seen.covered_lanes(earlier), away};
  }

  // The work that made an access before this launch, if that may still be running.
  const Work* concurrent_work(const Epoch& earlier) const {
    const Concurrent& concurrent = warp_.launch.concurrent;
    if (const Work* work = work_at(concurrent.on_other_streams, earlier.tick)) return work;
    const Work* work = work_at(concurrent.overlapped, earlier.tick);
    return work && !follows_earlier_grids(warp_, lane_) ? work : nullptr;
  }

  void require(Stamp earlier, Effect earlier_effect) {
    if (!follows(earlier)) report(earlier, earlier_effect);
  }

  void require(History::Slot slot, size_t granule) {
    const Stamp* strong = history_.stamps(History::strong, slot);
    if (strong && !own_.is_strong) require(strong[granule], effect_in(slot));
    if (const Stamp* plain = history_.stamps(History::plain, slot)) require(plain[granule], effect_in(slot));
  }

  // No lane has stored yet, so what a granule holds by this lane's turn may be the value of an earlier one.
  [[gnu::noinline]] bool stores_the_same(const char* values, size_t granule) const {
    if (!values) return false;
    auto value_of = [&](int lane) { return values + (lane - first_of(footprint_.lanes)) * footprint_.bytes; };
    const char* held = footprint_.of(lane_).data;
    for (int lane = lane_; lane--;) {
      if (!includes(footprint_.lanes, lane) || footprint_.offset(lane) != footprint_.offset(lane_)) continue;
      held = value_of(lane);
      break;
    }
    size_t within = (granule << shift_) - footprint_.offset(lane_);
    return memcmp(held + within, value_of(lane_) + within, size_t(1) << shift_) == 0;
  }

  [[gnu::cold]] [[gnu::noinline]] void report(Stamp stamp, Effect earlier_effect) const {
    Epoch earlier = history_.epoch(stamp);
    if (earlier.tick < warp_.launch.started_at) report_work(*concurrent_work(earlier), earlier, earlier_effect);
    if (earlier.block & engine_bit) report_engine(earlier, earlier_effect);
    // Whoever resets a flag or a counter has seen its last change, though no fence came after that.
    if (earlier.is_strong && has_released(warp_.launch, footprint_.of(lane_).data)) return;
    bool is_own_warp = earlier.block == own_.block && earlier.actor == own_.actor;
    bool only_met = is_own_warp && earlier.tick < last_met(warp_, lane_, earlier.lane);
    if (!only_met && !footprint_.region->is_variable)
      throw Fault{Error::race, describe(earlier, earlier_effect, only_met)};
    // A __device__ variable is often a flag or a statistic, on which no result depends.
    Hazard hazard = only_met ? Hazard::shuffle : Hazard::variable_race;
    if (!findings.has(hazard)) warp_.notice(hazard, describe(earlier, earlier_effect, only_met));
  }

  [[noreturn]] [[gnu::cold]] void report_engine(const Epoch& earlier, Effect earlier_effect) const {
    const AsyncKind& kind = *warp_.program.annotations[earlier.pc].starts;
    fault(Error::missing_wait, "missing wait: %s, which %s may still be %s. %s%s%s",
          access_.summarize(lane_, footprint_.of(lane_), effect_).c_str(), kind.any,
          earlier_effect == Effect::read ? "reading" : "writing", kind.cure, access_.own_end(lane_, effect_).c_str(),
          warp_.program.start_of_work(earlier.pc).c_str());
  }

  [[noreturn]] [[gnu::cold]] void report_work(const Work& work, const Epoch& earlier, Effect earlier_effect) const {
    std::string access = access_.summarize(lane_, footprint_.of(lane_), effect_);
    std::string own_end = access_.own_end(lane_, effect_);
    if (work_at(warp_.launch.concurrent.on_other_streams, earlier.tick)) {
      report_streams(access, own_end, work, earlier, earlier_effect);
    }
    fault(Error::race,
          "race: %s, which %s %s. This launch overlaps it until griddepcontrol.wait, so call "
          "cudaGridDependencySynchronize() first%s%s",
          access.c_str(), work.name.c_str(), past_tense(earlier_effect), own_end.c_str(),
          end_in(work, earlier, earlier_effect).c_str());
  }

  [[gnu::cold]] std::string describe(const Epoch& earlier, Effect earlier_effect, bool only_met) const {
    std::string author = warp_.block.author_of(earlier);
    const char* did = past_tense(earlier_effect);
    const char* remark = earlier.block == own_.block ? " with no barrier between them" : "";
    if (only_met) remark = " with only a shuffle or a vote between them, which orders no memory. Add __syncwarp()";
    return format("race: %s, which %s %s%s%s%s", access_.summarize(lane_, footprint_.of(lane_), effect_).c_str(),
                  author.c_str(), did, remark, access_.own_end(lane_, effect_).c_str(),
                  end_line(format("%s %s it", author.c_str(), did), warp_.program.location(earlier.pc)).c_str());
  }

  const Access& access_;
  const Warp& warp_;
  const Footprint& footprint_;
  History& history_;
  const Effect effect_;
  const Epoch own_;
  const History::Strength strength_;
  int lane_;  // whose turn it is
  int shift_;
  Stamp stamp_;
  Stamp settled_;  // all below it are ordered before every lane
  Verdict verdicts_[verdicts_kept];
};

// For an access that has been checked already. A write takes the place of all that came before it.
template <class IsWorthKeeping>
void leave_stamp(Span span, bool writes, Stamp own, IsWorthKeeping is_worth_keeping) {
  History& history = span.region->history;
  history.fit(span.offset() | span.bytes, span.region->size);
  size_t first = span.offset() >> history.shift();
  size_t end = first + (span.bytes >> history.shift());
  Stamp* latest = history.stamps_to_fill(History::plain, writes ? History::write : History::read);
  for (int strength = 0; writes && strength < History::strength_count; ++strength) {
    for (int slot = 0; slot < History::slot_count; ++slot) {
      Stamp* stamps = history.stamps(strength, slot);
      if (stamps && stamps != latest) std::fill(stamps + first, stamps + end, 0);
    }
  }
  for (size_t granule = first; granule < end; ++granule) {
    if (!writes && latest[granule] && is_worth_keeping(history.epoch(latest[granule]))) {
      history.stamps_to_fill(History::plain, History::other_read)[granule] = latest[granule];
    }
    latest[granule] = own;
  }
}

}  // namespace

void record_read(const Access& access, const Footprint& footprint) {
  Check(access, footprint, Effect::read).record_read();
}

void record_write(const Access& access, const Footprint& footprint, const char* values) {
  Check(access, footprint, values ? Effect::write : Effect::update).record_write(values);
}

void require_order(const Access& access, const Footprint& footprint, Effect effect) {
  bool reads = effect == Effect::read;
  // When a cp.async lands, we know whether it has written the same as another.
  int first = access.manner() == Manner::copying && !reads ? History::read : History::write;
  Check(access, footprint, effect).require_slots(first, reads ? History::write : History::other_read, [](Stamp) {
    return true;
  });
}

void require_earlier_grids(const Access& access, const Footprint& footprint) {
  const std::vector<Work>& overlapped = access.warp().launch.concurrent.overlapped;
  if (overlapped.empty()) return;
  auto is_overlapped = [&](Stamp stamp) { return work_at(overlapped, footprint.region->history.epoch(stamp).tick); };
  Check(access, footprint, Effect::write).require_slots(History::write, History::other_read, is_overlapped);
}

void record_transfer(Span span, bool writes, const std::string& name, const std::vector<Work>& on_other_streams) {
  if (!span.region || span.region->read_only || !span.bytes) return;
  History& history = span.region->history;
  history.fit(span.offset() | span.bytes, span.region->size);
  int last = writes ? History::other_read : History::write;
  for (int slot = 0; slot <= last && !on_other_streams.empty(); ++slot) {
    for (int strength = 0; strength < History::strength_count; ++strength) {
      const Stamp* stamps = history.stamps(strength, slot);
      for (size_t done = 0; stamps && done < span.bytes; done += size_t(1) << history.shift()) {
        Epoch earlier = history.epoch(stamps[(span.offset() + done) >> history.shift()]);
        const Work* work = work_at(on_other_streams, earlier.tick);
        if (!work) continue;
        std::string access = format("%s %s %zu bytes at offset %zu of %s", name.c_str(), writes ? "writes" : "reads",
                                    span.bytes, span.offset(), span.region->name.c_str());
        report_streams(access, "", *work, earlier, effect_in(slot));
      }
    }
  }
  Epoch own = {};
  own.tick = now;
  leave_stamp(span, writes, history.add(own), [&](const Epoch& read) { return work_at(on_other_streams, read.tick); });
}

void record_epoch(const std::vector<Span>& spans, Effect effect, const Block& block, int actor, Pc pc) {
  if (!options.check_races) return;
  Epoch own = {now, uint64_t(actor), 0, false, false, block.id, pc};
  const Region* region = nullptr;
  Stamp stamp = 0;
  for (Span span : spans) {
    if (std::exchange(region, span.region) != span.region) stamp = span.region->history.add(own);
    leave_stamp(span, effect != Effect::read, stamp, [&](const Epoch& read) { return read.actor != own.actor; });
  }
}

}  // namespace kp::emulator
