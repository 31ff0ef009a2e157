"""Whether an answer is close enough, and how its wrong elements lie."""

import numpy as np

from pipeline.verify.numpy_dtypes import Array, Dtype
from pipeline.verify.tolerance import Bounds, is_integral

_FEWEST_REPEATS = 3  # for a pattern to be no accident

_FLOAT4_FIELDS = ((0x07, 0x08), (0x70, 0x80))  # the bits of the magnitude and of the sign, in each half of a byte


def describe_pattern(wrong: Array) -> str:
    """As in "the last 3 columns of every row". Rows are counted through all the leading dimensions."""
    table = wrong.reshape(-1, wrong.shape[-1])
    as_elements = _positions(wrong.reshape(-1), "element")
    if 1 in table.shape:
        return as_elements or "scattered"
    bad_rows = np.asarray(table.any(axis=1))
    bad_columns = np.asarray(table.any(axis=0))
    rows = _positions(bad_rows, "row") or f"{np.count_nonzero(bad_rows)} scattered rows"
    columns = _positions(bad_columns, "column") or f"{np.count_nonzero(bad_columns)} scattered columns"
    if np.array_equal(table, np.outer(bad_rows, bad_columns)):
        return f"all of {rows}" if bad_columns.all() else f"{columns} of {rows}"
    return as_elements or f"some in {rows}, within {columns}"


def _positions(chosen: Array, noun: str) -> str | None:
    """None if they follow no simple rule."""
    if chosen.all():
        return f"every {noun}"
    indices = np.flatnonzero(chosen)
    breaks = np.flatnonzero(np.diff(indices) > 1)
    first = int(indices[0])
    if not len(breaks):
        return _one_run(first, len(indices), len(chosen), noun)
    if len(breaks) + 1 < _FEWEST_REPEATS:
        return None
    length = int(breaks[0]) + 1
    period = int(indices[length]) - first
    place_in_period = np.arange(len(chosen)) % period
    repeated = (first <= place_in_period) & (place_in_period < first + length)
    return f"{_span(first, length, noun)} in every {period}" if np.array_equal(chosen, repeated) else None


def _one_run(first: int, length: int, total: int, noun: str) -> str:
    counted = noun if length == 1 else f"{length} {noun}s"
    if first + length == total:
        return f"the last {counted}"
    if first == 0:
        return f"the first {counted}"
    return _span(first, length, noun)


def _span(first: int, length: int, noun: str) -> str:
    return f"{noun} {first}" if length == 1 else f"{noun}s {first} to {first + length - 1}"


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
        count += f": {describe_pattern(wrong)}"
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
