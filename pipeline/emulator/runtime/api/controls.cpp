// What the tuner tells the emulator, and what it asks of it.
#include <dlfcn.h>
#include <execinfo.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <set>

#include "../machine/regions.h"
#include "device.h"
#include "errors.h"
#include "registry.h"

using namespace kp::emulator;

namespace {

const char* verb_of_signal([[maybe_unused]] const void* context) {
#ifdef __x86_64__
  constexpr int write_flag = 2;
  return static_cast<const ucontext_t*>(context)->uc_mcontext.gregs[REG_ERR] & write_flag ? "writes" : "reads";
#else
  return "touches";
#endif
}

// The tuner turns each <library+offset> into a file and a line.
std::string interrupted_locations() {
  constexpr int depth = 8;
  void* frames[depth];
  int count = backtrace(frames, depth);
  std::string text;
  for (int index = 0; index < count; ++index) {
    Dl_info library;
    if (!dladdr(frames[index], &library)) continue;
    text += format("<%s+%#tx>", library.dli_fname,
                   static_cast<char*>(frames[index]) - static_cast<char*>(library.dli_fbase));
  }
  return text;
}

// Host code that touches device memory goes on with a blank copy, and its call fails when it ends.
void on_bad_address(int number, siginfo_t* info, void* context) {
  uint64_t address = uint64_t(info->si_addr);
  Region* region = find_region(address, 1);
  if (!region || !region->holds(address, 1) || uint64_t(region->data) == region->start) {
    signal(number, SIG_DFL);
    return;
  }
  mprotect(reinterpret_cast<void*>(region->start), region->size, PROT_READ | PROT_WRITE);
  record({Error::illegal_address, format("host code %s %s%s, which is device memory", verb_of_signal(context),
                                         region->name.c_str(), interrupted_locations().c_str())});
}

}  // namespace

extern "C" {

// Before each candidate's call.
void kp_emulator_configure(int sm, bool check_races) {
  imitate(sm);
  options = {/*tuning=*/true, check_races};
  forget_errors();
  findings.hazards.clear();
  findings.kinds = 0;

  // Its first call loads a library, which a signal's handler must not.
  void* frame;
  backtrace(&frame, 1);
  struct sigaction action = {};
  action.sa_sigaction = on_bad_address;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &action, nullptr);
}

// Until the next kp_emulator_configure.
void kp_emulator_imitate(int sm, const char* name, bool* told_apart) { imitate(sm, name, told_apart); }

// Before memory is allocated for a package, whose own runtime takes it for the host's.
void kp_emulator_stop_watching() { options = {}; }

void kp_emulator_label(void* address, const char* name, bool read_only) {
  Region* region = find_region(uint64_t(address), 0);
  region->name = format("'%s'", name);
  region->read_only = read_only;
  region->is_argument = true;
}

size_t kp_emulator_reach(void* address) { return find_region(uint64_t(address), 0)->reach; }
int64_t kp_emulator_steps() { return findings.steps; }
bool kp_emulator_is_whole() { return findings.is_whole; }

// See `Options`.
void kp_emulator_fill(uint8_t filler, int reader) {
  options.filler = filler;
  options.filled_reader = reader;
}

// See `Options`.
void kp_emulator_smoke_run(int64_t steps) {
  options.is_smoke_run = true;
  options.steps_of_smoke_run = steps;
}

// Until the next kp_emulator_configure.
void kp_emulator_start_counting() {
  options.is_counting = true;
  findings.counted.clear();
  findings.launches = 0;
}

void kp_emulator_forget_unwritten_reads() { findings.unwritten_reads.clear(); }

// These give null after the last.
const char* kp_emulator_hazard(size_t index) {
  return index < findings.hazards.size() ? findings.hazards[index].c_str() : nullptr;
}

const char* kp_emulator_unwritten_read(size_t index) {
  return index < findings.unwritten_reads.size() ? findings.unwritten_reads[index].description.c_str() : nullptr;
}

const char* kp_emulator_counted(size_t index) {
  return index < findings.counted.size() ? findings.counted[index].c_str() : nullptr;
}

const char* kp_emulator_launched(size_t index) {
  return index < findings.launched.size() ? findings.launched[index].c_str() : nullptr;
}

// Each "file:line" that the kernels of the library with this address have code for, on a line of its own.
const char* kp_emulator_lines(const void* address) {
  std::set<std::pair<std::string_view, uint64_t>> lines;
  for (Function* kernel : kernels_beside(address)) {
    for (const Annotation& annotation : program_of(*kernel).annotations) {
      for (auto at = annotation.location; at; at = at->caller) lines.insert({at->file, at->line});
    }
  }
  static std::string text;
  text.clear();
  for (auto [file, line] : lines) text += format("%s:%lu\n", std::string(file).c_str(), line);
  return text.c_str();
}

// Stands in for any function that a library calls and we lack.
int kp_emulator_lacks(const char* symbol) {
  return raise({Error::unsupported, format("'%s'", source_name(symbol).c_str())});
}

}  // extern "C"
