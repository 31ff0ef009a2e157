// Each case has one bug, on the line whose comment names the case.
#include <assert.h>
#include <cooperative_groups.h>
#include <cuda.h>
#include <cuda_pipeline_primitives.h>
#include <mma.h>

#include <utility>

#include "cases.h"
#include "hopper.h"

#define BUG(name, blocks, threads)                        \
  __global__ void name(const int* in, int* out, int one); \
  CASE(name) {                                            \
    OnDevice<int> in(counting(1024)), out(1024);          \
    name<<<blocks, threads>>>(in, out, 1);                \
    return true;                                          \
  }                                                       \
  __global__ void name(const int* in, int* out, int one)

#define T threadIdx.x

BUG(copy_not_waited_for, 1, 32) {
  __shared__ int tile[64];
  __pipeline_memcpy_async(tile + T, in + T, sizeof(int));
  __pipeline_commit();
  __pipeline_memcpy_async(tile + 32 + T, in + T, sizeof(int));
  __pipeline_commit();
  __pipeline_wait_prior(1);
  out[T] = tile[T];
  out[32 + T] = tile[32 + T];  // copy_not_waited_for
}

BUG(copy_of_another_thread, 1, 64) {
  __shared__ int tile[64];
  __pipeline_memcpy_async(tile + T, in + T, sizeof(int));
  __pipeline_commit();
  __syncthreads();
  __pipeline_wait_prior(0);
  if (T >= 32) out[T] = tile[T - 32];  // copy_of_another_thread
}

BUG(bulk_load_not_waited_for, 1, 1) {
  __shared__ __align__(16) int tile[64];
  __shared__ uint64_t full;
  init(full, 1);
  arrive_expecting(full, sizeof tile);
  load_in_bulk(tile, in, sizeof tile, full);
  wait(full, 1);
  *out = tile[one];  // bulk_load_not_waited_for
}

BUG(source_of_store_overwritten, 1, 1) {
  __shared__ __align__(16) int tile[4];
  for (int& item : tile) item = one;
  proxy_fence();
  store_in_bulk(out, tile, sizeof tile);
  tile[one] = 0;  // source_of_store_overwritten
  wait_for_stores();
}

BUG(too_many_bytes_expected, 1, 1) {
  __shared__ __align__(16) int tile[64];
  __shared__ uint64_t full;
  init(full, 1);
  arrive_expecting(full, 2 * sizeof tile);
  load_in_bulk(tile, in, sizeof tile, full);
  wait(full, 0);  // too_many_bytes_expected
}

BUG(mbarrier_used_before_barrier, 1, 64) {
  __shared__ uint64_t full;
  if (T == 0) init(full, 1);
  if (T == 32) arrive_expecting(full, 0);  // mbarrier_used_before_barrier
}

__device__ void start_product(float (&sums)[4], int* tile, bool fences = true, bool fences_proxy = true) {
  constexpr uint64_t offsets = uint64_t(128 >> 4) << 16 | uint64_t(256 >> 4) << 32;
  uint64_t descriptor = shared(tile) >> 4 | offsets;
  for (int i = T; i < 512; i += 128) tile[i] = 0;
  if (fences_proxy) proxy_fence();
  __syncthreads();
  if (fences) asm volatile("wgmma.fence.sync.aligned;");
  asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %4, 1, 1, 1, 0, 0;"
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
               : "l"(descriptor));
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

BUG(operand_of_wgmma_overwritten, 1, 128) {
  __shared__ __align__(128) int tile[512];
  float sums[4] = {};
  start_product(sums, tile);
  tile[T] = one;  // operand_of_wgmma_overwritten
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
}

BUG(accumulator_not_waited_for, 1, 128) {
  __shared__ __align__(128) int tile[512];
  float sums[4] = {};
  start_product(sums, tile);
  out[T] = sums[0];  // accumulator_not_waited_for
}

BUG(wgmma_without_fence, 1, 128) {
  __shared__ __align__(128) int tile[512];
  float sums[4] = {};
  start_product(sums, tile, /*fences=*/false);  // wgmma_without_fence
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
}

BUG(wgmma_without_proxy_fence, 1, 128) {
  __shared__ __align__(128) int tile[512];
  float sums[4] = {};
  start_product(sums, tile, /*fences=*/true, /*fences_proxy=*/false);  // wgmma_without_proxy_fence
}

BUG(proxy_fence_after_barrier, 1, 64) {
  __shared__ __align__(16) int tile[64];
  tile[T] = one;  // proxy_fence_after_barrier
  __syncthreads();
  proxy_fence();
  if (T == 0) store_in_bulk(out, tile, sizeof tile);
}

