// Work that goes on while its threads do something else.
//
// It lands as late as the rules allow, which is when something waits for it. Until then it owns the memory that it
// reads or writes, so a missing wait shows whatever the timing. That is why its source can be read at once.
#pragma once

#include <vector>

#include "../ptx/program.h"
#include "regions.h"

namespace kp::emulator {

inline constexpr AsyncKind async_copy = {"an asynchronous copy", "the copy"};

// A cp.async. There are too many for each to be an `AsyncWork`.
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

// A bulk copy, a product of a warpgroup, or whatever else owns memory until it lands.
struct AsyncWork {
  void lend_source(Span span);
  void lend_target(Span span);
  void take_back_sources();

  Pc pc = 0;
  std::vector<Span> from = {};  // in shared memory
  std::vector<Span> to = {};    // one after another, these take all the data
  std::vector<char> data = {};
  size_t padding_bytes = 0;  // among the data, which an mbarrier doesn't count
  Reduction reduction = {};
  uint64_t serial = 0;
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

// The registers that a warp's asynchronous instructions have yet to write. Each instruction has a number, from 1.
struct RegistersInFlight {
  struct Writer {
    Pc pc;
    Tick tick;
    bool stalls_users;  // the hardware waits by itself when one of its registers is used
  };

  bool are_in_flight() const { return finished < writers.size(); }
  void add(const Warp& warp, const std::vector<Register>& registers, bool stalls_users);

  std::vector<Writer> writers;
  uint32_t finished = 0;
  std::vector<uint32_t> owners;  // for each register, the number of its last writer
  std::vector<uint32_t> group_ends;
  bool has_fence = false;
};

struct Background {
  void clear();

  bool has_copies = false;
  CopyQueue<SmallCopy> small[warp_size];
  CopyQueue<AsyncWork> bulk[warp_size];
  ProxyFence proxy_fence;
  RegistersInFlight registers;
};

enum class Use { reading, writing };
void lend(Span span, Use use, Pc pc);
void take_back(Span span, Use use);

// Lands a thread's copies that started before `serial`.
void land_small_copies(Warp& warp, int lane, uint64_t serial);
void land_bulk_copies(Warp& warp, int lane, uint64_t serial);
void free_bulk_sources(Warp& warp, int lane, uint64_t serial);  // though their targets are not yet written
void finish_copies(Warp& warp, Lanes lanes);

// Holds the current instruction against the registers that are in flight.
void check_registers(Warp& warp, Lanes lanes);
// The warp knows that its loads of tensor memory have ended, up to the one with this number.
void finish_tensor_loads(Warp& warp, uint32_t count);

}  // namespace kp::emulator
