// BUG 1: The bound on the weights adds the chunk's size where it should multiply, so few channels get no weights and
// many read past them.
#include "../common.cuh"
#include "op.h"

constexpr int CHUNK = 64, MOST_TAPS = 4;

__global__ void kernel(const scalar_t* x, const float* weight, scalar_t* out, int64_t seqlen, int64_t dim, int width) {
  __shared__ float taps[CHUNK][MOST_TAPS];
  const int64_t chunks = pieces(dim, CHUNK), chunk = blockIdx.x % chunks, channel = chunk * CHUNK + threadIdx.x;
  const bool has_weights = (BUG ? chunk + CHUNK + threadIdx.x : channel) < dim;
  if (threadIdx.y < width) taps[threadIdx.x][threadIdx.y] = has_weights ? weight[channel * width + threadIdx.y] : 0;
  __syncthreads();
  if (channel >= dim) return;
  const int64_t start = blockIdx.x / chunks * seqlen * dim + channel;
  for (int64_t step = threadIdx.y; step < seqlen; step += blockDim.y) {
    double sum = 0;
    for (int back = 0; back < width && back <= step; ++back)
      sum += double(taps[threadIdx.x][width - 1 - back]) * float(x[start + (step - back) * dim]);
    out[start + step * dim] = __double2half(sum);
  }
}

void Kernels::short_conv(kp::Tensor<const scalar_t> x, kp::Tensor<const float> weight, kp::Tensor<scalar_t> out,
                         cudaStream_t stream) {
  kernel<<<x.size(0) * pieces(x.size(2), CHUNK), dim3(CHUNK, MOST_TAPS), 0, stream>>>(
      x.data(), weight.data(), out.data(), x.size(1), x.size(2), weight.size(1));
}
