// x @ weight.T on Blackwell. It has been verified on the emulator alone, and has never run on a GPU.
//
// Each block stays on its multiprocessor and takes one tile of the result after another. Its warps specialise:
//
//   the producer --(a ring of stages in shared memory)--> the multiplier --(two accumulators)--> the four writers
//
// So one tile is written out of tensor memory while the next is being summed.
#include <algorithm>

#include "blackwell.cuh"
#include "common.cuh"
#include "device.h"

#include "op.h"

using namespace blackwell;

constexpr int TILE_M = PRODUCT_M;
constexpr int DEPTH = SWIZZLE_ROW_BYTES / sizeof(scalar_t);  // terms in a step
constexpr int ACCUMULATORS = 2;
constexpr int COLUMNS = ACCUMULATORS * TILE_N;  // of tensor memory

// The writers come first, so that each thread's index is its row of the tile.
constexpr int WRITER_THREADS = TILE_M;
constexpr int PRODUCER = WRITER_THREADS, MULTIPLIER = PRODUCER + WARP;  // a thread each, in warps of their own
constexpr int THREADS = MULTIPLIER + WARP;

// A place in a ring of SLOTS. Each lap is one phase of a slot's two barriers.
template <int SLOTS>
struct Turn {
  int slot = 0;
  int lap = 0;

  __device__ __forceinline__ void advance() {
    slot = (slot + 1) % SLOTS;
    lap += slot == 0;
  }
};

// How one side hands the slots of a ring to the other.
template <int SLOTS>
struct Handover {
  Barrier full[SLOTS];
  Barrier empty[SLOTS];

  __device__ __forceinline__ void init(int emptiers) {
    for (int slot = 0; slot < SLOTS; ++slot) {
      full[slot].init(/*arrivals=*/1);
      empty[slot].init(/*arrivals=*/emptiers);
    }
  }

  __device__ __forceinline__ void wait_until_full(Turn<SLOTS> turn) { full[turn.slot].wait(turn.lap); }
  __device__ __forceinline__ void wait_until_empty(Turn<SLOTS> turn) {
    if (turn.lap > 0) empty[turn.slot].wait(turn.lap - 1);
  }
};

struct Stage {
  scalar_t x[TILE_M][DEPTH];
  scalar_t weight[TILE_N][DEPTH];
};

struct Shared {
  Stage stages[STAGES];
  Handover<STAGES> of_stages;
  Handover<ACCUMULATORS> of_sums;
  TensorAddress sums;
};

struct Problem {
  int m;
  int n;
  int steps;

  // Calls `visit` with the corner of each of this block's tiles.
  template <class Visit>
  __device__ __forceinline__ void for_each_tile(Visit visit) const {
    const int64_t across = ceil_div(n, TILE_N), tiles = ceil_div(m, TILE_M) * across;
    for (int64_t tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
      visit(int(tile / across * TILE_M), int(tile % across * TILE_N));
    }
  }
};

__device__ __forceinline__ void produce(Shared& shared, Problem problem, const CUtensorMap& x,
                                        const CUtensorMap& weight) {
  Turn<STAGES> turn;
  problem.for_each_tile([&](int top, int left) {
    for (int step = 0; step < problem.steps; ++step, turn.advance()) {
      Barrier& full = shared.of_stages.full[turn.slot];
      shared.of_stages.wait_until_empty(turn);
      full.arrive_and_expect(sizeof(Stage));
      copy_tile_async(shared.stages[turn.slot].x, x, top, step * DEPTH, full);
      copy_tile_async(shared.stages[turn.slot].weight, weight, left, step * DEPTH, full);
    }
  });
}

// It never waits for a product. The tensor cores themselves arrive at the barriers that it commits to.
__device__ __forceinline__ void multiply(Shared& shared, Problem problem) {
  Turn<STAGES> turn;
  Turn<ACCUMULATORS> accumulator;
  problem.for_each_tile([&](int, int) {
    const TensorAddress sums = shared.sums.at(0, accumulator.slot * TILE_N);
    shared.of_sums.wait_until_empty(accumulator);
    for (int step = 0; step < problem.steps; ++step, turn.advance()) {
      const Stage& stage = shared.stages[turn.slot];
      shared.of_stages.wait_until_full(turn);
      fence_after_sync();
#pragma unroll
      for (int term = 0; term < DEPTH; term += PRODUCT_K) {
        multiply_async<TILE_N>(sums, &stage.x[0][term], &stage.weight[0][term], /*accumulates=*/step > 0 || term > 0);
      }
      commit(shared.of_stages.empty[turn.slot]);
    }
    commit(shared.of_sums.full[accumulator.slot]);
    accumulator.advance();
  });
}

