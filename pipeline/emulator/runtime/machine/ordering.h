// What orders memory: barriers, mbarriers, and fences paired through atomics. Shuffles and votes don't.
//
// Every strong read acquires. CUDA's own examples have no fence on the reader's side, and GPUs need none.
#pragma once

#include "warp.h"

namespace kp::emulator {

enum class Scope { block, device };

// What lanes have learnt from others. With `shown`, their own accesses so far too.
View known(const Warp& warp, Lanes lanes);
View shown(const Warp& warp, Lanes lanes);
void learn(Warp& warp, Lanes lanes, const View& view);
// All that an actor has done so far.
View work_of(const Block& block, int actor);
// All that an engine was given by these lanes before `tick`.
View finished_work(const Warp& warp, Lanes lanes, Engine engine, Tick tick);
// What a relaxed arrival at a barrier passes on, which is what fences have made visible. The init of an mbarrier
// passes too, since CUTLASS has some that no fence follows.
View fenced(const Warp& warp, Lanes lanes);

void synchronize_lanes(Warp& warp, Lanes lanes);
void fence(Warp& warp, Lanes lanes, Scope scope);
// For strong accesses to `location`.
void release_at(Warp& warp, int lane, const char* location);
void acquire_from(Warp& warp, int lane, const char* location);
bool has_released(const Launch& launch, const char* location);

// griddepcontrol.wait, which also holds for every thread that is ordered after one that has run it.
View after_earlier_grids(const Launch& launch);
bool follows_earlier_grids(const Warp& warp, int lane);

// Lanes that have met at a shuffle are likely to be ordered on a GPU, so a race between them is only a hazard.
void note_meeting(Warp& warp);
Tick last_met(const Warp& warp, int lane, int other);

}  // namespace kp::emulator
