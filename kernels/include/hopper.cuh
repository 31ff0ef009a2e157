// A warpgroup's tensor-core instructions, which exist only on 9.0a.
#pragma once

#include <cuda_bf16.h>

#include "common.cuh"
#include "tma.cuh"

namespace hopper {

using namespace tma;

// Four warps, of which the first has an index divisible by 4, multiply WGMMA_M x WGMMA_K by WGMMA_K x WGMMA_N together.
constexpr int WARPGROUP = 4 * WARP;
constexpr int WGMMA_M = 64, WGMMA_N = 128, WGMMA_K = 16;

// Each warp has WARP_ROWS rows of the sums. These are cut into squares of SQUARE x SQUARE, and a lane holds a PAIR of
// neighbours from each.
constexpr int WARP_ROWS = WGMMA_M / (WARPGROUP / WARP), SQUARE = 8, PAIR = 2;
constexpr int SQUARES_DOWN = WARP_ROWS / SQUARE, SQUARES_ACROSS = WGMMA_N / SQUARE;

struct FragmentSums {
  float pairs[SQUARES_ACROSS][SQUARES_DOWN][PAIR];
};

// Where this thread's first pair lies among its warpgroup's sums.
__device__ __forceinline__ int pair_row() {
  const int warp = threadIdx.x % WARPGROUP / WARP;
  const int lane = threadIdx.x % WARP;
  return warp * WARP_ROWS + lane / (SQUARE / PAIR);
}
__device__ __forceinline__ int pair_col() { return threadIdx.x % (SQUARE / PAIR) * PAIR; }

// Tells wgmma where to find an operand in a swizzled tile whose rows run along k. `corner` is its address as if there
// were no swizzle, in a row that is a multiple of SWIZZLE_ROWS. See "Matrix Descriptor Format" in the PTX ISA.
__device__ __forceinline__ uint64_t describe_operand(const void* corner) {
  constexpr int UNIT = 16;  // the fields count in this many bytes
  constexpr uint32_t ADDRESS_MASK = 0x3FFFF;
  constexpr int LEADING_SHIFT = 16, STRIDE_SHIFT = 32, MODE_SHIFT = 62;
  constexpr uint64_t LEADING = 1;                     // from one chunk of a row to the next
  constexpr uint64_t STRIDE = SWIZZLE_PERIOD / UNIT;  // from one group of rows to the next
  constexpr uint64_t MODE_SWIZZLE_128 = 1;
  const uint64_t start = (shared_address(corner) & ADDRESS_MASK) / UNIT;
  return start | LEADING << LEADING_SHIFT | STRIDE << STRIDE_SHIFT | MODE_SWIZZLE_128 << MODE_SHIFT;
}

// Macros, since the text of an asm statement must be a literal, and each register needs an operand of its own.
// After the descriptors come: add to the sums; a times 1; b times 1; a's rows run along k; so do b's.
#define HOPPER_STRIP(J) \
  "+f"(sums.pairs[J][0][0]), "+f"(sums.pairs[J][0][1]), "+f"(sums.pairs[J][1][0]), "+f"(sums.pairs[J][1][1])
#define HOPPER_SUMS                                                                                           \
  HOPPER_STRIP(0), HOPPER_STRIP(1), HOPPER_STRIP(2), HOPPER_STRIP(3), HOPPER_STRIP(4), HOPPER_STRIP(5),       \
      HOPPER_STRIP(6), HOPPER_STRIP(7), HOPPER_STRIP(8), HOPPER_STRIP(9), HOPPER_STRIP(10), HOPPER_STRIP(11), \
      HOPPER_STRIP(12), HOPPER_STRIP(13), HOPPER_STRIP(14), HOPPER_STRIP(15)
#define HOPPER_WGMMA(TYPE)                                                                         \
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32." TYPE "." TYPE                        \
               " "                                                                                 \
               "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "           \
               "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "  \
               "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "  \
               "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, " \
               "%64, %65, 1, 1, 1, 0, 0;"                                                          \
               : HOPPER_SUMS                                                                       \
               : "l"(describe_operand(a)), "l"(describe_operand(b))                                \
               : "memory")

// Starts sums += a @ b.T, from shared memory. Until it has been waited for, nothing may write a or b, and only another
// of these may touch the sums. The whole warpgroup must call this and the functions below.
template <class T>
__device__ __forceinline__ void multiply_add_async(FragmentSums& sums, const T* a, const T* b) {
  if constexpr (std::is_same_v<T, __half>) {
    HOPPER_WGMMA("f16");
  } else {
    static_assert(std::is_same_v<T, __nv_bfloat16>);
    HOPPER_WGMMA("bf16");
  }
}

// The compiler takes a product to be done when its asm statement is. This emits nothing, but claims to change the sums,
// so that no use of them is moved across the fence or the wait beside it.
template <int COUNT>
__device__ __forceinline__ void pin(FragmentSums (&fragments)[COUNT]) {
#pragma unroll
  for (FragmentSums& sums : fragments) asm volatile("" : HOPPER_SUMS : : "memory");
}

#undef HOPPER_WGMMA
#undef HOPPER_SUMS
#undef HOPPER_STRIP

// Orders ordinary uses of the sums, such as zeroing them, before the products that follow.
template <int COUNT>
__device__ __forceinline__ void begin_products(FragmentSums (&sums)[COUNT]) {
  pin(sums);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

// Makes a group of the products started since the last group.
__device__ __forceinline__ void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for all but this warp's newest PENDING groups.
template <int PENDING, int COUNT>
__device__ __forceinline__ void wait_for_products(FragmentSums (&sums)[COUNT]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" : : "n"(PENDING) : "memory");
  pin(sums);
}

}  // namespace hopper
