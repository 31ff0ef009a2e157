// From Python's values to an op's slots, and back.
//
// Plain numbers and PyTorch's tensors are read here. Anything else goes to Python first, which also words the errors.
#include "kp_python.h"

#include <algorithm>
#include <memory>
#include <vector>

namespace kp {
namespace {

PyObject* const none = &_Py_NoneStruct;
PyObject* const yes = &_Py_TrueStruct;
PyObject* const no = &_Py_FalseStruct;

// Thrown once Python has an exception to raise.
struct Raised {};

PyObject* class_of(PyObject* object) {
  PyObject* found = PyObject_Type(object);
  Py_DecRef(found);  // the object keeps it alive
  return found;
}

PyObject* new_reference(PyObject* object) {
  Py_IncRef(object);
  return object;
}

// What lives as long as a call. Each piece of its room is only ever used as one type.
class Arena {
 public:
  Arena() { objects_.reserve(usual_objects); }
  ~Arena() {
    for (PyObject* object : objects_) Py_DecRef(object);
  }

  // Takes what one of Python's functions has returned.
  PyObject* keep(PyObject* object) {
    if (!object) throw Raised();
    objects_.push_back(object);
    return object;
  }

  // Zeroed items. Even for none the pointer is not null, since that would mean an absent list.
  template <class T>
  T* take(int64_t count) {
    size_t words = count * sizeof(T) / sizeof(int64_t) + 1;
    if (used_ + words > usual_words) return reinterpret_cast<T*>(more_.emplace_back(new int64_t[words]()).get());
    int64_t* start = room_ + used_;
    used_ += words;
    return reinterpret_cast<T*>(start);
  }

 private:
  static constexpr size_t usual_objects = 16;
  static constexpr size_t usual_words = 128;

  std::vector<PyObject*> objects_;
  int64_t room_[usual_words] = {};
  size_t used_ = 0;
  std::vector<std::unique_ptr<int64_t[]>> more_;
};

// Whether a new tensor that is like this one in every way would be the right result.
bool is_pattern_for(const DLTensor& tensor, const Shape& shape, int64_t dtype) {
  if (tensor.ndim != shape.rank || dtype_number(tensor.dtype) != dtype) return false;
  int64_t stride = 1;
  for (int i = shape.rank - 1; i >= 0; --i) {
    if (tensor.shape[i] != shape.sizes[i] || tensor.strides[i] != stride) return false;
    if (shape.sizes[i] > 0) stride *= shape.sizes[i];
  }
  return true;
}

class PythonCall final : public Caller {
 public:
  // After the op's arguments come `stream` and `like`.
  PythonCall(const Op& op, PyObject* const* arguments)
      : op_(op),
        torch_(*op.torch),
        given_stream_(arguments[op.argument_count]),
        like_(arguments[op.argument_count + 1]) {
    for (int slot = 0; slot < op.slot_count; ++slot) values_[slot] = slot < op.argument_count ? arguments[slot] : none;
  }

  PyObject* run() {
    make_lists();
    find_like();
    void* stream = choose_stream();
    for (int slot = 0; slot < op_.slot_count; ++slot) slots_[slot] = read_slot(slot);

    int status = op_.function(slots_, stream, this);
    if (paused_thread_) PyEval_RestoreThread(paused_thread_);
    if (PyErr_Occurred()) throw Raised();
    if (status) arena_.keep(PyObject_CallMethod(op_.helper, "raise_error", "i", status));
    return new_reference(all_returned());
  }

  DLTensor* make(int slot, const Shape* shapes, int64_t count, int64_t dtype) override try {
    DLTensor* tensors = arena_.take<DLTensor>(count);
    if (!op_.parameters[slot].is_list) {
      values_[slot] = make_one(slot, *shapes, dtype, tensors);
      return tensors;
    }
    values_[slot] = arena_.keep(PyList_New(0));
    for (int64_t i = 0; i < count; ++i) append(values_[slot], make_one(slot, shapes[i], dtype, &tensors[i]));
    return tensors;
  } catch (const Raised&) {
    return nullptr;
  }

  Then prepare() override try {
    bool must_wait = slow_call_ && arena_.keep(PyObject_CallMethod(slow_call_, "prepare", nullptr)) == yes;
    paused_thread_ = PyEval_SaveThread();  // a method may wait for the GPU, and other threads should run meanwhile
    return must_wait ? Then::wait : Then::go_on;
  } catch (const Raised&) {
    return Then::give_up;
  }

 private:
  template <class... Objects>
  PyObject* call(PyObject* function, Objects... arguments) {
    return arena_.keep(PyObject_CallFunctionObjArgs(function, arguments..., nullptr));
  }

  static void append(PyObject* list, PyObject* item) {
    if (PyList_Append(list, item) != 0) throw Raised();
  }

  // The _runtime.Call, which is made when it is first needed.
  PyObject* slow_call() {
    if (!slow_call_) slow_call_ = arena_.keep(PyObject_CallMethod(op_.helper, "begin", "OO", like_, given_stream_));
    return slow_call_;
  }