BUG(proxy_fence_of_one_writer, 1, 64) {
  __shared__ __align__(16) int tile[64];
  tile[T] = one;  // proxy_fence_of_one_writer
  if (T == 0) proxy_fence();
  __syncthreads();
  if (T == 0) store_in_bulk(out, tile, sizeof tile);
}

BUG(atomic_after_proxy_fence, 1, 1) {
  __shared__ __align__(16) int tile[4];
  for (int& item : tile) item = one;
  proxy_fence();
  atomicAdd(tile + one, 1);  // atomic_after_proxy_fence
  store_in_bulk(out, tile, sizeof tile);
}

BUG(proxy_fence_for_global_memory, 1, 1) {
  __shared__ __align__(16) int tile[4];
  for (int& item : tile) item = one;
  asm volatile("fence.proxy.async.global;" ::: "memory");
  store_in_bulk(out, tile, sizeof tile);  // proxy_fence_for_global_memory
}

BUG(too_many_arrivals, 1, 3) {
  __shared__ uint64_t full;
  if (T == 0) init(full, 1);
  __syncthreads();
  arrive_expecting(full, 0);
  __syncthreads();
  wait(full, 0);  // too_many_arrivals
}

BUG(shuffle_as_barrier, 1, 32) {
  __shared__ volatile int tile[32];
  tile[T] = in[T];
  int value = __shfl_xor_sync(~0u, one, 1);
  out[T] = value + tile[T ^ 1];  // shuffle_as_barrier
}

BUG(volatile_as_barrier, 1, 32) {
  __shared__ volatile int tile[32];
  tile[T] = in[T];
  out[T] = tile[T ^ 1];  // volatile_as_barrier
}

BUG(fence_for_one_block, 2, 1) {
  out[1 + blockIdx.x] = one;
  __threadfence_block();
  if (atomicAdd(out, 1) == 1) out[3] = out[1];  // fence_for_one_block
}

BUG(last_index_taken_for_last_block, 3, 1) {
  atomicAdd(out, one);
  if (blockIdx.x == 2) out[1] = out[0];  // last_index_taken_for_last_block
}

BUG(first_block_zeroes_sum, 3, 32) {
  if (blockIdx.x == 0 && T == 0) *out = 0;  // first_block_zeroes_sum
  __syncthreads();
  if (T == 1) atomicAdd(out, one);
}

BUG(last_block_zeroes_sum, 3, 1) {
  if (blockIdx.x == 2) *out = 0;  // last_block_zeroes_sum
  atomicAdd(out, one);
}

BUG(store_behind_volatile_store, 2, 1) {
  if (blockIdx.x == 0) *out = 5;  // store_behind_volatile_store
  __syncthreads();
  *static_cast<volatile int*>(out) = one;
}

BUG(read_behind_volatile_reads, 4, 1) {
  if (blockIdx.x == 0) out[1] = *out;  // read_behind_volatile_reads
  __syncthreads();
  if (*static_cast<volatile int*>(out) == 0 && blockIdx.x == 3) atomicAdd(out, one);
}

// A whole warp's access is checked at once. In each of these, one lane of it is wrong.
BUG(last_lane_past_the_end, 1, 32) {
  out[T] = in[993 + T];  // last_lane_past_the_end
}

BUG(first_lane_before_the_start, 1, 32) {
  out[int(T) - one] = 1;  // first_lane_before_the_start
}

BUG(middle_lane_far_away, 1, 20) {
  out[T == 7 * one ? 1024 : T] = 1;  // middle_lane_far_away
}

BUG(one_lane_misaligned, 1, 32) {
  *reinterpret_cast<int2*>(out + 2 * T + (T == 9 * one)) = {one, one};  // one_lane_misaligned
}

BUG(two_lanes_store_to_one_word, 1, 32) {
  out[T == 20 * one ? 3 : T] = T == 20 ? 0 : 1;  // two_lanes_store_to_one_word
}

BUG(warps_overlap_by_one_word, 1, 64) {
  reinterpret_cast<int4*>(out)[T - T / 32] = {one, one, one, int(T)};  // warps_overlap_by_one_word
}

BUG(word_of_another_lanes_vector, 1, 32) {
  out[500] = one;
  __syncthreads();
  reinterpret_cast<int4*>(out)[T] = {one, one, one, one};
  if (T == 5) out[501] = out[22 * one] + out[26 * one];  // word_of_another_lanes_vector
}

BUG(one_lane_past_the_barrier, 1, 32) {
  out[T] = one;
  if (T < 31) __syncwarp(~0u >> 1);
  out[32 + T] = out[0];  // one_lane_past_the_barrier
}

