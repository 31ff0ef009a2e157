// Every piece of memory that a kernel may touch is a region. So a stray access is a fault, and never a signal.
#pragma once

#include <string>
#include <vector>

#include "vector_clock.h"

namespace kp::emulator {

// The history of a few bytes. Two readers will do: the latest, and one that it is not ordered after.
struct Cell {
  Epoch write;
  Epoch read;
  Epoch other_read;
};

// A cell for each granule. Granules start large, and are split when a smaller access comes.
class History {
 public:
  History() = default;
  History(const History&) = delete;
  ~History();

  Cell* cell_at(size_t offset, size_t bytes, size_t region_bytes) {
    if (!cells_ || (offset | bytes) & (granule() - 1)) refine(offset | bytes, region_bytes);
    return cells_ + (offset >> shift_);
  }
  size_t granule() const { return size_t(1) << shift_; }

 private:
  void refine(size_t multiple, size_t region_bytes);

  Cell* cells_ = nullptr;
  int shift_ = 4;  // the logarithm of the granule
};

// The asynchronous work that owns a word of shared memory.
struct AsyncOwner {
  static constexpr size_t bytes = 4;
  uint16_t writers = 0;
  uint16_t readers = 0;
  uint32_t pc = 0;  // of the latest
};

struct Region {
  bool holds(uint64_t address, size_t bytes) const {
    return address - start <= size && bytes <= size - (address - start);
  }
  void forget_contents();
  void mark_written(size_t offset, size_t bytes);

  std::string name;
  uint64_t start = 0;  // as kernels and host code know it
  size_t size = 0;
  char* data = nullptr;  // somewhere else, if host code is kept out
  size_t margin = 0;     // the unused addresses on each side
  bool read_only = false;
  bool is_variable = false;  // a GPU doesn't notice a small overrun of one
  bool is_shared = false;
  bool is_borrowed = false;
  bool is_argument = false;  // a tensor of the call, which the caller's earlier work may still be using
  size_t trusted_alignment = ~size_t(0);

  Tick new_since = 0;   // earlier history is that of another block's memory
  Tick touched_at = 0;  // of the latest launch that has touched it, in global memory
  size_t reach = 0;     // in a smoke run, the end of the highest byte that was touched
  History history;
  std::vector<uint8_t> unwritten;  // 1 for each such byte
  size_t unwritten_bytes = 0;
  std::vector<AsyncOwner> async_owners;
  size_t owned_words = 0;
};

// Some bytes of a region, or with no region those of a thread's own.
struct Span {
  Region* region;
  char* data;
  size_t bytes;

  size_t offset() const { return data - region->data; }
};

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

// Gives unwritten bytes the value that `options` asks for. `describe` is called only for a reader's first time.
void fill_unwritten(Span span, const void* reader, std::string (*describe)(Span, const void*), const void* context);

}  // namespace kp::emulator
