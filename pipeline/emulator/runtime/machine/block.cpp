#include "block.h"

#include <algorithm>

#include "launch.h"

namespace kp::emulator {
namespace {

constexpr uint32_t shared_window_bytes = 1 << rank_shift;
constexpr uint32_t descriptor_window_bytes = 256 << 10;  // all that a matrix's descriptor can address
constexpr uint32_t largest_shared_bytes = 228 << 10;
constexpr uint32_t array_alignment = 1024;  // the most that any instruction needs

bool is_dynamic(const SharedArray& array) { return array.variable->bytes == 0; }

void add_shared(Block& block, uint32_t offset, size_t bytes, const std::string& name) {
  Region& region = *block.shared.emplace_back(new Region);
  region.name = name;
  region.start = block.shared_address(offset);
  region.size = bytes;
  region.data = block.shared_bytes.emplace_back(bytes + 1).data();
  region.is_shared = true;
}

void add_shared_arrays(Block& block) {
  const Program& program = block.launch.program;
  add_shared(block, 0, reserved_shared_bytes, "reserved shared memory");
  for (const SharedArray& array : program.shared_arrays) {
    const Variable& variable = *array.variable;
    // All the extern arrays are one.
    if (block.shared.back()->start != block.shared_address(array.offset)) {
      size_t bytes = is_dynamic(array) ? block.launch.shape.dynamic_shared_bytes : variable.bytes;
      std::string name = is_dynamic(array) ? "dynamic shared memory" : "shared '" + source_name(variable.name) + "'";
      add_shared(block, array.offset, bytes, name);
      block.shared.back()->trusted_alignment = 0;
    }
    size_t& trusted = block.shared.back()->trusted_alignment;
    trusted = std::max(trusted, variable.alignment);
  }
  // A kernel's only array starts well aligned, and much working code relies on that. ptxas packs several tightly.
  constexpr size_t reserved_and_one = 2;
  if (block.shared.size() == reserved_and_one) block.shared.back()->trusted_alignment = array_alignment;
}

}  // namespace

void place_shared_arrays(Program& program) {
  std::vector<SharedArray>& arrays = program.shared_arrays;
  // Static ones come first.
  std::vector<SharedArray> dynamic;
  std::copy_if(arrays.begin(), arrays.end(), std::back_inserter(dynamic), is_dynamic);
  arrays.erase(std::remove_if(arrays.begin(), arrays.end(), is_dynamic), arrays.end());
  for (const SharedArray& array : arrays) {
    program.static_shared_bytes =
        round_up(program.static_shared_bytes, array.variable->alignment) + array.variable->bytes;
  }

  uint32_t spare = (program.uses_descriptors ? descriptor_window_bytes : shared_window_bytes) - largest_shared_bytes;
  constexpr size_t outer_gaps = 2;  // before the first array, and after the dynamic one
  uint32_t share = spare / (arrays.size() + outer_gaps) / array_alignment * array_alignment;
  uint32_t gap = share > array_alignment ? share - array_alignment : 0;  // rounding up takes the rest
  uint32_t next = reserved_shared_bytes + gap;
  for (SharedArray& array : arrays) {
    array.offset = next;
    next = round_up(next + array.variable->bytes, array_alignment) + gap;
  }
  for (SharedArray& array : dynamic) arrays.push_back({array.variable, array.address, next});
}

Block::Block(Launch& launch, Cluster& cluster, int rank) : launch(launch), cluster(cluster), rank(rank) {
  add_shared_arrays(*this);
  int count = round_up(launch.shape.block.volume(), warp_size) / warp_size;
  for (int index = 0; index < count; ++index) warps.emplace_back(new Warp(*this, index));
}

void Block::start(Triple cluster_position) {
  const Shape& shape = launch.shape;
  Triple inside = shape.cluster.position(rank);
  position.x = cluster_position.x * shape.cluster.x + inside.x;
  position.y = cluster_position.y * shape.cluster.y + inside.y;
  position.z = cluster_position.z * shape.cluster.z + inside.z;
  id = (position.z * shape.grid.y + position.y) * shape.grid.x + position.x;
  synchronized_at = 0;
  has_exits = has_failed_to_cancel = false;
  spare_registers = 0;
  tensor_memory.start();
  for (Barrier& barrier : barriers) barrier.reset();
  mbarriers.clear();
  warpgroups.clear();
  for (auto& region : shared) region->forget_contents();
  live_warps = warps.size();
  for (auto& warp : warps) warp->start();
}

void Block::after_exit(Warp& warp) {
  has_exits = true;
  if (!warp.live) {
    if (--live_warps == 0) tensor_memory.require_all_freed(launch.program);
    for (Barrier& barrier : barriers) barrier.release_if_complete(*this);
  }
  cluster.barrier.release_if_complete(cluster);
}

Block* Block::owner_of(uint32_t address) const {
  size_t owner = address >> rank_shift;
  return owner < cluster.blocks.size() ? cluster.blocks[owner].get() : nullptr;
}

Region* Block::shared_near(uint32_t address) {
  Region* nearest = nullptr;
  int64_t least = INT64_MAX;
  for (auto& region : shared) {
    int64_t offset = int64_t(address) - int64_t(region->start);
    int64_t distance = std::max(-offset, offset - int64_t(region->size) + 1);
    if (distance <= 0) return region.get();
    // Nobody means the reserved memory by a stray address.
    if (region != shared.front() && distance < least) {
      least = distance;
      nearest = region.get();
    }
  }
  return nearest;
}

std::string Block::title() const {
  return format("kernel '%s', block %s", source_name(launch.program.kernel->name).c_str(), text_of(position).c_str());
}

std::string Block::author_of(const Epoch& epoch) const {
  std::string author = epoch.actor < first_tensor_core ? launch.thread_name(epoch.actor * warp_size + epoch.lane)
                                                       : launch.program.annotations[epoch.pc].starts->any;
  return epoch.block == id ? author : author + " of another block";
}

std::string Block::describe_spin(Span location) const {
  if (!location.region) return "spins";
  std::string where = format("offset %zu of %s", location.offset(), location.region->name.c_str());
  auto mbarrier = mbarriers.find(location.data);
  if (mbarrier == mbarriers.end()) return "spins on " + where;
  return format("waits for the mbarrier at %s (%s)", where.c_str(), mbarrier->second.describe().c_str());
}

}  // namespace kp::emulator
