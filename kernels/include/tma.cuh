// Barriers in shared memory, and tile copies by the Tensor Memory Accelerator (TMA). They exist from 9.0 on.
#pragma once

#include <cuda.h>  // for its types only, so nothing links to the driver
#include <cudaTypedefs.h>
#include <cuda_fp16.h>
#include <stdint.h>

#include <stdexcept>
#include <type_traits>

namespace tma {

__device__ __forceinline__ uint32_t shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// An mbarrier. A phase ends when all its arrivals, and all the bytes that they announced, have come. The next phase
// then starts by itself.
struct Barrier {
  uint64_t state;

  __device__ __forceinline__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" : : "r"(shared_address(this)), "r"(arrivals) : "memory");
  }

  __device__ __forceinline__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" : : "r"(shared_address(this)) : "memory");
  }

  __device__ __forceinline__ void arrive_and_expect(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :
                 : "r"(shared_address(this)), "r"(bytes)
                 : "memory");
  }

  // Waits for the end of a phase, counted from 0. The barrier knows only odd from even, so this must be its current
  // phase or the one before.
  __device__ __forceinline__ void wait(int phase) {
    const int parity = phase % 2;
    uint32_t ended;
    do {
      asm volatile(
          "{\n"
          ".reg .pred ended;\n"
          "mbarrier.try_wait.parity.shared::cta.b64 ended, [%1], %2;\n"
          "selp.u32 %0, 1, 0, ended;\n"
          "}"
          : "=r"(ended)
          : "r"(shared_address(this)), "r"(parity)
          : "memory");
    } while (!ended);
  }
};

// TMA reaches shared memory by a path of its own, the async proxy, which __syncthreads alone doesn't order. This lets
// it see the barriers that this thread has initialised.
__device__ __forceinline__ void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// TMA needs each row of a matrix in global memory to start at a multiple of this many bytes.
constexpr int TMA_ALIGNMENT = 16;

// The 128-byte swizzle shuffles the 16-byte chunks of each row of a tile, so that a column spreads over all the banks.
// TMA and wgmma both take the shuffle from the address, and it repeats every 8 rows. A tile must start where it does.
constexpr int SWIZZLE_ROW_BYTES = 128, SWIZZLE_ROWS = 8;
constexpr int SWIZZLE_PERIOD = SWIZZLE_ROWS * SWIZZLE_ROW_BYTES;

// Starts copying the tile at (row, col) of the map's matrix. All its bytes count towards `barrier`, even the zeros that
// stand for what lies past the edges.
__device__ __forceinline__ void copy_tile_async(void* tile, const CUtensorMap& map, int row, int col,
                                                Barrier& barrier) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
               :
               : "r"(shared_address(tile)), "l"(&map), "r"(col), "r"(row), "r"(shared_address(&barrier))
               : "memory");
}

// Asks the runtime for the driver's function, so that the library still loads on a machine with no driver.
inline PFN_cuTensorMapEncodeTiled_v12000 find_map_encoder() {
  constexpr unsigned CUDA_12_0 = 12000;  // the version whose signature we call
  void* function = nullptr;
  cudaDriverEntryPointQueryResult found;
  const cudaError_t error =
      cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, CUDA_12_0, cudaEnableDefault, &found);
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
  if (found != cudaDriverEntryPointSuccess) throw std::runtime_error("the driver has no cuTensorMapEncodeTiled");
  return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
}

// Describes `matrix` to TMA, for copies of tile_rows x SWIZZLE_ROW_BYTES into swizzled tiles.
template <class Matrix>
CUtensorMap make_map(Matrix matrix, int tile_rows) {
  using T = std::decay_t<decltype(*matrix.data())>;
  const auto encode = find_map_encoder();
  constexpr int RANK = 2;
  constexpr auto TYPE = std::is_same_v<T, __half> ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16 : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
  constexpr auto FILL_WITH_ZEROS = CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;
  const cuuint64_t rows = matrix.size(0), cols = matrix.size(1);
  // TMA lists the innermost dimension first, and takes no stride for it.
  const cuuint64_t sizes[RANK] = {cols, rows};
  const cuuint64_t byte_strides[RANK - 1] = {cols * sizeof(T)};
  const cuuint32_t tile_sizes[RANK] = {SWIZZLE_ROW_BYTES / sizeof(T), cuuint32_t(tile_rows)};
  const cuuint32_t every_element[RANK] = {1, 1};
  CUtensorMap map;
  const CUresult result = encode(&map, TYPE, RANK, const_cast<T*>(matrix.data()), sizes, byte_strides, tile_sizes,
                                 every_element, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                 CU_TENSOR_MAP_L2_PROMOTION_L2_128B, FILL_WITH_ZEROS);
  if (result != CUDA_SUCCESS) throw std::runtime_error("the driver refused to make a tensor map");
  return map;
}

}  // namespace tma
