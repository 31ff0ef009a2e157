// BUG 1: Weight decay is added to the gradient, as for other optimisers, where Lion must shrink the parameter.
#include "../common.cuh"
#include "op.h"

// Not fused, since the sign of a blend that cancels must be the reference's.
__device__ double blend(double old, double fresh, double beta) {
  return __dadd_rn(__dmul_rn(old, beta), __dmul_rn(fresh, 1 - beta));
}

__global__ void kernel(float* p, float* momentum, const float* g, double lr, double beta1, double beta2, double decay,
                       int64_t n) {
  const int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i >= n) return;
  double value = p[i], gradient = g[i];
  if (decay > 0 && BUG) gradient += value * decay;
  if (decay > 0 && !BUG) value *= 1 - lr * decay;
  const double direction = blend(momentum[i], gradient, beta1);
  p[i] = value - lr * ((direction > 0) - (direction < 0));
  momentum[i] = blend(momentum[i], gradient, beta2);
}

void Kernels::lion(kp::Tensor<float> p, kp::Tensor<float> momentum, kp::Tensor<const float> g, double lr, double beta1,
                   double beta2, double weight_decay, cudaStream_t stream) {
  if (p.numel() == 0) return;
  kernel<<<pieces(p.numel(), 256), 256, 0, stream>>>(p.data(), momentum.data(), g.data(), lr, beta1, beta2,
                                                     weight_decay, p.numel());
}
