// The part of the CUDA runtime that kernel files use. The toolkit's header declares every function
// here, so a wrong signature doesn't compile. Everything is synchronous, and streams are ignored.
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <chrono>
#include <map>
#include <utility>

#include "state.h"

using namespace kp::emulator;

namespace {

thread_local cudaError_t last_error, explained, sticky_error;
thread_local std::string explanation;
std::map<const void*, size_t> shared_limits;

using Time = std::chrono::steady_clock::time_point;

cudaError_t copy(void* to, const void* from, size_t bytes) {
  if (!fits_allocation(to, bytes) || !fits_allocation(from, bytes)) {
    return fail(cudaErrorIllegalAddress,
                "out of bounds: a copy of " + std::to_string(bytes) + " bytes leaves its allocation");
  }
  memmove(to, from, bytes);
  return cudaSuccess;
}

}  // namespace

cudaError_t kp::emulator::fail(cudaError_t error, const std::string& cause) {
  if (sticky_error) return sticky_error;
  // As on a GPU, a fault can't be swallowed. Only for the tuner: a package's caller may go on.
  if (options.strict && error >= cudaErrorIllegalAddress && error != cudaErrorLaunchOutOfResources)
    sticky_error = error;
  explanation = cause;
  return last_error = explained = error;
}

size_t kp::emulator::largest_shared(int sm) {
  if (sm < 80) return (sm == 75 ? 64 : sm >= 70 ? 96 : 48) << 10;
  return (sm == 80 || sm == 87 ? 163 : sm >= 90 && sm < 120 ? 227 : 99) << 10;
}

size_t kp::emulator::dynamic_shared_limit(const void* kernel) {
  auto found = shared_limits.find(kernel);
  return found == shared_limits.end() ? 0 : found->second;
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, sticky_error); }
cudaError_t cudaPeekAtLastError() { return last_error; }
const char* cudaGetErrorName(cudaError_t error) { return error ? "cudaError" : "cudaSuccess"; }
const char* cudaGetErrorString(cudaError_t error) {
  return !error ? "no error" : error == explained ? explanation.c_str() : "an error in the emulator";
}

cudaError_t cudaDeviceSynchronize() { return sticky_error; }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return sticky_error; }
cudaError_t cudaDriverGetVersion(int* version) { return *version = 0, cudaSuccess; }
cudaError_t cudaRuntimeGetVersion(int* version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaGetDeviceCount(int* count) { return *count = 1, cudaSuccess; }
cudaError_t cudaGetDevice(int* number) { return *number = 0, cudaSuccess; }
cudaError_t cudaSetDevice(int number) {
  return number ? fail(cudaErrorInvalidDevice, "there is one device") : cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  *properties = {};
  snprintf(properties->name, sizeof properties->name, "emulator");
  properties->major = options.sm / 10;
  properties->minor = options.sm % 10;
  properties->multiProcessorCount = 4;
  properties->warpSize = 32;
  properties->maxThreadsPerBlock = properties->maxThreadsDim[0] = properties->maxThreadsDim[1] = 1024;
  properties->maxThreadsDim[2] = 64;
  properties->maxGridSize[0] = INT32_MAX;
  properties->maxGridSize[1] = properties->maxGridSize[2] = 65535;
  properties->maxThreadsPerMultiProcessor = 2048;
  properties->regsPerBlock = 65536;
  properties->sharedMemPerBlock = default_shared_limit;
  properties->sharedMemPerBlockOptin = properties->sharedMemPerMultiprocessor = largest_shared(options.sm);
  properties->totalGlobalMem = size_t(1) << 32;
  properties->l2CacheSize = 1 << 12;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int number) {
  cudaDeviceProp p;
  cudaGetDeviceProperties(&p, number);
  const std::map<cudaDeviceAttr, int> known = {
      {cudaDevAttrComputeCapabilityMajor, p.major},
      {cudaDevAttrComputeCapabilityMinor, p.minor},
      {cudaDevAttrMultiProcessorCount, p.multiProcessorCount},
      {cudaDevAttrComputeMode, cudaComputeModeDefault},
      {cudaDevAttrWarpSize, p.warpSize},
      {cudaDevAttrMaxThreadsPerBlock, p.maxThreadsPerBlock},
      {cudaDevAttrMaxThreadsPerMultiProcessor, p.maxThreadsPerMultiProcessor},
      {cudaDevAttrMaxGridDimX, p.maxGridSize[0]},
      {cudaDevAttrMaxGridDimY, p.maxGridSize[1]},
      {cudaDevAttrMaxGridDimZ, p.maxGridSize[2]},
      {cudaDevAttrMaxSharedMemoryPerBlock, int(p.sharedMemPerBlock)},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, int(p.sharedMemPerBlockOptin)},
      {cudaDevAttrMaxSharedMemoryPerMultiprocessor, int(p.sharedMemPerMultiprocessor)},
      {cudaDevAttrL2CacheSize, p.l2CacheSize},
  };
  if (!known.count(attribute)) return fail(cudaErrorNotSupported, "device attribute " + std::to_string(attribute));
  return *value = known.at(attribute), cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;
  // A package holds ops for several architectures, and the launch checks the kernel's own limit.
  size_t limit = largest_shared(options.strict ? options.sm : 90);
  if (size_t(value) > limit) {
    return fail(cudaErrorInvalidValue,
                std::to_string(value) + " bytes of shared memory are over the limit of " + std::to_string(limit));
  }
  std::lock_guard lock(device);
  shared_limits[kernel] = value;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** address, size_t bytes) {
  return (*address = allocate(bytes)) ? cudaSuccess : fail(cudaErrorMemoryAllocation, "out of memory");
}
cudaError_t cudaFree(void* address) {
  return !address || release(address) ? cudaSuccess
                                      : fail(cudaErrorIllegalAddress, "freeing what is not an allocation");
}
cudaError_t cudaMallocAsync(void** address, size_t bytes, cudaStream_t) { return cudaMalloc(address, bytes); }
cudaError_t cudaFreeAsync(void* address, cudaStream_t) { return cudaFree(address); }

