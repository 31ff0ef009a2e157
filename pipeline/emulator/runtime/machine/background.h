// Work that goes on while its threads do something else.
//
// It lands as late as the rules allow, which is when something waits for it. Until then it owns the shared memory that
// it reads or writes, so a missing wait shows whatever the timing. That is why its source can be read at once.
#pragma once

#include <vector>

#include "../ptx/program.h"
#include "regions.h"

namespace kp::emulator {

// A cp.async.
struct SmallCopy {
  static constexpr size_t most_bytes = 16;
  Span to;
  char data[most_bytes];
  uint64_t serial;  // within its thread
  Pc pc;
};

// Joins a value in memory and a new one, for cp.reduce.async.bulk.
struct Reduction {
  uint64_t (*combine)(const Type&, uint64_t old, uint64_t value, uint64_t unused) = nullptr;
  Type type;
};

// A bulk or tensor copy.
struct BulkCopy {
  std::vector<char> data = {};
  std::vector<Span> to = {};        // one after another, these take all the data
  std::vector<Span> borrowed = {};  // the shared memory that it came from
  Reduction reduction = {};
  uint64_t serial = 0;
  Pc pc = 0;
};

// What one thread has started, and how it has committed that into groups.
template <class Copy>
struct CopyQueue {
  std::vector<Copy> pending;  // oldest first
  uint64_t started = 0;
  std::vector<uint64_t> group_ends;  // the serial after each group that has not been waited for
};

// A warp's latest fence.proxy.async.
struct ProxyFence {
  Lanes lanes = 0;
  Tick tick = 0;
  VectorClock known_before;
};

struct Background {
  void clear();
  bool has_products() const { return finished_products < started_products; }

  bool has_copies = false;
  CopyQueue<SmallCopy> small[warp_size];
  CopyQueue<BulkCopy> bulk[warp_size];

  ProxyFence proxy_fence;

  bool has_fenced_products = false;
  // Counts of wgmmas.
  uint32_t started_products = 0;
  uint32_t finished_products = 0;
  std::vector<uint32_t> product_group_ends;
  std::vector<uint32_t> owners;  // for each register, the count at the last wgmma that writes it
};

enum class Use { reading, writing };
void lend(Span span, Use use, Pc pc);
void take_back(Span span, Use use);

// Lands a thread's copies that started before `serial`.
void land_small_copies(Warp& warp, int lane, uint64_t serial);
void land_bulk_copies(Warp& warp, int lane, uint64_t serial);
void finish_copies(Warp& warp, Lanes lanes);

// Faults if the current instruction uses what a wgmma has yet to write.
void check_accumulators(Warp& warp, Lanes lanes);

}  // namespace kp::emulator
