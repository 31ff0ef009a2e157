// Device memory, and the checks on every access to it.
//
// Kernels are compiled with -fsanitize=thread, which calls a hook before each load and store. The hooks
// below take the place of that sanitizer's library.
#include <signal.h>
#include <string.h>
#include <sys/mman.h>

#include <algorithm>
#include <map>
#include <vector>

#include "state.h"

namespace kp::emulator {
namespace {

using std::string;
using std::to_string;

// Unmapped space on both sides of a region, so that a stray access can be traced to it.
constexpr size_t margin = 16 << 20;
constexpr size_t dynamic_capacity = 256 << 10;

enum Kind { reads, writes, updates };
const char* const verbs[] = {" reads ", " writes ", " atomically updates "};

struct Access {
  Moment moment;
  const void* code;
};

// The history of one byte. Two readers are enough: the latest, and one that it is not ordered after.
struct Cell {
  Access write, read, other_read;
};

struct Region {
  char* start;
  size_t capacity, size;
  string name;
  bool shared = false, read_only = false;
  Moment last_use = {};
  Cell* cells = nullptr;
};

// Two threads may store the same value, so a second write is judged once it has happened.
struct Overwrite {
  const char* address;
  string before, cause;
};

std::map<uintptr_t, Region> regions;  // by the end of the margin after each
std::vector<Overwrite> overwrites;
size_t shared_in_use, shared_allowed;
const void* last_code;

void* reserve(size_t bytes, int protection) {
  void* address = mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return address == MAP_FAILED ? nullptr : address;
}

Region* add_region(size_t bytes, const string& name, bool shared) {
  std::lock_guard lock(device);
  char* mapping = bytes < size_t(1) << 40 ? static_cast<char*>(reserve(bytes + 2 * margin, PROT_NONE)) : nullptr;
  if (!mapping || mprotect(mapping + margin, bytes, PROT_READ | PROT_WRITE)) return nullptr;
  memset(mapping + margin, 0xff, bytes);  // NaN, in every floating type
  return &(regions[uintptr_t(mapping) + bytes + 2 * margin] = {mapping + margin, bytes, bytes, name, shared});
}

Region* find(const void* address) {
  auto found = regions.upper_bound(uintptr_t(address));
  return found != regions.end() && address >= found->second.start - margin ? &found->second : nullptr;
}

Region& dynamic_region() {
  static Region* region = add_region(dynamic_capacity, "dynamic shared memory", true);
  return *region;
}

string describe(const Region& region, const char* address, size_t bytes, Kind kind, const void* code) {
  return thread_name(now().thread) + verbs[kind] + to_string(bytes) + " bytes at offset " +
         to_string(address - region.start) + " of " + region.name + place(code);
}

string race(const string& access, const Access& earlier, Kind earlier_kind) {
  Relation who = relation(earlier.moment);
  return "race: " + access + ", which " + thread_name(earlier.moment.thread) +
         (who == other_block ? " of another block" : "") + (earlier_kind == reads ? " read" : " wrote") +
         place(earlier.code) + (who == other_block ? "" : " with no barrier between them");
}

void check_races(Region& region, const char* address, size_t bytes, Kind kind, const void* code) {
  if (!region.cells) region.cells = static_cast<Cell*>(reserve(region.capacity * sizeof(Cell), PROT_READ | PROT_WRITE));
  Access access = {now(), code};
  access.moment.atomic = kind == updates;
  // Each block has shared memory of its own.
  auto distance = [&](const Access& earlier) {
    return region.shared && !in_this_block(earlier.moment) ? ordered : relation(earlier.moment);
  };
  auto cause = [&](const Access& earlier, Kind earlier_kind) {
    return race(describe(region, address, bytes, kind, code), earlier, earlier_kind);
  };
  for (size_t i = 0; i < bytes; ++i) {
    Cell& cell = region.cells[address - region.start + i];
    bool after_write = distance(cell.write), both_atomic = kind == updates && cell.write.moment.atomic;
    if (after_write && !both_atomic && (kind != writes || cell.write.moment.atomic))
      fault(wrong, cause(cell.write, writes));
    if (kind == reads) {
      if (distance(cell.read) > distance(cell.other_read)) cell.other_read = cell.read;
      cell.read = access;
      continue;
    }
    for (const Access& read : {cell.read, cell.other_read}) {
      if (distance(read)) fault(wrong, cause(read, reads));
    }
    if (after_write && !both_atomic) {
      if (overwrites.empty() || overwrites.back().address != address) {
        overwrites.push_back({address, string(address, bytes), cause(cell.write, writes)});
      }
    }
    // Keeping the earlier atomic lets us see a later plain access that is ordered after this one only.
    if (!(after_write && both_atomic)) cell.write = access;
  }
}

void enter_shared(Region& region) {
  if (!in_this_launch(region.last_use) && &region != &dynamic_region()) shared_in_use += region.size;
  if (shared_in_use > shared_allowed) {
    fault(cudaErrorLaunchOutOfResources, "it uses at least " + to_string(shared_in_use) +
                                             " bytes of shared memory, over the limit of " + to_string(shared_allowed));
  }
  memset(region.start, 0xff, region.size);
  region.last_use = now();
}

void check(const void* pointer, size_t bytes, Kind kind, const void* code) {
  auto address = static_cast<const char*>(pointer);
  if (!in_kernel()) {
    Region* region = options.strict && bytes ? find(address) : nullptr;
    if (region)
      fail(cudaErrorIllegalAddress,
           "host code" + (verbs[kind] + region->name) + place(code) + ", which is device memory");
    return;
  }
  last_code = code;
  Region* region = bytes ? find(address) : nullptr;
  if (!region) return;
  if (address < region->start || address + bytes > region->start + region->size) {
    fault(cudaErrorIllegalAddress, "out of bounds: " + describe(*region, address, bytes, kind, code) + ", which has " +
                                       to_string(region->size) + " bytes");
  }
  if (region->shared && !in_this_block(region->last_use)) enter_shared(*region);
  if (region->read_only && kind != reads) {
    fault(wrong, "a read-only input is changed: " + describe(*region, address, bytes, kind, code));
  }
  if (options.check_races && !region->read_only) check_races(*region, address, bytes, kind, code);
}

void on_bad_address(int number, siginfo_t* info, void*) {
  if (!in_kernel()) return void(signal(number, SIG_DFL));
  char address[32];
  snprintf(address, sizeof address, "%#tx", ptrdiff_t(info->si_addr));
  fault(cudaErrorIllegalAddress,
        "out of bounds: " + thread_name(now().thread) + " uses the address " + address + place(last_code));
}

}  // namespace

void* allocate(size_t bytes) {
  Region* region = add_region(bytes, "scratch memory", false);
  return region ? region->start : nullptr;
}

bool release(void* address) {
  std::lock_guard lock(device);
  Region* region = find(address);
  if (!region || region->start != address || region->shared) return false;
  if (region->cells) munmap(region->cells, region->capacity * sizeof(Cell));
  munmap(region->start - margin, region->capacity + 2 * margin);
  regions.erase(uintptr_t(address) + region->capacity + margin);
  return true;
}

bool fits_allocation(const void* address, size_t bytes) {
  std::lock_guard lock(device);
  Region* region = find(address);
  return !region ||
         (address >= region->start && static_cast<const char*>(address) + bytes <= region->start + region->size);
}

void* shared(size_t bytes, const char* name) { return add_region(bytes, string("shared '") + name + "'", true)->start; }
void* dynamic_shared() { return dynamic_region().start; }

void begin_launch(size_t dynamic_bytes, size_t shared_limit) {
  shared_in_use = dynamic_region().size = dynamic_bytes;
  shared_allowed = shared_limit;
  overwrites.clear();
}

void settle_writes() {
  for (const Overwrite& write : overwrites) {
    if (memcmp(write.address, write.before.data(), write.before.size())) fault(wrong, write.cause);
  }
  overwrites.clear();
}

void atomic_access(const void* address, size_t bytes) { check(address, bytes, updates, __builtin_return_address(0)); }

extern "C" {

// The tuner calls these two.
void kp_emulator_configure(int sm, bool check_races) {
  options = {true, check_races, sm};
  static char stack[1 << 17];  // a fiber's own may be what overflowed
  stack_t alternate = {stack, 0, sizeof stack};
  sigaltstack(&alternate, nullptr);
  struct sigaction action = {};
  action.sa_sigaction = on_bad_address;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
  sigaction(SIGSEGV, &action, nullptr);
}

void kp_emulator_label(void* address, const char* name, bool read_only) {
  Region* region = find(address);
  region->name = string("'") + name + "'";
  region->read_only = read_only;
}

#define KP_CALLER __builtin_return_address(0)
#define KP_HOOKS(prefix, bytes)                                                                 \
  void __tsan_##prefix##read##bytes(void* address) { check(address, bytes, reads, KP_CALLER); } \
  void __tsan_##prefix##write##bytes(void* address) { check(address, bytes, writes, KP_CALLER); }
#define KP_WIDE_HOOKS(bytes) KP_HOOKS(, bytes) KP_HOOKS(unaligned_, bytes)
KP_HOOKS(, 1);
KP_WIDE_HOOKS(2);
KP_WIDE_HOOKS(4);
KP_WIDE_HOOKS(8);
KP_WIDE_HOOKS(16);
void __tsan_read_range(void* address, size_t bytes) { check(address, bytes, reads, KP_CALLER); }
void __tsan_write_range(void* address, size_t bytes) { check(address, bytes, writes, KP_CALLER); }
void __tsan_init() {}
void __tsan_vptr_update(void*, void*) {}
void __tsan_vptr_read(void*) {}
void __tsan_atomic_thread_fence(int) { __sync_synchronize(); }

// Host code's own atomics, such as those of static variables and std::shared_ptr.
#define KP_ATOMIC_HOOKS(bits)                                                                                          \
  uint##bits##_t __tsan_atomic##bits##_load(uint##bits##_t* at, int) { return __atomic_load_n(at, __ATOMIC_SEQ_CST); } \
  void __tsan_atomic##bits##_store(uint##bits##_t* at, uint##bits##_t v, int) {                                        \
    __atomic_store_n(at, v, __ATOMIC_SEQ_CST);                                                                         \
  }                                                                                                                    \
  uint##bits##_t __tsan_atomic##bits##_exchange(uint##bits##_t* at, uint##bits##_t v, int) {                           \
    return __atomic_exchange_n(at, v, __ATOMIC_SEQ_CST);                                                               \
  }                                                                                                                    \
  uint##bits##_t __tsan_atomic##bits##_fetch_add(uint##bits##_t* at, uint##bits##_t v, int) {                          \
    return __sync_fetch_and_add(at, v);                                                                                \
  }                                                                                                                    \
  uint##bits##_t __tsan_atomic##bits##_fetch_sub(uint##bits##_t* at, uint##bits##_t v, int) {                          \
    return __sync_fetch_and_sub(at, v);                                                                                \
  }
