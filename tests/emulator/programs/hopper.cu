// Right uses of Hopper's copies and clusters. CUTLASS's product is the oracle for wgmma.
#include <cooperative_groups.h>
#include <cuda.h>
#include <cuda_pipeline_primitives.h>

#include "cases.h"
#include "hopper.h"

constexpr int threads = 64;

__global__ void double_in_bulk(const int* in, int* out, int rounds) {
  __shared__ __align__(16) int tile[threads];
  __shared__ uint64_t full;
  if (threadIdx.x == 0) init(full, 1);
  asm volatile("griddepcontrol.wait;");
  for (int round = 0; round < rounds; ++round) {
    if (threadIdx.x == 0) {
      arrive_expecting(full, sizeof tile);
      load_in_bulk(tile, in + round * threads, sizeof tile, full);
    }
    __syncthreads();
    wait(full, round % 2);
    tile[threadIdx.x] *= 2;
    proxy_fence();
    __syncthreads();
    if (threadIdx.x == 0) {
      store_in_bulk(out + round * threads, tile, sizeof tile);
      wait_for_stores();
    }
  }
  asm volatile("griddepcontrol.launch_dependents;");
}

CASE(bulk_copies) {
  constexpr int rounds = 3;
  OnDevice<int> in(counting(rounds * threads)), out(rounds * threads);
  double_in_bulk<<<1, threads>>>(in, out, rounds);
  return out.holds([](int i) { return 2 * i; });
}

// Each case gets `in` into `tile`, and stores that in bulk with a proxy fence in some right place.
#define STORES(name)                                        \
  __device__ void name(const int* in, int* tile, int* out); \
  __global__ void name##_kernel(const int* in, int* out) {  \
    __shared__ __align__(16) int tile[threads];             \
    name(in, tile, out);                                    \
    wait_for_stores();                                      \
  }                                                         \
  CASE(name) {                                              \
    OnDevice<int> in(counting(threads)), out(threads);      \
    name##_kernel<<<1, threads>>>(in, out);                 \
    return out.holds([](int i) { return i; });              \
  }                                                         \
  __device__ void name(const int* in, int* tile, int* out)

constexpr int tile_bytes = threads * sizeof(int);

// As ThunderKittens does.
STORES(fence_of_the_starter_alone) {
  tile[threadIdx.x] = in[threadIdx.x];
  __syncthreads();
  if (threadIdx.x) return;
  proxy_fence();
  store_in_bulk(out, tile, tile_bytes);
}

STORES(fence_of_several_starters) {
  tile[threadIdx.x] = in[threadIdx.x];
  __syncthreads();
  if (threadIdx.x >= 4) return;
  proxy_fence();
  store_in_bulk(out + threadIdx.x * threads / 4, tile + threadIdx.x * threads / 4, tile_bytes / 4);
}

STORES(fences_on_both_sides) {
  tile[threadIdx.x] = in[threadIdx.x];
  proxy_fence();
  __syncthreads();
  proxy_fence();
  if (threadIdx.x == 0) store_in_bulk(out, tile, tile_bytes);
}

STORES(fence_within_each_warp) {
  tile[threadIdx.x] = in[threadIdx.x];
  proxy_fence();
  __syncwarp();
  if (threadIdx.x % 32 == 0) store_in_bulk(out + threadIdx.x, tile + threadIdx.x, tile_bytes / 2);
}

STORES(fence_before_an_mbarrier) {
  __shared__ uint64_t full;
  if (threadIdx.x == 0) init(full, threads);
  __syncthreads();
  tile[threadIdx.x] = in[threadIdx.x];
  proxy_fence();
  arrive_expecting(full, 0);
  if (threadIdx.x) return;
  wait(full, 0);
  store_in_bulk(out, tile, tile_bytes);
}

// As CUTLASS does before a wgmma.
STORES(no_fence_after_cp_async) {
  __pipeline_memcpy_async(tile + threadIdx.x, in + threadIdx.x, sizeof(int));
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
  if (threadIdx.x == 0) store_in_bulk(out, tile, tile_bytes);
}

