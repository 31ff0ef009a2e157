#include <stdint.h>
#include <string.h>

#include <string>

#include "kp_api.h"

namespace kp {
namespace {

using std::string;
using std::to_string;

[[noreturn]] void refuse_call(const string& why) { fail(bad_call, why.c_str()); }

[[noreturn]] void refuse_overflow() { refuse_call("a size does not fit in 64 bits"); }

Value present() {
  Value value = {};
  value.present = true;
  return value;
}

}  // namespace

void decide(Binding& binding, int64_t value, const char* source) {
  if (binding.source) return;
  binding.value = value;
  binding.source = source;
}

Value integer_value(int64_t integer) {
  Value value = present();
  value.integer = integer;
  return value;
}

Value real_value(double real) {
  Value value = present();
  value.real = real;
  return value;
}

Value dtype_value(DLDataType dtype) { return integer_value(dtype_number(dtype)); }

Value pointer_value(const char* name, const void* pointer) {
  if (!pointer) refuse_call(string(name) + " is required");
  Value value = present();
  value.data = const_cast<void*>(pointer);
  return value;
}

Value list_value(const ListSpec& spec, const void* items, int64_t count) {
  if (spec.optional && !items) return {};
  if (count < 0 || (count > 0 && !items)) refuse_call(string(spec.name) + " is not a list");
  bool has_its_length = spec.length == ListSpec::any_length || count == spec.length;
  if (!has_its_length && !(spec.may_be_empty && count == 0)) {
    refuse_call(string(spec.name) + " has " + to_string(count) + " items, but must have " + to_string(spec.length));
  }
  Value value = present();
  value.data = const_cast<void*>(items);
  value.count = count;
  return value;
}

Value strings_value(const ListSpec& spec, const char* const* items, int64_t count) {
  Value value = list_value(spec, items, count);
  for (int64_t i = 0; i < value.count; ++i) {
    if (!items[i]) refuse_call(string(spec.name) + "[" + to_string(i) + "] is null");
  }
  return value;
}

Binding bound(const char* name, const Value& argument) {
  return {name, argument.integer, argument.present ? name : nullptr};
}

Binding chosen(const char* name, const Value& argument, std::initializer_list<const char*> choices) {
  const char* given = static_cast<const char*>(argument.data);
  int64_t index = 0;
  for (const char* choice : choices) {
    if (strcmp(given, choice) == 0) return {name, index, name};
    ++index;
  }
  string why = string("no variant was built for ") + name + "=" + given + "; built:";
  for (const char* choice : choices) why += string("\n  ") + name + "=" + choice;
  refuse_call(why);
}

Binding bucket(const Binding& size, std::initializer_list<int64_t> bounds) {
  for (int64_t bound : bounds) {
    if (size.value <= bound) return {size.name, bound, size.source};
  }
  int64_t largest = *(bounds.end() - 1);
  refuse_call(string("no variant was built for ") + size.name + "=" + to_string(size.value) + "; the largest holds " +
              to_string(largest));
}

void bind_length(Binding& length, int64_t count, const char* list) {
  if (!length.source) length = {length.name, count, list};
  if (length.value == count) return;
  refuse_call(string(list) + " has " + to_string(count) + " tensors, but " + length.source + " has " +
              to_string(length.value));
}

void require_decided(const Binding& dimension) {
  if (!dimension.source) refuse_call(string("every list that would give ") + dimension.name + " is empty");
}

void require_that(bool holds, const char* text, std::initializer_list<Binding> named) {
  if (holds) return;
  string why = string("it requires ") + text;
  const char* separator = ", but ";
  for (const Binding& binding : named) {
    why += separator + string(binding.name) + " = " + to_string(binding.value);
    separator = " and ";
  }
  refuse_call(why);
}

void require_presence(const char* result, bool is_given, bool is_wanted, const char* argument) {
  if (is_given == is_wanted) return;
  refuse_call(string(result) + (is_wanted ? " is required with " : " must be null without ") + argument);
}

int64_t add(int64_t a, int64_t b) {
  int64_t result;
  if (__builtin_add_overflow(a, b, &result)) refuse_overflow();
  return result;
}

int64_t subtract(int64_t a, int64_t b) {
  int64_t result;
  if (__builtin_sub_overflow(a, b, &result)) refuse_overflow();
  return result;
}

int64_t multiply(int64_t a, int64_t b) {
  int64_t result;
  if (__builtin_mul_overflow(a, b, &result)) refuse_overflow();
  return result;
}

int64_t floor_mod(int64_t a, int64_t b) {
  if (b == 0) refuse_call("a size divides by zero");
  if (b == -1) return 0;  // the smallest int64_t would trap
  int64_t rest = a % b;
  bool has_wrong_sign = rest != 0 && (rest < 0) != (b < 0);
  return has_wrong_sign ? rest + b : rest;
}

int64_t floor_div(int64_t a, int64_t b) {
  if (b == -1) return subtract(0, a);
  bool is_exact = floor_mod(a, b) == 0;
  bool was_rounded_up = !is_exact && (a < 0) != (b < 0);
  return was_rounded_up ? a / b - 1 : a / b;
}

int64_t ceil_div(int64_t a, int64_t b) { return floor_div(a, b) + (floor_mod(a, b) != 0); }

int64_t item(const char* name, const Value& ints, int64_t index) {
  int64_t place = index < 0 ? index + ints.count : index;
  if (place < 0 || place >= ints.count) refuse_call(string(name) + " has no item " + to_string(index));
  return static_cast<const int64_t*>(ints.data)[place];
}

int64_t sum(const Value& ints) {
  int64_t total = 0;
  for (int64_t i = 0; i < ints.count; ++i) total = add(total, static_cast<const int64_t*>(ints.data)[i]);
  return total;
}

int64_t result_size(int64_t size, const char* expression) {
  if (size < 0) refuse_call(string("the size ") + expression + " is " + to_string(size));
  return size;
}

void decide_dtype(Binding& axis, const DLTensor* result, const char* name) {
  if (result) decide(axis, dtype_number(result->dtype), name);
}

void require_keyword(const Binding& axis, const char* choices) {
  if (!axis.source) refuse_call(string("pass ") + axis.name + "=, as one of " + choices);
}

Shape shape_of(const char* result, const Binding* first, std::initializer_list<int64_t> sizes) {
  Shape shape = {};
  auto append = [&](int64_t size) {
    if (shape.rank == max_rank) refuse_call(string(result) + " has more than " + to_string(max_rank) + " dimensions");
    shape.sizes[shape.rank++] = size;
  };
  List<int64_t> rest = {sizes.begin(), int(sizes.size())};
  if (first && first->is_flattened) {
    for (int64_t size : first->leading) append(size);
    rest = {rest.items + 1, rest.size - 1};
  }
  for (int64_t size : rest) append(size);
  return shape;
}

}  // namespace kp
