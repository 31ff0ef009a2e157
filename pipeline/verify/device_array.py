"""Arrays in a device's memory."""

import copy
import ctypes
import weakref
from collections.abc import Sequence
from ctypes import byref, c_int64, c_size_t, c_void_p
from typing import Any, Self

import numpy as np

from pipeline.device.harness import Harness, Value
from pipeline.model.dtypes import DTYPES
from pipeline.runtime._frameworks import DLTensor
from pipeline.verify import mismatch, numpy_dtypes
from pipeline.verify.numpy_dtypes import Array, Dtype
from pipeline.verify.placement import Placement, contiguous

_CAPSULE_NAME = b"dltensor"  # a capsule does not copy its name
_NewCapsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)
_new_capsule = _NewCapsule(("PyCapsule_New", ctypes.pythonapi))


def int64s(items: Sequence[int]) -> "ctypes.Array[c_int64]":
    return (c_int64 * len(items))(*items)


class DeviceArray:
    """A tensor on the device, with the memory that it lies in.

    It speaks enough of DLPack and the array API to be passed to a finished package.
    """

    def __init__(self, harness: Harness, dtype: Dtype, placement: Placement) -> None:
        self.device = harness  # the array API's name for where results are to be made
        self.dtype = dtype
        self.placement = placement
        self.shape = placement.shape
        self.strides = placement.strides
        self.bytes = placement.size * dtype.itemsize
        self.memory = c_void_p()
        self._c = harness.c
        harness.require(self._c.kp_allocate(byref(self.memory), c_size_t(self.bytes)))
        weakref.finalize(self, self._c.kp_free, self.memory).atexit = False
        self.address = self._address_of(placement.offset)

    def as_dtype(self, dtype: Dtype) -> "DeviceArray":
        """The same memory, which stays ours, in another type of the same size."""
        view = copy.copy(self)
        view.dtype = dtype
        return view

    def twin(self) -> "DeviceArray":
        """Another of its kind, with nothing in it yet."""
        return DeviceArray(self.device, self.dtype, self.placement)

    def upload(self, memory: Array) -> Self:
        self._copy(self.memory, c_void_p(memory.ctypes.data), self.bytes)
        return self

    def tile(self, block: Array) -> None:
        """Fills its memory with copies of a smaller array. Only one of them comes from the host."""
        self._copy(self.memory, c_void_p(block.ctypes.data), block.nbytes)
        filled = block.size
        while filled < self.placement.size:
            more = min(filled, self.placement.size - filled)
            self._copy(self._address_of(filled), self.memory, more * self.dtype.itemsize)
            filled += more

    def copy_from(self, twin: "DeviceArray") -> Self:
        self._copy(self.memory, twin.memory, self.bytes)
        return self

    def fill(self, byte: int) -> None:
        self.device.require(self._c.kp_fill(self.memory, byte, c_size_t(self.bytes)))

    def download(self, start: int = 0, count: int | None = None) -> Array:
        """Its memory, or `count` elements of it."""
        memory = np.empty(self.placement.size if count is None else count, self.dtype)
        self._copy(c_void_p(memory.ctypes.data), self._address_of(start), memory.nbytes)
        return memory

    def read(self) -> Array:
        return self.placement.view(self.download())

    def value(self) -> Value:
        sizes = int64s(self.shape)
        return Value(data=self.address, sizes=sizes, strides=int64s(self.strides), count=len(sizes), present=True)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device.dlpack_device, 0

    def __dlpack__(self, stream: object = None) -> object:
        dtype = DTYPES[numpy_dtypes.name_of(self.dtype)]
        # The capsule only points to it.
        self._exported = DLTensor(
            data=self.address,
            device_type=self.device.dlpack_device,
            device_id=0,
            ndim=len(self.shape),
            code=dtype.code,
            bits=dtype.bits,
            lanes=dtype.lanes,
            shape=int64s(self.shape),
            strides=int64s(self.strides),
        )
        return _new_capsule(ctypes.addressof(self._exported), _CAPSULE_NAME, None)

    def __array_namespace__(self) -> object:
        return _Namespace()

    def _address_of(self, element: int) -> c_void_p:
        return c_void_p((self.memory.value or 0) + element * self.dtype.itemsize)

    def _copy(self, to: c_void_p, source: c_void_p, count: int) -> None:
        self.device.require(self._c.kp_copy(to, source, c_size_t(count)))


class _Namespace:
    def __getattr__(self, dtype: str) -> Any:
        return numpy_dtypes.named(dtype) if dtype in DTYPES else getattr(np, dtype)

    def empty(self, shape: tuple[int, ...], dtype: Any, device: Harness) -> DeviceArray:
        array = DeviceArray(device, np.dtype(dtype), contiguous(shape))
        return array.upload(mismatch.all_bits_set(shape, dtype))  # so that an unwritten result shows

    def permute_dims(self, array: DeviceArray, axes: Sequence[int]) -> DeviceArray:
        """It changes `array`, which has just been made."""
        array.shape, array.strides = (tuple(sizes[axis] for axis in axes) for sizes in (array.shape, array.strides))
        array.placement = array.placement._replace(shape=array.shape, strides=array.strides)
        return array
