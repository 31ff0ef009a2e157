// The PTX that the programs for Blackwell share.
#pragma once

#include "hopper.h"

// The whole block calls these two.
__device__ inline uint32_t allocate(int columns) {
  __shared__ uint32_t start;
  if (threadIdx.x < 32) {
    asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], %1;"
                 :
                 : "r"(shared(&start)), "r"(columns)
                 : "memory");
  }
  __syncthreads();
  return start;
}

__device__ inline void deallocate(uint32_t start, int columns) {
  __syncthreads();
  if (threadIdx.x < 32)
    asm volatile("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, %1;" ::"r"(start), "r"(columns));
}

__device__ inline void wait_for_tensor_loads() { asm volatile("tcgen05.wait::ld.sync.aligned;" ::: "memory"); }
__device__ inline void wait_for_tensor_stores() { asm volatile("tcgen05.wait::st.sync.aligned;" ::: "memory"); }

// The address of the first lane that this warp may use.
__device__ inline uint32_t own_lanes(uint32_t address) { return address + (threadIdx.x / 32 % 4 * 32 << 16); }

__device__ inline void store_word(uint32_t address, uint32_t word) {
  asm volatile("tcgen05.st.sync.aligned.32x32b.x1.b32 [%0], {%1};" ::"r"(address), "r"(word));
}

__device__ inline uint32_t start_loading(uint32_t address) {
  uint32_t word;
  asm volatile("tcgen05.ld.sync.aligned.32x32b.x1.b32 {%0}, [%1];" : "=r"(word) : "r"(address));
  return word;
}

__device__ inline uint32_t load_word(uint32_t address) {
  uint32_t word = start_loading(address);
  asm volatile("tcgen05.wait::ld.sync.aligned;" : "+r"(word) : : "memory");
  return word;
}

// With no swizzle, a tile is squares of 8 rows and 16 bytes. Those of one row of squares follow each other.
__device__ inline uint64_t describe(const void* tile) {
  return shared(tile) % (1 << 18) / 16 | 8ull << 16 | 16ull << 32 | 1ull << 46;
}

// Of int8 into int32, with m = 128, n = 8 and k = 32.
constexpr uint32_t int8_product = 2 << 4 | 1 << 7 | 1 << 10 | 8 / 8 << 17 | 128 / 16 << 24;

__device__ inline void multiply(uint32_t sums, const void* a, const void* b, uint32_t request = int8_product) {
  asm volatile("tcgen05.mma.cta_group::1.kind::i8 [%0], %1, %2, %3, 0;"
               :
               : "r"(sums), "l"(describe(a)), "l"(describe(b)), "r"(request)
               : "memory");
}

__device__ inline void commit(uint64_t& barrier) {
  asm volatile("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];"
               :
               : "r"(shared(&barrier))
               : "memory");
}
