// Whether views share memory.
//
// An element's address is a sum of strides, each times an index. So two elements meet if such a sum can reach a
// certain total. That is hard in general, but the search ends at once for slices and transposes of a dense buffer.
#include <stdlib.h>

#include <algorithm>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

#include "kp_api.h"

namespace kp {
namespace {

using std::string;
using std::string_view;

constexpr int most_tries = 100000;

// Thrown by a search that has used all its tries.
struct Unproven {};

// A stride, which is taken from none to `most` times.
struct Term {
  int64_t stride;
  int64_t most;
};

// Enough for two tensors.
struct Terms {
  Term items[2 * max_rank];
  int count = 0;

  void add(Term term) { items[count++] = term; }
  Term* begin() { return items; }
  Term* end() { return items + count; }
};

// In bytes, in the order in which a loop visits the elements. Dimensions that follow on from each other are joined.
Terms walk(const Checked& tensor) {
  Value value = tensor.value();
  Terms terms;
  for (int i = 0; i < value.count; ++i) {
    int64_t size = value.sizes[i];
    if (size == 1) continue;
    int64_t stride = value.strides[i] * tensor.element_bytes();
    bool follows_on = terms.count > 0 && terms.end()[-1].stride == stride * size;
    if (follows_on) {
      Term outer = terms.items[--terms.count];
      size *= outer.most + 1;
    }
    terms.add({stride, size - 1});
  }
  return terms;
}

// Counted from the lowest address, every stride is positive. The longest comes first.
void put_in_order(Terms& terms) {
  for (Term& term : terms) term.stride = llabs(term.stride);
  std::sort(terms.begin(), terms.end(), [](Term one, Term other) { return one.stride > other.stride; });
}

class Search {
 public:
  // The terms are in order.
  explicit Search(Terms terms) {
    for (Term term : terms) {
      if (term.stride == 0) continue;
      bool is_repeated = terms_.count > 0 && terms_.end()[-1].stride == term.stride;
      if (is_repeated) term.most += terms_.items[--terms_.count].most;
      terms_.add(term);
    }
    for (int i = terms_.count - 1; i >= 0; --i) {
      Term term = terms_.items[i];
      largest_[i] = largest_[i + 1] + term.stride * term.most;
    }
  }

  // Whether the terms from `first` on can add up to `total`.
  bool reaches(int64_t total, int first = 0) {
    if (total == 0) return true;
    if (total < 0 || total > largest_[first]) return false;
    // The longer strides make only multiples of their common divisor, so the shorter ones must make the remainder.
    int64_t divisor = 0;
    for (int i = first; i < terms_.count; ++i) {
      divisor = std::gcd(divisor, terms_.items[i].stride);
      if (total % divisor > largest_[i + 1]) return false;
    }
    Term term = terms_.items[first];
    for (int64_t times = std::min(term.most, total / term.stride); times >= 0; --times) {
      int64_t rest = total - times * term.stride;
      if (rest > largest_[first + 1]) break;
      if (++tries_ > most_tries) throw Unproven();
      if (reaches(rest, first + 1)) return true;
    }
    return false;
  }

 private:
  Terms terms_;
  int64_t largest_[2 * max_rank + 1] = {};  // sum of the terms from each one on
  int tries_ = 0;
};

// Two of its indices meet if some steps forward in one dimension are undone by steps either way in the later ones.
bool overlaps_itself(const Checked& tensor) {
  Terms terms = walk(tensor);
  put_in_order(terms);
  for (int first = 0; first < terms.count; ++first) {
    // It takes one step at least. The later ones start as far back as they can go.
    Term forward = terms.items[first];
    Terms steps;
    steps.add({forward.stride, forward.most - 1});
    int64_t total = -forward.stride;
    for (int later = first + 1; later < terms.count; ++later) {
      Term term = terms.items[later];
      steps.add({term.stride, 2 * term.most});
      total += term.stride * term.most;
    }
    if (total >= 0 && Search(steps).reaches(total)) return true;
  }
  return false;
}

struct View {
  const Checked* tensor;
  Extent extent;

