"""What differs between tensor libraries. It imports none of them first."""

import ctypes
import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from ._streams import Stream, may_wait

Dtypes = Mapping[str, tuple[int, int, int]]  # the fields of a DLDataType, by name
Shape = tuple[int, ...]

# DLPack's device types.
CPU = 1
CUDA = 2

_DLPACK_DEFAULT_STREAM = 1  # which CUDA calls 0
_PACKED = "float4_e2m1fn_x2"
_NUMPYS_ALIASES = {"bool_": "bool", "longlong": "int64", "ulonglong": "uint64"}


class NeedsGradient(ValueError):
    pass


class DLDataType(ctypes.Structure):
    _fields_ = (("code", ctypes.c_uint8), ("bits", ctypes.c_uint8), ("lanes", ctypes.c_uint16))


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        *DLDataType._fields_,
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


# A prototype of our own, because setting types on the function in ctypes.pythonapi would affect other modules.
_GetPointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
capsule_pointer = _GetPointer(("PyCapsule_GetPointer", ctypes.pythonapi))


def _opened(capsule: object) -> tuple[DLTensor, object]:
    # The capsule is only borrowed, so it frees its tensor when we drop it.
    return DLTensor.from_address(capsule_pointer(capsule, b"dltensor")), capsule


class Framework:
    """Any library that speaks DLPack and the array API."""

    _NO_STREAM: int | None = -1  # asks `__dlpack__` to order nothing

    def export(self, tensor: Any, written: bool, stream: int, dtypes: Dtypes) -> tuple[DLTensor, object]:
        """Its description, and what keeps it alive."""
        if not hasattr(tensor, "__dlpack__"):
            raise TypeError(f"must be a tensor that supports DLPack, not {type(tensor).__name__}")
        device_type, _ = tensor.__dlpack_device__()
        if device_type == CPU:
            return _opened(tensor.__dlpack__())
        if not may_wait(stream, self.stream(tensor)):
            return _opened(tensor.__dlpack__(stream=self._NO_STREAM))
        # The producer makes our stream wait for its own work.
        return _opened(tensor.__dlpack__(stream=stream or _DLPACK_DEFAULT_STREAM))

    def stream(self, like: Any) -> int:
        """The handle of the current stream on the device of the tensor `like`."""
        return 0

    def announce(self, tensors: Sequence[Any], stream: Stream) -> bool:
        """Says that `stream` is about to use them. False if the framework can't be told, and may reuse them early."""
        device_type, _ = tensors[0].__dlpack_device__()
        return bool(device_type == CPU)

    def empty(self, shape: Shape, dtype: str, like: Any) -> Any:
        """A new tensor on the device of `like`."""
        space = like.__array_namespace__()
        return space.empty(shape, dtype=_named(space, dtype), device=like.device)

    def aligned(self, empty: Any, alignment: int) -> Any:
        """`empty`, or another like it whose address is a multiple of `alignment`. On a GPU, every new one's is."""
        return empty

    def permuted(self, empty: Any, axes: Shape) -> Any:
        return empty.__array_namespace__().permute_dims(empty, axes)


class Jax(Framework):
    _NO_STREAM = None  # it would take -1 for a handle. With none, the host waits

    def export(self, tensor: Any, written: bool, stream: int, dtypes: Dtypes) -> tuple[DLTensor, object]:
        if written:
            raise ValueError("JAX's arrays are immutable, and the op writes to it")
        return super().export(tensor, written, stream, dtypes)