  bool is_absent(int slot) const { return values_[slot] == none && op_.parameters[slot].takes_none; }

  // Each is a copy, which nobody else can change while the op runs.
  void make_lists() {
    for (int slot = 0; slot < op_.argument_count; ++slot) {
      if (!op_.parameters[slot].is_list || is_absent(slot)) continue;
      values_[slot] = arena_.keep(PyObject_CallMethod(op_.helper, "as_list", "iO", slot, values_[slot]));
    }
  }

  // The first tensor gives a call its framework and its device.
  void find_like() {
    for (int slot = 0; slot < op_.argument_count; ++slot) {
      const Parameter& parameter = op_.parameters[slot];
      if (parameter.kind != Kind::tensor || is_absent(slot)) continue;
      if (parameter.is_list && PyList_Size(values_[slot]) == 0) continue;
      like_ = parameter.is_list ? PyList_GetItem(values_[slot], 0) : values_[slot];
      return;
    }
  }

  void* choose_stream() {
    is_on_torch_ = given_stream_ == none && describe_torchs(like_, &described_like_);
    if (!is_on_torch_) return PyLong_AsVoidPtr(arena_.keep(PyObject_GetAttrString(slow_call(), "stream")));
    void* stream = nullptr;
    DLDevice device = described_like_.device;
    if (device.device_type != kDLCUDA) return stream;
    if (torch_.exchange->current_stream(device.device_type, device.device_id, &stream) != 0) throw Raised();
    return stream;
  }

  // False for a subclass, which may behave in any way, and for a tensor that DLPack can't describe.
  bool describe_torchs(PyObject* tensor, DLTensor* described) {
    PyObject* kind = class_of(tensor);
    if (kind != torch_.tensor_class && kind != torch_.parameter_class) return false;
    if (torch_.exchange->describe(tensor, described) == 0) return true;
    PyErr_Clear();
    return false;
  }

  // A tensor's memory does not show that it is lazily negated or conjugated, or that it needs a gradient.
  bool is_plain(PyObject* tensor, const DLTensor& described) {
    if (described.dtype.code == kDLComplex || call(torch_.is_neg, tensor) == yes) return false;
    return arena_.keep(PyObject_GetAttr(tensor, torch_.requires_grad)) == no || call(torch_.is_grad_enabled) == no;
  }

  DLTensor exported(int slot, PyObject* tensor, bool is_new) {
    PyObject* address = arena_.keep(PyObject_CallMethod(slow_call(), "export", "iOi", slot, tensor, int(is_new)));
    return *static_cast<DLTensor*>(PyLong_AsVoidPtr(address));
  }

  // An int that fits, a float, True or False, bytes, or a dtype's number.
  PyObject* cleaned(int slot, PyObject* value) {
    return arena_.keep(PyObject_CallMethod(op_.helper, "cleaned", "iO", slot, value));
  }

  void read(int slot, PyObject* value, DLTensor* item) {
    *item = described_like_;
    bool is_described = is_on_torch_ && (value == like_ || describe_torchs(value, item));
    if (!is_described || !is_plain(value, *item)) {
      *item = exported(slot, value, /*is_new=*/false);
    } else if (op_.parameters[slot].is_written) {
      call(torch_.mark_written, value);
    }
  }

  void read(int slot, PyObject* value, int64_t* item) {
    int overflow = 0;
    bool is_int = class_of(value) == &PyLong_Type;
    if (is_int) *item = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (!is_int || overflow) *item = PyLong_AsLongLongAndOverflow(cleaned(slot, value), &overflow);
  }

  void read(int slot, PyObject* value, double* item) {
    *item = PyFloat_AsDouble(class_of(value) == &PyFloat_Type ? value : cleaned(slot, value));
  }

  void read(int slot, PyObject* value, bool* item) {
    bool is_bool = value == yes || value == no;
    *item = (is_bool ? value : cleaned(slot, value)) == yes;
  }

  void read(int slot, PyObject* value, const char** item) { *item = PyBytes_AsString(cleaned(slot, value)); }

  void read(int slot, PyObject* value, DLDataType* item) {
    int overflow = 0;
    *item = numbered_dtype(PyLong_AsLongLongAndOverflow(cleaned(slot, value), &overflow));
  }

  template <class T>
  Slot read_items(int slot) {
    PyObject* value = values_[slot];
    bool is_list = op_.parameters[slot].is_list;
    int64_t count = is_list ? PyList_Size(value) : 1;
    T* items = arena_.take<T>(count);
    for (int64_t i = 0; i < count; ++i) read(slot, is_list ? PyList_GetItem(value, i) : value, &items[i]);
    return {items, count};
  }

  Slot read_slot(int slot) {
    Kind kind = op_.parameters[slot].kind;
    bool is_number_result = op_.parameters[slot].is_written && kind != Kind::tensor;
    if (is_number_result) return {arena_.take<int64_t>(1), 1};  // room for any of them
    if (is_absent(slot)) return {};
    switch (kind) {
      case Kind::tensor:
        return read_items<DLTensor>(slot);
      case Kind::integer:
        return read_items<int64_t>(slot);
      case Kind::real:
        return read_items<double>(slot);
      case Kind::boolean:
        return read_items<bool>(slot);
      case Kind::text:
        return read_items<const char*>(slot);
      default:
        return read_items<DLDataType>(slot);
    }
  }

