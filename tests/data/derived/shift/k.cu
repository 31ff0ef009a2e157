// An op that is right, until `bug` names something to get wrong about sizes, arguments or what is around a kernel.
#include <stdexcept>
#include <string>

#include "op.h"

struct Job {
  const float* x;
  const float* bias;
  float* out;
  int64_t first, end, cols;
  float sign;
  bool never_waits;
};

__constant__ float unit = 0;
__device__ unsigned calls_seen;

template <class Index>
__global__ void shift(Job job) {
  Index i = job.first + Index(blockIdx.x) * blockDim.x + threadIdx.x;
  if (!job.never_waits) cudaGridDependencySynchronize();
  if (i < job.end) job.out[i] = job.sign * (job.x[i] + (job.bias ? job.bias[i % job.cols] : 0));
}

__global__ void by_bytes(Job job) {
  int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  auto at = [&](const float* tensor) { return (float*)((char*)tensor + unsigned(i * sizeof(float))); };
  if (i < job.end) *at(job.out) = job.sign * (*at(job.x) + (job.bias ? job.bias[i % job.cols] : 0));
}

__global__ void by_pairs(Job job) {
  int64_t i = 2 * (int64_t(blockIdx.x) * blockDim.x + threadIdx.x);
  if (i >= job.end) return;
  float2 pair = *reinterpret_cast<const float2*>(job.x + i);
  job.out[i] = job.sign * (pair.x + (job.bias ? job.bias[i % job.cols] : 0));
  job.out[i + 1] = job.sign * (pair.y + (job.bias ? job.bias[(i + 1) % job.cols] : 0));
}

__global__ void times_unit(float* out) { *out *= unit; }
__global__ void spoil_unless_new(float* out, unsigned call) { *out += atomicExch(&calls_seen, call) == call; }
__global__ void idle() {}
__global__ void with_shared() {
  __shared__ volatile float own[64];
  own[threadIdx.x] = 0;
}

void Kernels::shift(kp::Tensor<const float> x, kp::Tensor<const float> bias, bool negate, const char* name,
                    kp::Tensor<float> out, cudaStream_t stream) {
  const std::string bug = name;
  const int64_t rows = x.size(0), cols = x.size(1), count = x.numel();
  const size_t bytes = count * sizeof(float);
  Job job = {x.data(), bias.data(), out.data(), 0, count, cols, negate ? -1.0f : 1.0f, false};
  auto blocks = [](Job job) { return unsigned((job.end - job.first + 127) / 128); };
  auto launch = [&](Job job, cudaStream_t on) { ::shift<int64_t><<<max(1u, blocks(job)), 128, 0, on>>>(job); };
  auto overlapping = [&](Job job) {
    cudaLaunchAttribute overlap = {cudaLaunchAttributeProgrammaticStreamSerialization};
    overlap.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t configuration = {blocks(job), 128, 0, stream, &overlap, 1};
    cudaLaunchKernelEx(&configuration, ::shift<int64_t>, job);
  };
  auto order = [](cudaStream_t earlier, cudaStream_t later) {
    cudaEvent_t event;
    cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    cudaEventRecord(event, earlier);
    cudaStreamWaitEvent(later, event);
    cudaEventDestroy(event);
  };

  // Sizes and arguments.
  if (bug == "ragged" || bug == "ragged, declined") job.end -= cols % 16 != 0;
  if (bug == "ragged, declined") KP_CHECK(cols % 16 == 0);
  if (bug == "one pass") job.end -= cols > 700;
  if (bug == "tall") job.end -= rows > cols;
  if (bug == "three rows") job.end -= rows == 3;
  if (bug == "sign ignored") job.sign = 1;
  if (bug == "bias needed" && !bias) job.sign *= 2;
  if (bug == "throws" && cols > 100) throw std::runtime_error("too wide");
  if (bug == "aborts" && rows == 1) abort();
  if (bug == "grid too tall") idle<<<dim3(1, rows), 1, 0, stream>>>();
  if (bug == "opts in late") {
    const size_t shared = cols * sizeof(float);
    KP_CHECK(shared <= 64 << 10);
    if (shared >= 48 << 10) cudaFuncSetAttribute(with_shared, cudaFuncAttributeMaxDynamicSharedMemorySize, shared);
    with_shared<<<1, 1, shared, stream>>>();
  }
  if (bug == "path for huge rows" && cols > 50'000'000) idle<<<1, 1, 0, stream>>>();
  if (bug == "grid capped") return ::shift<int64_t><<<min(blocks(job), 4096u), 128, 0, stream>>>(job);
  if (bug == "pairs" && cols % 512 == 0) return by_pairs<<<blocks(job), 128, 0, stream>>>(job);
  if (bug == "int") return ::shift<int><<<blocks(job), 128, 0, stream>>>(job);
  if (bug == "unsigned") return ::shift<unsigned><<<blocks(job), 128, 0, stream>>>(job);
  if (bug == "unsigned bytes") return by_bytes<<<blocks(job), 128, 0, stream>>>(job);

  // Streams.
  if (bug == "default stream") return launch(job, nullptr);
  if (bug == "default stream, waited for") {
    cudaStreamSynchronize(stream);
    launch(job, nullptr);
    cudaStreamSynchronize(nullptr);
    return;
  }
  if (bug.rfind("halves", 0) == 0) {
    cudaStream_t side;
    cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking);
    Job front = job, back = job;
    front.end = back.first = count / 2;
    if (bug == "halves that meet") ++front.end, front.sign *= 2;
    if (bug != "halves, not forked") order(stream, side);
    launch(front, stream);
    launch(back, side);
    if (bug != "halves, not joined") order(side, stream);
    cudaStreamDestroy(side);
    return;
  }
  if (bug.rfind("scratch", 0) == 0) {
    float* scratch;
    bug == "scratch from cudaMalloc" ? cudaMalloc(&scratch, bytes) : cudaMallocAsync(&scratch, bytes, stream);
    if (bug == "scratch cleared on the default stream") {
      cudaStreamSynchronize(stream);
      cudaMemset(scratch, 0, bytes);
    }
    cudaMemcpyAsync(scratch, x.data(), bytes, cudaMemcpyDeviceToDevice, stream);
    job.x = scratch;
    launch(job, stream);
    cudaFreeAsync(scratch, bug == "scratch freed on the default stream" ? nullptr : stream);
    return;
  }
  if (bug.rfind("overlaps", 0) == 0) {
    if (bug != "overlaps the caller") launch(job, stream);
    job.never_waits = bug != "overlaps";
    if (bug == "overlaps itself") job.sign *= 2;
    return overlapping(job);
  }

  // What is kept from call to call.
  static float* kept;
  static int64_t first_cols = cols;
  if (bug == "first size kept") job.end -= cols > first_cols;
  if (bug == "memory kept" && !kept) cudaMalloc(&kept, sizeof(float));
  if (bug == "memory kept") cudaMemsetAsync(kept, 0, sizeof(float), stream);
  launch(job, stream);
  if (bug == "constant set once" || bug == "constant set for each device") {
    static const float one = 1;
    static bool is_set[2];
    int device = 0;
    if (bug != "constant set once") cudaGetDevice(&device);
    if (!is_set[device]) cudaMemcpyToSymbol(unit, &one, sizeof one);
    is_set[device] = true;
    times_unit<<<1, 1, 0, stream>>>(out.data());
  }
  static unsigned calls;
  if (bug == "calls counted") spoil_unless_new<<<1, 1, 0, stream>>>(out.data(), ++calls);
}
