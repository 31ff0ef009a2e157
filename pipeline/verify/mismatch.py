"""Whether an answer is close enough, and how its wrong elements lie."""

import numpy as np

from pipeline.verify.numpy_dtypes import Array, Dtype
from pipeline.verify.tolerance import Bounds, blocks, is_integral

_FEWEST_REPEATS = 3  # for a pattern to be no accident

_WIDEST_INTEGER = 8  # bytes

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
    first = int(chosen.argmax())
    runs = np.count_nonzero(chosen[1:] > chosen[:-1]) + int(chosen[0])
    if runs == 1:
        return _one_run(first, int(np.count_nonzero(chosen)), len(chosen), noun)
    if runs < _FEWEST_REPEATS:
        return None
    length = int(chosen[first:].argmin())
    period = length + int(chosen[first + length :].argmax())
    one_period = np.zeros(period, bool)
    one_period[first : first + length] = True
    repeated = np.tile(one_period, len(chosen) // period + 1)[: len(chosen)]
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
        return array.astype(array.dtype, order="C")
    return array.astype(complex if array.dtype.kind == "c" else float, order="C")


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
    raw = f"u{a.itemsize}" if a.itemsize <= _WIDEST_INTEGER else f"V{a.itemsize}"  # integers compare much faster
    return np.asarray(np.asarray(a).view(raw) == np.asarray(b).view(raw))


def mismatch(
    name: str, got: Array, want: Array, bounds: Bounds, before: Array | None = None, oracle: str = "the reference"
) -> str | None:
    """Says how a tensor is wrong, if it is. `before` is the poison that it held."""
    unwritten = np.zeros(got.shape, bool) if before is None else same_bits(got, before)
    wrong = np.empty(got.shape, bool)
    with np.errstate(all="ignore"):
        for is_wrong, *parts in zip(*map(blocks, (wrong, got, want, unwritten)), strict=True):
            is_wrong[:] = _wrong_elements(bounds, *parts)
        if bounds.row_share and want.ndim > 1 and wrong.any():
            wrong &= ~_is_near_for_its_row(got, want, bounds)
    if not wrong.any():
        return None
    index = tuple(int(i) for i in np.unravel_index(wrong.argmax(), wrong.shape))
    element = f"{name}{list(index)}"
    count = f"{np.count_nonzero(wrong)} of {wrong.size} elements are wrong"
    if not wrong.all():
        count += f": {describe_pattern(wrong)}"
    if unwritten[index]:
        return f"{element} was never written ({count})"
    value = widened(np.asarray(got[index]))[()]
    found = "NaN" if np.isnan(value) else value
    return f"{element} is {found}, but {oracle} gives {want[index]} ({count}; {bounds})"


def _wrong_elements(bounds: Bounds, got: Array, want: Array, unwritten: Array) -> Array:
    wide = widened(got)
    acceptable = _is_near(wide, want, bounds)
    if acceptable.all() and not unwritten.any():
        return ~acceptable
    acceptable |= np.isnan(wide) & np.isnan(want)
    if not is_integral(got.dtype):  # a kernel may well write any integer, but no arithmetic gives our NaN
        acceptable &= ~unwritten
    rounded = want if is_integral(got.dtype) else widened(want.astype(got.dtype))
    return np.asarray(~((wide == rounded) | acceptable))


def _is_near_for_its_row(got: Array, want: Array, bounds: Bounds) -> Array:
    """A row counts as no larger than 1, since it may hold a mask's huge values."""
    sizes = np.where(np.isfinite(want), np.abs(want), 0)
    scales = np.minimum(np.sqrt(np.mean(sizes**2, axis=-1, keepdims=True)), 1)
    return np.asarray(np.abs(widened(got) - want) <= bounds.row_share * (scales + sizes))


def largest_error(got: Array, want: Array) -> float:
    with np.errstate(all="ignore"):
        return float(np.nanmax(np.abs(widened(got) - want), initial=0))


def _is_near(wide: Array, want: Array, bounds: Bounds) -> Array:
    if not (bounds.atol or bounds.rtol):
        return np.zeros(wide.shape, bool)  # in float64, two large integers could look equal
    want = want.astype(np.result_type(want, np.float64), copy=False)
    # A NaN fails this comparison, where it would pass `difference > allowed`.
    return np.asarray((np.abs(wide - want) <= bounds.allowed(wide, want)) & np.isfinite(want))
