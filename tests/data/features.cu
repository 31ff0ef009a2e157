// Each mode doubles the 128 elements of x in another way.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <vector>

#include "op.h"

#define LAUNCH(kernel, ...) kernel<<<1, 128, 0, stream>>>(__VA_ARGS__)
#define TID threadIdx.x

template <class T, int FACTOR>
static __global__ void __launch_bounds__(128, 1) templated(const T* __restrict__ x, T* out) {
  out += TID;
  *out = FACTOR * __ldg(x + TID);
}

template <class T>
struct Pair {
  T a, b;
};

__global__ void shared_memory(const float* x, float* out) {
  __shared__ __align__(16) float first[128], second[2][64];
  static __shared__ Pair<float> pairs[128];
  extern __shared__ unsigned char raw[];
  volatile float* dynamic = reinterpret_cast<float*>(raw) + 20000;
  first[127 - TID] = second[TID % 2][TID / 2] = dynamic[TID ^ 33] = x[TID];
  pairs[TID] = {0, 1};
  __syncthreads();
  auto read = [=](int i) { return first[127 - i] * pairs[0].b; };
  out[TID] = read(TID) + (second[TID % 2][TID / 2] + dynamic[TID ^ 33]) / 2;
}

__global__ void three_d(const float* x, float* out) {
  int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  int i = block * 16 + (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  out[i] = 2 * x[i];
}

__global__ void warps(const float* x, float* out) {
  __shared__ float swap[128];
  const unsigned lane = TID % warpSize;
  float value = __shfl_sync(~0u, __shfl_xor_sync(~0u, x[TID], 5), lane ^ 5);
  bool right = __shfl_up_sync(~0u, lane, 2, 8) == (lane % 8 < 2 ? lane : lane - 2);
  right &= __shfl_down_sync(~0u, lane, 30) == (lane < 2 ? lane + 30 : lane);
  right &= __ballot_sync(~0u, lane % 2) == 0xaaaaaaaa && __any_sync(~0u, lane == 7) && !__all_sync(~0u, lane);
  right &= __match_any_sync(~0u, lane / 16) == 0xffffu << (lane & 16) && __reduce_add_sync(~0u, lane) == 496;
  if (lane < 4) right &= __activemask() == 15 && __popc(__ballot_sync(15, true)) == 4;
  swap[TID ^ 1] = value;
  __syncwarp();
  right &= __syncthreads_count(TID < 9) == 9;
  out[TID] = right ? value + swap[TID ^ 1] : -1;
}

__global__ void atomics(const float* x, float* out, unsigned* flags) {
  __shared__ int most, seen;
  if (TID == 0) most = 0;
  __syncthreads();
  atomicMax(&most, TID);
  seen = 1;  // every thread stores the same value
  atomicAdd(&out[TID], x[TID]);
  atomicCAS(flags, 0, 7);
  __syncthreads();
  if (most != 127 || !seen || atomicOr(flags, 0) != 7) __trap();
}

__global__ void vectors(const float4* x, float2* out) {
  if (TID >= 32) return;
  __syncthreads();  // threads that have returned don't count
  float4 v = x[TID];
  out[2 * TID] = make_float2(2 * v.x, 2 * v.y);
  out[2 * TID + 1] = {2 * v.z, 2 * v.w};
}

__global__ void halves(const float* x, float* out) {
  __half2 h = __hfma2(__floats2half2_rn(1, 2), __float2half2_rn(2), __half2half2(hexp(__float2half(0))));
  __nv_bfloat16 b = __hmul(hsqrt(__float2bfloat16(4)), __float2bfloat16(1)) + __nv_bfloat16(0.0f);
  __half moved = __shfl_xor_sync(~0u, __high2half(h) - __low2half(h), 1);
  out[TID] = x[TID] * float(moved) * __bfloat162float(b) / 2;
}

__device__ __noinline__ float fast(float v) {
  return __fmaf_rn(v, __expf(__logf(2.0f)), 0) * rsqrtf(4) * __fdividef(4, 2) * __saturatef(max(3.0f, __sinf(v)));
}
__global__ void intrinsics(const float* x, float* out) {
#if __CUDA_ARCH__ >= 800
  out[TID] = __int_as_float(__float_as_int(fast(x[TID]))) * min(__float2int_rn(0.7f), __ffs(__brev(1u << 30)));
#endif
}

__constant__ float factor[2];
__global__ void with_constant(const float* x, float* out) { out[TID] = factor[1] * x[TID]; }

void Kernels::features(kp::Tensor<const float> x_view, int64_t mode, kp::Tensor<float> out_view, cudaStream_t stream) {
  const float* x = x_view.data();
  float *out = out_view.data(), *scratch;
  cudaMallocAsync(&scratch, 128 * sizeof(float), stream);
  switch (mode) {
    case 0:
      templated<float, 2><<<1, std::min<int>(128, 1 << 9), 0, stream>>>(x, out);
      break;
    case 1:
      cudaFuncSetAttribute(shared_memory, cudaFuncAttributeMaxDynamicSharedMemorySize, 90000);
      shared_memory<<<1, 128, 90000, stream>>>(x, out);
      break;
    case 2:
      cudaStream_t side;
      cudaStreamCreate(&side);
      cudaStreamSynchronize(stream);
      three_d<<<dim3{2, 2, 2}, dim3(4, 2, 2), 0, side>>>(x, out);
      cudaStreamSynchronize(side);
      cudaStreamDestroy(side);
      break;
    case 3:
      LAUNCH(warps, x, out);
      break;
    case 4:
      cudaMemsetAsync(out, 0, 128 * sizeof(float), stream);
      cudaMemsetAsync(scratch, 0, sizeof(unsigned), stream);
      atomics<<<2, 128, 0, stream>>>(x, out, reinterpret_cast<unsigned*>(scratch));
      break;
    case 5:
      LAUNCH(vectors, reinterpret_cast<const float4*>(x), reinterpret_cast<float2*>(out));
      break;
    case 6:
      LAUNCH(halves, x, out);
      break;
    case 7:
      LAUNCH(intrinsics, x, out);
      break;
    case 8:
      cudaMemcpyToSymbolAsync(factor, std::vector<float>{0, -1}.data(), 8, 0, cudaMemcpyHostToDevice, stream);
      LAUNCH(with_constant, x, scratch);
      LAUNCH((templated<float, -2>), scratch, out);
  }
  cudaFreeAsync(scratch, stream);
}
