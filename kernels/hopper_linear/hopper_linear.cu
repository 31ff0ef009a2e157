// x @ weight.T on Hopper. A block computes one tile of the result, DEPTH terms to a step, and its warps specialise:
// a producer has TMA fill a ring of STAGES stages in shared memory, and consumer warpgroups multiply them with wgmma.
#include "common.cuh"
#include "hopper.cuh"

#include "op.h"

using namespace hopper;

constexpr int DEPTH = SWIZZLE_ROW_BYTES / sizeof(scalar_t);

// Each consumer warpgroup has WGMMA_M rows of the tile. The producer's warp comes last, to keep the warpgroups aligned.
constexpr int CONSUMER_THREADS = TILE_M / WGMMA_M * WARPGROUP;
constexpr int THREADS = CONSUMER_THREADS + WARP;
constexpr int FRAGMENTS = TILE_N / WGMMA_N;
using Sums = FragmentSums[FRAGMENTS];

static_assert(TILE_M % WGMMA_M == 0 && TILE_N % WGMMA_N == 0);
static_assert(STAGES >= 2, "a consumer gives a stage back only after it has started on the next");

struct Stage {
  scalar_t x[TILE_M][DEPTH];
  scalar_t weight[TILE_N][DEPTH];
};

// Step s uses slot s % STAGES on lap s / STAGES of the ring. Each lap is one phase of the slot's two barriers.
struct Ring {
  Stage stages[STAGES];
  Barrier full[STAGES];   // the producer's copies have landed
  Barrier empty[STAGES];  // every consumer warp has finished reading
};

__device__ __forceinline__ void produce(Ring& ring, const CUtensorMap& x, const CUtensorMap& weight, int top, int left,
                                        int steps) {
  for (int step = 0; step < steps; ++step) {
    const int slot = step % STAGES, lap = step / STAGES;
    if (lap > 0) ring.empty[slot].wait(lap - 1);
    ring.full[slot].arrive_and_expect(sizeof(Stage));
    copy_tile_async(ring.stages[slot].x, x, top, step * DEPTH, ring.full[slot]);
    copy_tile_async(ring.stages[slot].weight, weight, left, step * DEPTH, ring.full[slot]);
  }
}

// Adds all the terms to the sums of the warpgroup whose rows start at `part_top` of the tile.
__device__ __forceinline__ void consume(Ring& ring, Sums& sums, int part_top, int steps) {
  const bool speaks_for_warp = threadIdx.x % WARP == 0;
  for (int step = 0; step < steps; ++step) {
    const int slot = step % STAGES, lap = step / STAGES;
    const Stage& stage = ring.stages[slot];
    ring.full[slot].wait(lap);

    begin_products(sums);
#pragma unroll
    for (int term = 0; term < DEPTH; term += WGMMA_K) {
#pragma unroll
      for (int i = 0; i < FRAGMENTS; ++i) {
        multiply_add_async(sums[i], &stage.x[part_top][term], &stage.weight[i * WGMMA_N][term]);
      }
    }
    commit_products();

    // This step's products are left running, so it is the previous step's stage that can be given back.
    wait_for_products<1>(sums);
    if (step > 0 && speaks_for_warp) ring.empty[(step - 1) % STAGES].arrive();
  }
  wait_for_products<0>(sums);
}

// Writes a warpgroup's sums from (top, left) of the result: a pair at a time if PAIRED, and otherwise one by one.
template <bool PAIRED>
__device__ __forceinline__ void store_sums(const Sums& sums, scalar_t* out, int64_t m, int64_t n, int64_t top,
                                           int64_t left) {
#pragma unroll
  for (int down = 0; down < SQUARES_DOWN; ++down) {
    const int64_t row = top + down * SQUARE + pair_row();
    if (row >= m) return;
#pragma unroll
    for (int across = 0; across < TILE_N / SQUARE; ++across) {
      const int64_t col = left + across * SQUARE + pair_col();
      const float* pair = sums[across / SQUARES_ACROSS].pairs[across % SQUARES_ACROSS][down];
      const Pack<scalar_t, PAIR> rounded = {{scalar_t(pair[0]), scalar_t(pair[1])}};
      if constexpr (PAIRED) {
        if (col < n) rounded.store(out + row * n + col);
      } else {
        if (col < n) out[row * n + col] = rounded.items[0];
        if (col + 1 < n) out[row * n + col + 1] = rounded.items[1];
      }
    }
  }
}

