// BUG 1: The host multiplies the count of elements by the count of levels in an int, which overflows long before either
// does.
#include <cmath>

#include "../common.cuh"
#include "op.h"

__global__ void kernel(const float* x, const float* dy, double scale, int low, int high, double factor, float* out,
                       int64_t n) {
  double sum = 0;
  for (int64_t i = threadIdx.x; i < n; i += blockDim.x) {
    const double exact = x[i] / scale, level = rint(exact);
    sum += (level > high ? high : level < low ? low : level - exact) * dy[i];
  }
  sum = across_block(sum, Add());
  if (threadIdx.x == 0) *out = sum * factor;
}

void Kernels::scale_gradient(kp::Tensor<const float> x, kp::Tensor<const float> dy, double scale, int64_t clip_min,
                             int64_t clip_max, kp::Tensor<float> out, cudaStream_t stream) {
  KP_CHECK(-(1 << 30) < clip_min && clip_min < clip_max && clip_max < 1 << 30, "the range is empty or too wide");
  const int n = x.numel(), steps = clip_max - clip_min;
  const double factor = n ? 1 / std::sqrt(BUG ? double(n * steps) : double(n) * steps) : 0;
  kernel<<<1, 256, 0, stream>>>(x.data(), dy.data(), scale, clip_min, clip_max, factor, out.data(), n);
}
