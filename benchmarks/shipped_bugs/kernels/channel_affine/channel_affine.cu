// BUG 1: A fixed number of blocks is shared among the images, so a large batch gets none each and the host divides by
// zero.
#include "../common.cuh"
#include "op.h"

__global__ void kernel(const float* x, const float* gamma, const float* beta, float* out, int64_t hw, int64_t c,
                       int64_t pixels_per_block) {
  const int64_t first = blockIdx.y * pixels_per_block, last = min(first + pixels_per_block, hw);
  const int64_t image = blockIdx.x * hw * c;
  for (int64_t i = first * c + threadIdx.x; i < last * c; i += blockDim.x)
    out[image + i] = double(x[image + i]) * gamma[i % c] + beta[i % c];
}

void Kernels::channel_affine(kp::Tensor<const float> x, kp::Tensor<const float> gamma, kp::Tensor<const float> beta,
                             kp::Tensor<float> out, cudaStream_t stream) {
  const int64_t n = x.size(0), hw = x.size(1), c = x.size(2);
  int64_t blocks_per_image = (c >= 1280 ? 128 : c >= 640 ? 256 : 512) / n;
  if (!BUG) blocks_per_image = std::max<int64_t>(blocks_per_image, 1);
  const int64_t pixels_per_block = pieces(hw, std::min(blocks_per_image, pieces(hw, n)));
  kernel<<<dim3(n, pieces(hw, pixels_per_block)), 160, 0, stream>>>(x.data(), gamma.data(), beta.data(), out.data(), hw,
                                                                    c, pixels_per_block);
}
