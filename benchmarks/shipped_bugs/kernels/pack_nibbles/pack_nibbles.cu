// BUG 1: A thread does not clear its byte between pairs, so in blocks of 1,024 or more every second byte keeps the bits
// of the one before.
#include "../common.cuh"
#include "op.h"

__device__ int nibble(double value, double largest) {
  const double ratio = value / largest;
  return isnan(ratio) ? 8 : int(rint(ratio * 7)) + 8;
}

template <int ITEMS>
__global__ void __launch_bounds__(1024) kernel(const float* x, uint8_t* codes, float* absmax, int64_t n) {
  const int64_t first = (int64_t(blockIdx.x) * blockDim.x + threadIdx.x) * ITEMS;
  double values[ITEMS], largest = 0;
  for (int i = 0; i < ITEMS; ++i) {
    values[i] = first + i < n ? x[first + i] : 0;
    largest = fmax(largest, fabs(values[i]));
  }
  largest = across_block(largest, Larger());
  if (threadIdx.x == 0) absmax[blockIdx.x] = largest;
  uint8_t byte = 0;
  for (int i = 0; i < ITEMS && first + i < n; i += 2) {
    if (!BUG) byte = 0;
    byte |= nibble(values[i], largest) << 4 | nibble(values[i + 1], largest);
    codes[(first + i) / 2] = byte;
  }
}

void Kernels::pack_nibbles(kp::Tensor<const float> x, int64_t blocksize, kp::Tensor<uint8_t> codes,
                           kp::Tensor<float> absmax, cudaStream_t stream) {
  const int items = blocksize >= 1024 ? 4 : 2;
  (items == 4 ? kernel<4> : kernel<2>)<<<absmax.numel(), blocksize / items, 0, stream>>>(x.data(), codes.data(),
                                                                                         absmax.data(), x.numel());
}
