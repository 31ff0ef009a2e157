// What a worker needs of the CUDA runtime. It is linked with the real one, or with the emulator's.
// Every function returns a cudaError_t, or sets a Status.
#include <cuda_runtime_api.h>
#include <stdint.h>
#include <stdio.h>

#include <map>

#include "kp_abi.h"

#define KP_TRY(call) \
  if (cudaError_t error = (call)) return error

// Only the emulator has these.
extern "C" __attribute__((weak)) void kp_emulator_enter(cudaStream_t stream);
extern "C" __attribute__((weak)) void kp_emulator_leave();

namespace {

constexpr int device = 0;        // a worker sees only its own GPU, though the emulator has a second
constexpr int name_bytes = 256;  // as in cudaDeviceProp

// An (a!) argument, and the copy that it is restored from.
struct Restore {
  void* to;
  const void* from;
  size_t bytes;
};

// As PyTorch's do, it takes no turns with the default stream. So work that is put there by mistake is not ordered.
cudaStream_t stream() {
  static cudaStream_t streams[2];
  int current = 0;
  cudaGetDevice(&current);
  if (!streams[current]) cudaStreamCreateWithFlags(&streams[current], cudaStreamNonBlocking);
  return streams[current];
}

void call(kp::Entry* entry, const kp::Value* arguments, kp::Status* status) {
  if (kp_emulator_enter) kp_emulator_enter(stream());
  entry(arguments, stream(), status);
  if (kp_emulator_leave) kp_emulator_leave();
}

// A fault outranks whatever the candidate's own code made of it.
void finish(cudaError_t error, kp::Status* status) {
  if (cudaError_t fault = cudaDeviceSynchronize()) error = fault;
  if (error) status->set(error, cudaGetErrorString(error));
  fflush(stdout);  // so that a failure can show what the candidate printed
}

// Made on first use, and kept for the life of the worker.
struct Stopwatch {
  cudaEvent_t start;
  cudaEvent_t end;
  void* flush;  // as large as the L2 cache
  int l2_bytes;
  std::map<kp::Entry*, int> flushes;  // that outlast its host code; 0 if none do
};

// Left alone, the pool gives its memory back at each synchronisation, and every sample pays for getting it again.
cudaError_t keep_pool_memory() {
  int has_pool;
  KP_TRY(cudaDeviceGetAttribute(&has_pool, cudaDevAttrMemoryPoolsSupported, device));
  if (!has_pool) return cudaSuccess;
  cudaMemPool_t pool;
  KP_TRY(cudaDeviceGetDefaultMemPool(&pool, device));
  uint64_t everything = UINT64_MAX;
  return cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &everything);
}

cudaError_t prepare(Stopwatch& watch) {
  if (watch.flush) return cudaSuccess;
  KP_TRY(keep_pool_memory());
  KP_TRY(cudaEventCreate(&watch.start));
  KP_TRY(cudaEventCreate(&watch.end));
  KP_TRY(cudaDeviceGetAttribute(&watch.l2_bytes, cudaDevAttrL2CacheSize, device));
  // One byte more, because allocating none would leave the pointer null.
  return cudaMalloc(&watch.flush, watch.l2_bytes + 1);
}

// Besides emptying the L2 cache, the flushes keep the GPU busy while the host queues the call. If they end first, the
// GPU idles between the two events, so the sample is taken again with more.
cudaError_t sample(kp::Entry* entry, const kp::Value* arguments, const Restore* restores, int count, float* ms,
                   kp::Status* status) {
  constexpr int most_flushes = 256;  // about 5 ms. A call that outlasts them waits for the GPU, in all likelihood
  static Stopwatch watch;
  KP_TRY(prepare(watch));
  int& flushes = watch.flushes.try_emplace(entry, 1).first->second;
  for (;;) {
    for (int i = 0; i < count; ++i) {
      const Restore& restore = restores[i];
      KP_TRY(cudaMemcpyAsync(restore.to, restore.from, restore.bytes, cudaMemcpyDeviceToDevice, stream()));
    }
    for (int i = 0; i == 0 || i < flushes; ++i) KP_TRY(cudaMemsetAsync(watch.flush, 0, watch.l2_bytes, stream()));
    KP_TRY(cudaEventRecord(watch.start, stream()));
    call(entry, arguments, status);
    KP_TRY(cudaEventRecord(watch.end, stream()));
    bool has_idled = cudaEventQuery(watch.start) == cudaSuccess;
    KP_TRY(cudaEventSynchronize(watch.end));
    if (!has_idled || !flushes || status->code) return cudaEventElapsedTime(ms, watch.start, watch.end);
    flushes = flushes < most_flushes ? 2 * flushes : 0;
  }
}

cudaError_t capture(kp::Entry* entry, const kp::Value* arguments, cudaGraphExec_t* executable, kp::Status* status) {
  cudaGraph_t graph;
  KP_TRY(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeGlobal));
  call(entry, arguments, status);
  KP_TRY(cudaStreamEndCapture(stream(), &graph));
  KP_TRY(cudaGraphInstantiateWithFlags(executable, graph, cudaGraphInstantiateFlagAutoFreeOnLaunch));
  return cudaGraphDestroy(graph);
}

}  // namespace

extern "C" {

const char* kp_error_text(cudaError_t error) { return cudaGetErrorString(error); }

cudaError_t kp_count_devices(int* count, int* driver) {
  KP_TRY(cudaDriverGetVersion(driver));
  return cudaGetDeviceCount(count);
}

cudaError_t kp_describe_device(int number, char (*name)[name_bytes], int* sm, cudaUUID_t* uuid) {
  cudaDeviceProp properties;
  KP_TRY(cudaGetDeviceProperties(&properties, number));
  snprintf(*name, sizeof *name, "%s", properties.name);
  *sm = properties.major * 10 + properties.minor;
  *uuid = properties.uuid;
  return cudaSuccess;
}

cudaError_t kp_total_memory(size_t* total) {
  size_t unused;
  return cudaMemGetInfo(&unused, total);
}

cudaError_t kp_allocate(void** address, size_t bytes) { return cudaMalloc(address, bytes); }
cudaError_t kp_free(void* address) { return cudaFree(address); }

cudaError_t kp_copy(void* to, const void* from, size_t bytes) {
  KP_TRY(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
  return cudaDeviceSynchronize();
}

cudaError_t kp_fill(void* address, int byte, size_t bytes) {
  KP_TRY(cudaMemset(address, byte, bytes));
  return cudaDeviceSynchronize();
}

void kp_run(kp::Entry* entry, const kp::Value* arguments, kp::Status* status) {
  call(entry, arguments, status);
  finish(cudaSuccess, status);
}

void kp_capture(kp::Entry* entry, const kp::Value* arguments, cudaGraphExec_t* executable, kp::Status* status) {
  finish(capture(entry, arguments, executable, status), status);
}

void kp_replay(cudaGraphExec_t executable, kp::Status* status) {
  finish(cudaGraphLaunch(executable, stream()), status);
}
cudaError_t kp_destroy_graph(cudaGraphExec_t executable) { return cudaGraphExecDestroy(executable); }
cudaError_t kp_set_device(int number) { return cudaSetDevice(number); }

void kp_sample(kp::Entry* entry, const kp::Value* arguments, const Restore* restores, int count, float* ms,
               kp::Status* status) {
  finish(sample(entry, arguments, restores, count, ms, status), status);
}

}  // extern "C"
