// Preloaded over the emulator's runtime, this makes it report GPUs, times and errors that a test chooses.
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <algorithm>
#include <functional>
#include <string>

#define EMULATORS(function) \
  reinterpret_cast<decltype(&function)>(dlsym(dlopen("libkp_harness.so", RTLD_LAZY | RTLD_NOLOAD), #function))

static const char* setting(const char* name, const char* otherwise) {
  const char* value = getenv(name);
  return value ? value : otherwise;
}

static void note(const char* what) {
  FILE* log = fopen(getenv("FAKE_LOG"), "a");
  fprintf(log, "%d %s %s %s\n", getpid(), getenv("CUDA_VISIBLE_DEVICES"), setting("FAKE_CANDIDATE", "-"), what);
  fclose(log);
}

static void note_memory(const char* what, uint64_t bytes) {
  FILE* log = fopen((getenv("FAKE_LOG") + std::string(".memory")).c_str(), "a");
  fprintf(log, "%s %lu\n", what, bytes);
  fclose(log);
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = atoi(setting("FAKE_DRIVER", "13000"));
  return cudaSuccess;
}

// One GPU for each letter of FAKE_GPUS.
cudaError_t cudaGetDeviceCount(int* count) {
  *count = strlen(getenv("FAKE_GPUS"));
  return cudaError_t(atoi(setting("FAKE_COUNT_ERROR", "0")));
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  char model = getenv("FAKE_GPUS")[device];
  *properties = {};
  snprintf(properties->name, sizeof properties->name, "Fake %c100", model);
  properties->major = model == 'H' ? 9 : 8;
  size_t identity = std::hash<std::string>()(setting("CUDA_VISIBLE_DEVICES", "")) + device;
  memcpy(&properties->uuid, &identity, sizeof identity);
  return cudaSuccess;
}

// The candidate's own host code sets FAKE_MS and FAKE_ERROR. Like a real fault, an error lasts until exit.
cudaError_t cudaDeviceSynchronize() {
  EMULATORS(cudaDeviceSynchronize)();
  return cudaError_t(atoi(setting("FAKE_ERROR", "0")));
}

// The stream's clock. A flush keeps it busy for a while, and a candidate's host code takes FAKE_HOST_MS.
static int queued_flushes;

static double idle_ms() {
  constexpr double flush_ms = 0.02;
  return std::max(atof(setting("FAKE_HOST_MS", "0")) - queued_flushes * flush_ms, 0.0);
}

static double idled_ms;

cudaError_t cudaEventQuery(cudaEvent_t) {
  idled_ms = idle_ms();
  queued_flushes = 0;
  return idled_ms ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t, cudaEvent_t) {
  static int samples;
  *ms = atof(setting("FAKE_MS", "1")) * (1 + atof(setting("FAKE_NOISE", "0")) * (++samples % 2)) + idled_ms;
  note("sample");
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void*, int, size_t, cudaStream_t) {
  note("flush");
  ++queued_flushes;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = *total = atoll(setting("FAKE_MEMORY", "1000000000"));
  return cudaSuccess;
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr attribute, void* value) {
  if (attribute == cudaMemPoolAttrReleaseThreshold) note_memory("pool", *static_cast<uint64_t*>(value));
  return cudaSuccess;
}

static bool is_on_host(const void* address) {
  cudaPointerAttributes attributes;
  EMULATORS(cudaPointerGetAttributes)(&attributes, address);
  return attributes.type == cudaMemoryTypeUnregistered;
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  if (is_on_host(from)) note_memory("upload", bytes);
  if (is_on_host(to)) note_memory("download", bytes);
  return EMULATORS(cudaMemcpy)(to, from, bytes, kind);
}
