// Which earlier accesses a thread is ordered after. This is a vector clock that leaves out what it doesn't know.
#pragma once

#include <memory>
#include <vector>

#include "../base/lanes.h"

namespace kp::emulator {

// Moves on whenever threads synchronise, and never starts again. So no record has to be cleared between launches.
using Tick = uint64_t;
extern Tick now;

// An actor is a warp, or hardware that works for a block in the background.
constexpr int actor_bits = 15;
constexpr int every_actor = -1;
constexpr int first_tensor_core = 32;  // one for each warpgroup
constexpr int first_copy_engine = 64;  // one for each mbarrier

// Bits of a block's id. In a vector clock, a block that has one stands for some of the real block's accesses.
constexpr uint32_t proxy_fenced_bit = 1u << 31;  // those that a proxy fence has followed
constexpr uint32_t engine_bit = 1u << 30;        // those of its `Engine`s
constexpr uint32_t init_only_bit = 1u << 29;     // those that initialised an mbarrier

// What works on tensor memory for a thread. No barrier covers its accesses: only its own kind of wait does.
enum class Engine { tensor_core, tensor_load, tensor_store };
inline int actor_of(Engine engine, int warp) { return int(engine) * warp_size + warp; }

// Who made an access, and when. All zeros stand for none.
struct Epoch {
  uint64_t tick : 42;
  uint64_t actor : actor_bits;
  uint64_t lane : 5;
  uint64_t by_whole_warp : 1;  // as with ldmatrix
  uint64_t is_strong : 1;      // atomic or volatile: two such accesses never race
  uint32_t block;
  uint32_t pc;
};

// All that some lanes of an actor did before `tick`.
struct Fact {
  uint32_t block = 0;
  int actor = 0;
  Lanes lanes = 0;
  Tick tick = 0;
};

// Immutable, and so cheap to copy. Most threads have none, since a barrier is only a tick in its block.
class VectorClock {
 public:
  VectorClock() = default;
  VectorClock(std::initializer_list<Fact> sorted);

  bool empty() const { return !facts_; }
  bool is(const VectorClock& other) const { return facts_ == other.facts_; }
  // The lanes in which such an epoch is covered, whatever its own is.
  Lanes covered_lanes(const Epoch& epoch) const;
  bool covers(const Epoch& epoch) const { return includes(covered_lanes(epoch), epoch.lane); }
  bool covers_marked(Epoch epoch, uint32_t bit) const { return epoch.block |= bit, covers(epoch); }
  void add(const VectorClock& other);
  void forget(uint32_t block);
  // What it says of blocks that lack this bit, said of blocks that have it.
  VectorClock marked(uint32_t bit) const;

 private:
  void assign(std::vector<Fact>& facts);

  std::shared_ptr<const std::vector<Fact>> facts_;
};

struct View {
  VectorClock seen = {};
  // What fences have made visible. A relaxed atomic passes these on, and nothing else.
  VectorClock fenced_for_block = {};
  VectorClock fenced_for_device = {};

  bool is(const View& other) const;
  void add(const View& other);
};

}  // namespace kp::emulator
