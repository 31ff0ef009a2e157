// Right ways for threads to work together. None may be flagged.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/pipeline>

#include "cases.h"

namespace cg = cooperative_groups;

constexpr int blocks = 6;
constexpr int threads = 64;
constexpr int count = blocks * threads;

__device__ int position() { return blockIdx.x * threads + threadIdx.x; }

// Every case sums 0 to `count` into out[0], in its own way.
#define SUMS(name)                                                         \
  __global__ void name(const int* in, int* scratch, int* flags, int* out); \
  CASE(name) { return sums(name); }                                        \
  __global__ void name(const int* in, int* scratch, int* flags, int* out)

bool sums(void (*kernel)(const int*, int*, int*, int*)) {
  OnDevice<int> in(counting(count)), scratch(count), flags(count), out(1);
  int* pointers[] = {in, scratch, flags, out};
  void* arguments[] = {&pointers[0], &pointers[1], &pointers[2], &pointers[3]};
  cudaLaunchCooperativeKernel(kernel, blocks, threads, arguments);
  return out.holds([](int) { return sum_below(count); });
}

__device__ int sum_of(const int* values, int length) {
  int sum = 0;
  for (int i = 0; i < length; ++i) sum += values[i];
  return sum;
}

SUMS(fenced_last_block) {
  __shared__ bool is_last;
  scratch[position()] = in[position()];
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) is_last = atomicAdd(flags, 1) == blocks - 1;
  __syncthreads();
  if (!is_last || threadIdx.x != 1) return;
  *out = sum_of(scratch, count);
  *flags = 0;
}

// The plain store is ordered before every block's atomic, by the flag.
SUMS(zeroed_behind_a_flag) {
  volatile int* is_zeroed = flags;
  if (position() == 0) {
    *out = 0;
    __threadfence();
    *is_zeroed = 1;
  }
  while (!*is_zeroed) continue;
  atomicAdd(out, in[position()]);
}

// Lanes of one instruction store the same value to one word, which held another.
SUMS(same_value_from_many_lanes) {
  __shared__ int ones[4];
  if (threadIdx.x % 5) ones[threadIdx.x % 4] = in[1];
  __syncthreads();
  atomicAdd(out, in[position()] * ones[threadIdx.x % 4]);
}

// One load has lanes in two allocations, and in shared memory.
SUMS(lanes_in_several_regions) {
  __shared__ int staged[threads];
  staged[threadIdx.x] = scratch[position()] = in[position()];
  const int* sources[] = {in + position(), scratch + position(), staged + threadIdx.x};
  atomicAdd(out, *sources[(threadIdx.x + blockIdx.x) % 3]);
}

// As the programming guide builds any atomic, starting with a plain read.
SUMS(compare_and_swap_loop) {
  int old = *out;
  int assumed;
  do {
    assumed = old;
    old = atomicCAS(out, assumed, assumed + in[position()]);
  } while (old != assumed);
}

// The first guess is read past the cache, long before the atomic.
__device__ __noinline__ int first_guess(const int* address) { return __ldcg(address); }

SUMS(compare_and_swap_after_ldcg) {
  int guess = first_guess(out);
  for (int seen; (seen = atomicCAS(out, guess, guess + in[position()])) != guess;) guess = seen;
}

SUMS(lock) {
  while (atomicCAS(flags, 0, 1)) continue;
  __threadfence();
  *out += in[position()];
  __threadfence();
  atomicExch(flags, 0);
}

// Each block waits for the one after it, which has not started yet.
SUMS(waiting_for_later_blocks) {
  if (threadIdx.x) return;
  int after = 0;
  if (blockIdx.x + 1 < blocks) {
    while (!static_cast<volatile int*>(flags)[blockIdx.x + 1]) __nanosleep(20);
    after = scratch[blockIdx.x + 1];
  }
  (blockIdx.x ? scratch[blockIdx.x] : *out) = after + sum_of(in + position(), threads);
  __threadfence();
  static_cast<volatile int*>(flags)[blockIdx.x] = 1;
}

