#include "bulk_copies.h"

#include <string.h>

#include "../machine/proxy.h"
#include "../machine/races.h"
#include "semantics.h"
#include "tensor_map.h"

namespace kp::emulator::bulk_copies {
namespace {

constexpr uint32_t box_alignment = 128;

// One end of a copy: an address, or a box in a tensor.
struct End {
  End(Statement& statement, size_t operand, Space space) : address(statement.address(operand, space)) {
    corner = statement.regs(operand);
    corner.erase(corner.begin());
  }
  uint64_t in(const Warp& warp, int lane) const { return address.in(warp[address.base], lane); }

  Address address;
  std::vector<Register> corner;
};

// One lane's copy, as it is put together.
class Starter {
 public:
  Starter(Warp& warp, int lane, Lanes starters)
      : warp_(warp), lane_(lane), starters_(starters), shared_(warp, Space::shared), global_(warp, Space::global) {
    copy.pc = warp.pc;
    global_.count_as(Pattern::hidden);
  }

  const char* read(Space space, uint64_t address, size_t bytes, size_t alignment) {
    Access& access = space == Space::shared ? shared_ : global_;
    Span from = access.locate(lane_, address, bytes, Effect::read, alignment);
    if (space != Space::shared) return access.read(lane_, from);
    access.check_start(lane_, from, Effect::read);
    require_proxy_fence(access, lane_, starters_, from);
    lend(from, Use::reading, warp_.pc);
    copy.borrowed.push_back(from);
    return from.data;
  }

  void write(Space space, uint64_t address, size_t bytes, size_t alignment) {
    Access& access = space == Space::shared ? shared_ : global_;
    Span to = access.locate(lane_, address, bytes, Effect::write, alignment);
    if (space == Space::shared) {
      access.check_start(lane_, to, Effect::write);
      lend(to, Use::writing, warp_.pc);
    } else if (options.check_races && to.region) {
      require_earlier_grids(access, {lane_, to});
    }
    copy.to.push_back(to);
  }

  void append(const char* data, size_t bytes) { copy.data.insert(copy.data.end(), data, data + bytes); }

  void copy_range(const End& to, uint64_t to_address, const End& from, uint32_t bytes) {
    if (bytes % chunk_bytes) {
      fault(Error::illegal_instruction, "%s copies %u bytes in bulk%s, which is no multiple of 16",
            warp_.thread(lane_).c_str(), bytes, warp_.location(lane_).c_str());
    }
    if (!bytes) return;
    append(read(from.address.space, from.in(warp_, lane_), bytes, chunk_bytes), bytes);
    write(to.address.space, to_address, bytes, chunk_bytes);
  }

  void load_box(uint32_t shared_address, const End& tensor) {
    TensorMap map = map_of(tensor);
    size_t element_bytes = map.type->width() / 8;
    std::vector<BoxChunk> chunks = box_of(map, tensor, shared_address);
    // A swizzle only reorders the chunks of a row, so the box is one range of shared memory.
    copy.data.assign(chunks.size() * chunk_bytes, map.fills_with_nan ? nan_byte : 0);
    for (auto chunk = chunks.begin(); chunk != chunks.end();) {
      // Those that follow each other in global memory are checked as one.
      size_t bytes = chunk->bytes;
      auto end = chunk + 1;
      for (; bytes && end != chunks.end() && end->global_address == chunk->global_address + bytes; ++end)
        bytes += end->bytes;
      const char* source = bytes ? read(Space::global, chunk->global_address, bytes, element_bytes) : nullptr;
      for (; chunk != end; source += chunk++->bytes) {
        char* data = &copy.data[chunk->shared_address - shared_address];
        if (chunk->bytes) memcpy(data + chunk->skipped, source, chunk->bytes);
        if (map.rounds_to_tf32) round_to_tf32(data);
      }
    }
    write(Space::shared, shared_address, copy.data.size(), chunk_bytes);
  }

  void store_box(const End& tensor, uint32_t shared_address) {
    TensorMap map = map_of(tensor);
    copy.reduction.type = *map.type;
    for (const BoxChunk& chunk : box_of(map, tensor, shared_address)) {
      if (!chunk.bytes) continue;
      append(read(Space::shared, chunk.shared_address + chunk.skipped, chunk.bytes, 1), chunk.bytes);
      write(Space::global, chunk.global_address, chunk.bytes, map.type->width() / 8);
    }
  }

  BulkCopy copy;

