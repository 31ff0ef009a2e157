// A matrix product on tensor cores. A block computes one tile of the result, DEPTH terms to a step. Shared memory is
// a ring of STAGES stages: while the warps multiply one, cp.async fills the others for the steps to come.
#include "ampere.cuh"
#include "common.cuh"

#include "op.h"

using namespace ampere;

constexpr int DEPTH = 32;
constexpr int CHUNK = COPY_BYTES / sizeof(scalar_t);  // the elements of one copy

// Each warp has a part of the tile, and keeps its sums in fragments.
constexpr int WARPS_DOWN = 2, WARPS_ACROSS = 2;
constexpr int THREADS = WARPS_DOWN * WARPS_ACROSS * WARP;
constexpr int PART_M = TILE_M / WARPS_DOWN, PART_N = TILE_N / WARPS_ACROSS;
constexpr int FRAGMENTS_DOWN = PART_M / MMA_M, FRAGMENTS_ACROSS = PART_N / MMA_N;
using Sums = FragmentSums[FRAGMENTS_DOWN][FRAGMENTS_ACROSS];

static_assert(STAGES >= 2, "one stage is multiplied while another is filled");

template <int ROWS, int COLS>
struct alignas(COPY_BYTES) Tile {
  // The padding makes a row an odd number of chunks, so the eight rows that ldmatrix reads together share no bank.
  static constexpr int STRIDE = COLS + CHUNK;
  scalar_t items[ROWS][STRIDE];

  // Starts copying from (top, left) of `matrix`. What lies past its edges becomes 0, which adds nothing to a sum.
  __device__ void start_copy(const kp::Tensor<const scalar_t>& matrix, int64_t top, int64_t left) {
    constexpr int THREADS_PER_ROW = COLS / CHUNK;
    constexpr int ROWS_PER_PASS = THREADS / THREADS_PER_ROW;
    static_assert(ROWS % ROWS_PER_PASS == 0 && ROWS_PER_PASS % SQUARE == 0);
    const int64_t rows = matrix.size(0), cols = matrix.size(1);
    const int col = threadIdx.x % THREADS_PER_ROW * CHUNK;
    // Eight threads' copies land together. Where they fill two short rows, those must be four apart to share no bank.
    const int slot = threadIdx.x / THREADS_PER_ROW;
    const int first_row = slot / SQUARE * SQUARE + slot % 2 * (SQUARE / 2) + slot % SQUARE / 2;
#pragma unroll
    for (int pass = 0; pass < ROWS / ROWS_PER_PASS; ++pass) {
      const int row = pass * ROWS_PER_PASS + first_row;
      const bool inside = top + row < rows && left + col < cols;
      const int64_t offset = inside ? (top + row) * cols + left + col : 0;
      copy_async(&items[row][col], matrix.data() + offset, inside);
    }
  }
};

struct Stage {
  Tile<TILE_M, DEPTH> a;
  Tile<DEPTH, TILE_N> b;
};

// Adds a stage's terms to the sums of the warp whose part starts at (part_top, part_left) of the tile.
__device__ __forceinline__ void multiply_stage(Sums& sums, const Stage& stage, int part_top, int part_left) {
#pragma unroll
  for (int term = 0; term < DEPTH; term += MMA_K) {
    FragmentA a[FRAGMENTS_DOWN];
    FragmentB b[FRAGMENTS_ACROSS];
#pragma unroll
    for (int i = 0; i < FRAGMENTS_DOWN; ++i) {
      load_a(a[i], &stage.a.items[part_top + i * MMA_M][term], stage.a.STRIDE);
    }
#pragma unroll
    for (int j = 0; j < FRAGMENTS_ACROSS; j += 2) {
      load_b(b[j], b[j + 1], &stage.b.items[term][part_left + j * MMA_N], stage.b.STRIDE);
    }
#pragma unroll
    for (int i = 0; i < FRAGMENTS_DOWN; ++i) {
#pragma unroll
      for (int j = 0; j < FRAGMENTS_ACROSS; ++j) multiply_add<scalar_t>(sums[i][j], a[i], b[j]);
    }
  }
}

