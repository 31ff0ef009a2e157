// What each op's generated C function uses to check a call and choose a candidate.
#pragma once

#include <initializer_list>

#include "kp_abi.h"
#include "kp_arguments.h"
#include "kp_dlpack.h"

#pragma GCC visibility push(hidden)
namespace kp {

// What a C function returns.
enum Failure { bad_call = 1, unavailable = 2, cuda_error = 3 };

// Defined for each library.
extern const bool emulated;
const char* dtype_name(int64_t dtype);

const char* last_error();
// Keeps the message for this thread's last_error(), and returns `failure`.
int record_error(const char* op, Failure failure, const char* message);

enum class Strides { contiguous, last_is_one, any };

enum class Role { read, written, result };

struct TensorSpec {
  const char* name;
  const char* shape;  // as op.toml has it
  int rank;
  bool flattened;  // its first size is the product of any number of dimensions
  bool optional;
  Strides strides;
  Role role;
  bool large;  // as op.toml has it
};

// Has the caller allocate a result, or a list of them, unless one is too large.
DLTensor* make(Caller& caller, int slot, const TensorSpec& spec, List<Shape> shapes, int64_t dtype);

// From a tensor's lowest address to its highest.
struct Extent {
  char* start;
  uint64_t bytes;
};

// A tensor whose device, rank and strides are right. An absent one passes every check.
class Checked {
 public:
  Checked(const DLTensor* tensor, const TensorSpec& spec, Binding& device);

  void bind_size(int index, Binding& dimension) const;
  // `inverse` gives the dimension from the size at `index`.
  template <class Inverse>
  void solve(int index, Binding& dimension, Inverse inverse) const {
    if (tensor_ && !dimension.source) accept_solution(dimension, inverse(size(index)));
  }
  void require_size(int index, int64_t size, const char* expression) const;
  void bind_dtype(Binding& axis) const;
  void require_dtype(int64_t dtype) const;
  // Of the address and all strides but the innermost. The dtype must be known to be right.
  void require_aligned(int64_t bytes);
  // For a result of the same rank, whose dimensions are to lie in memory as this tensor's do.
  Shape in_own_order(Shape shape) const;
  // It must lie as `other.in_own_order` says, with no gaps.
  void require_order_of(const Checked& other) const;
  const char* name() const { return spec_.name; }
  Role role() const { return spec_.role; }
  bool empty() const;
  int64_t element_bytes() const;
  Value value() const;
  Extent extent() const;

 private:
  void check_device(Binding& device) const;
  void check_rank() const;
  void check_sizes() const;
  void check_span() const;
  void check_address(int64_t alignment) const;
  void accept_solution(Binding& dimension, int64_t value) const;
  void read_strides();
  int innermost() const;
  int leading_rank() const;
  int64_t size(int index) const;
  int64_t dtype() const;

  const DLTensor* tensor_;
  TensorSpec spec_;
  int64_t strides_[max_rank];
};

// Two parameters that may be the same view. Lists may be so element by element.
struct Alias {
  const char* written;
  const char* read;
};

// Refuses a written tensor that has an element twice, or shares one with another tensor that is not its alias.
// Returns whether the call may change what it reads.
bool check_overlaps(std::initializer_list<List<Checked>> parameters, std::initializer_list<Alias> may_alias);

// The compute capabilities that can run one kind of code.
struct Target {
  int first_sm;
  int last_sm;
  int skipped_sm;     // a Tegra between those
  int renumbered_sm;  // what a newer driver calls the first

  bool serves(int sm) const { return sm == renumbered_sm || (first_sm <= sm && sm <= last_sm && sm != skipped_sm); }
};

// A candidate, and when it is the one to run.
struct DispatchEntry {
  int target;                 // an index into the table's targets
  const char* gpu;            // that it won on; null for a default
  int sm;                     // of that GPU
  const int64_t* dimensions;  // of the workload that it won
  int rule;                   // the number of the rule that a call's sizes must meet
  Entry* function;
};

struct Variant {
  const int64_t* values;  // one for each axis
  const char* label;
  const char* excluded;  // the reason, or null
  List<DispatchEntry> entries;
};

struct Table {
  List<Variant> variants;
  const Variant* const* by_values;  // the same, sorted
  List<Target> targets;             // in order of preference
  const char* target_names;
  const char* const* rule_texts;
  bool is_watched;  // all that its winners enqueue goes through kp_watch.h
};

struct Axis {
  const Binding* binding;
  enum { integer, boolean, dtype, text } kind;
  const char* given;  // the str, for which the binding has an index
};

// The variant that agrees with every axis that the call has decided.
const Variant& find_variant(const Table& table, List<Axis> axes);

struct Call {
  const Value* arguments;
  void* stream;
  bool in_place;   // it writes to an argument, or to a result that lies over one, so it must not run twice
  Caller* caller;  // null for a call from C
};

// What the choice among a variant's entries goes by.
class Sizes {
 public:
  // `allows` takes the number of a rule. It is asked only of entries that might be chosen.
  template <class Allows>
  Sizes(List<int64_t> dimensions, List<const Binding*> ruled, const Allows& allows)
      : dimensions(dimensions), ruled(ruled), allows_(&allows), ask_(ask<Allows>) {}

  bool meet(int rule) const { return ask_(allows_, rule); }

  const List<int64_t> dimensions;
  const List<const Binding*> ruled;  // those that rules name

 private:
  template <class Allows>
  static bool ask(const void* allows, int rule) {
    return (*static_cast<const Allows*>(allows))(rule);
  }

  const void* allows_;
  bool (*ask_)(const void*, int);
};

// Runs the best entry for this variant, these sizes and the device's GPU. The default takes what a winner refuses.
void launch(const Table& table, const Variant& variant, const Sizes& sizes, const Binding& device, const Call& call);

// Thrown by everything above.
struct Error {
  Failure failure;
  const char* message;
};

[[noreturn]] void fail(Failure failure, const char* message);

}  // namespace kp
#pragma GCC visibility pop