cudaError_t cudaMallocHost(void** address, size_t bytes) {
  return (*address = malloc(bytes)) ? cudaSuccess : fail(cudaErrorMemoryAllocation, "out of memory");
}
cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned) { return cudaMallocHost(address, bytes); }
cudaError_t cudaFreeHost(void* address) { return free(address), cudaSuccess; }

cudaError_t cudaMemset(void* address, int value, size_t bytes) {
  if (!fits_allocation(address, bytes)) {
    return fail(cudaErrorIllegalAddress,
                "out of bounds: a memset of " + std::to_string(bytes) + " bytes leaves its allocation");
  }
  memset(address, value, bytes);
  return cudaSuccess;
}
cudaError_t cudaMemsetAsync(void* address, int value, size_t bytes, cudaStream_t) {
  return cudaMemset(address, value, bytes);
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind) { return copy(to, from, bytes); }
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t) {
  return copy(to, from, bytes);
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                              size_t height, cudaMemcpyKind, cudaStream_t) {
  for (size_t row = 0; row < height; ++row) {
    auto error =
        copy(static_cast<char*>(to) + row * to_pitch, static_cast<const char*>(from) + row * from_pitch, width);
    if (error) return error;
  }
  return cudaSuccess;
}

// A __device__ or __constant__ variable is an ordinary global, so a symbol is its own address.
cudaError_t cudaGetSymbolAddress(void** address, const void* symbol) {
  return *address = const_cast<void*>(symbol), cudaSuccess;
}
cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* from, size_t bytes, size_t offset, cudaMemcpyKind) {
  return copy(static_cast<char*>(const_cast<void*>(symbol)) + offset, from, bytes);
}
cudaError_t cudaMemcpyFromSymbol(void* to, const void* symbol, size_t bytes, size_t offset, cudaMemcpyKind) {
  return copy(to, static_cast<const char*>(symbol) + offset, bytes);
}
cudaError_t cudaMemcpyToSymbolAsync(const void* symbol, const void* from, size_t bytes, size_t offset,
                                    cudaMemcpyKind kind, cudaStream_t) {
  return cudaMemcpyToSymbol(symbol, from, bytes, offset, kind);
}
cudaError_t cudaMemcpyFromSymbolAsync(void* to, const void* symbol, size_t bytes, size_t offset, cudaMemcpyKind kind,
                                      cudaStream_t) {
  return cudaMemcpyFromSymbol(to, symbol, bytes, offset, kind);
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) { return *stream = nullptr, cudaSuccess; }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) { return cudaStreamCreate(stream); }
cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return *event = reinterpret_cast<cudaEvent_t>(new Time), cudaSuccess;
}
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return cudaEventCreate(event); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return delete reinterpret_cast<Time*>(event), cudaSuccess; }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t) {
  return *reinterpret_cast<Time*>(event) = Time::clock::now(), cudaSuccess;
}
cudaError_t cudaEventSynchronize(cudaEvent_t) { return sticky_error; }
cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned) { return cudaSuccess; }

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  *milliseconds =
      std::chrono::duration<float, std::milli>(*reinterpret_cast<Time*>(end) - *reinterpret_cast<Time*>(start)).count();
  return cudaSuccess;
}
