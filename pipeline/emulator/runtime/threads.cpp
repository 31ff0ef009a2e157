// Launches, barriers and warps.
#include <dlfcn.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unwind.h>

#include <algorithm>

#include "state.h"

extern "C" {
uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;
int warpSize = 32;
}

namespace kp::emulator {

Options options;
std::recursive_mutex device;

namespace {

using std::string;
using std::to_string;

constexpr int max_threads = 1024;
constexpr size_t stack_bytes = 1 << 20, stack_guard = 1 << 16;

struct Thread {
  enum State { ready, at_barrier, at_exchange, at_active_lanes, returned, ended } state;
  jmp_buf context;
  bool has_stack;
  const void* code;  // where it waits
  const char* file;
  int line;
  unsigned mask;
  uint64_t value;
  uint64_t received[32];
  uint64_t met[32];  // for each lane of its warp, the clock when they last synchronised

  bool alive() const { return state < returned; }
};

Thread threads[max_threads];
int thread_count;
Thread* running;
pthread_t host_thread;
jmp_buf scheduler;
Kernel kernel;
int votes;
uint64_t clock_now, launch_clock, block_clock, barrier_clock;
cudaError_t fault_code;
string fault_cause;

thread_local Kernel prepared;
thread_local const void* prepared_function;

// swapcontext makes a system call each time, so it only starts a fiber, and longjmp switches after that.
__attribute__((noinline)) void switch_to(jmp_buf from, jmp_buf to) {
  if (!_setjmp(from)) _longjmp(to, 1);
}

void wait(Thread::State state, const void* code = nullptr) {
  settle_writes();
  running->state = state;
  running->code = code;
  switch_to(running->context, scheduler);
}

void fiber() {
  for (;;) {
    kernel.run(kernel.body);
    wait(running->state == Thread::ended ? Thread::ended : Thread::returned);
  }
}

uint3 position(int thread) {
  return {thread % blockDim.x, thread / blockDim.x % blockDim.y, thread / blockDim.x / blockDim.y};
}

__attribute__((noinline)) void resume(Thread& thread) {
  static char* stacks = static_cast<char*>(
      mmap(nullptr, max_threads * stack_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  running = &thread;
  threadIdx = position(&thread - threads);
  if (thread.has_stack) {
    switch_to(scheduler, thread.context);
  } else if (!_setjmp(scheduler)) {
    ucontext_t start;
    getcontext(&start);
    start.uc_stack.ss_sp = stacks + (running - threads) * stack_bytes + stack_guard;
    start.uc_stack.ss_size = stack_bytes - stack_guard;
    mprotect(start.uc_stack.ss_sp, start.uc_stack.ss_size, PROT_READ | PROT_WRITE);
    makecontext(&start, fiber, 0);
    running->has_stack = true;
    setcontext(&start);
  }
  running = nullptr;
}

template <class Test>
unsigned lanes_where(Thread* warp, Test test) {
  unsigned found = 0;
  for (int lane = 0; lane < 32 && warp + lane < threads + thread_count; ++lane)
    found |= unsigned(test(warp[lane])) << lane;
  return found;
}

void release_exchange(Thread* warp, unsigned group) {
  uint64_t values[32], met[32] = {};
  ++clock_now;
  for (int lane = 0; lane < 32; ++lane) {
    values[lane] = warp[lane].value;
    if (!(group >> lane & 1)) continue;
    // What any of these lanes has met, all have now.
    for (int other = 0; group != ~0u && other < 32; ++other) met[other] = std::max(met[other], warp[lane].met[other]);
    met[lane] = clock_now;
  }
  for (int lane = 0; lane < 32; ++lane) {
    if (!(group >> lane & 1)) continue;
    memcpy(warp[lane].received, values, sizeof values);
    memcpy(warp[lane].met, met, sizeof met);
    warp[lane].mask = group;
    warp[lane].state = Thread::ready;
  }
}

// Releases one group of waiting lanes, if any is complete. Lanes that have exited aren't waited for.
bool release_lanes(Thread* warp) {
  unsigned alive = lanes_where(warp, [](Thread& t) { return t.alive(); });
  for (Thread::State state : {Thread::at_exchange, Thread::at_active_lanes}) {
    for (int lane = 0; lane < 32; ++lane) {
      Thread& first = warp[lane];
      if (!(alive >> lane & 1) || first.state != state) continue;
      unsigned group = lanes_where(warp, [&](Thread& t) { return t.state == state && t.mask == first.mask; });
      if (state == Thread::at_exchange && (first.mask & alive & ~group)) continue;
      if (state == Thread::at_exchange) release_exchange(warp, group);
      for (int other = 0; state == Thread::at_active_lanes && other < 32; ++other) {
        if (group >> other & 1) warp[other].mask = group, warp[other].state = Thread::ready;
      }
      return true;
    }
  }
  return false;
}

string triple(uint3 v) { return "(" + to_string(v.x) + ", " + to_string(v.y) + ", " + to_string(v.z) + ")"; }

void record_fault(cudaError_t error, const string& cause) {
  fault_code = error;
  fault_cause = "kernel '" + string(kernel.name) + "', block " + triple(blockIdx) + ": " + cause;
}

string doing(const Thread& thread) {
  string name = thread_name(&thread - threads);
  if (!thread.alive()) return name + " skipped it";
  return name + (thread.state == Thread::at_barrier ? " waits in __syncthreads" : " waits for its warp") +
         place(thread.code);
}

// Returns whether the block has more to do.
bool release_barrier() {
  Thread *end = threads + thread_count, *first = std::find_if(threads, end, [](Thread& t) { return t.alive(); });
  if (first == end) return false;
  votes = 0;
  for (Thread* thread = threads; thread < end; ++thread) {
    // A thread that left by `return` counts as arrived, as on a GPU. One that went around the barrier is a bug.
    if (thread->state == Thread::returned) continue;
    bool same = thread->state == Thread::at_barrier && first->state == Thread::at_barrier &&
                thread->line == first->line && !strcmp(thread->file, first->file);
    if (!same && thread != first) {
      record_fault(cudaErrorLaunchFailure, "divergent barrier: " + doing(*first) + ", but " + doing(*thread));
      return false;
    }
    votes += thread->value;
  }
  for (Thread* thread = first; thread < end; ++thread) {
    if (thread->alive()) thread->state = Thread::ready;
  }
  barrier_clock = ++clock_now;
  return true;
}

void run_block() {
  block_clock = barrier_clock = ++clock_now;
  for (int i = 0; i < thread_count; ++i) threads[i].state = Thread::ready;
  do {
    for (Thread* warp = threads; warp < threads + thread_count; warp += 32) {
      do {
        for (Thread* thread = warp; thread < std::min(warp + 32, threads + thread_count); ++thread) {
          if (thread->state == Thread::ready) resume(*thread);
          if (fault_code) return;
        }
      } while (release_lanes(warp));
    }
  } while (release_barrier());
}

// Empty if a GPU would accept the launch.
string refusal(dim3 grid, dim3 block, size_t shared_bytes, size_t shared_limit) {
  uint64_t count = uint64_t(block.x) * block.y * block.z;
  if (!count || count > max_threads || block.z > 64)
    return "a block of " + triple(block) + " threads is over the limit of 1024, or empty";
  if (int64_t(count) > kernel.max_threads) return to_string(count) + " threads are over its __launch_bounds__";
  if (!grid.x || !grid.y || !grid.z || grid.x > INT32_MAX || grid.y > 65535 || grid.z > 65535) {
    return "a grid of " + triple(grid) + " blocks is over the limit of (2147483647, 65535, 65535), or empty";
  }
  if (shared_bytes <= shared_limit) return "";
  return to_string(shared_bytes) + " bytes of dynamic shared memory are over the limit of " + to_string(shared_limit);
}

}  // namespace

void prepare(const Kernel& next) {
  prepared = next;
  prepared_function = _Unwind_FindEnclosingFunction(__builtin_return_address(0));
}

void launch(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t) {
  if (in_kernel()) fault(cudaErrorNotSupported, "a launch from inside a kernel");
  if (!prepared.body) return void(fail(cudaErrorNotSupported, "a launch inside a larger expression"));
  std::lock_guard lock(device);
  kernel = prepared;
  prepared = {};
  size_t opted_in = dynamic_shared_limit(prepared_function);
  if (string cause = refusal(grid, block, shared_bytes, opted_in ? opted_in : default_shared_limit); !cause.empty()) {
    fail(cudaErrorInvalidConfiguration, "the launch of kernel '" + string(kernel.name) + "' was refused: " + cause);
    return kernel.destroy(kernel.body);
  }
  gridDim = grid;
  blockDim = block;
  thread_count = block.x * block.y * block.z;
  host_thread = pthread_self();
  launch_clock = ++clock_now;
  fault_code = cudaSuccess;
  begin_launch(shared_bytes, opted_in ? largest_shared(kernel.sm) : default_shared_limit);
  for (uint64_t i = 0; i < uint64_t(grid.x) * grid.y * grid.z && !fault_code; ++i) {
    blockIdx = {unsigned(i % grid.x), unsigned(i / grid.x % grid.y), unsigned(i / grid.x / grid.y)};
    run_block();
  }
  kernel.destroy(kernel.body);
  if (!fault_code) return;
  for (Thread& thread : threads) thread.has_stack = false;  // they stopped midway
  fail(fault_code, fault_cause);
}

void reach_end() { running->state = Thread::ended; }

int barrier(bool vote, const char* file, int line) {
  running->value = vote;
  running->file = file;
  running->line = line;
  wait(Thread::at_barrier, __builtin_return_address(0));
  return votes;
}

Lanes exchange(unsigned mask, uint64_t value) {
  const void* code = __builtin_return_address(0);
  if (!(mask >> lane() & 1)) {
    fault(cudaErrorIllegalInstruction,
          thread_name(running - threads) + " is not in the mask that it passes" + place(code));
  }
  running->mask = mask;
  running->value = value;
  wait(Thread::at_exchange, code);
  return {running->received, running->mask};
}

unsigned active_lanes(int line) {
  running->mask = line;  // lanes that wait at the same line are the active ones
  wait(Thread::at_active_lanes);
  return running->mask;
}

int lane() { return (running - threads) % 32; }

void trap() { fault(cudaErrorLaunchFailure, "__trap() was called" + place(__builtin_return_address(0))); }

bool in_kernel() { return running && pthread_equal(host_thread, pthread_self()); }
Moment now() { return {clock_now, uint64_t(running - threads), false}; }
bool in_this_block(Moment earlier) { return earlier.clock >= block_clock; }
bool in_this_launch(Moment earlier) { return earlier.clock >= launch_clock; }

Relation relation(Moment earlier) {
  if (!in_this_block(earlier)) return in_this_launch(earlier) ? other_block : ordered;
  int self = running - threads, other = earlier.thread;
  if (other == self || earlier.clock < barrier_clock) return ordered;
  if (other / 32 != self / 32) return other_warp;
  return earlier.clock < running->met[other % 32] ? ordered : other_thread;
}

string thread_name(int thread) { return "thread " + triple(position(thread)); }

void fault(cudaError_t error, const string& cause) {
  record_fault(error, cause);
  _longjmp(scheduler, 1);
}

string place(const void* code) {
  Dl_info library;
  if (!options.strict || !code || !dladdr(code, &library)) return "";
  char text[32];
  snprintf(text, sizeof text, " at <%#tx>", static_cast<const char*>(code) - 1 - static_cast<char*>(library.dli_fbase));
  return text;
}

}  // namespace kp::emulator
