// BUG 1: The host decides whether the scheduler needs a counter before it has set the splits, so the kernel gets a null
// one.
#include "../common.cuh"
#include "op.h"

struct Params {
  const float* x;
  float* out;
  int64_t rows, cols;
  bool causal;
  int splits;
  unsigned* counter;
};

// Causal rows differ in length, so with DYNAMIC a block takes the next row that is free.
template <bool DYNAMIC>
__global__ void kernel(Params p) {
  for (int64_t row = blockIdx.x; row < p.rows;) {
    const int64_t length = p.causal ? min(row + 1, p.cols) : p.cols;
    double sum = 0;
    for (int64_t col = threadIdx.x; col < length; col += blockDim.x) sum += p.x[row * p.cols + col];
    sum = across_block(sum, Add());
    if (threadIdx.x == 0) p.out[row] = sum;
    if (DYNAMIC) row = __shfl_sync(~0u, threadIdx.x == 0 ? atomicAdd(p.counter, 1) : 0, 0);
    row += gridDim.x;
  }
}

void Kernels::row_totals(kp::Tensor<const float> x, bool causal, kp::Tensor<float> out, cudaStream_t stream) {
  Params p = {x.data(), out.data(), x.size(0), x.size(1), causal};
  const int splits = p.cols >= 4096 ? 4 : 1;
  if (!BUG) p.splits = splits;
  if (p.causal && p.splits == 1) {
    KP_CHECK(cudaMallocAsync(&p.counter, sizeof(unsigned), stream) == cudaSuccess, "out of memory");
    cudaMemsetAsync(p.counter, 0, sizeof(unsigned), stream);
  }
  p.splits = splits;
  const unsigned blocks = std::min<int64_t>(p.rows, device_attribute(cudaDevAttrMultiProcessorCount));
  (p.causal && p.splits == 1 ? kernel<true> : kernel<false>)<<<blocks, 32 * p.splits, 0, stream>>>(p);
  if (p.counter) cudaFreeAsync(p.counter, stream);
}
