// What the emulator looks for, and how it says what it has found.
#pragma once

#include <stdint.h>

#include <set>
#include <string>
#include <vector>

#include "text.h"

namespace kp::emulator {

// pipeline/device/harness.py gives each its name as a finding.
enum class Error {
  // These are cudaError_t's.
  illegal_address = 700,
  assertion = 710,
  illegal_instruction = 715,
  misaligned_address = 716,
  launch_failure = 719,
  unsupported = 801,  // says nothing about the kernel
  // A GPU has no code for these.
  race = 1001,
  missing_wait,
  changed_input,
  uninitialized_mbarrier,
  deadlock,
  divergent_barrier,
  missing_proxy_fence,
  unordered_stream,
  leaked_tensor_memory,
};

// Ends a launch.
struct Fault {
  Error error;
  std::string cause;
};

[[noreturn]] void fault(Error error, const char* pattern, ...) KP_PRINTF(2);

// A bug that a GPU may forgive, so the launch goes on. pipeline/model/findings.py has the same names.
enum class Hazard {
  shuffle,
  variable_race,
  alignment,
  overrun,
  skipped_barrier,
  early_exit,
  unseen_phase,
  fence,
  early_access,
  undefined,
};

// An instruction, or a call of the runtime, that read memory which nothing had written.
struct UnwrittenRead {
  const void* reader;
  std::string description;
};

constexpr uint8_t nan_byte = 0xff;  // in every floating type
constexpr int every_reader = -1;

// The tuner and `pytest --emulate` set these. Otherwise a package leaves them as they are.
struct Options {
  bool tuning = false;  // faults are sticky, as on a GPU, and host code is kept out of device memory
  bool check_races = false;
  // What memory holds before it is written. If another value changes a result, that memory has reached the result.
  uint8_t filler = nan_byte;
  int filled_reader = every_reader;  // an index into `unwritten_reads`; the others get NaN
  // For a workload that is too large to run. Memory is zeros until it is touched, and only the first and the last
  // block of each launch run, each for so many instructions. With none, launches are just recorded.
  bool is_smoke_run = false;
  int64_t steps_of_smoke_run = 0;
  int64_t most_steps = 0;    // of a call, if there is a limit
  bool is_counting = false;  // see machine/counts.h
};

struct Findings {
  std::vector<std::string> hazards;  // the first of each kind, as "kind: message"
  std::vector<UnwrittenRead> unwritten_reads;
  std::vector<std::string> counted;   // from describe_counts
  std::vector<std::string> launched;  // the first few launches, as pipeline/device/harness.py reads them
  std::set<std::string> ever_launched;
  int64_t steps = 0;     // instructions of warps, and some for the bytes that host code copies
  bool is_whole = true;  // whether each block that a smoke run started has ended
  int launches = 0;      // that have been counted

  bool has(Hazard hazard) const { return kinds >> int(hazard) & 1; }
  void add(Hazard hazard, const std::string& message);
  unsigned kinds = 0;
};

extern Options options;
extern Findings findings;

}  // namespace kp::emulator