class NumPy(Framework):
    """NumPy's own DLPack refuses bfloat16, float8 and read-only arrays. It holds packed numbers as uint8."""

    def export(self, tensor: Any, written: bool, stream: int, dtypes: Dtypes) -> tuple[DLTensor, object]:
        if written and not tensor.flags.writeable:
            raise ValueError("the array is read-only, and the op writes to it")
        name = tensor.dtype.type.__name__  # `dtype.name` would run NumPy's Python in every call
        name = _NUMPYS_ALIASES.get(name, name)
        if name not in dtypes or not tensor.dtype.isnative:
            raise ValueError(f"the dtype {tensor.dtype} is not supported")
        if not tensor.flags.aligned or any(stride % tensor.itemsize for stride in tensor.strides):
            raise ValueError("the array's data or strides are not aligned to its dtype")
        array_type = ctypes.c_int64 * tensor.ndim
        shape = array_type(*tensor.shape)
        # NumPy's strides count bytes, and DLPack's count elements.
        strides = array_type(*[stride // tensor.itemsize for stride in tensor.strides])
        device_id = 0
        described = DLTensor(tensor.ctypes.data, CPU, device_id, tensor.ndim, *dtypes[name], shape, strides)
        return described, described

    def empty(self, shape: Shape, dtype: str, like: Any) -> Any:
        numpy = importlib.import_module("numpy")
        return numpy.empty(shape, numpy.uint8 if dtype == _PACKED else _named(numpy, dtype))

    def aligned(self, empty: Any, alignment: int) -> Any:
        if empty.ctypes.data % alignment == 0:
            return empty
        numpy = importlib.import_module("numpy")
        room = numpy.empty(empty.nbytes + alignment, numpy.uint8)
        start = -room.ctypes.data % alignment
        return numpy.ndarray(empty.shape, empty.dtype, room, start)

    def permuted(self, empty: Any, axes: Shape) -> Any:
        return empty.transpose(axes)


class CuPy(Framework):
    def export(self, tensor: Any, written: bool, stream: int, dtypes: Dtypes) -> tuple[DLTensor, object]:
        # It has us wait for the stream of the current GPU, and calls all managed memory GPU 0's.
        with tensor.device:
            described, owner = super().export(tensor, written, stream, dtypes)
        described.device_type, described.device_id = CUDA, tensor.device.id
        return described, owner

    def stream(self, like: Any) -> int:
        return int(sys.modules["cupy"].cuda.get_current_stream(like.device.id).ptr)

    def announce(self, tensors: Sequence[Any], stream: Stream) -> bool:
        # Its pool hands freed memory straight to the next work on the current stream.
        return stream.handle == self.stream(tensors[0])

    def empty(self, shape: Shape, dtype: str, like: Any) -> Any:
        cupy = sys.modules["cupy"]
        with like.device:
            return cupy.empty(shape, _named(cupy, dtype))

    def permuted(self, empty: Any, axes: Shape) -> Any:
        return empty.transpose(axes)


class Torch(Framework):
    def __init__(self) -> None:
        self.torch: Any = sys.modules["torch"]

    def export(self, tensor: Any, written: bool, stream: int, dtypes: Dtypes) -> tuple[DLTensor, object]:
        self.refuse_gradient(tensor)
        if tensor.is_conj() or tensor.is_neg():
            raise ValueError("it is a lazily conjugated or negated view; call resolve_conj() or resolve_neg()")
        if written:
            self.mark_written(tensor)
        return _opened(self.torch.utils.dlpack.to_dlpack(tensor))

    def refuse_gradient(self, tensor: Any) -> None:
        if tensor.requires_grad and self.torch.is_grad_enabled():
            raise NeedsGradient("it requires a gradient, and the op has none; use torch.no_grad() or detach()")

    def refuse_tangent(self, tensor: Any) -> None:
        if self.torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
            raise ValueError("it has a tangent, and the op has no forward-mode derivative; use detach()")

    def is_tracing(self) -> bool:
        """Whether this thread's ops are recorded, as by make_fx or torch.jit.trace, or are on fake tensors."""
        native = self.torch._C
        modes = (native._TorchDispatchModeKey.PROXY, native._TorchDispatchModeKey.FAKE)
        return (
            native._is_tracing()
            or native._dispatch_tls_is_dispatch_key_included(native.DispatchKey.PreDispatch)
            or any(native._get_dispatch_mode(mode) is not None for mode in modes)
        )

    def tracing_test(self) -> Callable[[], object]:
        """A quick function that is true if `is_tracing` may be, or a tensor may have a tangent."""
        native, forward = self.torch._C, self.torch.autograd.forward_ad
        in_jit, modes, overrides = (
            native._is_tracing,
            native._len_torch_dispatch_stack,
            native._len_torch_function_stack,
        )
        return lambda: modes() or overrides() or in_jit() or forward._current_level >= 0

    def mark_written(self, tensor: Any) -> None:
        """So that autograd notices if it has saved the tensor for a backward pass."""
        if not tensor.is_inference():
            self.torch.autograd.graph.increment_version(tensor)

    def stream(self, like: Any) -> int:
        if not like.is_cuda:
            return 0
        return int(self.torch.cuda.current_stream(like.device).cuda_stream)

    def announce(self, tensors: Sequence[Any], stream: Stream) -> bool:
        first = tensors[0]
        if not first.is_cuda or stream.handle == self.stream(first):
            return True
        cuda = self.torch.cuda
        ours = cuda.ExternalStream(stream.handle, first.device) if stream.handle else cuda.default_stream(first.device)
        if may_wait(stream.handle, self.stream(first)):
            ours.wait_stream(cuda.current_stream(first.device))
        # When a tensor is freed, the allocator records an event on each stream that it was told of.
        for tensor in tensors if stream.is_lasting else ():
            tensor.record_stream(ours)
        return stream.is_lasting

    def empty(self, shape: Shape, dtype: str, like: Any) -> Any:
        return like.new_empty(shape, dtype=_named(self.torch, dtype))

    def aligned(self, empty: Any, alignment: int) -> Any:
        if empty.data_ptr() % alignment == 0:
            return empty
        size = empty.untyped_storage().nbytes()
        room = self.torch.UntypedStorage(size + alignment, device=empty.device)
        start = -room.data_ptr() % alignment
        # A slice of the storage, since a view's offset would differ from what tracing has assumed.
        return empty.set_(room[start : start + size], storage_offset=0, size=empty.shape)

    def permuted(self, empty: Any, axes: Shape) -> Any:
        """In place, since autograd has stricter rules for a view."""
        return empty.as_strided_([empty.size(axis) for axis in axes], [empty.stride(axis) for axis in axes])


def framework_of(tensor: Any) -> Framework:
    kind: type = type(tensor)
    return _framework(kind)


@cache
def _framework(kind: type) -> Framework:
    for base in kind.__mro__:
        library, _, _ = base.__module__.partition(".")
        if (library, base.__name__) in _KNOWN:
            return _KNOWN[library, base.__name__]()
    return Framework()


_KNOWN: dict[tuple[str, str], type[Framework]] = {
    ("torch", "Tensor"): Torch,
    ("numpy", "ndarray"): NumPy,
    ("cupy", "ndarray"): CuPy,
    ("jaxlib", "ArrayImpl"): Jax,
}


def _named(space: Any, dtype: str) -> Any:
    """The framework's own object for a dtype. NumPy's bfloat16 and float8 are in ml_dtypes."""
    name = "bool_" if dtype == "bool" and hasattr(space, "bool_") else dtype  # CuPy 13 has no `bool`
    own = getattr(space, name, None)
    return getattr(importlib.import_module("ml_dtypes"), dtype) if own is None else own