KP_ATOMIC_HOOKS(8);
KP_ATOMIC_HOOKS(32);
KP_ATOMIC_HOOKS(64);

void* kp_emulator_memcpy(void* to, const void* from, size_t bytes) {
  check(from, bytes, reads, KP_CALLER);
  check(to, bytes, writes, KP_CALLER);
  return memmove(to, from, bytes);
}

void* kp_emulator_memset(void* to, int value, size_t bytes) {
  check(to, bytes, writes, KP_CALLER);
  return memset(to, value, bytes);
}

// -fsanitize=alignment calls this, with a record whose layout is part of that sanitizer's ABI.
struct Misuse {
  const char* file;
  unsigned line, column;
  const void* type;
  unsigned char log_alignment;
};

void __ubsan_handle_type_mismatch_v1(const Misuse* misuse, const char* address) {
  // A local array has whatever alignment g++ gave it, and on a GPU it would be in registers.
  Region* region = in_kernel() ? find(address) : nullptr;
  if (!region) return;
  fault(cudaErrorMisalignedAddress, "misaligned access: " + thread_name(now().thread) + " uses offset " +
                                        to_string(address - region->start) + " of " + region->name +
                                        " as a type that needs " + to_string(1 << misuse->log_alignment) +
                                        "-byte alignment" + place(KP_CALLER));
}

}  // extern "C"
}  // namespace kp::emulator
