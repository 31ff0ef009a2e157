// Two accesses race if one writes, they are not both strong, and neither is ordered after the other.
#pragma once

#include "access.h"

namespace kp::emulator {

// These check an access against the history of its bytes, and add it, one lane after another.
void record_read(const Access& access, const Footprint& footprint);
// Threads that store the same value don't race. `values` starts with the first lane's. An atomic has none.
void record_write(const Access& access, const Footprint& footprint, const char* values);

// For background work: when it starts, and when it lands.
void require_order(const Access& access, const Footprint& footprint, Effect effect);
// For a bulk store, which may land after a griddepcontrol.wait that it started before.
void require_earlier_grids(const Access& access, const Footprint& footprint);
void record_epoch(const std::vector<Span>& spans, Effect effect, const Block& block, int actor, Pc pc);

}  // namespace kp::emulator
