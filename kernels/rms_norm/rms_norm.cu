// One block for each row, with sums in float whatever the dtype.
#include "common.cuh"

#include "op.h"

template <int N>
__global__ void __launch_bounds__(THREADS)
    rms_norm_kernel(const scalar_t* __restrict__ x, const weight_t* __restrict__ weight, float eps,
                    scalar_t* __restrict__ out, int64_t rows, int64_t cols) {
  using Items = Pack<scalar_t, N>;
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    float squares = 0;
    for (int64_t col = threadIdx.x * N; col < cols; col += THREADS * N) {
      const Items pack = Items::load(x + row * cols + col);
#pragma unroll
      for (int i = 0; i < N; ++i) squares += float(pack.items[i]) * float(pack.items[i]);
    }
    const float scale = rsqrtf(block_reduce<THREADS>(squares, Sum()) / cols + eps);

    for (int64_t col = threadIdx.x * N; col < cols; col += THREADS * N) {
      Items pack = Items::load(x + row * cols + col);
      Pack<weight_t, N> gains = {};
      if (weight) gains = Pack<weight_t, N>::load(weight + col);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        pack.items[i] = scalar_t(float(pack.items[i]) * scale * (weight ? float(gains.items[i]) : 1.0f));
      }
      pack.store(out + row * cols + col);
    }
  }
}

void Kernels::rms_norm(kp::Tensor<const scalar_t> x, kp::Tensor<const weight_t> weight, double eps,
                       kp::Tensor<scalar_t> out, cudaStream_t stream) {
  KP_CHECK(eps >= 0, "eps must not be negative");
  using Wide = Pack<scalar_t, VECTOR>;
  const int64_t cols = x.size(-1), rows = x.numel() / cols;
  const bool wide = cols % VECTOR == 0 && Wide::is_aligned(x.data()) && Wide::is_aligned(out.data()) &&
                    Pack<weight_t, VECTOR>::is_aligned(weight.data());
  const auto kernel = wide ? rms_norm_kernel<VECTOR> : rms_norm_kernel<1>;
  kernel<<<grid_size(rows), THREADS, 0, stream>>>(x.data(), weight.data(), float(eps), out.data(), rows, cols);
}