// The lanes of one cp.async read 0, 4, 8, 12 or all 16 of their bytes.
__global__ void copy_with_zeros(const int4* in, int4* out) {
  __shared__ int4 tile[threads];
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2; cp.async.wait_all;"
               :
               : "r"(shared(tile + threadIdx.x)), "l"(in + threadIdx.x), "r"(threadIdx.x % 5 * 4)
               : "memory");
  out[threadIdx.x] = tile[threadIdx.x];
}

CASE(partial_copies) {
  OnDevice<int> in(counting(4 * threads)), out(4 * threads);
  copy_with_zeros<<<1, threads>>>(reinterpret_cast<int4*>(in.data()), reinterpret_cast<int4*>(out.data()));
  return out.holds([](int i) { return i % 4 < i / 4 % 5 ? i : 0; });
}

constexpr int rows = 10, columns = 40, box_rows = 16, first_row = -2, first_column = 12;

__global__ void load_box(const __grid_constant__ CUtensorMap map, int* out, int count) {
  __shared__ __align__(1024) int box[box_rows * 32];
  __shared__ uint64_t full;
  init(full, 1);
  arrive_expecting(full, count * sizeof(int));
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
               :
               : "r"(shared(box)), "l"(&map), "r"(first_column), "r"(first_row), "r"(shared(&full))
               : "memory");
  wait(full, 0);
  for (int i = 0; i < count; ++i) out[i] = box[i];
}

// `patterns` say which chunk of 16 bytes lies at each place in a line of 128, as the PTX manual's figures do.
bool loads_box(CUtensorMapSwizzle swizzle, int box_columns, std::vector<std::string> patterns) {
  OnDevice<int> in(counting(rows * columns)), out(box_rows * box_columns);
  CUtensorMap map;
  cuuint64_t sizes[] = {columns, rows}, strides[] = {columns * sizeof(int)};
  cuuint32_t box[] = {cuuint32_t(box_columns), box_rows}, steps[] = {1, 1};
  CUresult error = cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_INT32, 2, in, sizes, strides, box, steps,
                                          CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_NONE,
                                          CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (error) return false;
  // As CUTLASS does to every small tensor's map, for the sake of some drivers.
  constexpr uint64_t cleared_bit = 1 << 21;
  reinterpret_cast<uint64_t*>(&map)[1] &= ~cleared_bit;
  load_box<<<1, 1>>>(map, out, box_rows * box_columns);
  return out.holds([&](int i) {
    int line = i / 32;
    int chunk = patterns[line % patterns.size()][i % 32 / 4] - '0';
    int unswizzled = line * 32 + chunk * 4 + i % 4;
    int row = first_row + unswizzled / box_columns;
    int column = first_column + unswizzled % box_columns;
    bool is_inside = row >= 0 && row < rows && column < columns;
    return is_inside ? row * columns + column : 0;
  });
}

CASE(box) { return loads_box(CU_TENSOR_MAP_SWIZZLE_NONE, 32, {"01234567"}); }
CASE(box_swizzled_by_32) { return loads_box(CU_TENSOR_MAP_SWIZZLE_32B, 8, {"01234567", "10325476"}); }
CASE(box_swizzled_by_64) {
  return loads_box(CU_TENSOR_MAP_SWIZZLE_64B, 16, {"01234567", "10325476", "23016745", "32107654"});
}
CASE(box_swizzled_by_128) {
  return loads_box(CU_TENSOR_MAP_SWIZZLE_128B, 32,
                   {"01234567", "10325476", "23016745", "32107654", "45670123", "54761032", "67452301", "76543210"});
}

constexpr int cluster_size = 3;

__global__ void __cluster_dims__(cluster_size) pass_around(int* out) {
  __shared__ int mine[threads];
  auto cluster = cooperative_groups::this_cluster();
  int next = (cluster.block_rank() + 1) % cluster_size;
  mine[threadIdx.x] = blockIdx.x;
  cluster.sync();
  atomicAdd(cluster.map_shared_rank(mine, next), 100);
  cluster.sync();
  if (threadIdx.x == 0) out[blockIdx.x] = *cluster.map_shared_rank(mine, next);
  cluster.sync();
}

CASE(distributed_shared_memory) {
  OnDevice<int> out(2 * cluster_size);
  pass_around<<<2 * cluster_size, threads>>>(out);
  return out.holds([](int i) { return i - i % cluster_size + (i + 1) % cluster_size + 100 * threads; });
}
