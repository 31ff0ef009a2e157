"""Values that callers bring and random numbers lack. One tensor at a time gets them."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from pipeline.model.findings import Values
from pipeline.model.op import Op, Variant, Workload
from pipeline.verify import layouts, numpy_dtypes, tolerance
from pipeline.verify.numpy_dtypes import Array, Dtype

_LARGE = 100  # exp() of this overflows a float
_LARGEST = 1e5  # beyond float16, and the usual stand-ins for minus infinity
_LARGEST_HALF = 1e3  # its square overflows, while its product with an ordinary number does not
_TIED_VALUES = 3
_PROBES = 12  # for elements that the reference does not use
_UNUSED_RUNS = 4

TIED = (Values.TIES, Values.ZEROS)

# Whether the results stay as they are, whatever these elements of the flattened tensor hold.
IsUnused = Callable[[slice], bool]


class Element(Enum):
    FLOAT = auto()
    BOOL = auto()
    BYTE = auto()  # wider integers may be indices, which only inputs() can choose


class Pattern(NamedTuple):
    kind: Values
    element: Element
    # From the ordinary values, as rows along the last dimension. None for what only the reference can say.
    make: Callable[[Array, Dtype], Array] | None


def _scaled(rows: Array, dtype: Dtype, factor: float = _LARGEST) -> Array:
    largest = float(tolerance.limits_of(dtype).max)
    scaled = rows * (factor if largest > _LARGEST else min(factor, _LARGEST_HALF))
    return np.asarray(scaled.real.clip(-largest, largest) if dtype.kind != "c" else scaled)


def _with(index: tuple[slice | int, ...], value: float) -> Callable[[Array, Dtype], Array]:
    def make(rows: Array, _: Dtype) -> Array:
        rows[index] = value
        return rows

    return make


def _tied(rows: Array, _: Dtype) -> Array:
    return np.asarray(np.random.default_rng(0).choice(rows.flat[:_TIED_VALUES], rows.shape))


def _any_bytes(rows: Array, dtype: Dtype) -> Array:
    limits = np.iinfo(dtype)
    return np.asarray(np.random.default_rng(0).integers(limits.min, limits.max, rows.shape, endpoint=True))


_FIRST_ROW = np.s_[0, :]
_FIRST = np.s_[0, 0]
_ALL_BUT_LAST = np.s_[:, :-1]  # so that a running maximum starts with a whole tile of nothing

# By what a message says of the tensor.
PATTERNS = {
    "negative": Pattern(Values.NEGATIVE, Element.FLOAT, lambda rows, _: -np.abs(rows)),
    f"{_LARGE} times as large": Pattern(Values.LARGE, Element.FLOAT, lambda rows, dtype: _scaled(rows, dtype, _LARGE)),
    "very large": Pattern(Values.LARGE, Element.FLOAT, _scaled),
    "very large and negative": Pattern(Values.LARGE, Element.FLOAT, lambda rows, dtype: _scaled(-1 - abs(rows), dtype)),
    "over the whole range of its type": Pattern(Values.LARGE, Element.BYTE, _any_bytes),
    f"of only {_TIED_VALUES} different values": Pattern(Values.TIES, Element.FLOAT, _tied),
    "zero in its first row": Pattern(Values.ZEROS, Element.FLOAT, _with(_FIRST_ROW, 0)),
    "false in its first row": Pattern(Values.MASKS, Element.BOOL, _with(_FIRST_ROW, False)),
    "true in its first row": Pattern(Values.MASKS, Element.BOOL, _with(_FIRST_ROW, True)),
    "false up to the last of each row": Pattern(Values.MASKS, Element.BOOL, _with(_ALL_BUT_LAST, False)),
    "true up to the last of each row": Pattern(Values.MASKS, Element.BOOL, _with(_ALL_BUT_LAST, True)),
    "-inf in its first row": Pattern(Values.INFINITY, Element.FLOAT, _with(_FIRST_ROW, -math.inf)),
    "-inf up to the last of each row": Pattern(Values.INFINITY, Element.FLOAT, _with(_ALL_BUT_LAST, -math.inf)),
    "inf in its first element": Pattern(Values.INFINITY, Element.FLOAT, _with(_FIRST, math.inf)),
    "NaN in its first row": Pattern(Values.NAN, Element.FLOAT, _with(_FIRST_ROW, math.nan)),
    "NaN in its first element": Pattern(Values.NAN, Element.FLOAT, _with(_FIRST, math.nan)),
    "NaN where the reference does not use it": Pattern(Values.UNUSED_NAN, Element.FLOAT, None),
}


class Change(Struct, frozen=True):
    tensor: str
    pattern: str

    def __str__(self) -> str:
        return f"{self.tensor} {self.pattern}"

    @property
    def kind(self) -> Values:
        return PATTERNS[self.pattern].kind

    def applied(self, tensor: Array, is_unused: IsUnused) -> Array | None:
        """None if that would change nothing."""
        wide = tensor.astype(complex if tensor.dtype.kind == "c" else float)
        if make := PATTERNS[self.pattern].make:
            return (
                make(wide.reshape(-1, *tensor.shape[-1:] or [1]), tensor.dtype)
                .reshape(tensor.shape)
                .astype(tensor.dtype)
            )
        runs = _unused_runs(tensor.size, is_unused)
        for run in runs:
            wide.flat[run] = math.nan
        return wide.astype(tensor.dtype) if runs else None


def changes(op: Op, variant: Variant, workload: Workload) -> Iterator[Change]:
    """Every tensor gets one pattern before any gets the next."""
    arguments = [name for name in layouts.representative_tensors(op, workload) if not op.parameter(name).is_result]
    for text, pattern in PATTERNS.items():
        for name in arguments if pattern.kind not in op.waive else ():
            dtype = numpy_dtypes.named(op.dtype(name, variant))
            lacks_infinity = pattern.kind == Values.INFINITY and tolerance.is_float8(dtype)
            if _element(dtype) == pattern.element and not lacks_infinity:
                yield Change(name, text)


def _element(dtype: Dtype) -> Element | None:
    if dtype.kind == "b":
        return Element.BOOL
    if not tolerance.is_exact(dtype):
        return Element.FLOAT
    is_byte = dtype.itemsize == 1 and tolerance.is_integral(dtype) and not numpy_dtypes.is_packed(dtype)
    return Element.BYTE if is_byte else None


def _unused_runs(size: int, is_unused: IsUnused) -> list[slice]:
    """Each reaches as far as it can, since the element beside a used one is the one that a kernel reads by mistake."""

    def run_around(probe: int) -> slice:
        start = bisect_left(range(probe), True, key=lambda first: is_unused(slice(first, probe + 1)))
        more = bisect_left(range(probe + 1, size), True, key=lambda last: not is_unused(slice(probe, last + 1)))
        return slice(start, probe + 1 + more)

    runs: list[slice] = []
    for probe in map(int, [size - 1, *np.random.default_rng(0).integers(0, size, _PROBES)]):
        is_known = any(run.start <= probe < run.stop for run in runs)
        if len(runs) < _UNUSED_RUNS and not is_known and is_unused(slice(probe, probe + 1)):
            runs.append(run_around(probe))
    return runs
