// What a worker needs of the CUDA runtime. It is linked with the real one, or with the emulator's.
// Every function returns a cudaError_t, or sets a Status.
#include <cuda_runtime_api.h>
#include <stdio.h>

#include "kp_abi.h"

#define KP_TRY(call) \
  if (cudaError_t error = (call)) return error

namespace {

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
}

cudaError_t sample(kp::Entry* entry, const kp::Value* arguments, const Restore* restores, int count, float* ms,
                   kp::Status* status) {
  static cudaEvent_t start, end;
  static void* flush;
  static int l2_bytes;
  if (!flush) {
    KP_TRY(cudaEventCreate(&start));
    KP_TRY(cudaEventCreate(&end));
    KP_TRY(cudaDeviceGetAttribute(&l2_bytes, cudaDevAttrL2CacheSize, 0));
    KP_TRY(cudaMalloc(&flush, l2_bytes + 1));
  }
  for (int i = 0; i < count; ++i) {
    KP_TRY(cudaMemcpyAsync(restores[i].to, restores[i].from, restores[i].bytes, cudaMemcpyDeviceToDevice, nullptr));
  }
  // Besides emptying the L2 cache, this keeps the GPU busy while the launch is being queued.
  KP_TRY(cudaMemsetAsync(flush, 0, l2_bytes, nullptr));
  KP_TRY(cudaEventRecord(start, nullptr));
  entry(arguments, nullptr, status);
  KP_TRY(cudaEventRecord(end, nullptr));
  KP_TRY(cudaEventSynchronize(end));
  return cudaEventElapsedTime(ms, start, end);
}

}  // namespace

extern "C" {

const char* kp_error_text(cudaError_t error) { return cudaGetErrorString(error); }

cudaError_t kp_count_devices(int* count, int* driver) {
  KP_TRY(cudaDriverGetVersion(driver));
  return cudaGetDeviceCount(count);
}

cudaError_t kp_describe_device(int device, char (*name)[256], int* sm) {
  cudaDeviceProp properties;
  KP_TRY(cudaGetDeviceProperties(&properties, device));
  snprintf(*name, sizeof *name, "%s", properties.name);
  *sm = properties.major * 10 + properties.minor;
  return cudaSuccess;
}

cudaError_t kp_allocate(void** address, size_t bytes) { return cudaMalloc(address, bytes); }
cudaError_t kp_free(void* address) { return cudaFree(address); }

cudaError_t kp_copy(void* to, const void* from, size_t bytes) {
  KP_TRY(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
  return cudaDeviceSynchronize();
}

void kp_run(kp::Entry* entry, const kp::Value* arguments, kp::Status* status) {
  entry(arguments, nullptr, status);
  finish(cudaSuccess, status);
}

void kp_sample(kp::Entry* entry, const kp::Value* arguments, const Restore* restores, int count, float* ms,
               kp::Status* status) {
  finish(sample(entry, arguments, restores, count, ms, status), status);
}

}  // extern "C"
