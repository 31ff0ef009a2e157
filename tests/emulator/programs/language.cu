// Calls, kinds of memory and ways to launch. Where the code can run on the host too, that is the oracle.
#include <assert.h>

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#endif

#include "cases.h"

#define BOTH __host__ __device__ __noinline__

constexpr int threads = 70;

template <int (*function)(int)>
__global__ void apply(int* out) {
  out[threadIdx.x] = function(threadIdx.x);
}

#define SAME_AS_ON_HOST(function)         \
  CASE(function) {                        \
    OnDevice<int> out(threads);           \
    apply<function><<<1, threads>>>(out); \
    return out.holds(function);           \
  }

BOTH int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
BOTH int recursion(int i) { return fibonacci(i % 12); }
SAME_AS_ON_HOST(recursion)

// Each level reads an array of its caller's.
BOTH int descend(const int* outer, int depth) {
  int own[4];
  for (int i = 0; i < 4; ++i) own[i] = outer[(i + depth) % 4] + i;
  return depth ? descend(own, depth - 1) + own[depth % 4] : own[0];
}
BOTH int local_arrays(int i) {
  int first[4] = {i, 2 * i, 3, 4};
  return descend(first, i % 7);
}
SAME_AS_ON_HOST(local_arrays)

struct Record {
  char letters[5];
  double weight;
};
BOTH Record changed(Record record, int index) {
  record.letters[index] += 1;
  record.weight *= 2;
  return record;
}
BOTH int structs_by_value(int i) {
  Record record = changed({{1, 2, 3, 4, 5}, double(i)}, i % 5);
  return record.letters[i % 3] + int(record.weight);
}
SAME_AS_ON_HOST(structs_by_value)

struct Shape {
  __host__ __device__ virtual int area(int side) const { return 0; }
};
struct Square : Shape {
  __host__ __device__ int area(int side) const override { return side * side; }
};
BOTH int area_of(const Shape& shape, int side) { return shape.area(side); }
BOTH int virtual_calls(int i) {
  Shape point;
  Square square;
  return area_of(i % 3 ? square : point, i);
}
SAME_AS_ON_HOST(virtual_calls)

BOTH int divergent_loops(int i) {
  int steps = 0;
  for (int n = i + 1; n != 1; ++steps) n = n % 2 ? 3 * n + 1 : n / 2;
  return steps;
}
SAME_AS_ON_HOST(divergent_loops)

BOTH int heap(int i) {
  int* items = new int[i + 1];
  for (int j = 0; j <= i; ++j) static_cast<volatile int*>(items)[j] = j;
  int last = static_cast<volatile int*>(items)[i];
  delete[] items;
  return last;
}
SAME_AS_ON_HOST(heap)

__device__ int table[4] = {10, 20, 30};
__device__ int* second = &table[1];
__constant__ int offset;
__managed__ int total = 5;

__global__ void use_variables() {
  table[3] = *second + offset;
  total += table[0];
}

CASE(variables) {
  int value = 7;
  cudaMemcpyToSymbol(offset, &value, sizeof value);
  use_variables<<<1, 1>>>();
  cudaMemcpyFromSymbol(&value, table, sizeof value, 3 * sizeof value);
  return value == 27 && total == 15;
}

#define PRINT printf("%d|%5.2f|%s|%lld|%#x|%c|%*d|100%%\n", -3, 2.5f, "text", 1ll << 40, 255, 'c', 4, 7)
__global__ void print() { PRINT; }

// The test holds the two lines against each other.
CASE(printing) {
  print<<<1, 1>>>();
  cudaDeviceSynchronize();  // or a GPU's line is never printed
  PRINT;
  return true;
}

__device__ int count_down(int n) {
  int sum;
  asm("{\n"
      ".reg .pred more; .reg.b32 left, step;\n"
      "mov.b32 left, %1; mov.b32 %0, 0; mov.b32 step, (1 << 1) - 1;\n"
      "again: add.s32 %0, %0, left; /* a } in a comment */ sub.s32 left, left, step;\n"
      "setp.le.s32 more, left, 0; @!more bra again;\n"
      "}"
      : "=r"(sum)
      : "r"(n));
  return sum;
}
__device__ int twice_counted(int i) { return count_down(i) + count_down(i + 1); }

CASE(inline_ptx) {
  OnDevice<int> out(threads);
  apply<twice_counted><<<1, threads>>>(out);
  return out.holds([](int i) { return sum_below(i + 1) + sum_below(i + 2); });
}

struct Parameters {
  int values[threads];
};
__global__ void from_parameters(const __grid_constant__ Parameters parameters, int* out) {
  out[threadIdx.x] = descend(parameters.values, 0) + parameters.values[threadIdx.x];
}

CASE(extended_launch) {
  OnDevice<int> out(threads);
  Parameters parameters;
  for (int i = 0; i < threads; ++i) parameters.values[i] = i + 1;
  cudaLaunchConfig_t configuration = {dim3(1), dim3(threads)};
  cudaLaunchKernelEx(&configuration, from_parameters, parameters, out.data());
  return out.holds([](int i) { return i + 2; });
}

CASE(profiler_ranges) {
#if __has_include(<nvtx3/nvToolsExt.h>)
  nvtxRangePushA("a range");
  nvtxRangePop();
#endif
  return recursion_case();
}

// An H200 gives 32, since the bool becomes an int.
__device__ int count_true(int i) { return __reduce_add_sync(~0u, i >= 0); }

CASE(reduction_of_bools) {
  OnDevice<int> out(32);
  apply<count_true><<<1, 32>>>(out);
  return out.holds([](int) { return 32; });
}

__device__ int shuffle_in_branches(int i) {
  if (i % 2) return 1000 + __shfl_xor_sync(~0u, 3 * i, 1);
  return __shfl_xor_sync(~0u, i, 1) / (i + 1);
}

CASE(divergent_shuffles) {
  OnDevice<int> out(32);
  apply<shuffle_in_branches><<<1, 32>>>(out);
  return out.holds([](int i) { return i % 2 ? 1000 + i - 1 : 3; });
}

__global__ void sample(cudaTextureObject_t texture, float* out) { *out = texture ? tex1Dfetch<float>(texture, 0) : 1; }

CASE(unreached_texture) {
  OnDevice<float> out(1);
  sample<<<1, 1>>>(0, out);
  return out.holds([](int) { return 1; });
}

__global__ void use_rare_operands(int* out, int seven) {
  asm volatile("st.u32 [%0], %1 + 1;" ::"l"(out), "r"(seven) : "memory");
  asm volatile("{ .reg .v2 .u32 pair; mov.v2.u32 pair, {%1, 9}; st.u32 [%0], pair.y; }" ::"l"(out + 1), "r"(seven)
               : "memory");
}

CASE(rare_operands) {
  OnDevice<int> out(2);
  use_rare_operands<<<1, 1>>>(out, 7);
  return out.holds([](int i) { return 8 + i; });
}

__global__ void allocate_megabytes(int* got) {
  for (int i = 0; i < 2; ++i) {
    void* memory = malloc(i ? 100 << 20 : 12 << 20);
    got[i] = memory != nullptr;
    free(memory);
  }
}

CASE(heap_with_a_raised_limit) {
  OnDevice<int> got(2);
  cudaDeviceSetLimit(cudaLimitMallocHeapSize, 32 << 20);
  allocate_megabytes<<<1, 1>>>(got);
  return got.holds([](int i) { return i == 0; });
}
