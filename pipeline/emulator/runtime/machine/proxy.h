// Bulk copies and tensor cores read shared memory through the async proxy. They see what threads have written only if
// a fence.proxy.async is ordered between the two. It may be the writer's, or that of the thread which starts the read.
#pragma once

#include "access.h"

namespace kp::emulator {

void fence_async_proxy(Warp& warp, Lanes lanes);
// `starters` are all the lanes that run the instruction which reads.
void require_proxy_fence(const Access& access, int lane, Lanes starters, Span span);

}  // namespace kp::emulator