  char* end() const { return extent.start + extent.bytes; }
};

bool are_the_same(const Checked& one, const Checked& other) {
  Value a = one.value();
  Value b = other.value();
  if (a.data != b.data || a.count != b.count || one.element_bytes() != other.element_bytes()) return false;
  for (int i = 0; i < a.count; ++i) {
    if (a.sizes[i] != b.sizes[i] || (a.sizes[i] > 1 && a.strides[i] != b.strides[i])) return false;
  }
  return true;
}

// One goes up from its first byte and the other down from its last. They meet if that covers the gap.
bool share_a_byte(const View& one, const View& other) {
  Terms terms = walk(*one.tensor);
  for (Term term : walk(*other.tensor)) terms.add(term);
  put_in_order(terms);
  Search search(terms);
  int64_t gap = other.end() - 1 - one.extent.start;
  int64_t most_within_elements = (one.tensor->element_bytes() - 1) + (other.tensor->element_bytes() - 1);
  for (int64_t within = 0; within <= most_within_elements; ++within) {
    if (search.reaches(gap - within)) return true;
  }
  return false;
}

bool is_written(const View& view) { return view.tensor->role() != Role::read; }

[[noreturn]] void refuse_overlap(const View& written, const string& what) {
  fail(bad_call, (string(written.tensor->name()) + " is written, but " + what).c_str());
}

void check_alone(const View& written) try {
  if (overlaps_itself(*written.tensor)) refuse_overlap(written, "some of its elements share memory");
} catch (const Unproven&) {
  refuse_overlap(written, "its strides are too tangled to prove that no two of its elements share memory");
}

// The two parts of a name such as grads[3].
struct Name {
  string_view parameter;
  string_view index;  // empty for a tensor that is in no list

  explicit Name(string_view name) : parameter(name.substr(0, name.find('['))), index(name.substr(parameter.size())) {}
};

void check_alias(const View& written, const View& other, std::initializer_list<Alias> may_alias) {
  Name first(written.tensor->name());
  Name second(other.tensor->name());
  bool can_be_allowed = !is_written(other) && first.index == second.index;
  for (Alias alias : may_alias) {
    if (can_be_allowed && first.parameter == alias.written && second.parameter == alias.read) return;
  }
  string why = string("it is the same view as ") + other.tensor->name();
  if (is_written(other)) refuse_overlap(written, why + ", which is written too. may_alias can't allow that");
  if (!can_be_allowed) refuse_overlap(written, why + ". may_alias can pair a list only with another, by index");
  string line = "may_alias = [[\"" + string(first.parameter) + "\", \"" + string(second.parameter) + "\"]]";
  refuse_overlap(written, why + ". If the op's kernel is right for that, add this to its op.toml: " + line);
}

void check_pair(const View& written, const View& other, std::initializer_list<Alias> may_alias) try {
  if (are_the_same(*written.tensor, *other.tensor)) return check_alias(written, other, may_alias);
  if (!share_a_byte(written, other)) return;
  refuse_overlap(written, string("it shares memory with ") + other.tensor->name() + ", and is not the same view");
} catch (const Unproven&) {
  refuse_overlap(written, string("the strides are too tangled to prove it apart from ") + other.tensor->name());
}

}  // namespace

bool check_overlaps(std::initializer_list<List<Checked>> parameters, std::initializer_list<Alias> may_alias) {
  thread_local std::vector<View> views;  // kept, so that a call allocates nothing
  views.clear();
  for (List<Checked> parameter : parameters) {
    for (const Checked& tensor : parameter) {
      if (!tensor.empty()) views.push_back({&tensor, tensor.extent()});
    }
  }
  // A list may have thousands of tensors, so each is compared only with those that start within it.
  std::sort(views.begin(), views.end(),
            [](const View& one, const View& other) { return one.extent.start < other.extent.start; });

  bool in_place = false;
  for (auto one = views.begin(); one != views.end(); ++one) {
    if (is_written(*one)) check_alone(*one);
    in_place |= one->tensor->role() == Role::written;
    for (auto other = one + 1; other != views.end() && other->extent.start < one->end(); ++other) {
      if (is_written(*one)) {
        check_pair(*one, *other, may_alias);
      } else if (is_written(*other)) {
        check_pair(*other, *one, may_alias);
      }
      in_place |= is_written(*one) != is_written(*other);
    }
  }
  return in_place;
}

}  // namespace kp
