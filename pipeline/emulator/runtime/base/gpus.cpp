#include "gpus.h"

#include <string.h>

namespace kp::emulator {
namespace {

// A capability that is newer than the table has the limits of the one before it.
Gpu find_gpu(int sm, const char* name) {
  Gpu found = gpus[0];
  for (const Gpu& gpu : gpus) {
    if (gpu.sm <= sm && strcmp(gpu.name, name) == 0) found = gpu;
  }
  found.sm = sm;
  return found;
}

thread_local Imitation current = {find_gpu(80, ""), nullptr};

}  // namespace

void imitate(int sm, const char* name, bool* told_apart) { current = {find_gpu(sm, name), told_apart}; }
const Imitation& imitation() { return current; }

}  // namespace kp::emulator