 private:
  static void round_to_tf32(char* data) {
    uint32_t words[chunk_bytes / sizeof(uint32_t)];
    memcpy(words, data, chunk_bytes);
    for (uint32_t& word : words) word = encode(tensor_float32, as_float(word));
    memcpy(data, words, chunk_bytes);
  }

  TensorMap map_of(const End& tensor) {
    TensorMap map;
    Access uncounted(warp_, Space::global);
    Span span = uncounted.locate(lane_, tensor.in(warp_, lane_), sizeof map, Effect::read, TensorMap::alignment);
    memcpy(&map, span.data, sizeof map);
    if (map.magic != TensorMap::valid || map.rank != tensor.corner.size()) {
      fault(Error::illegal_instruction, "%s uses what is no tensor map of %zu dimensions%s",
            warp_.thread(lane_).c_str(), tensor.corner.size(), warp_.location(lane_).c_str());
    }
    return map;
  }

  std::vector<BoxChunk> box_of(const TensorMap& map, const End& tensor, uint32_t shared_address) {
    shared_.locate(lane_, shared_address, chunk_bytes, Effect::read, box_alignment);
    int32_t corner[TensorMap::most_dimensions];
    for (size_t axis = 0; axis < tensor.corner.size(); ++axis) corner[axis] = warp_[tensor.corner[axis]][lane_];
    return chunks_of_box(map, corner, shared_address);
  }

  Warp& warp_;
  int lane_;
  Lanes starters_;
  Access shared_;
  Access global_;
};

uint32_t in_block(uint32_t address, int rank) { return low_bits(address, rank_shift) | rank << rank_shift; }

// Into shared memory, where an mbarrier counts the bytes. A multicast goes to the same place in several blocks.
Action decode_load(Statement& statement, End to, End from, bool has_map) {
  size_t next = 2;
  Register bytes = has_map ? zero_register : statement.reg(next++);
  Address barrier = statement.address(next++, Space::shared);
  bool is_multicast = statement.take("multicast::cluster");
  Register mask = is_multicast ? statement.reg(next) : zero_register;
  return [=](Warp& warp, Lanes lanes) {
    for (int lane : each(lanes)) {
      uint32_t address = to.in(warp, lane);
      uint32_t barrier_address = barrier.in(warp[barrier.base], lane);
      uint16_t ranks = is_multicast ? warp[mask][lane] : 1 << (address >> rank_shift);
      for (int rank : each(ranks)) {
        Starter starter(warp, lane, lanes);
        if (has_map) {
          starter.load_box(in_block(address, rank), from);
        } else {
          starter.copy_range(to, in_block(address, rank), from, warp[bytes][lane]);
        }
        FoundMbarrier found = find_mbarrier(warp, lane, Space::shared, in_block(barrier_address, rank));
        // Whoever sees the bytes land knows that this thread got past its griddepcontrol.wait.
        View view = follows_earlier_grids(warp, lane) ? after_earlier_grids(warp.launch) : View();
        found.barrier.add_copy(std::move(starter.copy), view);
      }
      warp.launch.made_progress();
    }
  };
}

// Into global memory, as part of a group that its thread waits for.
Action decode_store(Statement& statement, End to, End from, bool has_map) {
  Reduction reduction;
  if (statement.take("reduce")) {
    reduction.combine = take_combine(statement);
    statement.ignore({"noftz"});
    if (!has_map) reduction.type = statement.type();
  }
  Register bytes = has_map ? zero_register : statement.reg(2);
  return [=](Warp& warp, Lanes lanes) {
    warp.background.has_copies = true;
    for (int lane : each(lanes)) {
      Starter starter(warp, lane, lanes);
      starter.copy.reduction = reduction;
      if (has_map) {
        starter.store_box(to, from.in(warp, lane));
      } else {
        starter.copy_range(to, to.in(warp, lane), from, warp[bytes][lane]);
      }
      CopyQueue<BulkCopy>& queue = warp.background.bulk[lane];
      starter.copy.serial = queue.started++;
      queue.pending.push_back(std::move(starter.copy));
    }
  };
}

}  // namespace
}  // namespace kp::emulator::bulk_copies

kp::emulator::Action kp::emulator::decode_bulk_copy(Statement& statement) {
  using namespace bulk_copies;
  bool has_map = statement.take("tensor");
  statement.ignore({"1d", "2d", "3d", "4d", "5d", "tile", "bulk_group", "mbarrier::complete_tx::bytes"});
  statement.ignore_cache_hints();
  End to(statement, 0, statement.space());
  End from(statement, 1, statement.space());
  return to.address.space == Space::shared ? decode_load(statement, to, from, has_map)
                                           : decode_store(statement, to, from, has_map);
}
