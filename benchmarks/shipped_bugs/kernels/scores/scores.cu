// BUG 1: Tiles are sized for two blocks to a multiprocessor, so on sm_86, which also runs this code, none fits a head
// of 256.
#include "../common.cuh"
#include "op.h"

constexpr int QUERIES = 16, KEYS_PER_FRAGMENT = 128, MOST_FRAGMENTS = 2;

__global__ void kernel(const scalar_t* q, const scalar_t* k, float* out, int64_t queries, int64_t keys, int dim,
                       int tile_keys) {
  extern __shared__ scalar_t q_tile[];
  scalar_t* k_tile = q_tile + QUERIES * dim;
  const int64_t first = int64_t(blockIdx.x) * QUERIES;
  const int rows = min(queries - first, int64_t(QUERIES));
  for (int i = threadIdx.x; i < rows * dim; i += blockDim.x) q_tile[i] = q[first * dim + i];
  for (int64_t start = 0; start < keys; start += tile_keys) {
    const int cols = min(keys - start, int64_t(tile_keys));
    for (int i = threadIdx.x; i < cols * dim; i += blockDim.x) k_tile[i] = k[start * dim + i];
    __syncthreads();
    for (int i = threadIdx.x; i < rows * cols; i += blockDim.x) {
      const int row = i / cols, col = i % cols;
      double sum = 0;
      for (int d = 0; d < dim; ++d) sum += double(float(q_tile[row * dim + d])) * float(k_tile[col * dim + d]);
      out[(first + row) * keys + start + col] = sum;
    }
    __syncthreads();
  }
}

void Kernels::scores(kp::Tensor<const scalar_t> q, kp::Tensor<const scalar_t> k, kp::Tensor<float> out,
                     cudaStream_t stream) {
  const int dim = q.size(1), row_bytes = dim * sizeof(scalar_t);
  const int available = device_attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor);
  const int resident = BUG || available > 256 * row_bytes ? 2 : 1;
  const int fragments = std::min((available / resident / row_bytes - QUERIES) / KEYS_PER_FRAGMENT, MOST_FRAGMENTS);
  KP_CHECK(fragments > 0, "internal error: no kernel has ", fragments, " fragments");
  const int tile_keys = fragments * KEYS_PER_FRAGMENT;
  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                       device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin));
  kernel<<<pieces(q.size(0), QUERIES), 128, (QUERIES + tile_keys) * row_bytes, stream>>>(
      q.data(), k.data(), out.data(), q.size(0), k.size(0), dim, tile_keys);
}
