// Choosing a variant's candidate, and running it.
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <math.h>

#include <map>
#include <string>
#include <utility>

#include "kp_api.h"
#include "kp_watch.h"

namespace kp {
namespace {

using std::string;
using std::to_string;

constexpr double tie_margin = 1e-9;  // keeps rounding from breaking a tie between two distances

void require(cudaError_t error) {
  if (error) fail(cuda_error, cudaGetErrorString(error));
}

struct Gpu {
  string name;
  int sm;
};

const Gpu& gpu(int device) {
  thread_local std::map<int, Gpu> known;
  // The emulator imitates another GPU for each op.
  if (auto found = known.find(device); found != known.end() && !emulated) return found->second;
  cudaDeviceProp properties;
  require(cudaGetDeviceProperties(&properties, device));
  return known[device] = {properties.name, properties.major * 10 + properties.minor};
}

// How far a call's dimensions are from those of a tuned workload, by their ratios.
double distance(const int64_t* tuned, List<int64_t> dimensions) {
  double sum = 0;
  for (int i = 0; i < dimensions.size; ++i) {
    double gap = log2(fmax(tuned[i], 1)) - log2(fmax(dimensions.items[i], 1));
    sum += gap * gap;
  }
  return sum;
}

// How well a winner suits a GPU, from worst to best.
enum class Fit { none, same_capability, same_gpu };

Fit fit_of(const DispatchEntry& entry, const Gpu& gpu) {
  if (!entry.gpu) return Fit::none;
  if (gpu.name == entry.gpu) return Fit::same_gpu;
  return gpu.sm == entry.sm ? Fit::same_capability : Fit::none;
}

int find_target(const Table& table, const Gpu& gpu) {
  for (int index = 0; index < table.targets.size; ++index) {
    if (table.targets.items[index].serves(gpu.sm)) return index;
  }
  string lacking = "there is no code for " + gpu.name + " (sm_" + to_string(gpu.sm) + ")";
  fail(unavailable, (lacking + "; it was built for " + table.target_names).c_str());
}

bool is_default_for(const DispatchEntry& entry, int target) { return !entry.gpu && entry.target == target; }

[[noreturn]] void refuse_sizes(const Table& table, const Variant& variant, const Sizes& sizes, int target) {
  string why = "no default serves this call";
  const char* separator = ", with ";
  for (const Binding* binding : sizes.ruled) {
    if (!binding->source) continue;
    why += separator + string(binding->name) + " = " + to_string(binding->value);
    separator = " and ";
  }
  separator = ": it needs '";
  for (const DispatchEntry& entry : variant.entries) {
    if (!is_default_for(entry, target)) continue;
    why += separator + string(table.rule_texts[entry.rule]) + "'";
    separator = " or '";
  }
  fail(bad_call, why.c_str());
}

// Without one a call is refused even where a winner could take it, so that tuning never changes what is accepted.
const DispatchEntry& find_default(const Table& table, const Variant& variant, const Sizes& sizes, int target) {
  for (const DispatchEntry& entry : variant.entries) {
    if (is_default_for(entry, target) && sizes.meet(entry.rule)) return entry;
  }
  refuse_sizes(table, variant, sizes, target);
}

// Among the winners that may take the call and fit best, the one whose workload is nearest. A tie goes to the first.
const DispatchEntry* find_winner(const Variant& variant, const Sizes& sizes, const Gpu& gpu, int target) {
  const DispatchEntry* best = nullptr;
  Fit best_fit = Fit::none;
  double best_distance = 0;
  for (const DispatchEntry& entry : variant.entries) {
    if (entry.target != target) continue;
    Fit fit = fit_of(entry, gpu);
    if (fit == Fit::none || fit < best_fit || !sizes.meet(entry.rule)) continue;
    double gap = distance(entry.dimensions, sizes.dimensions);
    if (fit > best_fit || gap < best_distance - tie_margin) {
      best = &entry;
      best_fit = fit;
      best_distance = gap;
    }
  }
  return best;
}

// Returns whether the default is to take the call. A fault is a bug, which falling back would hide.
bool try_winner(const Table& table, const DispatchEntry& winner, const Call& call, Status* status) {
  progress = table.is_watched ? Progress::nothing : Progress::enqueued;
  winner.function(call.arguments, call.stream, status);
  Progress reached = std::exchange(progress, Progress::enqueued);
  if (reached == Progress::held_back) return true;
  if (reached == Progress::refused) return status->code != 0;  // however the method has reported it
  if (reached == Progress::enqueued && call.in_place) return false;
  return status->code == Status::refused || is_refusal(status->code);
}

void run(const Table& table, const DispatchEntry* winner, const DispatchEntry& fallback, const Call& call,
         Status* status) {
  bool needs_default = !winner || winner->function == fallback.function || try_winner(table, *winner, call, status);
  if (needs_default) fallback.function(call.arguments, call.stream, status);
}

// The driver's functions for a thread's context. They are looked up, so that the library loads without a driver.
struct Driver {
  int (*get_context)(void** context) = nullptr;
  int (*set_context)(void* context) = nullptr;

  Driver() {
    void* library = emulated ? nullptr : dlopen("libcuda.so.1", RTLD_LAZY);
    if (!library) return;
    get_context = reinterpret_cast<decltype(get_context)>(dlsym(library, "cuCtxGetCurrent"));
    set_context = reinterpret_cast<decltype(set_context)>(dlsym(library, "cuCtxSetCurrent"));
  }
};

// Gives the thread back the context that it had, if any. cudaSetDevice would make one on a GPU that nobody uses.
class ContextKeeper {
 public:
  ContextKeeper() {
    if (driver().get_context) driver().get_context(&context_);
  }
  ~ContextKeeper() {
    if (driver().set_context) driver().set_context(context_);
  }

 private:
  static const Driver& driver() {
    static const Driver loaded;
    return loaded;
  }

  void* context_ = nullptr;
};

// A stream that is being captured runs nothing now, and may not be waited for.
void wait_for(cudaStream_t stream) {
  cudaStreamCaptureStatus capture;
  require(cudaStreamIsCapturing(stream, &capture));
  if (capture == cudaStreamCaptureStatusNone) require(cudaStreamSynchronize(stream));
}

}  // namespace

void launch(const Table& table, const Variant& variant, const Sizes& sizes, const Binding& device, const Call& call) {
  Caller::Then then = call.caller ? call.caller->prepare() : Caller::Then::go_on;
  if (then == Caller::Then::give_up) fail(bad_call, "the caller has given up");

  int current;
  require(cudaGetDevice(&current));
  int wanted = device.source ? int(device.value) : current;
  const Gpu& its_gpu = gpu(wanted);
  int target = find_target(table, its_gpu);
  const DispatchEntry& fallback = find_default(table, variant, sizes, target);
  const DispatchEntry* winner = find_winner(variant, sizes, its_gpu, target);
  ContextKeeper keeper;
  if (current != wanted) require(cudaSetDevice(wanted));

  Status status;
  run(table, winner, fallback, call, &status);
  // Also after a refusal, since the method may have enqueued something first.
  if (then == Caller::Then::wait) wait_for(static_cast<cudaStream_t>(call.stream));
  if (status.code == Status::refused) fail(bad_call, status.message);
  if (status.code) fail(cuda_error, status.message);
}

}  // namespace kp
