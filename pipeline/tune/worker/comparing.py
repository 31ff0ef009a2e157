"""Whether an answer is close enough."""

import numpy as np

from pipeline.tune.worker import patterns
from pipeline.tune.worker.bounds import Array as Array
from pipeline.tune.worker.bounds import Bounds, is_integral
from pipeline.tune.worker.bounds import Dtype as Dtype

_FLOAT4_FIELDS = ((0x07, 0x08), (0x70, 0x80))  # the bits of the magnitude and of the sign, in each half of a byte


def widened(array: Array) -> Array:
    """A copy in which floating types have 64 bits."""
    if is_integral(array.dtype):
        return array.astype(array.dtype)
    return array.astype(complex if array.dtype.kind == "c" else float)


def all_bits_set(shape: tuple[int, ...], dtype: Dtype) -> Array:
    """For a floating type, a NaN that no arithmetic gives."""
    array = np.empty(shape, dtype)
    array.reshape(-1).view(np.uint8).fill(0xFF)
    return array


def poison(expected: Array, dtype: Dtype) -> Array:
    """What a result holds before the kernel runs. It is wrong everywhere, so an unwritten element shows."""
    if dtype.kind == "b":
        return np.array(~expected.astype(dtype), order="C")
    if is_integral(dtype):
        # The top bit takes it out of any tolerance. The lowest is for packed floats, where the top one is a sign.
        flipped = np.uint64(1 << (np.iinfo(dtype).bits - 1) | 1).astype(dtype)
        return np.array(expected.astype(dtype) ^ flipped, order="C")
    poisoned = all_bits_set(expected.shape, dtype)
    poisoned[np.isnan(expected)] = 1
    return poisoned


def with_zeros_signed_as(got: Array, want: Array) -> Array:
    """For bytes of two float4 numbers each, since +0 equals -0."""
    want = want.astype(np.int64)
    for magnitude, sign in _FLOAT4_FIELDS:
        is_zero = want & magnitude == 0
        want = np.where(is_zero, want & ~sign | got & sign, want)
    return want


def same_bits(a: Array, b: Array) -> Array:
    raw = f"V{a.itemsize}"
    return np.asarray(np.array(a, order="C").view(raw) == np.array(b, order="C").view(raw))


def mismatch(
    name: str, got: Array, want: Array, bounds: Bounds, before: Array | None = None, oracle: str = "the reference"
) -> str | None:
    """Says how a tensor is wrong, if it is. `before` is the poison that it held."""
    wide = widened(got)
    with np.errstate(all="ignore"):
        rounded = want if is_integral(got.dtype) else widened(want.astype(got.dtype))
        exact = wide == rounded
        both_nan = np.isnan(wide) & np.isnan(want)
        acceptable = both_nan | _is_near(wide, want, bounds)
    unwritten = np.zeros(got.shape, bool) if before is None else same_bits(got, before)
    if not is_integral(got.dtype):  # a kernel may well write any integer, but no arithmetic gives our NaN
        acceptable &= ~unwritten
    wrong = np.asarray(~(exact | acceptable))
    if not wrong.any():
        return None
    index = tuple(int(i) for i in np.argwhere(wrong)[0])
    element = f"{name}{list(index)}"
    count = f"{np.count_nonzero(wrong)} of {wrong.size} elements are wrong"
    if not wrong.all():
        count += f": {patterns.describe(wrong)}"
    if unwritten[index]:
        return f"{element} was never written ({count})"
    found = "NaN" if np.isnan(wide[index]) else wide[index]
    return f"{element} is {found}, but {oracle} gives {want[index]} ({count}; {bounds})"


def largest_error(got: Array, want: Array) -> float:
    with np.errstate(all="ignore"):
        return float(np.nanmax(np.abs(widened(got) - want), initial=0))


def _is_near(wide: Array, want: Array, bounds: Bounds) -> Array:
    if not (bounds.atol or bounds.rtol):
        return np.zeros(wide.shape, bool)  # in float64, two large integers could look equal
    want = want.astype(np.result_type(want, np.float64))
    # A NaN fails this comparison, where it would pass `difference > allowed`.
    return np.asarray((np.abs(wide - want) <= bounds.allowed(wide, want)) & np.isfinite(want))
