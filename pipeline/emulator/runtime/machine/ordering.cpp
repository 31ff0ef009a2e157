#include "ordering.h"

#include <algorithm>

#include "launch.h"

namespace kp::emulator {
namespace {

// In a vector clock, this block stands for all the work that a programmatic launch overlaps.
constexpr uint32_t earlier_grids = ~1u;

}  // namespace

View known(const Warp& warp, Lanes lanes) {
  View all;
  if (!warp.has_views) return all;
  const View* previous = nullptr;
  for (int lane : each(lanes)) {
    const View& view = warp.views[lane];
    if (!previous || !view.is(*previous)) all.add(view);
    previous = &view;
  }
  return all;
}

View shown(const Warp& warp, Lanes lanes) {
  if (!options.check_races) return {};
  uint32_t block = warp.block.id;
  View view = known(warp, lanes);
  view.seen.add({{block, every_actor, all_lanes, warp.block.synchronized_at},
                 {block, warp.index, lanes, ++now},
                 {block, warp.index, all_lanes, warp.synchronized_at}});
  return view;
}

View work_of(const Block& block, int actor) {
  if (!options.check_races) return {};
  return {{{block.id, actor, all_lanes, ++now}}};
}

View finished_work(const Warp& warp, Lanes lanes, Engine engine, Tick tick) {
  if (!options.check_races) return {};
  return {{{warp.block.id | engine_bit, actor_of(engine, warp.index), lanes, tick}}};
}

View fenced(const Warp& warp, Lanes lanes) {
  View view = shown(warp, lanes);
  view.seen = view.seen.marked(init_only_bit);
  view.seen.add(view.fenced_for_device);
  return view;
}

void learn(Warp& warp, Lanes lanes, const View& view) {
  if (view.is(View())) return;
  warp.has_views = true;
  // Lanes mostly know the same, and then they share the result.
  View before;
  View after = view;
  for (int lane : each(lanes)) {
    View& own = warp.views[lane];
    if (!own.is(before)) {
      before = after = own;
      after.add(view);
    }
    if (!own.is(after)) own = after;
  }
}

void synchronize_lanes(Warp& warp, Lanes lanes) {
  if (lanes == warp.live) {
    warp.synchronized_at = ++now;
    learn(warp, lanes, known(warp, lanes));
  } else {
    learn(warp, lanes, shown(warp, lanes));
  }
}

void fence(Warp& warp, Lanes lanes, Scope scope) {
  View fenced;
  VectorClock& published = scope == Scope::device ? fenced.fenced_for_device : fenced.fenced_for_block;
  published = shown(warp, lanes).seen;
  learn(warp, lanes, fenced);
}

void release_at(Warp& warp, int lane, const char* location) {
  const View& view = warp.views[lane];
  if (view.fenced_for_device.empty() && view.fenced_for_block.empty()) return;
  Release& release = warp.launch.releases[location];
  release.for_device.add(view.fenced_for_device);
  if (std::exchange(release.block, warp.block.id) != warp.block.id) release.for_block = {};
  release.for_block.add(view.fenced_for_block);
}

void acquire_from(Warp& warp, int lane, const char* location) {
  auto found = warp.launch.releases.find(location);
  if (found == warp.launch.releases.end()) return;
  const Release& release = found->second;
  View view;
  view.seen = view.fenced_for_device = release.for_device;
  if (release.block == warp.block.id) {
    view.fenced_for_block = release.for_block;
    view.seen.add(release.for_block);
  }
  learn(warp, only(lane), view);
}

bool has_released(const Launch& launch, const char* location) { return launch.releases.count(location); }

View after_earlier_grids(const Launch& launch) {
  if (!options.check_races || !launch.concurrent.is_programmatic()) return {};
  return {{{earlier_grids, every_actor, all_lanes, launch.started_at}}};
}

bool follows_earlier_grids(const Warp& warp, int lane) {
  Epoch any = {};
  any.block = earlier_grids;
  return warp.views[lane].seen.covers(any);
}

void note_meeting(Warp& warp) {
  if (!options.check_races || !warp.is_last_of_meeting) return;
  // Cooperative groups have one lane acquire for its whole warp, and then shuffle.
  learn(warp, warp.partners, known(warp, warp.partners));
  ++now;
  if (warp.partners == warp.live) {
    warp.all_met_at = now;
    return;
  }
  // What any of these lanes has met, all have now.
  Tick met[warp_size] = {};
  for (int lane : each(warp.partners)) {
    for (int other = 0; other < warp_size; ++other) met[other] = std::max(met[other], warp.met_at[lane][other]);
  }
  for (int lane : each(warp.partners)) met[lane] = now;
  for (int lane : each(warp.partners)) std::copy_n(met, warp_size, warp.met_at[lane]);
}

Tick last_met(const Warp& warp, int lane, int other) { return std::max(warp.all_met_at, warp.met_at[lane][other]); }

}  // namespace kp::emulator
