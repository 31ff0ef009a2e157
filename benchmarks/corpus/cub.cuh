// Scans tiles of 128 * SIZE elements. Needs <cub/block/block_scan.cuh>.
__global__ void scan(const __half* x, __half* out, long n) {
  using Scan = cub::BlockScan<float, 128>;
  __shared__ Scan::TempStorage space;
  const long start = (long(blockIdx.x) * 128 + threadIdx.x) * SIZE;
  float items[SIZE];
  for (int i = 0; i < SIZE; ++i) items[i] = start + i < n ? __half2float(x[start + i]) : 0;
  Scan(space).InclusiveSum(items, items);
  for (int i = 0; i < SIZE && start + i < n; ++i) out[start + i] = __float2half(items[i]);
}

int launch(const __half* x, __half* out, long n, cudaStream_t stream) {
  scan<<<blocks_for(n, 128 * SIZE), 128, 0, stream>>>(x, out, n);
  return finish_launch();
}
