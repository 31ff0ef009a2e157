"""Values that callers bring and random numbers lack. One argument at a time gets them."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from pipeline.model.argument import Kind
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

STAND_INS = (-1e3, 0.0, 1e3)  # for an element, to learn which results depend on it
TIED = (Values.TIES, Values.ZEROS)

# Whether the results stay as they are, whatever these elements of the flattened tensor hold.
IsUnused = Callable[[slice], bool]


class Element(Enum):
    SCALAR = auto()
    FLOAT = auto()
    BOOL = auto()
    BYTE = auto()  # wider integers may be indices, which only inputs() can choose


class Pattern(NamedTuple):
    kind: Values
    element: Element
    # From the ordinary values. None for a scalar, and where only the reference can say.
    make: Callable[[Array, Dtype], Array] | None


def _scaled(tensor: Array, dtype: Dtype, factor: float = _LARGEST) -> Array:
    largest = float(tolerance.limits_of(dtype).max)
    scaled = tensor * (factor if largest > _LARGEST else min(factor, _LARGEST_HALF))
    return np.asarray(scaled.real.clip(-largest, largest) if dtype.kind != "c" else scaled)


def _with(part: Callable[[Array], Array], value: float) -> Callable[[Array, Dtype], Array]:
    def make(tensor: Array, _: Dtype) -> Array:
        part(tensor)[...] = value
        return tensor

    return make


def _first_row(tensor: Array) -> Array:
    return tensor.reshape(-1, tensor.shape[-1])[:1]


def _first(tensor: Array) -> Array:
    return tensor.reshape(-1)[:1]


def _last_item(tensor: Array) -> Array:
    return tensor[-1:]


def _all_but_last(tensor: Array) -> Array:
    """Of each row, so that a running maximum starts with a whole tile of nothing."""
    return tensor[..., :-1]


def _tied(tensor: Array, _: Dtype) -> Array:
    return np.asarray(np.random.default_rng(0).choice(tensor.flat[:_TIED_VALUES], tensor.shape))


def _any_bytes(tensor: Array, dtype: Dtype) -> Array:
    limits = np.iinfo(dtype)
    return np.asarray(np.random.default_rng(0).integers(limits.min, limits.max, tensor.shape, endpoint=True))


# A float argument that is always one of these has a term switched off, or a factor that can be forgotten.
_IDLE = (0, 1)
BUSY = 0.25

# By what a message says of the argument.
PATTERNS = {
    f"as {BUSY}": Pattern(Values.SCALARS, Element.SCALAR, None),
    "negative": Pattern(Values.NEGATIVE, Element.FLOAT, lambda tensor, _: -np.abs(tensor)),
    f"{_LARGE} times as large": Pattern(
        Values.LARGE, Element.FLOAT, lambda tensor, dtype: _scaled(tensor, dtype, _LARGE)
    ),
    "very large": Pattern(Values.LARGE, Element.FLOAT, _scaled),
    "very large and negative": Pattern(
        Values.LARGE, Element.FLOAT, lambda tensor, dtype: _scaled(-1 - abs(tensor), dtype)
    ),
    "over the whole range of its type": Pattern(Values.LARGE, Element.BYTE, _any_bytes),
    f"of only {_TIED_VALUES} different values": Pattern(Values.TIES, Element.FLOAT, _tied),
    "zero in its first row": Pattern(Values.ZEROS, Element.FLOAT, _with(_first_row, 0)),
    "false in its first row": Pattern(Values.MASKS, Element.BOOL, _with(_first_row, False)),
    "true in its first row": Pattern(Values.MASKS, Element.BOOL, _with(_first_row, True)),
    "false up to the last of each row": Pattern(Values.MASKS, Element.BOOL, _with(_all_but_last, False)),
    "true up to the last of each row": Pattern(Values.MASKS, Element.BOOL, _with(_all_but_last, True)),
    "-inf in its first row": Pattern(Values.INFINITY, Element.FLOAT, _with(_first_row, -math.inf)),
    "-inf up to the last of each row": Pattern(Values.INFINITY, Element.FLOAT, _with(_all_but_last, -math.inf)),
    "inf in its first element": Pattern(Values.INFINITY, Element.FLOAT, _with(_first, math.inf)),
    "NaN in its first row": Pattern(Values.NAN, Element.FLOAT, _with(_first_row, math.nan)),
    "NaN in its first element": Pattern(Values.NAN, Element.FLOAT, _with(_first, math.nan)),
    "NaN in the last item of its first dimension": Pattern(Values.NAN, Element.FLOAT, _with(_last_item, math.nan)),
    "NaN where the reference does not use it": Pattern(Values.UNUSED_NAN, Element.FLOAT, None),
}


class Change(Struct, frozen=True):
    argument: str
    pattern: str

    def __str__(self) -> str:
        return f"{self.argument} {self.pattern}"

    @property
    def kind(self) -> Values:
        return PATTERNS[self.pattern].kind

    def applied(self, tensor: Array, is_unused: IsUnused) -> Array | None:
        """None if that would change nothing."""
        wide = np.array(tensor, complex if tensor.dtype.kind == "c" else float, order="C", ndmin=1)
        if make := PATTERNS[self.pattern].make:
            return make(wide, tensor.dtype).reshape(tensor.shape).astype(tensor.dtype)
        runs = _unused_runs(tensor.size, is_unused)
        for run in runs:
            wide.flat[run] = math.nan
        return wide.reshape(tensor.shape).astype(tensor.dtype) if runs else None


def changes(op: Op, variant: Variant, workload: Workload) -> Iterator[Change]:
    """Every argument gets one pattern before any gets the next."""
    arguments = [name for name in layouts.representative_tensors(op, workload) if not op.parameter(name).is_result]
    checks = op.calling(op.checks, variant)
    floats = [one.name for one in op.schema.arguments if one.kind == Kind.FLOAT and one.name in workload.values]
    idle = [name for name in floats if all(check.values.get(name, 0) in _IDLE for check in checks)]
    for text, pattern in PATTERNS.items():
        if pattern.kind in op.waive:
            continue
        if pattern.element == Element.SCALAR:
            yield from (Change(name, text) for name in idle)
        for name in arguments:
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
