// A masked softmax and its largest score. It is right, until `bug` names some values to get wrong.
#include <string>

#include "op.h"

struct Bugs {
  bool keeps_top, starts_at_zero, takes_last, divides_by_nothing, multiplies_by_mask, starts_outside;
};

__global__ void kernel(const float* x, const bool* keep, float* out, int* best, int cols, Bugs bugs) {
  int64_t row = int64_t(blockIdx.x) * cols;
  auto score = [&](int i) { return keep[row + i] ? x[row + i] : -INFINITY; };
  float top = -INFINITY, total = 0;
  int where = bugs.starts_outside && isnan(x[row]) ? cols : 0;
  for (int i = 0; i < cols; ++i) {
    bool is_later_tie = bugs.takes_last && score(i) == top && top != -INFINITY;
    if (score(i) > top || is_later_tie) top = score(i), where = i;
  }
  bool is_empty = top == -INFINITY;
  if (bugs.starts_at_zero) top = fmaxf(top, 0);
  if (bugs.keeps_top || is_empty) top = 0;
  auto weight = [&](int i) { return expf(score(i) - top) + (bugs.multiplies_by_mask ? 0 * x[row + i] : 0); };
  for (int i = 0; i < cols; ++i) total += weight(i);
  if (is_empty && !bugs.divides_by_nothing) total = 1;
  for (int i = 0; i < cols; ++i) out[row + i] = weight(i) / total;
  best[blockIdx.x] = where;
}

void Kernels::scores(kp::Tensor<const float> x, kp::Tensor<const bool> keep, const char* name, kp::Tensor<float> out,
                     kp::Tensor<int> best, cudaStream_t stream) {
  const std::string bug = name;
  Bugs bugs = {bug == "no maximum",  bug == "maximum from zero", bug == "last of ties",
               bug == "empty rows", bug == "mask multiplied",   bug == "index outside"};
  kernel<<<x.size(0), 1, 0, stream>>>(x.data(), keep.data(), out.data(), best.data(), x.size(1), bugs);
}
