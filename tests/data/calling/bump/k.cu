#include "op.h"

__global__ void kernel(float* y, const float* x) { y[blockIdx.x] += x[gridDim.x - 1 - blockIdx.x]; }

void Kernels::bump(kp::Tensor<float> y, kp::Tensor<const float> x, cudaStream_t stream) {
  kernel<<<y.numel(), 1, 0, stream>>>(y.data(), x.data());
}