// So many accesses lie between the two ends that the history drops those it no longer needs.
BUG(race_after_many_accesses, 2, 32) {
  for (int i = 0; i < 3000 * one; ++i) {
    if (i == 100 && blockIdx.x == 0) out[512 + T] = 1;  // race_after_many_accesses
    static_cast<volatile int*>(out)[blockIdx.x * 32 + T] = i;
    __syncwarp();
  }
  if (blockIdx.x == 1 && T == 0) out[100] = out[517];
}

__device__ __forceinline__ int4 load_four(const int* from) { return *reinterpret_cast<const int4*>(from); }  // helper

BUG(misaligned_in_shared, 1, 1) {
  __shared__ __align__(16) int tile[8];
  tile[one] = 0;
  *reinterpret_cast<int4*>(out) = load_four(tile + one);  // misaligned_in_shared
}

BUG(alignment_not_declared, 1, 1) {
  __shared__ volatile int bias[3];
  __shared__ int tile[128];
  bias[one] = 0;
  reinterpret_cast<int4*>(tile)[one] = load_four(in);  // alignment_not_declared
  __syncthreads();
  *out = tile[4 * one + T];
}

BUG(local_overrun, 1, 1) {
  int first[4], second[4];
  for (int i = 0; i < 4 * one; ++i) first[i] = in[i], second[i] = in[i + 4];
  *out = first[3 + one] + second[one];  // local_overrun
}

__device__ int table[4];

BUG(device_array_overrun, 1, 1) {
  table[3 + one] = 1;  // device_array_overrun
}

BUG(race_on_device_array, 2, 1) {
  table[0] += one;  // race_on_device_array
}

BUG(barrier_that_cannot_fill, 1, 64) {
  asm volatile("bar.sync 1, 96;");  // barrier_that_cannot_fill
}

BUG(flag_never_set, 3, 64) {
  while (!static_cast<volatile int*>(out)[0]) continue;  // flag_never_set
}

BUG(two_barriers, 1, 64) {
  if (T < 32) {
    out[T] = 1;
    __syncthreads();  // two_barriers
    out[T] = in[T];
  } else {
    asm volatile("bar.sync 0;");
  }
}

BUG(failed_assertion, 1, 4) {
  assert(T < 3);  // failed_assertion
}

BUG(texture, 1, 1) {
  *out = tex1Dfetch<int>(one, 0);  // texture
}

__global__ void __cluster_dims__(2) read_neighbour(int* out) {
  __shared__ int mine;
  auto cluster = cooperative_groups::this_cluster();
  mine = 1;
  cluster.sync();
  out[blockIdx.x] = *cluster.map_shared_rank(&mine, blockIdx.x ^ 1);  // neighbour_has_exited
}

CASE(neighbour_has_exited) {
  read_neighbour<<<2, 1>>>(OnDevice<int>(2));
  return true;
}

CASE(cluster_does_not_divide_grid) {
  read_neighbour<<<3, 1>>>(OnDevice<int>(3));
  return true;
}

__global__ void read_one(const int* in, int* out) {
  *out = *in;  // host_pointer
}

CASE(host_pointer) {
  read_one<<<1, 1>>>(counting(4).data(), OnDevice<int>(1));
  return true;
}

BUG(target_read_after_wait_for_source, 1, 1) {
  __shared__ __align__(16) int tile[4];
  for (int& item : tile) item = one;
  proxy_fence();
  store_in_bulk(out, tile, sizeof tile);
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
  out[4] = out[0];  // target_read_after_wait_for_source
}

__global__ void __cluster_dims__(2) meet_in_cluster(int* out, bool arrives_twice) {
  out[blockIdx.x] = 1;
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
  if (arrives_twice) asm volatile("barrier.cluster.arrive;" ::: "memory");  // two_arrivals_in_cluster
  asm volatile("barrier.cluster.wait;" ::: "memory");
  out[2 + blockIdx.x] = out[blockIdx.x ^ 1];  // relaxed_cluster_barrier
}

CASE(relaxed_cluster_barrier) {
  meet_in_cluster<<<2, 1>>>(OnDevice<int>(4), /*arrives_twice=*/false);
  return true;
}

CASE(two_arrivals_in_cluster) {
  meet_in_cluster<<<2, 1>>>(OnDevice<int>(4), /*arrives_twice=*/true);
  return true;
}

BUG(seventeenth_barrier, 1, 32) {
  asm volatile("bar.sync %0;" ::"r"(16 * one));  // seventeenth_barrier
}

BUG(barrier_for_half_a_warp, 1, 64) {
  asm volatile("bar.sync 1, %0;" ::"r"(48 * one));  // barrier_for_half_a_warp
}

BUG(barrier_with_two_counts, 1, 96) {
  asm volatile("bar.sync 1, %0;" ::"r"(T < 32 ? 96 : 128));  // barrier_with_two_counts
}

static __shared__ uint64_t mbarrier;