// TMA reads a map through its address. Without __grid_constant__, that would be the address of a thread's own copy.
__global__ void __launch_bounds__(THREADS)
    hopper_linear_kernel(const __grid_constant__ CUtensorMap x, const __grid_constant__ CUtensorMap weight,
                         scalar_t* out, int m, int n, int steps, bool paired) {
  // The launch leaves room to start the ring where the swizzle's period does.
  extern __shared__ unsigned char shared[];
  const uint32_t padding = -shared_address(shared) % SWIZZLE_PERIOD;
  Ring& ring = *reinterpret_cast<Ring*>(shared + padding);

  const bool is_producer = threadIdx.x == CONSUMER_THREADS;
  if (is_producer) {
    for (int slot = 0; slot < STAGES; ++slot) {
      ring.full[slot].init(/*arrivals=*/1);
      ring.empty[slot].init(/*arrivals=*/CONSUMER_THREADS / WARP);
    }
    publish_barriers();
  }
  __syncthreads();

  const unsigned tiles_across = ceil_div(n, TILE_N);
  const int top = blockIdx.x / tiles_across * TILE_M;
  const int left = blockIdx.x % tiles_across * TILE_N;
  if (threadIdx.x < CONSUMER_THREADS) {
    const int part_top = threadIdx.x / WARPGROUP * WGMMA_M;
    Sums sums = {};
    consume(ring, sums, part_top, steps);
    if (paired) {
      store_sums<true>(sums, out, m, n, top + part_top, left);
    } else {
      store_sums<false>(sums, out, m, n, top + part_top, left);
    }
  } else if (is_producer) {
    produce(ring, x, weight, top, left, steps);
  }
}

void Kernels::hopper_linear(kp::Tensor<const scalar_t> x, kp::Tensor<const scalar_t> weight, kp::Tensor<scalar_t> out,
                            cudaStream_t stream) {
  const int64_t m = x.size(0), k = x.size(1), n = weight.size(0);
  if (k == 0) {  // a tensor map can't be empty
    cudaMemsetAsync(out.data(), 0, out.numel() * sizeof(scalar_t), stream);
    return;
  }
  constexpr int CHUNK = TMA_ALIGNMENT / sizeof(scalar_t);
  using Chunk = Pack<scalar_t, CHUNK>;
  KP_CHECK(k % CHUNK == 0, "k must be a multiple of 8, since TMA needs each row aligned to 16 bytes");
  KP_CHECK(Chunk::is_aligned(x.data()) && Chunk::is_aligned(weight.data()), "x and weight must be aligned to 16 bytes");
  KP_CHECK(m <= INT32_MAX && k <= INT32_MAX && n <= INT32_MAX, "m, k and n must fit in TMA's 32-bit coordinates");
  const int64_t tiles = ceil_div(m, TILE_M) * ceil_div(n, TILE_N);
  KP_CHECK(tiles == grid_size(tiles), "the result has too many tiles for one grid");

  // A kernel gets more than 48 KiB only if it asks. Asking first also gives this thread a context for the driver's
  // call.
  constexpr int SHARED_BYTES = sizeof(Ring) + SWIZZLE_PERIOD;
  cudaFuncSetAttribute(hopper_linear_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, SHARED_BYTES);
  const CUtensorMap x_map = make_map(x, TILE_M);
  const CUtensorMap weight_map = make_map(weight, TILE_N);
  const int steps = ceil_div(k, DEPTH);
  const bool paired = n % PAIR == 0 && Pack<scalar_t, PAIR>::is_aligned(out.data());
  hopper_linear_kernel<<<grid_size(tiles), THREADS, SHARED_BYTES, stream>>>(x_map, weight_map, out.data(), m, n, steps,
                                                                            paired);
}
