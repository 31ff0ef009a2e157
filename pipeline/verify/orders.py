"""The order in which a tensor's dimensions lie in memory, from the outermost to the innermost."""

from collections.abc import Mapping, Sequence

import numpy as np

from pipeline.verify.numpy_dtypes import Array, Dtype

Order = tuple[int, ...]


def natural(rank: int) -> Order:
    return tuple(range(rank))


def of(shape: Sequence[int], strides: Sequence[int]) -> Order:
    """As `Checked::in_own_order` in kp_tensors.cpp. A dimension of one element, or with no stride, stays put."""
    moving = [axis for axis, size in enumerate(shape) if size > 1 and strides[axis] and 0 not in shape]
    by_stride = iter(sorted(moving, key=lambda axis: -abs(strides[axis])))
    return tuple(next(by_stride) if axis in moving else axis for axis in range(len(shape)))


def of_arguments(arguments: Mapping[str, object]) -> dict[str, Order]:
    return {name: of(one.shape, one.strides) for name, one in arguments.items() if isinstance(one, np.ndarray)}


def for_shape(order: Order, shape: Sequence[int]) -> Order:
    """With its first dimension split into as many as `shape` has more, and those of one element left in place."""
    more = len(shape) - len(order)
    split = [axis for old in order for axis in (range(more + 1) if old == 0 else [old + more])]
    return of(shape, [len(shape) - split.index(axis) for axis in range(len(shape))])


def with_innermost(axis: int, rank: int) -> Order:
    return (*(other for other in range(rank) if other != axis), axis) if 0 <= axis < rank else natural(rank)


def inverse(order: Order) -> Order:
    return tuple(map(order.index, range(len(order))))


def copied(array: Array, dtype: Dtype) -> Array:
    """With no gaps, and its dimensions in the same order."""
    order = of(array.shape, array.strides)
    return np.array(array.transpose(order), order="C", dtype=dtype).view(dtype).transpose(inverse(order))
