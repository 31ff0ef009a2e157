// BUG 1: The reciprocal of the smallest scale is taken as 1 and not 2^127, so a group of tiny values becomes zeros.
#include <cuda_fp8.h>

#include "../common.cuh"
#include "op.h"

constexpr int BIAS = 127;
constexpr double LARGEST_CODE = 448;

__global__ void kernel(const float* x, __nv_fp8_e4m3* codes, uint8_t* scales) {
  const int64_t i = int64_t(blockIdx.x) * 32 + threadIdx.x;
  const double value = x[i], largest = across_block(isfinite(value) ? fabs(value) : 0, Larger());
  int exponent = -BIAS;
  if (largest > 0) {
    const double fraction = frexp(largest / LARGEST_CODE, &exponent);
    exponent = max(exponent - (fraction == 0.5), -BIAS);
  }
  const double reciprocal = BUG && exponent == -BIAS ? 1 : ldexp(1.0, -exponent);
  codes[i] = __nv_fp8_e4m3(isfinite(value) ? float(value * reciprocal) : NAN);
  if (threadIdx.x == 0) scales[blockIdx.x] = exponent + BIAS;
}

void Kernels::mx_quantize(kp::Tensor<const float> x, kp::Tensor<__nv_fp8_e4m3> codes, kp::Tensor<uint8_t> scales,
                          cudaStream_t stream) {
  kernel<<<scales.numel(), 32, 0, stream>>>(x.data(), codes.data(), scales.data());
}
