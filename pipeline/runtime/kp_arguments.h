// What each op's generated C function uses for its arguments that are no tensors, and for working out sizes.
#pragma once

#include <initializer_list>

#include "kp_abi.h"
#include "kp_caller.h"
#include "kp_dlpack.h"

#pragma GCC visibility push(hidden)
namespace kp {

template <class T>
struct List {
  const T* items;
  int size;

  const T* begin() const { return items; }
  const T* end() const { return items + size; }
};

// A dimension, a dtype or an axis, which the first argument that has it decides.
struct Binding {
  const char* name;
  int64_t value = 0;
  const char* source = nullptr;  // null while nothing has decided it

  bool is_flattened = false;   // some tensor has it as `...name`
  List<int64_t> leading = {};  // the sizes that it stands for in the first of those
};

void decide(Binding& binding, int64_t value, const char* source);

Value integer_value(int64_t integer);
Value real_value(double real);
Value dtype_value(DLDataType dtype);
// For a str, or the place for a result that is a number. It must not be null.
Value pointer_value(const char* name, const void* pointer);

struct ListSpec {
  static constexpr int any_length = -1;

  const char* name;
  bool optional;
  int length;
  bool may_be_empty;  // in spite of its length
};

Value list_value(const ListSpec& spec, const void* items, int64_t count);
Value strings_value(const ListSpec& spec, const char* const* items, int64_t count);

// Of an int, a bool or a ScalarType. It is undecided if that is absent.
Binding bound(const char* name, const Value& argument);
// The index of a str among the values of its axis.
Binding chosen(const char* name, const Value& argument, std::initializer_list<const char*> choices);
// The smallest of the ascending `bounds` that holds `size`.
Binding bucket(const Binding& size, std::initializer_list<int64_t> bounds);

void bind_length(Binding& length, int64_t count, const char* list);
// For a dimension that only lists give, since they may be empty.
void require_decided(const Binding& dimension);
// One of `requires`, with what it names.
void require_that(bool holds, const char* text, std::initializer_list<Binding> named);
// For an optional result that `only_if` ties to an argument.
void require_presence(const char* result, bool is_given, bool is_wanted, const char* argument);

// These give what Python would, so that a size is the same in both languages, or else refuse the call.
int64_t add(int64_t a, int64_t b);
int64_t subtract(int64_t a, int64_t b);
int64_t multiply(int64_t a, int64_t b);
int64_t floor_div(int64_t a, int64_t b);
int64_t floor_mod(int64_t a, int64_t b);
int64_t ceil_div(int64_t a, int64_t b);
inline int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
int64_t item(const char* name, const Value& ints, int64_t index);
int64_t sum(const Value& ints);

// Refuses the call if `size` is negative.
int64_t result_size(int64_t size, const char* expression);

// For a result that the caller has brought, or the first of a list of them.
void decide_dtype(Binding& axis, const DLTensor* result, const char* name);
// For a result that is to be made, if nothing else tells among several `choices`.
void require_keyword(const Binding& axis, const char* choices);
// The shape of a result. `first` is the binding of its first size if that is flattened, and otherwise null.
Shape shape_of(const char* result, const Binding* first, std::initializer_list<int64_t> sizes);

}  // namespace kp
#pragma GCC visibility pop