// Each lane waits for the one after it.
SUMS(waiting_within_a_warp) {
  __shared__ volatile int turn;
  __shared__ int sum;
  if (threadIdx.x == 0) sum = 0, turn = threads - 1;
  __syncthreads();
  while (turn != threadIdx.x) continue;
  sum += in[position()];
  if (threadIdx.x == 0) atomicAdd(out, sum);
  __threadfence_block();
  turn = threadIdx.x - 1;
}

SUMS(acquire_and_release) {
  cuda::atomic_ref<int, cuda::thread_scope_device> arrived(*flags);
  scratch[position()] = in[position()];
  arrived.fetch_add(1, cuda::memory_order_release);
  if (position() != 0) return;
  while (arrived.load(cuda::memory_order_acquire) < count) continue;
  *out = sum_of(scratch, count);
}

SUMS(grid_wide_barrier) {
  scratch[position()] = in[position()];
  cg::this_grid().sync();
  flags[position()] = scratch[count - 1 - position()];
  cg::this_grid().sync();
  if (position() == 0) *out = sum_of(flags, count);
}

SUMS(tiles_and_coalesced_groups) {
  auto block = cg::this_thread_block();
  auto eight = cg::tiled_partition<8>(block);
  int so_far = cg::inclusive_scan(eight, in[position()]);
  int value = 0;
  if (eight.thread_rank() == 7) {
    auto lasts = cg::coalesced_threads();
    int sum = cg::reduce(lasts, so_far, cg::plus<int>());
    if (lasts.thread_rank() == 0) value = sum;
  }
  int total = cg::reduce(cg::tiled_partition<threads>(block), value, cg::plus<int>());
  if (threadIdx.x == 0) atomicAdd(out, total);
}

// One shuffle runs again and again, with other lanes to read each time.
SUMS(shuffle_with_changing_sources) {
  int sum = 0;
#pragma unroll 1
  for (int step = 0; step < 32; ++step) sum += __shfl_sync(~0u, in[position()], threadIdx.x % 32 == 31 ? step : 0);
  if (threadIdx.x % 32 == 31) atomicAdd(out, sum);
}

// The first warp produces and the second consumes.
SUMS(named_barriers) {
  __shared__ int buffer[32];
  bool produces = threadIdx.x < 32;
  for (int half = 0; half < 2; ++half) {
    if (produces) {
      if (half) asm volatile("bar.sync 2, 64;" ::: "memory");
      buffer[threadIdx.x] = in[position() + 32 * half];
      asm volatile("bar.arrive 1, 64;" ::: "memory");
    } else {
      asm volatile("bar.sync 1, 64;" ::: "memory");
      atomicAdd(out, buffer[threadIdx.x - 32]);
      if (!half) asm volatile("bar.arrive 2, 64;" ::: "memory");
    }
  }
}

#pragma nv_diag_suppress static_var_with_dynamic_init

SUMS(barrier_with_copies) {
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  __shared__ __align__(16) int staged[threads];
  auto block = cg::this_thread_block();
  if (threadIdx.x == 0) init(&barrier, threads);
  block.sync();
  cuda::memcpy_async(block, staged, in + blockIdx.x * threads, cuda::aligned_size_t<16>(sizeof staged), barrier);
  barrier.arrive_and_wait();
  atomicAdd(out, staged[threads - 1 - threadIdx.x]);
}

SUMS(pipeline) {
  constexpr int stages = 2, width = 16, steps = threads / width;
  __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, stages> state;
  __shared__ __align__(16) int staged[stages][width];
  auto block = cg::this_thread_block();
  auto pipe = cuda::make_pipeline(block, &state);
  for (int step = 0, fetched = 0; step < steps; ++step) {
    for (; fetched < steps && fetched < step + stages; ++fetched) {
      pipe.producer_acquire();
      const int* from = in + blockIdx.x * threads + fetched * width;
      cuda::memcpy_async(block, staged[fetched % stages], from, cuda::aligned_size_t<16>(sizeof staged[0]), pipe);
      pipe.producer_commit();
    }
    pipe.consumer_wait();
    if (threadIdx.x >= threads - width) atomicAdd(out, staged[step % stages][threadIdx.x % width]);
    pipe.consumer_release();
  }
}
