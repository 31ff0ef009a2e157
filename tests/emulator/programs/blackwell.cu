// Right uses of what CUTLASS's products for Blackwell leave out, and then bugs, each on the line that names its case.
#include <cuda.h>

#include "blackwell.h"
#include "cases.h"

#define T threadIdx.x

constexpr int rows = 128, depth = 32, columns = 32;

// Each element of row r of A is r - 64, and each of column c of B is c.
static __shared__ __align__(128) int8_t a[rows / 8][2][8][16], b[2][8][16];
static __shared__ uint64_t done;

// It fills A and B, and holds tensor memory until the kernel ends.
struct Sums {
  __device__ Sums() {
    for (int k = 0; k < depth; ++k) a[T / 8][k / 16][T % 8][k % 16] = T - 64;
    for (int k = 0; T < 8 && k < depth; ++k) b[k / 16][T][k % 16] = T;
    if (T == 0) init(done, 1);
    proxy_fence();
    start = allocate(columns);
  }
  __device__ ~Sums() { deallocate(start, columns); }
  __device__ operator uint32_t() const { return start; }

  uint32_t start;
};

#define PRODUCT(name)                                                 \
  __global__ void name(int* out);                                     \
  CASE(name) {                                                        \
    OnDevice<int> out(rows);                                          \
    name<<<1, rows>>>(out);                                           \
    return out.holds([](int row) { return (row - 64) * 3 * depth; }); \
  }                                                                   \
  __global__ void name(int* out)

__device__ void finish(uint32_t sums, int* out) {
  if (T == 0) commit(done);
  wait(done, 0);
  __syncwarp();
  out[T] = load_word(own_lanes(sums) + 3);
}

__device__ void multiply_from_tensor_memory(uint32_t sums, uint32_t from) {
  asm volatile("tcgen05.mma.cta_group::1.kind::i8 [%0], [%1], %2, %3, 0;"
               :
               : "r"(sums), "r"(from), "l"(describe(b)), "r"(int8_product));
}

__device__ void store_a(uint32_t to) {
  for (int word = 0; word < depth / 4; ++word) store_word(own_lanes(to) + word, uint8_t(T - 64) * 0x01010101u);
}

PRODUCT(from_shared_memory) {
  Sums sums;
  if (T == 0) multiply(sums, a, b);
  finish(sums, out);
}

PRODUCT(a_stored_by_threads) {
  Sums sums;
  store_a(sums + 8);
  wait_for_tensor_stores();
  __syncthreads();
  if (T == 0) multiply_from_tensor_memory(sums, sums + 8);
  finish(sums, out);
}

PRODUCT(a_copied) {
  Sums sums;
  if (T == 0) {
    asm volatile("tcgen05.cp.cta_group::1.128x256b [%0], %1;" ::"r"(sums + 8), "l"(describe(a)));
    multiply_from_tensor_memory(sums, sums + 8);
  }
  finish(sums, out);
}

__global__ void gather_rows(const __grid_constant__ CUtensorMap map, int* out) {
  __shared__ __align__(128) int box[4 * 8];
  __shared__ uint64_t full;
  init(full, 1);
  arrive_expecting(full, sizeof box);
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cta.global.tile::gather4.mbarrier::complete_tx::bytes"
      " [%0], [%1, {4, 9, 0, 12, 5}], [%2];"
      :
      : "r"(shared(box)), "l"(&map), "r"(shared(&full))
      : "memory");
  wait(full, 0);
  for (int i = 0; i < 4 * 8; ++i) out[i] = box[i];
}

CASE(four_rows_gathered) {
  OnDevice<int> in(counting(10 * 16)), out(4 * 8);
  CUtensorMap map;
  cuuint64_t sizes[] = {16, 10}, strides[] = {16 * sizeof(int)};
  cuuint32_t box[] = {8, 1}, steps[] = {1, 1};
  cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_INT32, 2, in, sizes, strides, box, steps, {}, {}, {}, {});
  gather_rows<<<1, 1>>>(map, out);
  const int chosen[] = {9, 0, 12, 5};
  return out.holds([&](int i) { return chosen[i / 8] < 10 ? chosen[i / 8] * 16 + 4 + i % 8 : 0; });
}

// Each block counts its own work, and that of the blocks which it cancels.
__global__ void steal_work(int* counts, int* stolen) {
  __shared__ __align__(16) uint4 response;
  __shared__ uint64_t full;
  init(full, 1);
  for (int round = 0, work = blockIdx.x, is_cancelled = true; is_cancelled; ++round) {
    ++counts[work];
    if (round) atomicOr(stolen, 1);
    arrive_expecting(full, sizeof response);
    asm volatile("clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128 [%0], [%1];"
                 :
                 : "r"(shared(&response)), "r"(shared(&full))
                 : "memory");
    wait(full, round % 2);
    asm volatile(
        "{ .reg .pred is; .reg .b128 all; ld.shared.b128 all, [%2];"
        "clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 is, all; selp.b32 %0, 1, 0, is;"
        "@is clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 %1, all; }"
        : "=r"(is_cancelled), "+r"(work)
        : "r"(shared(&response))
        : "memory");
    proxy_fence();
  }
}

CASE(work_stolen) {
  constexpr int blocks = 50;
  OnDevice<int> counts(blocks), stolen(1);
  steal_work<<<blocks, 1>>>(counts, stolen);
  return counts.holds([](int) { return 1; }) && stolen.holds([](int) { return 1; });
}

PRODUCT(sums_read_early) {
  Sums sums;
  if (T == 0) multiply(sums, a, b);
  __syncthreads();
  out[T] = load_word(own_lanes(sums));  // sums_read_early
}

PRODUCT(operand_reused_before_commit) {
  Sums sums;
  if (T == 0) multiply(sums, a, b);
  __syncthreads();
  b[0][0][T % 16] = 0;  // operand_reused_before_commit
  finish(sums, out);
}

PRODUCT(store_not_waited_for) {
  Sums sums;
  store_a(sums + 8);
  __syncthreads();
  if (T == 0) multiply_from_tensor_memory(sums, sums + 8);  // store_not_waited_for
  finish(sums, out);
}

PRODUCT(load_not_waited_for) {
  Sums sums;
  if (T < 32) start_loading(sums);
  __syncthreads();
  if (T == 0) multiply(sums, a, b);  // load_not_waited_for
  finish(sums, out);
}

PRODUCT(freed_under_a_product) {
  Sums sums;
  if (T == 0) multiply(sums, a, b);  // freed_under_a_product
}

PRODUCT(never_allocated) {
  Sums sums;
  out[T] = load_word(own_lanes(sums ^ columns));  // never_allocated
}

PRODUCT(leaked) {
  Sums sums;
  __syncthreads();
  allocate(columns);  // leaked
}

PRODUCT(odd_count_of_columns) {
  Sums sums;
  allocate(48);  // odd_count_of_columns
}

PRODUCT(more_than_there_is) {
  Sums sums;
  allocate(512);  // more_than_there_is
}

PRODUCT(shape_that_is_none) {
  Sums sums;
  if (T == 0) multiply(sums, a, b, int8_product - (2 << 24));  // shape_that_is_none
}

PRODUCT(lanes_of_another_warp) {
  Sums sums;
  if (T == 0) multiply(sums, a, b);
  finish(sums, out);
  load_word(sums);  // lanes_of_another_warp
}
