// Each mode but the first has one bug.
#include "op.h"

enum Mode { right, racing, overrunning, unwritten, shuffling, unordered, harmless, untested };

__global__ void twice(const float* x, float* out, int n, int mode) {
  __shared__ float tile[65];
  int t = threadIdx.x, i = blockIdx.x * 64 + t;
  tile[t ^ 1] = i < n + (mode == overrunning) ? x[i] : 0;  // the write
  if (mode == shuffling) {
    i = __shfl_sync(~0u, i, t);
  } else if (mode != racing) {
    __syncthreads();
  }
  float value = mode == racing ? tile[t ^ 33] : tile[t ^ 1] + (mode == shuffling ? 0 * tile[t] : 0);  // the read
  if (mode == unwritten) value += tile[64];
  if (mode == harmless && tile[64] == 1) value = 0;
  if (i < n) out[i] = 2 * value;
}

__global__ void never_launched() {}

void Kernels::act(kp::Tensor<const float> x, int64_t mode, kp::Tensor<float> out, cudaStream_t stream) {
  KP_CHECK(mode >= 0, "no such mode");
  if (mode == untested) never_launched<<<1, 1, 0, stream>>>();
  twice<<<(x.numel() + 63) / 64, 64, 0, mode == unordered ? nullptr : stream>>>(x.data(), out.data(), x.numel(), mode);
}
