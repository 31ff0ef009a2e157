// Two accesses race if one writes, they are not both strong, and neither is ordered after the other.
#pragma once

#include "access.h"

namespace kp::emulator {

// These check an access against the history of its bytes, and add it.
void record_read(const Access& access, int lane, Span span);
// Threads that store the same `value` don't race. An atomic has none.
void record_write(const Access& access, int lane, Span span, const char* value);

// For background work: when it starts, and when it lands.
void require_order(const Access& access, int lane, Span span, Effect effect);
// For a bulk store, which may land after a griddepcontrol.wait that it started before.
void require_earlier_grids(const Access& access, int lane, Span span);
void record_epoch(Span span, Effect effect, const Block& block, int actor, Pc pc);

}  // namespace kp::emulator
