// BUG 1: The token after the accepted ones is drawn from the first step's probabilities, and not from its own step's.
#include "../common.cuh"
#include "op.h"

__global__ void kernel(const float* draft, const int* tokens, const float* uniform, const float* target, int* out,
                       int64_t batch, int64_t steps, int64_t vocab) {
  const int64_t row = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (row >= batch) return;
  draft += row * steps * vocab, target += row * (steps + 1) * vocab;
  tokens += row * steps, uniform += row * (steps + 1), out += row * (steps + 1);

  int64_t step = 0;
  for (; step < steps; ++step) {
    const int token = tokens[step];
    if (token < 0 || token >= vocab) break;
    if (!(double(uniform[step]) * draft[step * vocab + token] < target[step * vocab + token])) break;
    out[step] = token;
  }

  const int64_t start = BUG ? 0 : step * vocab;
  auto excess = [&](int64_t i) { return fmax(double(target[start + i]) - (step < steps ? draft[start + i] : 0), 0.0); };
  double total = 0, running = 0;
  for (int64_t i = 0; i < vocab; ++i) total += excess(i);
  const double threshold = uniform[min(step + 1, steps)] * total;
  int64_t drawn = 0;
  while (drawn < vocab - 1 && !((running += excess(drawn)) > threshold)) ++drawn;
  out[step] = drawn;
  while (++step <= steps) out[step] = -1;
}

void Kernels::accept_draft(kp::Tensor<const float> draft, kp::Tensor<const int32_t> tokens,
                           kp::Tensor<const float> uniform, kp::Tensor<const float> target, kp::Tensor<int32_t> out,
                           cudaStream_t stream) {
  KP_CHECK(draft.size(2) > 0, "the vocabulary is empty");
  kernel<<<pieces(out.size(0), 32), 32, 0, stream>>>(draft.data(), tokens.data(), uniform.data(), target.data(),
                                                     out.data(), out.size(0), draft.size(1), draft.size(2));
}
