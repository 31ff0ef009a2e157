#pragma once

#include <stdint.h>

constexpr int WARP = 32;

__host__ __device__ constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// A grid of `blocks`, or the largest there is. Kernels step by the grid's size to cover the rest.
inline unsigned grid_size(int64_t blocks) { return unsigned(blocks < INT32_MAX ? blocks : INT32_MAX); }

// N neighbouring elements, aligned so that one instruction loads or stores them.
template <class T, int N>
struct alignas(sizeof(T) * N) Pack {
  T items[N];

  static bool is_aligned(const T* pointer) { return reinterpret_cast<uintptr_t>(pointer) % sizeof(Pack) == 0; }
  __device__ static Pack load(const T* pointer) { return *reinterpret_cast<const Pack*>(pointer); }
  __device__ void store(T* pointer) const { *reinterpret_cast<Pack*>(pointer) = *this; }
};

struct Sum {
  __device__ float operator()(float a, float b) const { return a + b; }
};

struct Max {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

// Combines one value from each of a block's THREADS threads, and gives all of them the result.
template <int THREADS, class Combine>
__device__ float block_reduce(float value, Combine combine) {
  static_assert(THREADS % WARP == 0);
#pragma unroll
  for (int offset = WARP / 2; offset > 0; offset /= 2) value = combine(value, __shfl_xor_sync(~0u, value, offset));
  if constexpr (THREADS > WARP) {
    __shared__ float partial[THREADS / WARP];
    if (threadIdx.x % WARP == 0) partial[threadIdx.x / WARP] = value;
    __syncthreads();
    value = partial[0];
#pragma unroll
    for (int warp = 1; warp < THREADS / WARP; ++warp) value = combine(value, partial[warp]);
    __syncthreads();  // the next call writes `partial` again
  }
  return value;
}
