// What loads, stores, atomics and fences have in common.
#pragma once

#include "../machine/access.h"
#include "../machine/ordering.h"
#include "families.h"

namespace kp::emulator {

struct Semantics {
  explicit Semantics(Statement& statement) {
    is_volatile = statement.take("volatile");
    releases = statement.choose({"release", "acq_rel", "sc"}) != none_of_them;
    is_strong = statement.choose({"relaxed", "acquire"}) != none_of_them || releases || is_volatile;
    scope = statement.take("cta") ? Scope::block : Scope::device;
    statement.ignore({"cluster", "gpu", "sys", "gl", "weak", "mmio"});
  }

  bool is_volatile;
  bool releases;
  bool is_strong;
  Scope scope;
};

// As in .v4; 1 if there is none.
inline int take_vector_length(Statement& statement) { return 1 << (statement.choose({"v2", "v4", "v8"}) + 1); }

// Tells apart what a warp sees each time around a loop.
inline uint64_t mixed(uint64_t digest, uint64_t value) {
  constexpr uint64_t golden_ratio = 0x9e3779b97f4a7c15;
  constexpr int fold = 29;  // brings the well-mixed upper bits down
  digest = (digest ^ value) * golden_ratio;
  return digest ^ digest >> fold;
}

// What an atomic or a reduction makes of the value in memory, given its operands. Null if the statement names none.
using Combine = uint64_t(const Type& type, uint64_t old, uint64_t b, uint64_t c);
Combine* take_combine(Statement& statement);
// There, an addition of float32 flushes subnormal values.
Combine* for_global_memory(Combine* combine);

}  // namespace kp::emulator
