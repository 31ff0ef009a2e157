// BUG 1: The limit on shared memory is raised only from 48 KiB of dynamic memory, so with the static part a launch just
// below that fails.
#include "../common.cuh"
#include "op.h"

constexpr int STATIC_BYTES_AT_MOST = 1024;

__global__ void kernel(const float* logits, float* out, int seqlen) {
  extern __shared__ float row[];
  const int64_t start = int64_t(blockIdx.x) * seqlen;
  double largest = -INFINITY, total = 0;
  for (int i = threadIdx.x; i < seqlen; i += blockDim.x) largest = fmax(largest, double(row[i] = logits[start + i]));
  largest = across_block(largest, Larger());
  for (int i = threadIdx.x; i < seqlen; i += blockDim.x) total += row[i] = exp(row[i] - largest);
  total = across_block(total, Add());
  for (int i = threadIdx.x; i < seqlen; i += blockDim.x) out[start + i] = row[i] / total;
}

void Kernels::decode_weights(kp::Tensor<const float> logits, kp::Tensor<float> out, cudaStream_t stream) {
  const int64_t bytes = logits.size(1) * sizeof(float);
  const int limit = device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin) - STATIC_BYTES_AT_MOST;
  KP_CHECK(bytes <= limit, "a row must fit in shared memory");
  if (!BUG) cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, limit);
  if (BUG && bytes >= 48 * 1024) cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
  kernel<<<logits.size(0), 128, bytes, stream>>>(logits.data(), out.data(), logits.size(1));
}
