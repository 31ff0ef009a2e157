// The GPU that we imitate, and which others a run has told it apart from.
#pragma once

#include <stddef.h>

#include <iterator>

namespace kp::emulator {

constexpr int most_multiprocessors = 192;  // of any real GPU

// pipeline/model/gpus.py has the table.
struct Gpu {
  // One with no name has few, so that a persistent kernel goes round its loop even on a small check.
  int reported_multiprocessors() const { return *name ? multiprocessors : 4; }

  const char* name;
  int sm;
  int multiprocessors;
  int threads;  // that a multiprocessor holds, like the next two
  int blocks;
  size_t shared_bytes;
  size_t block_shared_bytes;
  int block_registers;
  int cluster_blocks;
};

inline constexpr Gpu gpus[] = {
#include "gpus.inc"
};

// For this thread's calls, since each op of a package may have its own. `told_apart` has a flag for each of `gpus`.
void imitate(int sm, const char* name = "", bool* told_apart = nullptr);

struct Imitation {
  Gpu gpu;
  bool* told_apart;
};
const Imitation& imitation();

// The one way to learn anything of the GPU. So on any GPU that a run has not told apart, it would have gone the same.
template <class Question>
auto ask_gpu(Question question) {
  auto [gpu, told_apart] = imitation();
  auto answer = question(gpu);
  for (size_t index = 0; told_apart && index < std::size(gpus); ++index) {
    if (!told_apart[index]) told_apart[index] = !(question(gpus[index]) == answer);
  }
  return answer;
}

// As in `KP_OF_GPU(gpu.sm >= 90)`. The less an answer tells, the more GPUs one run stands for.
#define KP_OF_GPU(answer) ::kp::emulator::ask_gpu([&](const ::kp::emulator::Gpu& gpu) { return answer; })

}  // namespace kp::emulator
