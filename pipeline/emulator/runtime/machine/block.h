// A block, and the cluster that it runs in. Each is used again for a later position in the grid.
#pragma once

#include <map>
#include <memory>

#include "barriers.h"
#include "mbarrier.h"
#include "tensor_memory.h"
#include "warp.h"

namespace kp::emulator {

struct Cluster;

// A shared address has its block's rank above the offset, as on a GPU.
constexpr int rank_shift = 24;
inline uint32_t in_block(uint32_t address, int rank) { return low_bits(address, rank_shift) | rank << rank_shift; }
// The start of every block's shared memory is the runtime's. Cooperative groups use it.
constexpr uint32_t reserved_shared_bytes = 1024;

constexpr int warps_per_group = 4;

// Registers are given out eight to a thread, from four files that each serve every fourth warp.
constexpr int registers_per_multiprocessor = 65536;
constexpr int registers_at_a_time = 8;
constexpr int register_files = 4;

struct Warpgroup {
  int arrived = 0;  // at the next product
  std::vector<AsyncWork> products;
  std::vector<View> finished;  // for each product that some warp has waited for
};

struct Block {
  Block(Launch& launch, Cluster& cluster, int rank);
  void start(Triple cluster_position);
  void after_exit(Warp& warp);

  uint32_t shared_address(uint32_t offset) const { return uint32_t(rank) << rank_shift | offset; }
  Block* owner_of(uint32_t address) const;
  Block* peer() const { return owner_of(shared_address(0) ^ 1 << rank_shift); }
  Region* shared_near(uint32_t address);

  std::string title() const;
  std::string author_of(const Epoch& epoch) const;
  std::string describe_spin(Span location) const;

  Launch& launch;
  Cluster& cluster;
  const int rank;
  uint32_t id = 0;
  Triple position;
  std::vector<std::unique_ptr<Warp>> warps;
  int live_warps = 0;

  std::vector<std::unique_ptr<Region>> shared;  // in the order of their addresses
  std::vector<std::vector<char>> shared_bytes;

  Tick synchronized_at = 0;
  bool has_exits = false;
  Barrier barriers[barrier_count];
  std::map<const char*, Mbarrier> mbarriers;
  std::vector<Warpgroup> warpgroups;
  int spare_registers = 0;  // for each lane of a warp, that setmaxnreg has given back
  TensorMemory tensor_memory;
  bool has_failed_to_cancel = false;  // as far as it knows
};

struct Cluster {
  std::vector<std::unique_ptr<Block>> blocks;
  Triple position;
  ClusterBarrier barrier;
};

// Spreads the program's shared arrays over a block's window, so that an overrun of one doesn't land in the next.
void place_shared_arrays(Program& program);

}  // namespace kp::emulator
