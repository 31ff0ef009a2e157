// What a package tells the emulator of each call. Under `pytest --emulate` the call is watched as the tuner's are.
#include <algorithm>

#include "../machine/regions.h"
#include "device.h"
#include "streams.h"

using namespace kp::emulator;

namespace kp::emulator::packages {
namespace {

enum Role { read, written, result };  // as kp::Role

// What a call that has read unwritten memory gets there when it is run again, as in pipeline/verify/check.py.
constexpr uint8_t other_fillers[] = {0x00, 0x7b, 0xfb};

struct Output {
  Region* region;
  bool is_result;
  std::string before;
  std::string after_first_run = {};
};

struct WatchedCall {
  std::vector<Region*> tensors;
  std::vector<Output> outputs;
  size_t runs = 0;
  bool has_differed = false;
} call;

std::string_view contents(const Region& region) { return {region.data, region.size}; }

bool is_as_after_first_run() {
  return std::all_of(call.outputs.begin(), call.outputs.end(),
                     [](const Output& output) { return contents(*output.region) == output.after_first_run; });
}

void blame_unwritten_memory() {
  std::string readers;
  for (const UnwrittenRead& read : findings.unwritten_reads) readers += "\n  " + read.description;
  findings.hazards.push_back("uninitialized-memory: the result depends on memory that was never written" + readers);
}

// Sets the filler of the next run, if there is to be one.
bool needs_another_run() {
  if (sticky_error() || findings.unwritten_reads.empty()) return false;
  if (call.runs == 1) {
    for (Output& output : call.outputs) output.after_first_run = contents(*output.region);
  } else if (call.has_differed) {
    if (is_as_after_first_run()) blame_unwritten_memory();  // otherwise no two runs are alike, as with dropout
    return false;
  } else if (!is_as_after_first_run()) {
    call.has_differed = true;
    options.filler = nan_byte;
    return true;
  }
  if (call.runs > std::size(other_fillers)) return false;
  options.filler = other_fillers[call.runs - 1];
  return true;
}

}  // namespace
}  // namespace kp::emulator::packages

extern "C" {

void kp_emulator_begin_call(int sm) {
  if (options.tuning) {
    for (Region* tensor : std::exchange(packages::call, {}).tensors) disown(tensor);
    findings.unwritten_reads.clear();
  } else {
    imitate(sm);
  }
  give_back_all();
}

void kp_emulator_lend(const char* name, void* data, size_t bytes, int role) {
  Region& region = borrow(data, bytes, format("'%s'", name));
  region.read_only = role == packages::read;
  if (!options.tuning) return;
  region.is_argument = true;
  own(&region);
  packages::call.tensors.push_back(&region);
  if (role == packages::result) packages::call.outputs.push_back({&region, true, {}});
  if (role == packages::written) packages::call.outputs.push_back({&region, false, {region.data, bytes}});
}

// Returns the stream to run on.
void* kp_emulator_begin_run(void* callers_stream) {
  if (!options.tuning) return callers_stream;
  static cudaStream_t stream;
  if (!stream) cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  wait_for_device("the caller");
  for (packages::Output& output : packages::call.outputs) {
    if (output.is_result) output.region->forget_contents();
    if (!output.is_result && packages::call.runs) output.before.copy(output.region->data, output.region->size);
  }
  ++packages::call.runs;
  kp_emulator_enter(stream);
  return stream;
}

// Returns whether the call is to run again.
bool kp_emulator_end_run() {
  if (!options.tuning) return false;
  kp_emulator_leave();
  return packages::needs_another_run();
}

// Until the next kp_emulator_configure.
void kp_emulator_limit(int64_t steps) { options.most_steps = steps; }

// The code and the cause of what has ended the last call.
int kp_emulator_fault(const char** cause) {
  *cause = cudaGetErrorString(sticky_error());
  return sticky_error();
}

// By any call so far. It gives null after the last.
const char* kp_emulator_ever_launched(size_t index) {
  return index < findings.ever_launched.size() ? std::next(findings.ever_launched.begin(), index)->c_str() : nullptr;
}

}  // extern "C"
