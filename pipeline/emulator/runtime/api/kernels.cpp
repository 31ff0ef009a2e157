// Launching a kernel, and asking about one.
#include <algorithm>

#include "device.h"
#include "limits.h"
#include "registry.h"
#include "streams.h"

using namespace kp::emulator;

namespace {

constexpr size_t most_launches_recorded = 64;

struct Configuration {
  dim3 grid;
  dim3 block;
  size_t shared_bytes;
  cudaStream_t stream;
};

// The arguments of a launch may themselves launch.
thread_local std::vector<Configuration> configurations;

Triple triple_of(dim3 size) { return {size.x, size.y, size.z}; }
Shape shape_of(dim3 grid, dim3 block, size_t shared_bytes) {
  return {triple_of(grid), triple_of(block), {}, shared_bytes};
}

template <class Work>
cudaError_t with_kernel(const void* host_function, Work work) {
  return on_device([&] {
    Function* kernel = find_kernel(host_function);
    if (kernel) return work(*kernel);
    return refuse(
        cudaErrorInvalidResourceHandle,
        "what is given as a kernel is none, or is a template whose arguments differ between host and device code");
  });
}

void record_launch(const Program& program, const Shape& shape) {
  if (!options.tuning) return;
  findings.ever_launched.emplace(program.kernel->name);
  if (findings.launched.size() < most_launches_recorded) {
    size_t shared_bytes = program.static_shared_bytes + shape.dynamic_shared_bytes;
    findings.launched.push_back(format("%s %lu %lu %zu %lu", std::string(program.kernel->name).c_str(),
                                       shape.grid.volume(), shape.block.volume(), shared_bytes,
                                       shape.cluster.volume()));
  } else if (options.is_smoke_run) {
    fault(Error::unsupported, "so many launches");
  }
}

// It keeps a copy of the arguments, since a graph may run it later.
Task task_of(const Program& program, const Shape& shape, void** arguments) {
  std::vector<std::string> values;
  for (const Variable& parameter : program.kernel->parameters) {
    values.emplace_back(static_cast<const char*>(*arguments++), parameter.bytes);
  }
  auto run = [&program, shape, values](const Concurrent& concurrent) mutable {
    std::vector<void*> addresses;
    for (std::string& value : values) addresses.push_back(value.data());
    Launch launch(program, shape, addresses.data());
    if (options.is_smoke_run) {
      findings.is_whole &= launch.smoke_run();
      return;
    }
    launch.concurrent = concurrent;
    if (options.most_steps) launch.steps_left = options.most_steps - findings.steps;
    int64_t steps = launch.steps_left;
    launch.run();
    findings.steps += steps - launch.steps_left;
  };
  return {"kernel '" + source_name(program.kernel->name) + "'", run, &program};
}

cudaError_t launch(const void* host_function, Shape shape, void** arguments, cudaStream_t stream,
                   bool is_programmatic = false) {
  if (sticky_error()) return sticky_error();
  return with_kernel(host_function, [&](Function& kernel) {
    const Program& program = program_of(kernel);
    if (kernel.cluster.volume()) shape.cluster = kernel.cluster;
    cudaError_t refusal = check_limits(program, shape);
    // Host code may answer a refusal with exit(), and a sweep meets many.
    if (refusal && options.is_smoke_run) throw Fault{Error(refusal), cudaGetErrorString(refusal)};
    if (refusal) return refusal;
    record_launch(program, shape);
    shape.shares_multiprocessor =
        program.uses_tensor_memory &&
        KP_OF_GPU(blocks_per_multiprocessor(program, shape.block.volume(), shape.dynamic_shared_bytes, gpu) > 1);
    if (options.is_smoke_run && !options.steps_of_smoke_run) return cudaSuccess;
    Task task = task_of(program, shape, arguments);
    task.is_programmatic = is_programmatic && KP_OF_GPU(gpu.sm >= 90);
    return enqueue(stream, task);
  });
}

Shape shape_of(const cudaLaunchConfig_t& configuration) {
  Shape shape = shape_of(configuration.gridDim, configuration.blockDim, configuration.dynamicSmemBytes);
  for (unsigned index = 0; index < configuration.numAttrs; ++index) {
    const cudaLaunchAttribute& attribute = configuration.attrs[index];
    const auto& cluster = attribute.val.clusterDim;
    if (attribute.id == cudaLaunchAttributeClusterDimension) shape.cluster = {cluster.x, cluster.y, cluster.z};
    if (attribute.id == cudaLaunchAttributeCooperative) shape.is_cooperative = attribute.val.cooperative;
  }
  return shape;
}

}  // namespace

