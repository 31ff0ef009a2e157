// Turns each tile around in shared memory, so that both the reads and the writes are coalesced.
#include "common.cuh"

#include "op.h"

__global__ void __launch_bounds__(TILE* ROWS) transpose_kernel(kp::Tensor<const scalar_t> x, scalar_t* __restrict__ out) {
  // PAD counts banks, which are four bytes wide.
  __shared__ scalar_t tile[TILE][TILE + PAD * 4 / sizeof(scalar_t)];
  const int64_t rows = x.size(0), cols = x.size(1), across = ceil_div(cols, TILE);
  const int64_t top = blockIdx.x / across * TILE, left = blockIdx.x % across * TILE;

  for (int i = threadIdx.y; i < TILE; i += ROWS) {
    const int64_t row = top + i, col = left + threadIdx.x;
    if (row < rows && col < cols) tile[i][threadIdx.x] = x.data()[row * x.stride(0) + col];
  }
  __syncthreads();
  for (int i = threadIdx.y; i < TILE; i += ROWS) {
    const int64_t row = top + threadIdx.x, col = left + i;
    if (row < rows && col < cols) out[col * rows + row] = tile[threadIdx.x][i];
  }
}

void Kernels::transpose(kp::Tensor<const scalar_t> x, kp::Tensor<scalar_t> out, cudaStream_t stream) {
  const int64_t tiles = ceil_div(x.size(0), TILE) * ceil_div(x.size(1), TILE);
  KP_CHECK(tiles == grid_size(tiles), "x has too many tiles for one grid");
  transpose_kernel<<<grid_size(tiles), dim3(TILE, ROWS), 0, stream>>>(x, out.data());
}
