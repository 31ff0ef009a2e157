// Tensor memory, and the tensor-core instructions that sum into it (tcgen05). They exist only on 10.0 and its family.
#pragma once

#include <cuda_bf16.h>

#include "common.cuh"
#include "tma.cuh"

namespace blackwell {

using namespace tma;

// One thread starts a product of PRODUCT_M x PRODUCT_K by PRODUCT_K x N, whose row r is summed in lane r of tensor
// memory.
constexpr int PRODUCT_M = 128, PRODUCT_K = 16;

// A place in tensor memory, which has 128 lanes of 512 columns of 32 bits.
struct TensorAddress {
  uint32_t bits;

  __device__ __forceinline__ TensorAddress at(int lane, int column) const {
    constexpr int LANE_SHIFT = 16;
    return {bits + (lane << LANE_SHIFT) + column};
  }
};

// A whole warp calls this, with a power of two. `result` is in shared memory.
__device__ __forceinline__ void allocate(TensorAddress& result, int columns) {
  asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], %1;"
               :
               : "r"(shared_address(&result)), "r"(columns)
               : "memory");
  asm volatile("tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;");
}

// A whole warp must call this before the block exits.
__device__ __forceinline__ void deallocate(TensorAddress start, int columns) {
  asm volatile("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, %1;" : : "r"(start.bits), "r"(columns) : "memory");
}

// Barriers alone don't order tcgen05's work. The first goes before telling another thread, the second after being told.
__device__ __forceinline__ void fence_before_sync() { asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory"); }
__device__ __forceinline__ void fence_after_sync() { asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory"); }

// Where to find an operand in a swizzled tile whose rows run along k. `corner` is its address as if there were no
// swizzle. See "Shared memory descriptor" in the PTX ISA.
__device__ __forceinline__ uint64_t describe_operand(const void* corner) {
  constexpr int UNIT = 16;  // the fields count in this many bytes
  constexpr uint32_t ADDRESS_MASK = 0x3FFFF;
  constexpr int STRIDE_SHIFT = 32, VERSION_SHIFT = 46, MODE_SHIFT = 61;
  constexpr uint64_t STRIDE = SWIZZLE_PERIOD / UNIT;  // from one group of rows to the next
  constexpr uint64_t VERSION = 1, MODE_SWIZZLE_128 = 2;
  const uint64_t start = (shared_address(corner) & ADDRESS_MASK) / UNIT;
  return start | STRIDE << STRIDE_SHIFT | VERSION << VERSION_SHIFT | MODE_SWIZZLE_128 << MODE_SHIFT;
}

// The types and the shape. See "Instruction descriptor" in the PTX ISA.
template <class T, int N>
__device__ __forceinline__ uint32_t describe_product() {
  constexpr int SUMS_SHIFT = 4, A_SHIFT = 7, B_SHIFT = 10, N_SHIFT = 17, M_SHIFT = 24;
  constexpr int N_UNIT = 8, M_UNIT = 16;
  constexpr uint32_t FLOAT32 = 1, FACTORS = std::is_same_v<T, __nv_bfloat16>;
  return FLOAT32 << SUMS_SHIFT | FACTORS << A_SHIFT | FACTORS << B_SHIFT | N / N_UNIT << N_SHIFT |
         PRODUCT_M / M_UNIT << M_SHIFT;
}

// Starts sums = a @ b.T, or += if it `accumulates`. Products run in the order in which one thread starts them.
template <int N, class T>
__device__ __forceinline__ void multiply_async(TensorAddress sums, const T* a, const T* b, bool accumulates) {
  asm volatile(
      "{\n"
      ".reg .pred accumulates;\n"
      "setp.ne.b32 accumulates, %4, 0;\n"
      "tcgen05.mma.cta_group::1.kind::f16 [%0], %1, %2, %3, accumulates;\n"
      "}"
      :
      : "r"(sums.bits), "l"(describe_operand(a)), "l"(describe_operand(b)), "r"(describe_product<T, N>()),
        "r"(int(accumulates))
      : "memory");
}

// The barrier gets one arrival once all the products that this thread has started are done.
__device__ __forceinline__ void commit(Barrier& barrier) {
  asm volatile("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];"
               :
               : "r"(shared_address(&barrier))
               : "memory");
}

constexpr int LOADED_COLUMNS = 8;

// Gives each thread of a warp some columns of one lane. A warp reaches only the 32 lanes from 32 * (its index % 4).
__device__ __forceinline__ void load_sums(float (&sums)[LOADED_COLUMNS], TensorAddress start) {
  // As one statement, so that the compiler can't use the registers before the wait.
  asm volatile(
      "tcgen05.ld.sync.aligned.32x32b.x8.b32 {%0, %1, %2, %3, %4, %5, %6, %7}, [%8];\n"
      "tcgen05.wait::ld.sync.aligned;"
      : "=f"(sums[0]), "=f"(sums[1]), "=f"(sums[2]), "=f"(sums[3]), "=f"(sums[4]), "=f"(sums[5]), "=f"(sums[6]),
        "=f"(sums[7])
      : "r"(start.bits)
      : "memory");
}

}  // namespace blackwell
