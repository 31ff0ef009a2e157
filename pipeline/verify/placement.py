"""Where a tensor's elements lie in its memory."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from pipeline.device.outcome import Declined
from pipeline.model.findings import Found
from pipeline.model.op_file import MAX_ALIGNMENT
from pipeline.model.sizes import cdiv
from pipeline.verify import mismatch, numpy_dtypes, orders
from pipeline.verify.layouts import Quirk
from pipeline.verify.numpy_dtypes import Array, Dtype
from pipeline.verify.trial import Trial

_PADDING = 16  # elements after each row of a strided tensor, which keeps any vector aligned
_SPREAD = 2  # elements from one to the next


class Placement(NamedTuple):
    """All in elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    size: int  # of the whole memory

    def view(self, memory: Array) -> Array:
        byte_strides = [stride * memory.itemsize for stride in self.strides]
        return as_strided(memory[self.offset :], self.shape, byte_strides)

    def memory_for(self, tensor: Array) -> Array:
        """What the tensor leaves unused is poisoned. It may be the tensor's own memory."""
        if self.size == tensor.size and orders.of(self.shape, self.strides) == orders.natural(len(self.shape)):
            return tensor.reshape(-1)
        memory = mismatch.all_bits_set((self.size,), tensor.dtype)
        self.view(memory)[...] = tensor.reshape(self.shape)
        return memory


def contiguous(shape: tuple[int, ...]) -> Placement:
    return _with_row_stride(shape, shape[-1] if shape else 1)


def of_call(trial: Trial, name: str) -> Placement:
    """As plain as `aligned` allows."""
    return _in_order(trial, name, _plain)


def of_check(trial: Trial, name: str) -> Placement:
    return _in_order(trial, name, _quirky)


def _in_order(trial: Trial, name: str, place: Callable[[Trial, str, tuple[int, ...]], Placement]) -> Placement:
    """`place` sees the dimensions as they lie in memory, so its rows run along the innermost."""
    layout = trial.layout
    shape = layout.shape(trial.op, name, trial.workload)
    order = natural = orders.natural(len(shape))
    like = trial.op.strides_like.get(name)
    if layout.is_shared(name):
        return place(trial, name, shape)
    if (layout.quirk, layout.tensor) == (Quirk.TRANSPOSED, name):
        order = orders.for_shape(natural[::-1], shape)
    elif like and like not in trial.workload.absent:
        other = _in_order(trial, like, place)
        order = orders.for_shape(orders.of(other.shape, other.strides), shape)
    elif trial.op.is_strided(name) and (given := trial.orders().get(name)):
        order = orders.for_shape(given, shape)
    found = place(trial, name, tuple(shape[axis] for axis in order))
    if order == natural:
        return found
    strides = [found.strides[index] for index in orders.inverse(order)]
    for axis in (axis for axis, size in enumerate(shape) if size == 1):  # as the library gives it
        strides[axis] = _rounded_up(math.prod(shape[axis + 1 :]), _step(trial, name)) if shape[axis + 1 :] else 1
    return found._replace(shape=shape, strides=tuple(strides))


def _plain(trial: Trial, name: str, shape: tuple[int, ...]) -> Placement:
    if not trial.op.is_strided(name) or not _has_rows(shape) or trial.layout.is_shared(name):
        return contiguous(shape)
    if (trial.layout.quirk, trial.layout.tensor) == (Quirk.FAR, name):
        return _with_row_stride(shape, _rounded_up(trial.layout.span // (math.prod(shape[:-1]) - 1), MAX_ALIGNMENT))
    return _with_row_stride(shape, _rounded_up(shape[-1], _step(trial, name)))


def _quirky(trial: Trial, name: str, shape: tuple[int, ...]) -> Placement:
    layout = trial.layout
    quirk = layout.quirk if layout.tensor == name else Quirk.NONE
    step = _step(trial, name)
    placement = _plain(trial, name, shape)
    if name in trial.op.strides_like and math.prod(shape[:-1]) > 1 and shape[-1] % step:
        raise Declined(Found.REFUSED_LAUNCH, f"the rows of {name} break `aligned`, so the library would refuse this")
    if quirk == Quirk.ODD_STRIDE:
        steps_in_row = cdiv(shape[-1] + 1, step)
        return _with_row_stride(shape, (steps_in_row | 1) * step)
    # Gaps between the rows catch a kernel that ignores the strides it has promised to follow.
    is_padded = layout.quirk != Quirk.TIGHT and (trial.is_declared or layout.is_derived)
    if is_padded and trial.op.is_strided(name) and _has_rows(shape) and not layout.is_shared(name):
        padding = _rounded_up(_PADDING, step)
        row_stride = _rounded_up(shape[-1], step) + padding
        placement = _with_row_stride(shape, row_stride, padding if quirk == Quirk.GAPS else 0)
    if quirk == Quirk.SPREAD:
        strides = tuple(_SPREAD * stride for stride in placement.strides)
        return placement._replace(strides=strides, size=_SPREAD * placement.size)
    if quirk == Quirk.OFFSET:
        return placement._replace(offset=step, size=placement.size + step)
    return placement


def on_host(tensor: Array, placement: Placement) -> Array:
    """A copy that is aligned as a device's would be."""
    spare = np.empty(placement.size * tensor.itemsize + MAX_ALIGNMENT, np.uint8)
    start = -spare.ctypes.data % MAX_ALIGNMENT
    memory = spare[start : start + placement.size * tensor.itemsize].view(tensor.dtype)
    memory[...] = placement.memory_for(tensor)
    return placement.view(memory)


def dtype_of(trial: Trial, name: str) -> Dtype:
    return numpy_dtypes.named(trial.op.dtype(name, trial.variant))


def _with_row_stride(shape: tuple[int, ...], row_stride: int, gap: int = 0) -> Placement:
    """`gap` follows each dimension above the rows."""
    if not shape:
        return Placement(shape, strides=(), offset=0, size=1)
    strides = [1]
    extent = row_stride
    for axis in reversed(range(len(shape) - 1)):
        # The library gives a dimension of one element the stride that it would have with no gaps.
        strides.insert(0, extent if shape[axis] > 1 else math.prod(shape[axis + 1 :]))
        extent = extent * shape[axis] + gap
    return Placement(shape, tuple(strides), offset=0, size=extent)


def _has_rows(shape: tuple[int, ...]) -> bool:
    return len(shape) > 1 and 0 not in shape


def _step(trial: Trial, name: str) -> int:
    """The fewest elements that keep the tensor as aligned as op.toml says."""
    return cdiv(trial.op.alignment(name, trial.workload, trial.variant), dtype_of(trial, name).itemsize)


def _rounded_up(count: int, step: int) -> int:
    return cdiv(count, step) * step
