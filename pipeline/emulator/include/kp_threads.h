// What rewritten kernels call in the runtime.
#pragma once

#include <driver_types.h>
#include <stdint.h>
#include <vector_types.h>

namespace kp::emulator {

struct Kernel {
  const char* name;
  int sm;
  int64_t max_threads;
  void* body;
  void (*run)(void* body);
  void (*destroy)(void* body);
};

// `k<<<config>>>(arguments)` becomes `k(arguments), launch(config)`, and calling `k` only prepares it.
void prepare(const Kernel& kernel);
void launch(dim3 grid, dim3 block, size_t shared_bytes = 0, cudaStream_t stream = nullptr);

template <class Body>
inline __attribute__((always_inline)) void prepare(const char* name, int sm, int64_t max_threads, Body body) {
  // Each thread runs a copy, because a kernel may assign to its parameters.
  auto run = [](void* body) { Body (*static_cast<Body*>(body))(); };
  auto destroy = [](void* body) { delete static_cast<Body*>(body); };
  prepare({name, sm, max_threads, new Body(body), run, destroy});
}

constexpr int64_t bounds(int64_t threads = 1024, int64_t = 0, int64_t = 0) { return threads; }

// Called where a kernel's body ends, which an early `return` never reaches.
void reach_end();

void* shared(size_t bytes, const char* name);
void* dynamic_shared();

// Returns how many threads voted yes.
int barrier(bool vote, const char* file, int line);

struct Lanes {
  const uint64_t* values;  // by lane
  unsigned present;
};
// Waits for the lanes of `mask`, and gives each the values of all.
Lanes exchange(unsigned mask, uint64_t value);
unsigned active_lanes(int line);
int lane();

void atomic_access(const void* address, size_t bytes);
[[noreturn]] void trap();

__attribute__((error("inline PTX"))) void inline_ptx();

}  // namespace kp::emulator
