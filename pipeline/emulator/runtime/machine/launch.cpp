#include "launch.h"

#include <string.h>

#include <algorithm>
#include <set>

namespace kp::emulator {
namespace {

constexpr size_t workspace_bytes = 64;
// A kernel may count on this many threads at once, which is what the largest GPUs hold.
constexpr uint64_t threads_per_multiprocessor = 2048;
constexpr uint64_t most_resident_threads = most_multiprocessors * threads_per_multiprocessor;
// A loop that gives up after so many tries would be taken for a deadlock, but none is that patient.
constexpr uint64_t most_fruitless_spins = 1 << 20;
// A spinning thread may write as it goes, which looks like progress.
constexpr int rounds_between_admissions = 64;
constexpr size_t most_waiters_named = 6;

class Scheduler {
 public:
  // For the clusters from `first` up to `end`.
  Scheduler(Launch& launch, uint64_t first, uint64_t end) : launch_(launch), allowed_steps_(launch.steps_left) {
    launch.unstarted = {first, end};
  }

  void run() {
    while (!launch_.unstarted.empty() || !resident_.empty()) {
      if (resident_.empty()) {
        if (options.most_steps) require_hope();
        admit();
      }
      run_round();
      look_at_spinners();
    }
  }

 private:
  // The first clusters tell what the rest will take, which spares running up to the limit.
  void require_hope() const {
    constexpr int64_t share_to_judge_by = 32;
    double used = allowed_steps_ - launch_.steps_left;
    if (used < allowed_steps_ / share_to_judge_by || !launch_.unstarted.next) return;
    if (used / launch_.unstarted.next * launch_.unstarted.end > allowed_steps_)
      fault(Error::unsupported, "so many instructions");
  }

  void admit() {
    if (spare_.empty()) {
      Cluster& cluster = *spare_.emplace_back(new Cluster);
      for (size_t rank = 0; rank < launch_.shape.cluster.volume(); ++rank) {
        cluster.blocks.emplace_back(new Block(launch_, cluster, rank));
      }
    }
    resident_.push_back(std::move(spare_.back()));
    spare_.pop_back();
    Cluster& cluster = *resident_.back();
    cluster.position = launch_.clusters().position(launch_.unstarted.take());
    cluster.barrier = {};
    for (auto& block : cluster.blocks) block->start(cluster.position);
  }

  bool may_admit() const {
    uint64_t threads = launch_.shape.cluster.volume() * round_up(launch_.shape.block.volume(), warp_size);
    return !launch_.unstarted.empty() && (resident_.size() + 1) * threads <= most_resident_threads;
  }

  void run_round() {
    launch_.has_progressed = launch_.may_wait_for_later_block = false;
    launch_.spins = 0;
    for (auto& cluster : resident_) {
      if (!take_turns(*cluster)) deadlock(*cluster);
      auto is_live = [](auto& block) { return block->live_warps > 0; };
      if (std::none_of(cluster->blocks.begin(), cluster->blocks.end(), is_live)) spare_.push_back(std::move(cluster));
    }
    resident_.erase(std::remove(resident_.begin(), resident_.end(), nullptr), resident_.end());
  }

  static bool take_turns(Cluster& cluster) {
    bool any_ran = false;
    for (auto& block : cluster.blocks) {
      try {
        for (auto& warp : block->warps) any_ran |= warp->take_turn();
      } catch (Fault& found) {
        if (found.error != Error::unsupported) found.cause = block->title() + ": " + found.cause;
        throw;
      }
    }
    return any_ran;
  }

  void look_at_spinners() {
    if (launch_.may_wait_for_later_block && may_admit()) {
      if (!launch_.has_progressed || ++rounds_with_spins_ % rounds_between_admissions == 0) admit();
      fruitless_spins_ = 0;
      return;
    }
    fruitless_spins_ = launch_.has_progressed ? 0 : fruitless_spins_ + launch_.spins;
    if (fruitless_spins_ > most_fruitless_spins) deadlock(*resident_.front());
  }

  // Names one thread for each thing that is waited for.
  [[noreturn]] [[gnu::cold]] static void deadlock(const Cluster& cluster) {
    std::vector<std::string> named;
    std::string text;
    for (auto& block : cluster.blocks) {
      for (auto& warp : block->warps) {
        for (int lane : each(warp->live)) {
          std::string doing = warp->doing(lane);
          if (named.size() == most_waiters_named || std::count(named.begin(), named.end(), doing)) continue;
          named.push_back(doing);
          std::string of_block = block->rank ? " of block " + text_of(block->position) : "";
          text += format("\n  %s%s %s", warp->thread(lane).c_str(), of_block.c_str(), doing.c_str());
        }
      }
    }
    fault(Error::deadlock, "%s: deadlock:%s", cluster.blocks.front()->title().c_str(), text.c_str());
  }

  Launch& launch_;
  const int64_t allowed_steps_;
  std::vector<std::unique_ptr<Cluster>> resident_;
  std::vector<std::unique_ptr<Cluster>> spare_;
  uint64_t rounds_with_spins_ = 0;
  uint64_t fruitless_spins_ = 0;
};

}  // namespace

std::string text_of(Triple triple) { return format("(%u, %u, %u)", triple.x, triple.y, triple.z); }

std::optional<uint64_t> Unstarted::cancel() {
  if (next == 1 && end > 2) spared = next++;
  return next < end ? std::optional(next++) : std::nullopt;
}

Launch::Launch(const Program& program, const Shape& shape, void* const* arguments)
    : program(program),
      shape(shape),
      started_at(++now),
      parameters(allocate_variable(program.parameter_bytes, "the kernel's parameters")),
      workspace(shape.is_cooperative ? allocate_variable(workspace_bytes, "the grid's barrier") : nullptr) {
  const std::vector<Variable>& declared = program.kernel->parameters;
  for (size_t index = 0; index < declared.size(); ++index) {
    memcpy(parameters->data + program.parameters[index].value, arguments[index], declared[index].bytes);
  }
  parameters->read_only = true;
}

Launch::~Launch() {
  release(parameters);
  if (workspace) release(workspace);
}

void Launch::run() {
  if (options.is_counting) counts.resize(program.instructions.size());
  Scheduler(*this, 0, clusters().volume()).run();
  if (!options.is_counting) return;
  for (const std::string& line : describe_counts(program, counts, findings.launches)) findings.counted.push_back(line);
  ++findings.launches;
}

bool Launch::smoke_run() {
  bool is_whole = true;
  for (uint64_t cluster : std::set<uint64_t>{0, clusters().volume() - 1}) {
    steps_left = options.steps_of_smoke_run;
    try {
      Scheduler(*this, cluster, cluster + 1).run();
    } catch (const Fault& found) {
      // Anything else, such as a failed assertion, may be due to the zeros or to the blocks that were skipped.
      if (found.error == Error::illegal_address || found.error == Error::misaligned_address) throw;
      is_whole = false;
    }
  }
  return is_whole;
}

Triple Launch::clusters() const {
  return {shape.grid.x / shape.cluster.x, shape.grid.y / shape.cluster.y, shape.grid.z / shape.cluster.z};
}

std::string Launch::thread_name(int thread) const { return "thread " + text_of(shape.block.position(thread)); }

bool Launch::lies_past_barrier(Pc store, Pc barrier) {
  if (store == no_pc) return false;
  auto [known, is_new] = stores_past_barriers_.try_emplace({store, barrier});
  if (is_new) known->second = program.leads_to(barrier, store) && !program.leads_to(store, barrier);
  return known->second;
}

}  // namespace kp::emulator
