// Normalises groups of 32 * SIZE elements.
__global__ void normalize(const __half* x, __half* out, long n) {
  const long start = (long(blockIdx.x) * blockDim.x + threadIdx.x) * SIZE;
  float items[SIZE], squares = 0;
  for (int i = 0; i < SIZE; ++i) {
    items[i] = start + i < n ? __half2float(x[start + i]) : 0;
    squares += items[i] * items[i];
  }
  const float scale = rsqrtf(warp_sum(squares) + 1e-6f);
  for (int i = 0; i < SIZE && start + i < n; ++i) out[start + i] = __float2half(items[i] * scale);
}

int launch(const __half* x, __half* out, long n, cudaStream_t stream) {
  normalize<<<blocks_for(n, 256 * SIZE), 256, 0, stream>>>(x, out, n);
  return finish_launch();
}
