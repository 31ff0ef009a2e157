#include "device.h"

#include <stdio.h>

#include "../machine/launch.h"
#include "errors.h"
#include "registry.h"

using namespace kp::emulator;

namespace {

constexpr size_t device_memory_bytes = size_t(1) << 32;
constexpr size_t constant_memory_bytes = 64 << 10;
constexpr int cache_bytes = 4 << 10;  // small, since the harness clears this much before each sample
constexpr int nominal_bus_bits = 64;

int chosen_device = 0;

// A check also runs on a second one, to show what host code has set up only for the first.
int device_count() { return options.tuning ? 2 : 1; }

cudaDeviceProp device_properties() {
  cudaDeviceProp p = {};
  snprintf(p.name, sizeof p.name, "emulator");
  p.major = imitated_sm() / 10;
  p.minor = imitated_sm() % 10;
  p.multiProcessorCount = multiprocessors;
  p.warpSize = warp_size;
  p.maxThreadsPerBlock = p.maxThreadsDim[0] = p.maxThreadsDim[1] = most_threads_per_block;
  p.maxThreadsDim[2] = most_block_depth;
  p.maxGridSize[0] = most_grid_width;
  p.maxGridSize[1] = p.maxGridSize[2] = most_grid_height;
  p.maxThreadsPerMultiProcessor = most_threads_per_multiprocessor;
  p.maxBlocksPerMultiProcessor = most_blocks_per_multiprocessor;
  p.regsPerBlock = p.regsPerMultiprocessor = registers_per_multiprocessor;
  p.sharedMemPerBlock = default_shared_limit;
  p.sharedMemPerBlockOptin = largest_shared(imitated_sm());
  p.reservedSharedMemPerBlock = reserved_shared_bytes;
  p.sharedMemPerMultiprocessor = p.sharedMemPerBlockOptin + reserved_shared_bytes;
  p.totalGlobalMem = device_memory_bytes;
  p.totalConstMem = constant_memory_bytes;
  p.l2CacheSize = cache_bytes;
  p.memoryBusWidth = nominal_bus_bits;
  p.unifiedAddressing = p.managedMemory = p.concurrentManagedAccess = p.canMapHostMemory = true;
  p.cooperativeLaunch = p.memoryPoolsSupported = true;
  p.clusterLaunch = imitated_sm() >= first_sm_with_clusters;
  return p;
}

}  // namespace

int& kp::emulator::imitated_sm() {
  thread_local int sm = 80;
  return sm;
}

int kp::emulator::current_device() { return chosen_device; }

size_t kp::emulator::largest_shared(int sm) {
  struct Limit {
    int first_sm;
    size_t kibibytes;
  };
  static constexpr Limit limits[] = {{120, 99}, {90, 227}, {88, 99}, {87, 163},
                                     {86, 99},  {80, 163}, {75, 64}, {70, 96}};
  for (const Limit& limit : limits) {
    if (sm >= limit.first_sm) return limit.kibibytes << 10;
  }
  return default_shared_limit;
}

cudaError_t cudaDriverGetVersion(int* version) { return cudaRuntimeGetVersion(version); }

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = device_count();
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* number) {
  *number = chosen_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int number) {
  if (number < 0 || number >= device_count()) return refuse(cudaErrorInvalidDevice, "there is no device %d", number);
  DeviceLock lock = lock_device();
  if (number != chosen_device) swap_devices();
  chosen_device = number;
  return cudaSuccess;
}

cudaError_t cudaDeviceReset() { return cudaSuccess; }
cudaError_t cudaSetDeviceFlags(unsigned) { return cudaSuccess; }
cudaError_t cudaDeviceSetLimit(cudaLimit, size_t) { return cudaSuccess; }
cudaError_t cudaDeviceSetCacheConfig(cudaFuncCache) { return cudaSuccess; }

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = *total = device_memory_bytes;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  *properties = device_properties();
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int number) {
  constexpr int nominal_kilohertz = 1'000'000;
  cudaDeviceProp p;
  cudaGetDeviceProperties(&p, number);
  struct Known {
    cudaDeviceAttr attribute;
    int value;
  };
  const Known attributes[] = {
      {cudaDevAttrComputeCapabilityMajor, p.major},
      {cudaDevAttrComputeCapabilityMinor, p.minor},
      {cudaDevAttrMultiProcessorCount, p.multiProcessorCount},
      {cudaDevAttrComputeMode, cudaComputeModeDefault},
      {cudaDevAttrWarpSize, p.warpSize},
      {cudaDevAttrMaxThreadsPerBlock, p.maxThreadsPerBlock},
      {cudaDevAttrMaxThreadsPerMultiProcessor, p.maxThreadsPerMultiProcessor},
      {cudaDevAttrMaxBlocksPerMultiprocessor, p.maxBlocksPerMultiProcessor},
      {cudaDevAttrMaxBlockDimX, p.maxThreadsDim[0]},
      {cudaDevAttrMaxBlockDimY, p.maxThreadsDim[1]},
      {cudaDevAttrMaxBlockDimZ, p.maxThreadsDim[2]},
      {cudaDevAttrMaxGridDimX, p.maxGridSize[0]},
      {cudaDevAttrMaxGridDimY, p.maxGridSize[1]},
      {cudaDevAttrMaxGridDimZ, p.maxGridSize[2]},
      {cudaDevAttrMaxRegistersPerBlock, p.regsPerBlock},
      {cudaDevAttrMaxRegistersPerMultiprocessor, p.regsPerMultiprocessor},
      {cudaDevAttrMaxSharedMemoryPerBlock, int(p.sharedMemPerBlock)},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, int(p.sharedMemPerBlockOptin)},
      {cudaDevAttrMaxSharedMemoryPerMultiprocessor, int(p.sharedMemPerMultiprocessor)},
      {cudaDevAttrReservedSharedMemoryPerBlock, int(p.reservedSharedMemPerBlock)},
      {cudaDevAttrTotalConstantMemory, int(p.totalConstMem)},
      {cudaDevAttrL2CacheSize, p.l2CacheSize},
      {cudaDevAttrClockRate, nominal_kilohertz},
      {cudaDevAttrMemoryClockRate, nominal_kilohertz},
      {cudaDevAttrGlobalMemoryBusWidth, p.memoryBusWidth},
      {cudaDevAttrIntegrated, p.integrated},
      {cudaDevAttrUnifiedAddressing, p.unifiedAddressing},
      {cudaDevAttrManagedMemory, p.managedMemory},
      {cudaDevAttrConcurrentManagedAccess, p.concurrentManagedAccess},
      {cudaDevAttrCooperativeLaunch, p.cooperativeLaunch},
      {cudaDevAttrClusterLaunch, p.clusterLaunch},
      {cudaDevAttrMemoryPoolsSupported, p.memoryPoolsSupported},
  };
  for (const Known& known : attributes) {
    if (known.attribute != attribute) continue;
    *value = known.value;
    return cudaSuccess;
  }
  return raise({Error::unsupported, format("a query of device attribute %d", attribute)});
}
