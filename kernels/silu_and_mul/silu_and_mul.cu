// gate = silu(gate) * up, the activation of a gated MLP, in one pass over memory.
#include "common.cuh"
#include "device.h"

#include "op.h"

__device__ __forceinline__ scalar_t activate(scalar_t gate, scalar_t up) {
  const float g = float(gate);
  return scalar_t(g / (1 + expf(-g)) * float(up));
}

// Whole packs of N, then the few elements that are left.
template <int N>
__global__ void __launch_bounds__(THREADS) silu_and_mul_kernel(scalar_t* gate, const scalar_t* up, int64_t n) {
  using Items = Pack<scalar_t, N>;
  const int64_t thread = int64_t(blockIdx.x) * THREADS + threadIdx.x, packed = n / N * N;
  for (int64_t at = thread * N; at < packed; at += int64_t(gridDim.x) * THREADS * N) {
    Items gates = Items::load(gate + at);
    const Items ups = Items::load(up + at);
#pragma unroll
    for (int i = 0; i < N; ++i) gates.items[i] = activate(gates.items[i], ups.items[i]);
    gates.store(gate + at);
  }
  if (const int64_t at = packed + thread; at < n) gate[at] = activate(gate[at], up[at]);
}

void Kernels::silu_and_mul(kp::Tensor<scalar_t> gate, kp::Tensor<const scalar_t> up, cudaStream_t stream) {
  constexpr int N = BYTES / sizeof(scalar_t);
  const bool wide = Pack<scalar_t, N>::is_aligned(gate.data()) && Pack<scalar_t, N>::is_aligned(up.data());
  const int64_t needed = ceil_div(gate.numel(), THREADS * (wide ? N : 1));
  const int64_t resident = multiprocessor_count() * BLOCKS_PER_SM;
  const auto kernel = wide ? silu_and_mul_kernel<N> : silu_and_mul_kernel<1>;
  kernel<<<grid_size(needed < resident ? needed : resident), THREADS, 0, stream>>>(gate.data(), up.data(),
                                                                                   gate.numel());
}
