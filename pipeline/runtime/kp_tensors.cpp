// Checking one tensor.
#include <limits.h>
#include <stdint.h>
#include <stdlib.h>

#include <algorithm>
#include <string>

#include "kp_api.h"

namespace kp {
namespace {

using std::string;
using std::to_string;

constexpr int64_t large = int64_t(1) << 31;  // elements, from which an int can't index a tensor

[[noreturn]] void refuse(const TensorSpec& spec, const string& why) {
  fail(bad_call, (spec.name + (" " + why)).c_str());
}

string listed(const int64_t* items, int count) {
  string text = "[";
  for (int i = 0; i < count; ++i) {
    if (i > 0) text += ", ";
    text += to_string(items[i]);
  }
  return text + "]";
}

string shape_mismatch(const DLTensor& tensor, const TensorSpec& spec) {
  return "has shape " + listed(tensor.shape, tensor.ndim) + ", but must have shape " + spec.shape;
}

string misaligned(int64_t bytes, const string& how) {
  return "must be aligned to " + to_string(bytes) + " bytes, but " + how;
}

// `verb` says how the tensor comes to so many elements. Both numbers in a packed one count, as a kernel may index them.
void check_count(const TensorSpec& spec, const char* verb, int64_t elements, DLDataType dtype) {
  if (spec.large || (elements < large && elements * dtype.lanes < large)) return;
  string count = to_string(elements) + " elements";
  if (dtype.lanes > 1) count += " of " + to_string(dtype.lanes) + " numbers each";
  refuse(spec, verb + (" " + count) + ", and the op takes fewer than 2^31. " +
                   "If its kernel indexes in 64 bits, add this to its op.toml: large = true");
}

void check_elements(const TensorSpec& spec, List<int64_t> sizes, DLDataType dtype) {
  int64_t elements = 1;
  bool overflows = false;
  for (int64_t size : sizes) {
    if (size == 0) return;
    overflows |= __builtin_mul_overflow(elements, size, &elements);
  }
  if (overflows) refuse(spec, "has more elements than fit in 64 bits");
  check_count(spec, "has", elements, dtype);
}

}  // namespace

DLTensor* make(Caller& caller, int slot, const TensorSpec& spec, List<Shape> shapes, int64_t dtype) {
  for (const Shape& shape : shapes) check_elements(spec, {shape.sizes, shape.rank}, numbered_dtype(dtype));
  DLTensor* made = caller.make(slot, shapes.items, shapes.size, dtype);
  if (!made) fail(bad_call, "the caller could not make a result");
  return made;
}

Checked::Checked(const DLTensor* tensor, const TensorSpec& spec, Binding& device) : tensor_(tensor), spec_(spec) {
  if (!tensor) {
    if (!spec.optional) refuse(spec, "is required");
    return;
  }
  check_device(device);
  check_rank();
  check_sizes();
  read_strides();
  if (empty()) return;
  if (spec.strides != Strides::contiguous) check_span();
  if (!tensor->data) refuse(spec, "has no data");
  // A dtype of less than a byte is none of ours, and is refused later.
  if (element_bytes() > 1) check_address(element_bytes());
}

void Checked::check_device(Binding& device) const {
  int type = tensor_->device.device_type;
  if (emulated) {
    if (type != kDLCPU) refuse(spec_, "must be on the CPU device: this is the emulated package");
  } else if (type != kDLCUDA && type != kDLCUDAManaged) {
    refuse(spec_, "must be on a CUDA device");
  }
  if (type == kDLCUDAManaged) return;  // any GPU can reach it, and its id is always 0
  decide(device, tensor_->device.device_id, spec_.name);
  if (device.value != tensor_->device.device_id) refuse(spec_, string("is not on the device of ") + device.source);
}

void Checked::check_rank() const {
  int rank = tensor_->ndim;
  if (rank < 0 || (rank > 0 && !tensor_->shape)) refuse(spec_, "has no shape");
  if (rank > max_rank) refuse(spec_, "has more than " + to_string(max_rank) + " dimensions");
  // A flattened size may stand for no dimension at all.
  bool is_right = spec_.flattened ? rank >= spec_.rank - 1 : rank == spec_.rank;
  if (!is_right) refuse(spec_, shape_mismatch(*tensor_, spec_));
}

void Checked::check_sizes() const {
  List<int64_t> sizes = {tensor_->shape, tensor_->ndim};
  for (int64_t size : sizes) {
    if (size < 0) refuse(spec_, "has shape " + listed(tensor_->shape, tensor_->ndim) + ", with a negative size");
  }
  check_elements(spec_, sizes, tensor_->dtype);
}

// From its lowest element to its highest.
void Checked::check_span() const {
  __int128 span = 1;  // it can't overflow, since the sizes have a product that fits in 64 bits
  for (int i = 0; i < tensor_->ndim; ++i) {
    __int128 reach = __int128(tensor_->shape[i] - 1) * strides_[i];
    span += reach < 0 ? -reach : reach;
  }
  if (span > INT64_MAX || span * element_bytes() > INT64_MAX) refuse(spec_, "spans more bytes than fit in 64 bits");
  check_count(spec_, "spans", int64_t(span), tensor_->dtype);
}

void Checked::check_address(int64_t alignment) const {
  int64_t excess = reinterpret_cast<uintptr_t>(value().data) % alignment;
  if (excess) refuse(spec_, misaligned(alignment, "its address is off by " + to_string(excess)));
}

void Checked::read_strides() {
  int last = tensor_->ndim - 1;
  bool has_strides = tensor_->strides && !empty();
  int64_t contiguous_stride = 1;
  for (int i = last; i >= 0; --i) {
    // The stride of a dimension with one element means nothing, and frameworks disagree about it.
    bool is_meaningful = has_strides && tensor_->shape[i] > 1;
    strides_[i] = is_meaningful ? tensor_->strides[i] : contiguous_stride;
    bool is_strided = spec_.strides != Strides::contiguous;
    bool may_have_gaps = spec_.strides == Strides::any || (is_strided && i != last);
    if (strides_[i] != contiguous_stride && !may_have_gaps) {
      const char* rule = is_strided ? "its last stride must be 1" : "must be contiguous";
      refuse(spec_, "has strides " + listed(tensor_->strides, tensor_->ndim) + ", but " + rule);
    }
    contiguous_stride *= tensor_->shape[i];
  }
}

int Checked::leading_rank() const { return tensor_->ndim - spec_.rank + 1; }

// `index` counts the sizes of the spec, whose first stands for all leading dimensions if it is flattened.
int64_t Checked::size(int index) const {
  if (!spec_.flattened) return tensor_->shape[index];
  int leading = leading_rank();
  if (index > 0) return tensor_->shape[leading + index - 1];
  int64_t product = 1;
  for (int i = 0; i < leading; ++i) product *= tensor_->shape[i];
  return product;
}

int64_t Checked::dtype() const { return dtype_number(tensor_->dtype); }

int64_t Checked::element_bytes() const { return tensor_->dtype.bits * tensor_->dtype.lanes / CHAR_BIT; }

void Checked::bind_size(int index, Binding& dimension) const {
  if (!tensor_) return;
  decide(dimension, size(index), spec_.name);
  require_size(index, dimension.value, dimension.name);
  bool is_flattened = spec_.flattened && index == 0;
  if (is_flattened && !dimension.is_flattened) {
    dimension.is_flattened = true;
    dimension.leading = {tensor_->shape, leading_rank()};
  }
}

void Checked::accept_solution(Binding& dimension, int64_t value) const {
  if (value < 0) refuse(spec_, shape_mismatch(*tensor_, spec_) + ", and " + dimension.name + " can't be negative");
  decide(dimension, value, spec_.name);
}

void Checked::require_size(int index, int64_t wanted, const char* expression) const {
  if (!tensor_ || size(index) == wanted) return;
  string why = shape_mismatch(*tensor_, spec_);
  bool is_plain_number = to_string(wanted) == expression;
  if (!is_plain_number) why += string(" with ") + expression + " = " + to_string(wanted);
  refuse(spec_, why);
}

void Checked::bind_dtype(Binding& axis) const {
  if (!tensor_) return;
  decide(axis, dtype(), spec_.name);
  if (dtype() == axis.value) return;
  refuse(spec_, string("has dtype ") + dtype_name(dtype()) + ", but " + axis.source + " has " + dtype_name(axis.value));
}

void Checked::require_dtype(int64_t wanted) const {
  if (!tensor_ || dtype() == wanted) return;
  refuse(spec_, string("has dtype ") + dtype_name(dtype()) + ", but must have " + dtype_name(wanted));
}

void Checked::require_aligned(int64_t bytes) {
  if (!tensor_) return;
  if (!empty()) check_address(bytes);

  int64_t step = ceil_div(bytes, element_bytes());
  int exempt = innermost();
  for (int i = 0; i < tensor_->ndim; ++i) {
    if (i == exempt || strides_[i] % step == 0) continue;
    bool is_meaningful = tensor_->shape[i] > 1 && !empty();
    if (is_meaningful) {
      string stride = to_string(strides_[i] * element_bytes()) + " bytes";
      refuse(spec_, misaligned(bytes, "the stride of its dimension " + to_string(i) + " is " + stride));
    }
    // No element is reached through it, but a kernel may test it, or hand it to a tensor map.
    strides_[i] = ceil_div(strides_[i], step) * step;
  }
}

// The last dimension, unless another has taken its stride of 1.
int Checked::innermost() const {
  int last = tensor_->ndim - 1;
  for (int i = 0; i < last && strides_[last] != 1; ++i) {
    if (strides_[i] == 1 && tensor_->shape[i] > 1) return i;
  }
  return last;
}

// A dimension of one element, or with no stride, stays in its place.
Shape Checked::in_own_order(Shape shape) const {
  int places[max_rank], by_stride[max_rank], count = 0;
  for (int i = 0; i < shape.rank; ++i) {
    shape.order[i] = i;
    if (!empty() && tensor_->shape[i] > 1 && strides_[i]) places[count++] = i;
  }
  std::copy_n(places, count, by_stride);
  std::stable_sort(by_stride, by_stride + count, [&](int a, int b) { return llabs(strides_[a]) > llabs(strides_[b]); });
  for (int i = 0; i < count; ++i) shape.order[places[i]] = by_stride[i];
  shape.is_reordered = !std::equal(places, places + count, by_stride);
  return shape;
}

void Checked::require_order_of(const Checked& other) const {
  if (empty()) return;
  Shape shape = {};
  shape.rank = tensor_->ndim;
  shape = other.in_own_order(shape);
  int64_t stride = 1;
  for (int place = shape.rank - 1; place >= 0; --place) {
    int i = shape.order[place];
    if (tensor_->shape[i] > 1 && strides_[i] != stride) {
      refuse(spec_, "has strides " + listed(strides_, shape.rank) + ", but must lie in the order of " + other.name() +
                        ", with no gaps");
    }
    stride *= tensor_->shape[i];
  }
}

bool Checked::empty() const {
  if (!tensor_) return true;
  for (int i = 0; i < tensor_->ndim; ++i) {
    if (tensor_->shape[i] == 0) return true;
  }
  return false;
}

Value Checked::value() const {
  Value value = {};
  if (!tensor_) return value;
  value.data = static_cast<char*>(tensor_->data) + tensor_->byte_offset;
  value.sizes = tensor_->shape;
  value.strides = strides_;
  value.count = tensor_->ndim;
  value.present = true;
  return value;
}

Extent Checked::extent() const {
  if (empty()) return {};
  Extent extent = {static_cast<char*>(value().data), uint64_t(element_bytes())};
  for (int i = 0; i < tensor_->ndim; ++i) {
    int64_t reach = (tensor_->shape[i] - 1) * strides_[i] * element_bytes();
    if (reach < 0) extent.start += reach;
    extent.bytes += reach < 0 ? -reach : reach;
  }
  return extent;
}

}  // namespace kp
