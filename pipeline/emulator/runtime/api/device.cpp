#include "device.h"

#include <stdio.h>

#include <optional>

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

cudaDeviceProp properties_of(const Gpu& gpu) {
  cudaDeviceProp p = {};
  snprintf(p.name, sizeof p.name, *gpu.name ? "emulator of %s" : "emulator%s", gpu.name);
  p.major = gpu.sm / 10;
  p.minor = gpu.sm % 10;
  p.multiProcessorCount = gpu.reported_multiprocessors();
  p.warpSize = warp_size;
  p.maxThreadsPerBlock = p.maxThreadsDim[0] = p.maxThreadsDim[1] = most_threads_per_block;
  p.maxThreadsDim[2] = most_block_depth;
  p.maxGridSize[0] = most_grid_width;
  p.maxGridSize[1] = p.maxGridSize[2] = most_grid_height;
  p.maxThreadsPerMultiProcessor = gpu.threads;
  p.maxBlocksPerMultiProcessor = gpu.blocks;
  p.regsPerBlock = gpu.block_registers;
  p.regsPerMultiprocessor = registers_per_multiprocessor;
  p.sharedMemPerBlock = default_shared_limit;
  p.sharedMemPerBlockOptin = gpu.block_shared_bytes;
  p.reservedSharedMemPerBlock = reserved_bytes_of(gpu);
  p.sharedMemPerMultiprocessor = gpu.shared_bytes;
  p.totalGlobalMem = device_memory_bytes;
  p.totalConstMem = constant_memory_bytes;
  p.l2CacheSize = cache_bytes;
  p.memoryBusWidth = nominal_bus_bits;
  p.unifiedAddressing = p.managedMemory = p.concurrentManagedAccess = p.canMapHostMemory = true;
  p.cooperativeLaunch = p.memoryPoolsSupported = true;
  p.clusterLaunch = gpu.cluster_blocks > 1;
  return p;
}

std::optional<int> attribute_of(const Gpu& gpu, cudaDeviceAttr attribute) {
  constexpr int nominal_kilohertz = 1'000'000;
  cudaDeviceProp p = properties_of(gpu);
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
    if (known.attribute == attribute) return known.value;
  }
  return {};
}

}  // namespace

int kp::emulator::current_device() { return chosen_device; }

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
cudaError_t cudaDeviceSetCacheConfig(cudaFuncCache) { return cudaSuccess; }

cudaError_t cudaDeviceSetLimit(cudaLimit limit, size_t value) {
  constexpr size_t largest_stack = 512 << 10;
  DeviceLock lock = lock_device();
  ThreadMemory& memory = thread_memory_beside(__builtin_return_address(0));
  if (limit == cudaLimitStackSize && value > largest_stack) {
    return refuse(cudaErrorInvalidValue, "a stack of %zu bytes is over the limit of %zu", value, largest_stack);
  }
  if (limit == cudaLimitStackSize) memory.stack_bytes = value;
  if (limit == cudaLimitMallocHeapSize) memory.heap_bytes = value;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetLimit(size_t* value, cudaLimit limit) {
  if (limit != cudaLimitStackSize && limit != cudaLimitMallocHeapSize) {
    return raise({Error::unsupported, format("a query of device limit %d", limit)});
  }
  DeviceLock lock = lock_device();
  const ThreadMemory& memory = thread_memory_beside(__builtin_return_address(0));
  *value = limit == cudaLimitStackSize ? memory.stack_bytes : memory.heap_bytes;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = *total = device_memory_bytes;
  return cudaSuccess;
}

// Which of them host code will read is not known, so this tells every GPU apart.
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  KP_OF_GPU(std::pair(gpu.sm, std::string_view(gpu.name)));
  *properties = properties_of(imitation().gpu);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  std::optional<int> known = KP_OF_GPU(attribute_of(gpu, attribute));
  if (!known) return raise({Error::unsupported, format("a query of device attribute %d", attribute)});
  *value = *known;
  return cudaSuccess;
}
