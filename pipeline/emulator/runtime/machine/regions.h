// Every piece of memory that a kernel may touch is a region. So a stray access is a fault, and never a signal.
#pragma once

#include <string>
#include <vector>

#include "history.h"

namespace kp::emulator {

// The asynchronous work that owns each word of a region.
struct AsyncOwners {
  static constexpr size_t word_bytes = 4;
  // A count has the writers in its lower half, and the readers in its upper one.
  static constexpr uint32_t writer = 1, writers = 0xffff;
  static constexpr uint32_t reader = 1 << 16, readers = ~writers;

  std::vector<uint32_t> counts;
  std::vector<uint32_t> pcs;  // of the latest
  size_t spans = 0;           // that are owned
};

struct Region {
  bool holds(uint64_t address, size_t bytes) const {
    return address - start <= size && bytes <= size - (address - start);
  }
  void forget_contents();
  void mark_written(size_t offset, size_t bytes);
  bool has_unwritten(size_t offset, size_t bytes) const;

  std::string name;
  uint64_t start = 0;  // as kernels and host code know it
  size_t size = 0;
  char* data = nullptr;  // somewhere else, if host code is kept out
  size_t margin = 0;     // the unused addresses on each side
  bool read_only = false;
  bool is_variable = false;  // a GPU doesn't notice a small overrun of one
  bool is_shared = false;
  bool is_tensor_memory = false;
  bool is_borrowed = false;
  bool is_argument = false;  // a tensor of the call, which the caller's earlier work may still be using
  size_t trusted_alignment = ~size_t(0);

  Tick touched_at = 0;  // of the latest launch that has touched it, in global memory
  size_t reach = 0;     // in a smoke run, the end of the highest byte that was touched
  History history;
  std::vector<uint64_t> unwritten;  // a bit for each byte
  size_t unwritten_bytes = 0;
  AsyncOwners owners;
};

// Some bytes of a region, or with no region those of a thread's own.
struct Span {
  Region* region;
  char* data;
  size_t bytes;

  size_t offset() const { return data - region->data; }

  // Calls `visit` with the index of each word that it touches. Most spans are a vector, or many.
  template <class Visit>
  void for_each_word(Visit visit) const {
    constexpr size_t vector_words = 4;
    size_t word = offset() / AsyncOwners::word_bytes;
    size_t end = round_up(offset() + bytes, AsyncOwners::word_bytes) / AsyncOwners::word_bytes;
    for (; word + vector_words <= end; word += vector_words) {
#pragma GCC ivdep
      for (size_t index = 0; index < vector_words; ++index) visit(word + index);
    }
    for (; word < end; ++word) visit(word);
  }
};

// What some lanes touch with one instruction: as many bytes each, in one region.
struct Footprint {
  Footprint() = default;
  Footprint(int lane, Span span) : region(span.region), lanes(only(lane)), bytes(span.bytes) {
    offsets[lane] = span.offset();
    multiple = offsets[lane] | bytes;
  }

  size_t offset(int lane) const { return is_contiguous ? offsets[0] + lane * bytes : offsets[lane]; }
  Span of(int lane) const { return {region, region->data + offset(lane), bytes}; }
  Span whole() const { return {region, region->data + offsets[0], warp_size * bytes}; }  // if it is contiguous

  Region* region;
  Lanes lanes;
  size_t bytes;
  size_t multiple;             // any power of two that divides this divides `bytes` and each offset
  bool is_contiguous = false;  // all 32 lanes, each just after the one before. Then `offsets` may have only the first
  size_t offsets[warp_size];
};

// Faulting in small pages takes longer than all else that is done with a large tensor.
void prefer_huge_pages(void* data, size_t bytes);

// These have unused addresses on both sides, so that a stray access can be traced to them.
Region* allocate(size_t bytes, const std::string& name);  // null if there is no room
Region* allocate_variable(size_t bytes, const std::string& name);
void release(Region* region);
// From now on, host code that touches it gets a signal.
void keep_host_out(Region& region);

// Memory of the caller's own, for this thread's launches.
Region& borrow(void* data, size_t bytes, const std::string& name);
void give_back(void* data);
void give_back_all();

// The region that holds these bytes, or else one that they are near, or null.
Region* find_region(uint64_t address, size_t bytes);
Region* find_borrowed_near(uint64_t address);  // to blame for an access that is in none

// Gives unwritten bytes the value that `options` asks for. `describe` is called only for a reader's first time.
void fill_unwritten(Span span, const void* reader, std::string (*describe)(Span, const void*), const void* context);

}  // namespace kp::emulator
