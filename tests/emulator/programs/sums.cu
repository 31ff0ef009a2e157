// Runs dot products on the tensor cores: sums INSTRUCTION STEPS FILE
//
// Each case in the file is a word for C, one for its neighbour, and then for each step 32 bytes of A and 32 of B. D
// takes the place of C.
#include <fstream>
#include <iterator>
#include <map>
#include <string>
#include <vector>

#include "hopper.h"

struct Step {
  uint32_t a[8];
  uint32_t b[8];
};

// Every row of A and every column of B is the case's.
#define KERNEL(name, ...)                                                        \
  __global__ void name(uint32_t* cases, int steps) {                             \
    uint32_t* own = cases + blockIdx.x * (2 + steps * sizeof(Step) / 4);         \
    uint32_t d[4] = {own[0], own[1], own[0], own[0]};                            \
    __shared__ __align__(128) uint32_t tile[2][8][4];                            \
    for (const Step* step = reinterpret_cast<Step*>(own + 2); steps--; ++step) { \
      const int piece = threadIdx.x % 4;                                         \
      const uint32_t a[] = {step->a[piece], step->a[4 + piece]};                 \
      const uint32_t b[] = {step->b[piece], step->b[4 + piece]};                 \
      __VA_ARGS__;                                                               \
    }                                                                            \
    __syncthreads();                                                             \
    if (threadIdx.x == 0) own[0] = d[0];                                         \
  }                                                                              \
  static const bool name##_is_listed = kernels.emplace(#name, name).second;

#define SUMS "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
#define D_f32 "{%0, %1, %2, %3}"
#define D_f16 "{%0, %1}"

#define MMA(type, sums, k)                                                                                       \
  KERNEL(mma_##type##_##sums, asm("mma.sync.aligned.m16n8k" #k ".row.col." #sums "." #type "." #type "." #sums   \
                                  " " D_##sums ", {%4, %4, %5, %5}, {%6, %7}, " D_##sums ";" : SUMS : "r"(a[0]), \
                                  "r"(a[1]), "r"(b[0]), "r"(b[1])))

#define WGMMA(type, sums, k, more)                                                                                \
  KERNEL(wgmma_##type##_##sums, __syncthreads();                                                                  \
         if (threadIdx.x < 64) tile[threadIdx.x / 32][threadIdx.x % 32 / 4][piece] = b[threadIdx.x / 32];         \
         proxy_fence(); __syncthreads(); asm volatile(                                                            \
             "wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n8k" #k "." #sums "." #type "." #type     \
             " " D_##sums ", {%4, %4, %5, %5}, %6, 1, 1, 1" more ";"                                              \
                          "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" : SUMS : "r"(a[0]), \
             "r"(a[1]), "l"(shared(tile) % (1 << 18) / 16 | 8ull << 16) : "memory"))

static std::map<std::string, void (*)(uint32_t*, int)> kernels;

MMA(f16, f32, 16)
MMA(f16, f16, 16)
MMA(bf16, f32, 16)
MMA(tf32, f32, 8)
MMA(e4m3, f32, 32)
MMA(e4m3, f16, 32)
MMA(e5m2, f32, 32)
MMA(e5m2, f16, 32)
WGMMA(f16, f32, 16, ", 0")
WGMMA(f16, f16, 16, ", 0")
WGMMA(bf16, f32, 16, ", 0")
WGMMA(tf32, f32, 8, "")
WGMMA(e4m3, f32, 32, "")
WGMMA(e5m2, f32, 32, "")

int main(int, char** arguments) {
  std::string name = arguments[1];
  int steps = atoi(arguments[2]);
  std::ifstream in(arguments[3]);
  std::vector<char> bytes(std::istreambuf_iterator<char>(in), {});
  uint32_t* cases;
  cudaMalloc(&cases, bytes.size());
  cudaMemcpy(cases, bytes.data(), bytes.size(), cudaMemcpyDefault);
  kernels.at(name)<<<bytes.size() / (8 + steps * sizeof(Step)), name[0] == 'w' ? 128 : 32>>>(cases, steps);
  cudaMemcpy(bytes.data(), cases, bytes.size(), cudaMemcpyDefault);
  std::ofstream(arguments[3]).write(bytes.data(), bytes.size());
  return cudaGetLastError();
}