__device__ __forceinline__ void write_out(Shared& shared, Problem problem, scalar_t* out) {
  const int first_lane = threadIdx.x / WARP * WARP;
  Turn<ACCUMULATORS> accumulator;
  problem.for_each_tile([&](int top, int left) {
    const int64_t row = int64_t(top) + threadIdx.x;
    shared.of_sums.wait_until_full(accumulator);
    fence_after_sync();
    for (int col = 0; col < TILE_N && col < problem.n - left; col += LOADED_COLUMNS) {
      float sums[LOADED_COLUMNS];
      __syncwarp();  // the whole warp must load together, even the threads whose rows are past the edge
      load_sums(sums, shared.sums.at(first_lane, accumulator.slot * TILE_N + col));
      Pack<scalar_t, LOADED_COLUMNS> rounded;
#pragma unroll
      for (int i = 0; i < LOADED_COLUMNS; ++i) rounded.items[i] = scalar_t(sums[i]);
      if (row < problem.m) rounded.store(out + row * problem.n + left + col);
    }
    fence_before_sync();
    shared.of_sums.empty[accumulator.slot].arrive();
    accumulator.advance();
  });
}

// Every thread of the block calls this.
__device__ __forceinline__ void sync_with_tensor_memory() {
  __syncwarp();
  fence_before_sync();
  __syncthreads();
  fence_after_sync();
}

__global__ void __launch_bounds__(THREADS)
    blackwell_linear_kernel(const __grid_constant__ CUtensorMap x, const __grid_constant__ CUtensorMap weight,
                            scalar_t* out, Problem problem) {
  // The launch leaves room to start the stages where the swizzle's period does.
  extern __shared__ unsigned char bytes[];
  Shared& shared = *reinterpret_cast<Shared*>(bytes + -shared_address(bytes) % SWIZZLE_PERIOD);

  const bool allocates = threadIdx.x < WARP;
  if (allocates) allocate(shared.sums, COLUMNS);
  if (threadIdx.x == PRODUCER) {
    shared.of_stages.init(/*emptiers=*/1);
    shared.of_sums.init(/*emptiers=*/WRITER_THREADS);
    publish_barriers();
  }
  sync_with_tensor_memory();

  if (threadIdx.x < WRITER_THREADS) write_out(shared, problem, out);
  if (threadIdx.x == PRODUCER) produce(shared, problem, x, weight);
  if (threadIdx.x == MULTIPLIER) multiply(shared, problem);

  sync_with_tensor_memory();
  if (allocates) deallocate(shared.sums, COLUMNS);
}

void Kernels::blackwell_linear(kp::Tensor<const scalar_t> x, kp::Tensor<const scalar_t> weight,
                               kp::Tensor<scalar_t> out, cudaStream_t stream) {
  const int m = x.size(0), k = x.size(1), n = weight.size(0);
  if (k == 0) {  // a tensor map can't be empty
    cudaMemsetAsync(out.data(), 0, out.numel() * sizeof(scalar_t), stream);
    return;
  }
  // A kernel gets more than 48 KiB only if it asks. Asking first also gives this thread a context for `make_map`.
  constexpr int SHARED_BYTES = sizeof(Shared) + SWIZZLE_PERIOD;
  cudaFuncSetAttribute(blackwell_linear_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, SHARED_BYTES);
  const int64_t tiles = ceil_div(m, TILE_M) * ceil_div(n, TILE_N);
  const int blocks = std::min<int64_t>(tiles, multiprocessor_count());
  blackwell_linear_kernel<<<blocks, THREADS, SHARED_BYTES, stream>>>(make_map(x, TILE_M), make_map(weight, TILE_N),
                                                                     out.data(), {m, n, int(ceil_div(k, DEPTH))});
}
