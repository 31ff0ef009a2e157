// The way from an instruction to memory, with every check on it.
#pragma once

#include <optional>

#include "launch.h"

namespace kp::emulator {

// A generic address has its window in its top byte. One in global memory is the host's own.
constexpr uint64_t window_mask = uint64_t(0xff) << 56;
constexpr uint64_t shared_window = uint64_t(1) << 56;
constexpr uint64_t local_window = uint64_t(2) << 56;

enum class Effect { read, write, update };

enum class Manner {
  plain,
  strong,         // atomic, relaxed or volatile
  observing,      // an atomic whose thread looks at the old value
  volatile_data,  // a volatile load that decides no branch. In shared memory, that is no excuse for a missing barrier
  whole_warp,     // as with ldmatrix
  copying,        // threads may copy the same bytes to one place at once
};

// For one instruction, in any of its lanes.
class Access {
 public:
  Access(Warp& warp, Space space, Manner manner = Manner::plain) : Access(warp, space, manner, warp.pc) {}
  // A tensor core's accesses are strong, since it does its work in order.
  Access(Warp& warp, Engine engine)
      : Access(warp, Space::shared, engine == Engine::tensor_core ? Manner::observing : Manner::whole_warp) {
    engine_ = engine;
  }
  Access(Warp& warp, Space space, Manner manner, Pc pc) : warp_(warp), space_(space), manner_(manner), pc_(pc) {}

  // Unless this is called, the access is left out of the launch's counts.
  void count_as(Pattern pattern) {
    if (options.is_counting && space_ != Space::constant) pattern_ = pattern;
  }

  // All the checks of a load or a store, whose `bytes` are a power of two. Each lane has as many in `values`.
  // A load gives either `values`, or memory that is laid out the same.
  const char* load(Lanes lanes, const WarpRegister& addresses, size_t bytes, char* values);
  void store(Lanes lanes, const WarpRegister& addresses, size_t bytes, const char* values);

  // The same in steps, for one lane. This checks the bounds and the alignment, which is `bytes` unless it is given.
  Span locate(int lane, uint64_t address, size_t bytes, Effect effect, size_t alignment = 0);

  const char* read(int lane, Span span);
  void write(int lane, Span span, const void* value);
  // After this the caller changes the bytes itself.
  void check_update(int lane, Span span);
  // For background work, which is checked when it starts, and leaves its epochs when it lands.
  void check_start(int lane, Span span, Effect effect);
  // That and `locate`, in each lane.
  void start_all(Lanes lanes, const WarpRegister& addresses, size_t bytes, Effect effect, Span* spans);

  // As in "thread (0, 0, 0) reads 4 bytes at offset 8 of 'x'". `describe` adds " at k.cu:3".
  std::string summarize(int lane, Span span, Effect effect) const;
  std::string describe(int lane, Span span, Effect effect) const;
  // Its `end_line`, for a fault that has another end.
  std::string own_end(int lane, Effect effect) const;

  Warp& warp() const { return warp_; }
  Epoch epoch(const Region& region) const;  // of lane 0
  Epoch as_left(Epoch own) const;           // in the history, where it is the engine's
  Manner manner() const { return manner_; }

 private:
  bool locate_all(Lanes lanes, const WarpRegister& addresses, size_t bytes, Effect effect, Footprint& footprint);
  void note_touch(int lane, Span span, Effect effect);
  Request& request();
  Span locate_in_stack(int lane, uint64_t address, size_t bytes, Effect effect);
  Region& find_shared(int lane, uint32_t address);
  Region& find_global(int lane, uint64_t address, size_t bytes);
  Span overrun(int lane, Region& region, uint64_t address, size_t bytes, Effect effect);
  void misaligned(int lane, Span span, Effect effect, size_t alignment);
  void check_early_access(int lane, Span span, Effect effect);
  uint32_t rivals(Effect effect) const;
  void check_owner(int lane, Span span, Effect effect);
  [[noreturn]] void report_owner(int lane, Span span, Effect effect) const;
  void fill(int lane, Span span);
  void fill(const Footprint& footprint);

  Warp& warp_;
  Space space_;
  Manner manner_;
  Pc pc_;
  std::optional<Engine> engine_;
  Region* last_global_ = nullptr;
  Region* last_shared_ = nullptr;
  Pattern pattern_ = Pattern::uncounted;
  std::optional<Request> request_;
};

}  // namespace kp::emulator