  template <class Number>
  PyObject* as_tuple(const Number* numbers, int count) {
    PyObject* tuple = arena_.keep(PyTuple_New(count));
    for (int i = 0; i < count; ++i) PyTuple_SetItem(tuple, i, new_reference(as_int(numbers[i])));
    return tuple;
  }

  PyObject* as_int(int64_t number) { return arena_.keep(PyLong_FromLongLong(number)); }

  // These are the spellings that PyTorch is quickest with.
  PyObject* make_torchs(const Shape& shape, int64_t dtype) {
    if (is_pattern_for(described_like_, shape, dtype)) return call(torch_.empty_like, like_);
    PyObject* arguments = arena_.keep(PyTuple_New(1 + std::max(shape.rank, 1)));
    PyTuple_SetItem(arguments, 0, new_reference(like_));
    for (int i = 0; i < shape.rank; ++i) PyTuple_SetItem(arguments, 1 + i, new_reference(as_int(shape.sizes[i])));
    if (shape.rank == 0) PyTuple_SetItem(arguments, 1, new_reference(as_tuple(shape.sizes, 0)));
    bool has_dtype = dtype_number(described_like_.dtype) == dtype;
    PyObject* keywords = has_dtype ? nullptr : arena_.keep(PyObject_GetItem(torch_.dtype_keywords, as_int(dtype)));
    return arena_.keep(PyObject_Call(torch_.new_empty, arguments, keywords));
  }

  PyObject* make_one(int slot, const Shape& shape, int64_t dtype, DLTensor* described) {
    if (is_on_torch_ && !shape.is_reordered) {
      PyObject* made = make_torchs(shape, dtype);
      bool is_described = describe_torchs(made, described);
      bool is_aligned = reinterpret_cast<uintptr_t>(described->data) % op_.parameters[slot].alignment == 0;
      if (is_described && is_aligned) return made;
    }
    PyObject* sizes = as_tuple(shape.sizes, shape.rank);
    PyObject* order = as_tuple(shape.order, shape.is_reordered ? shape.rank : 0);
    PyObject* made = arena_.keep(PyObject_CallMethod(slow_call(), "empty", "iOOO", slot, sizes, order, as_int(dtype)));
    *described = exported(slot, made, /*is_new=*/true);
    return made;
  }

  PyObject* value_of(int slot) {
    const void* number = slots_[slot].items;
    switch (op_.parameters[slot].kind) {
      case Kind::integer:
        return as_int(*static_cast<const int64_t*>(number));
      case Kind::real:
        return arena_.keep(PyFloat_FromDouble(*static_cast<const double*>(number)));
      case Kind::boolean:
        return *static_cast<const bool*>(number) ? yes : no;
      default:
        return values_[slot];
    }
  }

  PyObject* one_returned(Returned returned) {
    if (returned.count == 0) return value_of(returned.slot);
    PyObject* list = arena_.keep(PyList_New(0));
    for (int i = 0; i < returned.count; ++i) append(list, value_of(returned.slot + i));
    return list;
  }

  // As in PyTorch, an op returns its only result, a tuple of several, or None.
  PyObject* all_returned() {
    if (op_.return_count == 0) return none;
    if (op_.return_count == 1) return one_returned(op_.returns[0]);
    PyObject* tuple = arena_.keep(PyTuple_New(op_.return_count));
    for (int i = 0; i < op_.return_count; ++i) PyTuple_SetItem(tuple, i, new_reference(one_returned(op_.returns[i])));
    return tuple;
  }

  const Op& op_;
  const Torch& torch_;
  PyObject* given_stream_;
  PyObject* like_;

  Arena arena_;
  PyObject** values_ = arena_.take<PyObject*>(op_.slot_count);
  Slot* slots_ = arena_.take<Slot>(op_.slot_count);

  bool is_on_torch_ = false;  // `like_` is PyTorch's, and the call runs on its current stream
  DLTensor described_like_ = {};
  PyObject* slow_call_ = nullptr;
  void* paused_thread_ = nullptr;
};

PyObject* call_op(PyObject* capsule, PyObject* const* arguments, ssize_t) try {
  const Op* op = static_cast<const Op*>(PyCapsule_GetPointer(capsule, nullptr));
  return PythonCall(*op, arguments).run();
} catch (const Raised&) {
  return nullptr;
}

PyMethodDef method = {"call", call_op, PyMethodDef::fastcall, nullptr};

}  // namespace
}  // namespace kp

// A Python function that calls the op, which must outlive it.
extern "C" __attribute__((visibility("default"))) PyObject* kp_python_function(void* op) {
  PyObject* capsule = PyCapsule_New(op, nullptr, nullptr);
  if (!capsule) return nullptr;
  PyObject* function = PyCFunction_NewEx(&kp::method, capsule, nullptr);
  Py_DecRef(capsule);
  return function;
}
