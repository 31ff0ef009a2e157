// One block for each row. A first pass finds the maximum and the sum together, and a second writes.
#include <float.h>

#include "common.cuh"

#include "op.h"

template <int N>
__global__ void __launch_bounds__(THREADS)
    softmax_kernel(const scalar_t* __restrict__ x, scalar_t* __restrict__ out, int64_t rows, int64_t cols) {
  using Items = Pack<scalar_t, N>;
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    // Finite, so that a masked logit gives exp(-inf) = 0 and never exp(-inf + inf).
    float top = -FLT_MAX, sum = 0;
    for (int64_t col = threadIdx.x * N; col < cols; col += THREADS * N) {
      const Items pack = Items::load(x + row * cols + col);
      float new_top = top;
#pragma unroll
      for (int i = 0; i < N; ++i) new_top = fmaxf(new_top, float(pack.items[i]));
      sum *= expf(top - new_top);
#pragma unroll
      for (int i = 0; i < N; ++i) sum += expf(float(pack.items[i]) - new_top);
      top = new_top;
    }
    const float row_top = block_reduce<THREADS>(top, Max());
    const float row_sum = block_reduce<THREADS>(sum * expf(top - row_top), Sum());

    const float normalizer = take_log ? logf(row_sum) : 1 / row_sum;
    for (int64_t col = threadIdx.x * N; col < cols; col += THREADS * N) {
      Items pack = Items::load(x + row * cols + col);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const float shifted = float(pack.items[i]) - row_top;
        pack.items[i] = scalar_t(take_log ? shifted - normalizer : expf(shifted) * normalizer);
      }
      pack.store(out + row * cols + col);
    }
  }
}

void Kernels::softmax(kp::Tensor<const scalar_t> x, kp::Tensor<scalar_t> out, cudaStream_t stream) {
  using Wide = Pack<scalar_t, VECTOR>;
  const int64_t cols = x.size(-1), rows = x.numel() / cols;
  const bool wide = cols % VECTOR == 0 && Wide::is_aligned(x.data()) && Wide::is_aligned(out.data());
  const auto kernel = wide ? softmax_kernel<VECTOR> : softmax_kernel<1>;
  kernel<<<grid_size(rows), THREADS, 0, stream>>>(x.data(), out.data(), rows, cols);
}