BUG(mbarrier_for_nobody, 1, 1) {
  init(mbarrier, one - 1);  // mbarrier_for_nobody
}

BUG(more_arrivals_than_lack, 1, 1) {
  init(mbarrier, 2);
  asm volatile("mbarrier.arrive.shared.b64 _, [%0], 3;" ::"r"(shared(&mbarrier)));  // more_arrivals_than_lack
}

BUG(phase_ended_without_completion, 1, 1) {
  init(mbarrier, 1);
  uint32_t at = shared(&mbarrier);
  asm volatile("mbarrier.arrive.noComplete.shared.b64 _, [%0], 1;" ::"r"(at));  // phase_ended_without_completion
}

BUG(mbarrier_invalidated, 1, 1) {
  init(mbarrier, 1);
  asm volatile("mbarrier.inval.shared.b64 [%0];" ::"r"(shared(&mbarrier)));
  arrive_expecting(mbarrier, 0);  // mbarrier_invalidated
}

// Each thread starts with 168 registers.
__global__ void __launch_bounds__(384, 1) trade_registers() {
  if (T < 128) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");  // registers_beyond_the_pool
  }
  __syncthreads();
}

CASE(registers_beyond_the_pool) {
  trade_registers<<<1, 384>>>();
  return true;
}

__device__ __noinline__ int descend(const int* in, int levels) {
  volatile int frame[32];
  frame[in[levels] % 32] = levels;
  return levels ? descend(in, levels - 1) + frame[in[levels] % 32] : 0;  // deep_recursion
}

BUG(deep_recursion, 1, 1) { *out = descend(in, 20 * one); }

__device__ __forceinline__ void store_fragment(int* to, int stride) {
  nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, int> sums;
  fill_fragment(sums, 0);
  store_matrix_sync(to, sums, stride, nvcuda::wmma::mem_row_major);
}

BUG(wmma_misaligned, 1, 32) {
  store_fragment(out + one, 16);  // wmma_misaligned
}

BUG(wmma_with_a_pointer_each, 1, 32) {
  store_fragment(out + 8 * T, 16);  // wmma_with_a_pointer_each
}

BUG(wmma_lines_overlap, 1, 32) {
  store_fragment(out, 8 * one);  // wmma_lines_overlap
}

BUG(source_larger_than_copy, 1, 1) {
  __shared__ int4 tile;
  uint32_t to = shared(&tile), bytes = 20 * one;
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(in),
               "r"(bytes));  // source_larger_than_copy
}

BUG(atomic_on_local_memory, 1, 1) {
  int own[2] = {};
  asm volatile("red.add.s32 [%0], 1;" ::"l"(own + one) : "memory");  // atomic_on_local_memory
  *out = own[1];
}

BUG(matrix_in_global_memory, 1, 32) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x1.b16 {%0}, [%1];" : "=r"(out[T]) : "l"(in));  // matrix_in_global_memory
}

__device__ __forceinline__ void store_box(const CUtensorMap& map, int start) {
  __shared__ __align__(128) int box[8];
  asm volatile("cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%0, {%1}], [%2];"
               :
               : "l"(&map), "r"(start), "r"(shared(box)));
}

__global__ void store_boxes(const __grid_constant__ CUtensorMap map, bool is_misaligned) {
  if (is_misaligned) store_box(map, 1);  // box_misaligned
  store_box(map, -4);                    // box_stored_before_the_start
}

bool stores_boxes(bool is_misaligned) {
  CUtensorMap map;
  cuuint64_t size = 64, no_stride = 0;
  cuuint32_t box = 8, step = 1;
  OnDevice<int> out(size);
  cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_INT32, 1, out, &size, &no_stride, &box, &step, {}, {}, {}, {});
  store_boxes<<<1, 1>>>(map, is_misaligned);
  return true;
}

CASE(box_misaligned) { return stores_boxes(/*is_misaligned=*/true); }
CASE(box_stored_before_the_start) { return stores_boxes(/*is_misaligned=*/false); }

CASE(pitch_under_width) { return !cudaMemcpy2D(OnDevice<int>(64), 8, OnDevice<int>(64), 16, 16, 2, cudaMemcpyDefault); }
CASE(copy_of_no_kind) { return !cudaMemcpy(OnDevice<int>(1), OnDevice<int>(1), 4, cudaMemcpyKind(7)); }
CASE(host_as_device) { return !cudaMemcpy(OnDevice<int>(1), counting(1).data(), 4, cudaMemcpyDeviceToDevice); }

namespace library {
template <class>
__global__ void deeply_templated() {
  __trap();
}
}  // namespace library

CASE(long_name) {
  library::deeply_templated<std::make_index_sequence<400>><<<1, 1>>>();
  return true;
}