// Writes a warp's sums from (top, left) of the result. Its width is even, so no pair straddles the edge.
__device__ __forceinline__ void store_sums(const Sums& sums, const kp::Tensor<scalar_t>& out, int64_t top,
                                           int64_t left) {
  const int64_t m = out.size(0), n = out.size(1);
#pragma unroll
  for (int i = 0; i < FRAGMENTS_DOWN; ++i) {
#pragma unroll
    for (int square = 0; square < MMA_M / SQUARE; ++square) {
      const int64_t row = top + i * MMA_M + square * SQUARE + pair_row();
#pragma unroll
      for (int j = 0; j < FRAGMENTS_ACROSS; ++j) {
        const int64_t col = left + j * MMA_N + pair_col();
        const float* pair = sums[i][j].pairs[square];
        const Pack<scalar_t, PAIR> rounded = {{scalar_t(pair[0]), scalar_t(pair[1])}};
        if (row < m && col < n) rounded.store(out.data() + row * n + col);
      }
    }
  }
}

__global__ void __launch_bounds__(THREADS)
    mma_matmul_kernel(kp::Tensor<const scalar_t> a, kp::Tensor<const scalar_t> b, kp::Tensor<scalar_t> out) {
  extern __shared__ __align__(COPY_BYTES) unsigned char shared[];
  Stage* const stages = reinterpret_cast<Stage*>(shared);

  const unsigned tiles_across = ceil_div(out.size(1), TILE_N);
  const int64_t top = int64_t(blockIdx.x / tiles_across) * TILE_M;
  const int64_t left = int64_t(blockIdx.x % tiles_across) * TILE_N;
  const int warp = threadIdx.x / WARP;
  const int part_top = warp / WARPS_ACROSS * PART_M;
  const int part_left = warp % WARPS_ACROSS * PART_N;
  const int steps = ceil_div(a.size(1), DEPTH);

  const auto start_copies = [&](int step) {
    if (step < steps) {
      Stage& stage = stages[step % STAGES];
      const int64_t term = int64_t(step) * DEPTH;
      stage.a.start_copy(a, top, term);
      stage.b.start_copy(b, term, left);
    }
    commit_copies();  // even past the last step, since the wait counts groups
  };

  constexpr int AHEAD = STAGES - 1;  // how many steps the copies lead by
  for (int step = 0; step < AHEAD; ++step) start_copies(step);

  Sums sums = {};
  for (int step = 0; step < steps; ++step) {
    wait_for_copies<AHEAD - 1>();  // the oldest of AHEAD groups is this step's
    // After this, every thread's copies have landed, and no warp still reads the stage that is refilled next.
    __syncthreads();
    start_copies(step + AHEAD);
    multiply_stage(sums, stages[step % STAGES], part_top, part_left);
  }
  store_sums(sums, out, top + part_top, left + part_left);
}

void Kernels::mma_matmul(kp::Tensor<const scalar_t> a, kp::Tensor<const scalar_t> b, kp::Tensor<scalar_t> out,
                         cudaStream_t stream) {
  using Chunk = Pack<scalar_t, CHUNK>;
  const int64_t m = a.size(0), k = a.size(1), n = b.size(1);
  KP_CHECK(k % CHUNK == 0 && n % CHUNK == 0,
           "k and n must be multiples of 8, since rows are copied 16 bytes at a time");
  KP_CHECK(k <= INT32_MAX, "k must fit in 32 bits");
  KP_CHECK(Chunk::is_aligned(a.data()) && Chunk::is_aligned(b.data()), "a and b must be aligned to 16 bytes");
  KP_CHECK((Pack<scalar_t, PAIR>::is_aligned(out.data())), "out must be aligned to 4 bytes");
  const int64_t tiles = ceil_div(m, TILE_M) * ceil_div(n, TILE_N);
  KP_CHECK(tiles == grid_size(tiles), "the result has too many tiles for one grid");

  // A kernel gets more than 48 KiB only if it asks.
  constexpr int SHARED_BYTES = STAGES * sizeof(Stage);
  cudaFuncSetAttribute(mma_matmul_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, SHARED_BYTES);
  mma_matmul_kernel<<<grid_size(tiles), THREADS, SHARED_BYTES, stream>>>(a, b, out);
}