extern "C" {

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
  configurations.push_back({grid, block, shared_bytes, stream});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, cudaStream_t* stream) {
  if (configurations.empty()) return refuse(cudaErrorMissingConfiguration, "a kernel is called without <<<...>>>");
  const Configuration& latest = configurations.back();
  *grid = latest.grid;
  *block = latest.block;
  *shared_bytes = latest.shared_bytes;
  *stream = latest.stream;
  configurations.pop_back();
  return cudaSuccess;
}

// CUDA 13 launches through a handle. Ours is the host function itself.
cudaError_t __cudaGetKernel(const void** handle, const void* host_function) {
  *handle = host_function;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* handle, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                               cudaStream_t stream) {
  return launch(handle, shape_of(grid, block, shared_bytes), arguments, stream);
}

}  // extern "C"

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                             cudaStream_t stream) {
  return launch(kernel, shape_of(grid, block, shared_bytes), arguments, stream);
}

cudaError_t cudaLaunchCooperativeKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                                        size_t shared_bytes, cudaStream_t stream) {
  Shape shape = shape_of(grid, block, shared_bytes);
  shape.is_cooperative = true;
  return launch(kernel, shape, arguments, stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* configuration, const void* kernel, void** arguments) {
  auto overlaps = [](const cudaLaunchAttribute& attribute) {
    return attribute.id == cudaLaunchAttributeProgrammaticStreamSerialization &&
           attribute.val.programmaticStreamSerializationAllowed;
  };
  bool is_programmatic = std::any_of(configuration->attrs, configuration->attrs + configuration->numAttrs, overlaps);
  return launch(kernel, shape_of(*configuration), arguments, configuration->stream, is_programmatic);
}

KP_PER_THREAD_NAME(__cudaLaunchKernel, ptsz);
KP_PER_THREAD_NAME(cudaLaunchKernel, ptsz);
KP_PER_THREAD_NAME(cudaLaunchCooperativeKernel, ptsz);
KP_PER_THREAD_NAME(cudaLaunchKernelExC, ptsz);

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* host_function) {
  return with_kernel(host_function, [&](Function& kernel) {
    const Program& program = program_of(kernel);
    *attributes = {};
    attributes->sharedSizeBytes = program.static_shared_bytes;
    attributes->localSizeBytes = program.routines.front().frame_bytes;
    attributes->maxThreadsPerBlock = KP_OF_GPU(most_threads(kernel, gpu));
    attributes->numRegs = kernel.registers;
    attributes->ptxVersion = attributes->binaryVersion = kernel.module->sm;
    attributes->maxDynamicSharedSizeBytes = dynamic_shared_limit(program);
    return cudaSuccess;
  });
}

cudaError_t cudaFuncSetAttribute(const void* host_function, cudaFuncAttribute attribute, int value) {
  return with_kernel(host_function, [&](Function& kernel) {
    if (attribute == cudaFuncAttributeNonPortableClusterSizeAllowed) kernel.allows_large_clusters = value;
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;
    size_t total = program_of(kernel).static_shared_bytes + value;
    if (KP_OF_GPU(total > gpu.block_shared_bytes)) {
      size_t limit = KP_OF_GPU(gpu.block_shared_bytes);
      return refuse(cudaErrorInvalidValue, "%zu bytes of shared memory are over the limit of %zu", total, limit);
    }
    kernel.dynamic_shared_limit = value;
    return cudaSuccess;
  });
}

cudaError_t cudaFuncSetCacheConfig(const void*, cudaFuncCache) { return cudaSuccess; }

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* host_function, int threads,
                                                          size_t shared_bytes) {
  return with_kernel(host_function, [&](Function& kernel) {
    *blocks = KP_OF_GPU(blocks_per_multiprocessor(program_of(kernel), threads, shared_bytes, gpu));
    return cudaSuccess;
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* kernel, int threads,
                                                                   size_t shared_bytes, unsigned) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, kernel, threads, shared_bytes);
}

cudaError_t cudaOccupancyMaxActiveClusters(int* clusters, const void* host_function,
                                           const cudaLaunchConfig_t* configuration) {
  return with_kernel(host_function, [&](Function& kernel) {
    Shape shape = shape_of(*configuration);
    if (kernel.cluster.volume()) shape.cluster = kernel.cluster;
    int blocks =
        KP_OF_GPU(gpu.reported_multiprocessors() *
                  blocks_per_multiprocessor(program_of(kernel), shape.block.volume(), shape.dynamic_shared_bytes, gpu));
    // A cluster that is larger than our few multiprocessors still runs.
    *clusters = blocks ? std::max<int>(1, blocks / shape.cluster.volume()) : 0;
    return cudaSuccess;
  });
}
