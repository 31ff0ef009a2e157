// Squares an n x n matrix, with every inner loop unrolled.
constexpr int MICRO = 8, TILE = 16 * MICRO, DEPTH = 8 + SIZE;

__global__ void __launch_bounds__(256) square(const __half* x, __half* out, long n) {
  __shared__ float left[DEPTH][TILE], right[DEPTH][TILE];
  const int tx = threadIdx.x % 16, ty = threadIdx.x / 16;
  float sums[MICRO][MICRO] = {};
  for (long start = 0; start < n; start += DEPTH) {
    for (int i = threadIdx.x; i < DEPTH * TILE; i += 256) {
      const long k = start + i / TILE, row = blockIdx.y * TILE + i % TILE, col = blockIdx.x * TILE + i % TILE;
      left[i / TILE][i % TILE] = k < n && row < n ? __half2float(x[row * n + k]) : 0;
      right[i / TILE][i % TILE] = k < n && col < n ? __half2float(x[k * n + col]) : 0;
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < DEPTH; ++k)
#pragma unroll
      for (int i = 0; i < MICRO; ++i)
#pragma unroll
        for (int j = 0; j < MICRO; ++j) sums[i][j] += left[k][ty + 16 * i] * right[k][tx + 16 * j];
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < MICRO; ++i)
#pragma unroll
    for (int j = 0; j < MICRO; ++j) {
      const long row = blockIdx.y * TILE + ty + 16 * i, col = blockIdx.x * TILE + tx + 16 * j;
      if (row < n && col < n) out[row * n + col] = __float2half(sums[i][j]);
    }
}

int launch(const __half* x, __half* out, long n, cudaStream_t stream) {
  square<<<dim3(blocks_for(n, TILE), blocks_for(n, TILE)), 256, 0, stream>>>(x, out, n);
  return finish_launch();
}
