#include "limits.h"

#include <algorithm>

#include "device.h"

namespace kp::emulator {
namespace {

constexpr int portable_cluster_size = 8;

int warps_that_fit(const Function& kernel, int registers) {
  int per_warp = round_up(std::max(kernel.registers, 1), registers_at_a_time) * warp_size;
  return registers / register_files / per_warp * register_files;
}

struct Refusal {
  cudaError_t error = cudaSuccess;
  std::string cause;
};

Refusal refusal_of_cluster(const Function& kernel, const Shape& shape) {
  const Triple& cluster = shape.cluster;
  const Triple& grid = shape.grid;
  auto limit_of = [&](const Gpu& gpu) -> uint64_t {
    int limit = std::min(gpu.cluster_blocks, kernel.allows_large_clusters ? gpu.cluster_blocks : portable_cluster_size);
    return kernel.most_cluster_blocks ? std::min(limit, kernel.most_cluster_blocks) : limit;
  };
  std::string size = text_of(cluster);
  if (cluster.volume() == 0 || KP_OF_GPU(cluster.volume() > limit_of(gpu))) {
    return {cudaErrorInvalidClusterSize,
            format("a cluster of %s blocks is over the limit of %lu, or empty", size.c_str(), ask_gpu(limit_of))};
  }
  if (grid.x % cluster.x || grid.y % cluster.y || grid.z % cluster.z) {
    return {cudaErrorInvalidClusterSize,
            format("clusters of %s blocks don't divide a grid of %s", size.c_str(), text_of(grid).c_str())};
  }
  return {};
}

Refusal refusal_of(const Program& program, const Shape& shape) {
  const Function& kernel = *program.kernel;
  const Triple& grid = shape.grid;
  uint64_t threads = shape.block.volume();
  if (!threads || threads > most_threads_per_block || shape.block.z > most_block_depth) {
    return {cudaErrorInvalidConfiguration,
            "a block of " + text_of(shape.block) + " threads is over the limit of 1024, or empty"};
  }
  if (kernel.most_threads && threads > kernel.most_threads) {
    return {cudaErrorInvalidConfiguration, format("%lu threads are over its __launch_bounds__", threads)};
  }
  if (kernel.required_block.volume() && text_of(shape.block) != text_of(kernel.required_block)) {
    return {cudaErrorInvalidConfiguration, "its blocks must have " + text_of(kernel.required_block) + " threads"};
  }
  if (KP_OF_GPU(threads > uint64_t(most_threads(kernel, gpu)))) {
    return {cudaErrorLaunchOutOfResources,
            format("too many registers: with %d for each thread, a block can have %d threads, not %lu",
                   kernel.registers, KP_OF_GPU(most_threads(kernel, gpu)), threads)};
  }
  if (!grid.volume() || grid.x > most_grid_width || grid.y > most_grid_height || grid.z > most_grid_height) {
    return {cudaErrorInvalidConfiguration,
            "a grid of " + text_of(grid) + " blocks is over the limit of (2147483647, 65535, 65535), or empty"};
  }
  if (program.static_shared_bytes > default_shared_limit) {
    return {cudaErrorLaunchOutOfResources, format("it uses %zu bytes of shared memory, over the limit of %zu",
                                                  program.static_shared_bytes, default_shared_limit)};
  }
  if (shape.dynamic_shared_bytes > dynamic_shared_limit(program)) {
    // Host code seldom looks whether its opt-in was refused, so the GPU's own limit may be the cause.
    size_t allowed = KP_OF_GPU(gpu.block_shared_bytes) - program.static_shared_bytes;
    bool can_opt_in = shape.dynamic_shared_bytes <= allowed;
    return {cudaErrorInvalidValue,
            format("%zu bytes of dynamic shared memory are over the limit of %zu%s", shape.dynamic_shared_bytes,
                   can_opt_in ? dynamic_shared_limit(program) : allowed, can_opt_in ? "" : " that this GPU allows")};
  }
  // We may report few multiprocessors, but a grid that was written for the real GPU should still run.
  auto resident = [&](const Gpu& gpu) -> uint64_t {
    return gpu.multiprocessors * blocks_per_multiprocessor(program, threads, shape.dynamic_shared_bytes, gpu);
  };
  if (shape.is_cooperative && KP_OF_GPU(grid.volume() > resident(gpu))) {
    return {cudaErrorCooperativeLaunchTooLarge,
            format("a cooperative grid has %lu blocks, and the GPU holds %lu", grid.volume(), ask_gpu(resident))};
  }
  return refusal_of_cluster(kernel, shape);
}

}  // namespace

cudaError_t check_limits(const Program& program, const Shape& shape) {
  Refusal refusal = refusal_of(program, shape);
  if (!refusal.error) return cudaSuccess;
  return refuse(refusal.error, "the launch of kernel '%s' was refused: %s", source_name(program.kernel->name).c_str(),
                refusal.cause.c_str());
}

int most_threads(const Function& kernel, const Gpu& gpu) {
  int bound = kernel.most_threads ? kernel.most_threads : most_threads_per_block;
  return std::min(bound, warps_that_fit(kernel, gpu.block_registers) * warp_size);
}

size_t dynamic_shared_limit(const Program& program) {
  if (program.kernel->dynamic_shared_limit) return program.kernel->dynamic_shared_limit;
  return default_shared_limit - std::min(program.static_shared_bytes, default_shared_limit);
}

int blocks_per_multiprocessor(const Program& program, int threads, size_t dynamic_shared_bytes, const Gpu& gpu) {
  const Function& kernel = *program.kernel;
  if (threads < 1 || threads > most_threads(kernel, gpu)) return 0;
  int warps = round_up(threads, warp_size) / warp_size;
  int by_warps = std::min(gpu.threads / warp_size, warps_that_fit(kernel, registers_per_multiprocessor)) / warps;
  size_t step = gpu.sm >= 80 ? 128 : 256;
  size_t each_needs = round_up(program.static_shared_bytes + dynamic_shared_bytes + reserved_bytes_of(gpu), step);
  return std::min({by_warps, int(gpu.shared_bytes / std::max(each_needs, step)), gpu.blocks});
}

}  // namespace kp::emulator
