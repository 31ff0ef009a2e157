// What a worker needs of the CUDA runtime. It is linked with the real one, or with the emulator's.
// Every function returns a cudaError_t, or sets a Status.
#include <cuda_runtime_api.h>
#include <stdint.h>
#include <stdio.h>

#include "kp_abi.h"

#define KP_TRY(call) \
  if (cudaError_t error = (call)) return error

namespace {

constexpr cudaStream_t default_stream = nullptr;
constexpr int device = 0;        // a worker sees only its own
constexpr int name_bytes = 256;  // as in cudaDeviceProp

// An (a!) argument, and the copy that it is restored from.
struct Restore {
  void* to;
  const void* from;
  size_t bytes;
};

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

cudaError_t sample(kp::Entry* entry, const kp::Value* arguments, const Restore* restores, int count, float* ms,
                   kp::Status* status) {
  static Stopwatch watch;
  KP_TRY(prepare(watch));
  for (int i = 0; i < count; ++i) {
    const Restore& restore = restores[i];
    KP_TRY(cudaMemcpyAsync(restore.to, restore.from, restore.bytes, cudaMemcpyDeviceToDevice, default_stream));
  }
  // Besides emptying the L2 cache, this keeps the GPU busy while the launch is being queued.
  KP_TRY(cudaMemsetAsync(watch.flush, 0, watch.l2_bytes, default_stream));
  KP_TRY(cudaEventRecord(watch.start, default_stream));
  entry(arguments, default_stream, status);
  KP_TRY(cudaEventRecord(watch.end, default_stream));
  KP_TRY(cudaEventSynchronize(watch.end));
  return cudaEventElapsedTime(ms, watch.start, watch.end);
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

cudaError_t kp_fill(void* address, int byte, size_t bytes) { return cudaMemset(address, byte, bytes); }

void kp_run(kp::Entry* entry, const kp::Value* arguments, kp::Status* status) {
  entry(arguments, default_stream, status);
  finish(cudaSuccess, status);
}

void kp_sample(kp::Entry* entry, const kp::Value* arguments, const Restore* restores, int count, float* ms,
               kp::Status* status) {
  finish(sample(entry, arguments, restores, count, ms, status), status);
}

}  // extern "C"
