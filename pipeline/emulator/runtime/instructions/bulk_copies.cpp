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
  bool has_four_rows = false;  // .gather4 or .scatter4: the corner is a column, and then each row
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
    copy.lend_source(from);
    return from.data;
  }

  void write(Space space, uint64_t address, size_t bytes, size_t alignment) {
    Access& access = space == Space::shared ? shared_ : global_;
    Span to = access.locate(lane_, address, bytes, Effect::write, alignment);
    if (space == Space::shared) {
      access.check_start(lane_, to, Effect::write);
    } else if (options.check_races && to.region) {
      require_earlier_grids(access, {lane_, to});
    }
    copy.lend_target(to);
  }

  void append(const char* data, size_t bytes) { copy.data.insert(copy.data.end(), data, data + bytes); }

  void copy_range(const End& to, uint64_t to_address, const End& from, uint32_t bytes) {
    if (bytes % chunk_bytes) warp_.forbid(lane_, "copies %u bytes in bulk, which is no multiple of 16", bytes);
    if (!bytes) return;
    append(read(from.address.space, from.in(warp_, lane_), bytes, chunk_bytes), bytes);
    write(to.address.space, to_address, bytes, chunk_bytes);
  }

  void load_box(uint32_t shared_address, const End& tensor) {
    TensorMap map = map_of(tensor);
    std::vector<BoxChunk> chunks = box_of(map, tensor, shared_address);
    // A swizzle only reorders the chunks of a row, so the box is one range of shared memory.
    copy.data.assign(chunks.size() * chunk_bytes, map.fills_with_nan ? nan_byte : 0);
    copy.padding_bytes = chunks.size() * (chunk_bytes - map.bytes_per_chunk());
    for (auto chunk = chunks.begin(); chunk != chunks.end();) {
      // Those that follow each other in global memory are checked as one.
      size_t bytes = chunk->bytes;
      auto end = chunk + 1;
      for (; bytes && end != chunks.end() && end->global_address == chunk->global_address + bytes; ++end)
        bytes += end->bytes;
      const char* source = bytes ? read(Space::global, chunk->global_address, bytes, 1) : nullptr;
      for (; chunk != end; source += chunk++->bytes) {
        char* data = &copy.data[chunk->shared_address - shared_address];
        if (chunk->bytes) memcpy(data, source, chunk->bytes);
        if (map.rounds_to_tf32) round_to_tf32(data);
      }
    }
    write(Space::shared, shared_address, copy.data.size(), chunk_bytes);
  }

  void store_box(const End& tensor, uint32_t shared_address) {
    TensorMap map = map_of(tensor);
    if (map.is_padded) fault(Error::unsupported, "a tensor copy that stores padded elements");
    for (Register coordinate : tensor.corner) {
      if (int32_t(warp_[coordinate][lane_]) < 0) warp_.forbid(lane_, "stores a box at a negative coordinate");
    }
    if (copy.reduction.combine && map.type->bits < 16) warp_.forbid(lane_, "reduces elements of under 16 bits");
    copy.reduction.type = *map.type;
    for (const BoxChunk& chunk : box_of(map, tensor, shared_address)) {
      if (!chunk.bytes) continue;
      append(read(Space::shared, chunk.shared_address, chunk.bytes, 1), chunk.bytes);
      write(Space::global, chunk.global_address, chunk.bytes, 1);
    }
  }

  AsyncWork copy;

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
    size_t rank = tensor.has_four_rows ? 2 : tensor.corner.size();
    if (map.magic != TensorMap::valid || map.rank != rank) {
      warp_.forbid(lane_, "uses what is no tensor map of %zu dimensions", rank);
    }
    return map;
  }

  std::vector<BoxChunk> box_of(const TensorMap& map, const End& tensor, uint32_t shared_address) {
    shared_.locate(lane_, shared_address, chunk_bytes, Effect::read, box_alignment);
    int32_t corner[TensorMap::most_dimensions];
    for (size_t axis = 0; axis < tensor.corner.size(); ++axis) corner[axis] = warp_[tensor.corner[axis]][lane_];
    int multiple = map.is_padded ? map.box[0] : 8 * chunk_bytes / map.type->bits;
    if (corner[0] % multiple) {
      warp_.forbid(
          lane_,
          "starts a box at element %d of a row, which is not a multiple of %d. A box must be aligned to 16 bytes",
          corner[0], multiple);
    }
    std::vector<BoxChunk> chunks;
    if (!tensor.has_four_rows) {
      add_box(map, corner, shared_address, chunks);
      return chunks;
    }
    if (map.box[1] != 1) warp_.forbid(lane_, "gathers or scatters with a box of %d rows, not 1", map.box[1]);
    for (size_t row = 1; row < tensor.corner.size(); ++row) {
      int32_t own[] = {corner[0], corner[row]};
      add_box(map, own, shared_address, chunks);
    }
    return chunks;
  }

  Warp& warp_;
  int lane_;
  Lanes starters_;
  Access shared_;
  Access global_;
};

// Into shared memory, where an mbarrier counts the bytes. A multicast goes to the same place in several blocks.
// With .cta_group::2, the mbarrier may be the peer's.
Action decode_load(Statement& statement, End to, End from, bool has_map) {
  bool is_of_pair = statement.choose({"cta_group::1", "cta_group::2"}) == 1;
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
      int barrier_rank = barrier_address >> rank_shift;
      if (!is_multicast && (barrier_rank ^ first_of(ranks)) > int(is_of_pair)) {
        warp.forbid(lane, "copies into one block, and counts the bytes at an mbarrier of another");
      }
      for (int rank : each(ranks)) {
        Starter starter(warp, lane, lanes);
        if (has_map) {
          starter.load_box(in_block(address, rank), from);
        } else {
          starter.copy_range(to, in_block(address, rank), from, warp[bytes][lane]);
        }
        int counting = is_of_pair ? (rank & ~1) | (barrier_rank & 1) : rank;
        FoundMbarrier found = find_mbarrier(warp, lane, Space::shared, in_block(barrier_address, counting));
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
    reduction.combine = for_global_memory(take_combine(statement));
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
      CopyQueue<AsyncWork>& queue = warp.background.bulk[lane];
      starter.copy.serial = queue.started++;
      queue.pending.push_back(std::move(starter.copy));
    }
  };
}

}  // namespace
}  // namespace kp::emulator::bulk_copies

kp::emulator::Action kp::emulator::decode_bulk_copy(Statement& statement) {
  using namespace bulk_copies;
  statement.starts = &async_copy;
  bool has_map = statement.take("tensor");
  statement.ignore({"1d", "2d", "3d", "4d", "5d", "tile", "bulk_group", "mbarrier::complete_tx::bytes"});
  statement.ignore_cache_hints();
  End to(statement, 0, statement.space());
  End from(statement, 1, statement.space());
  from.has_four_rows = statement.take("tile::gather4");
  to.has_four_rows = statement.take("tile::scatter4");
  return to.address.space == Space::shared ? decode_load(statement, to, from, has_map)
                                           : decode_store(statement, to, from, has_map);
}
