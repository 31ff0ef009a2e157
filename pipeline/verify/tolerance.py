"""How far a result may be from the reference's."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import xxhash

from pipeline.model.dtypes import DTYPES
from pipeline.model.op import Op, Tolerance
from pipeline.model.shapes import declared_name
from pipeline.verify import numpy_dtypes
from pipeline.verify.numpy_dtypes import Array
from pipeline.verify.numpy_dtypes import Dtype as Dtype
from pipeline.verify.sums import Sums

# A float8 result was computed in something wider, so that is what its cancellation is judged by.
_COMPUTED_IN = DTYPES["bfloat16"]
_FLOAT_RESULTS = DTYPES["float32"]  # a `-> float` is a double, but was seldom computed as one
_BLOCK = 1 << 14  # elements
_LOWER_QUARTILE = 0.25
_SPREAD_PER_QUARTILE = 4  # a normal distribution's deviation is 3.1 times the lower quartile of its magnitudes

_scales: dict[tuple[Dtype, bytes], float] = {}  # of large tensors, each of which is judged in several layouts


class Bounds(NamedTuple):
    rtol: float
    atol: float
    in_steps_of: Dtype | None = None  # for float8, where rtol alone would let two steps pass
    row_share: float = 0  # of a row's own size, which stands in for `atol` if it is more

    def __str__(self) -> str:
        return f"rtol={self.rtol:g}, atol={self.atol:.3g}"

    def allowed(self, got: Array, want: Array) -> Array:
        relative = self.rtol * np.abs(want)
        if self.in_steps_of is None:
            return np.asarray(self.atol + relative)
        limits = limits_of(self.in_steps_of)
        _, exponent = np.frexp(np.minimum(np.abs(got), np.abs(want)))
        step = np.ldexp(float(limits.eps), exponent - 1)
        saturates = np.abs(want) > float(limits.max)
        return np.asarray(np.maximum(self.atol, np.where(saturates, relative, np.minimum(relative, step))))


def blocks(array: Array) -> Iterator[Array]:
    """Its elements in order, so few at a time that the temporaries of a formula stay in the CPU's cache."""
    flat = array.reshape(-1)
    return (flat[start : start + _BLOCK] for start in range(0, flat.size, _BLOCK))


def limits_of(dtype: Dtype) -> Any:
    """Of a floating type."""
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def is_integral(dtype: Dtype) -> bool:
    """Booleans count."""
    return dtype.kind in "biu"


def is_exact(dtype: Dtype) -> bool:
    """Whether a result must equal the reference's, once that is rounded, unless op.toml says otherwise."""
    return is_integral(dtype) or numpy_dtypes.is_power_of_two(dtype)


def is_float8(dtype: Dtype) -> bool:
    return dtype.itemsize == 1 and not is_integral(dtype)


def declared(op: Op, name: str, dtype: Dtype) -> Tolerance:
    """Each bound is the tensor's, or else the dtype's, or else the op's."""
    if numpy_dtypes.is_packed(dtype):
        return Tolerance()
    of_op = Tolerance(op.rtol, op.atol)
    if is_exact(dtype):
        # An op's bounds are meant for its floating results, if it has any. An rtol would let an index be off by many.
        of_op = Tolerance(None, None if _has_floating_results(op) else op.atol)
    layers = [op.tolerances[key] for key in (declared_name(name), dtype.name) if key in op.tolerances] + [of_op]
    rtol = next((layer.rtol for layer in layers if layer.rtol is not None), None)
    atol = next((layer.atol for layer in layers if layer.atol is not None), None)
    return Tolerance(rtol, atol)


def scaled(op: Op, name: str, dtype: Dtype, want: Array, sums: Sums) -> Bounds:
    """By default they follow the length of the sums, and atol the size of the right values too."""
    is_float_result = dtype.kind == "f" and not op.parameter(name).is_tensor
    usual = (_FLOAT_RESULTS if is_float_result else DTYPES[dtype.name]).tolerance
    lost = sums.lost if usual >= _FLOAT_RESULTS.tolerance else 0
    given = declared(op, name, dtype)
    rtol = max(usual, lost) if given.rtol is None else given.rtol
    if given.atol is not None or is_exact(dtype):
        return Bounds(rtol, given.atol or 0)
    share = max(_COMPUTED_IN.tolerance if is_float8(dtype) else usual, lost)
    atol = max(share * _scale(want), _underflow(dtype))
    in_steps_of = dtype if is_float8(dtype) and given.rtol is None else None
    # The first rows of causal attention are far larger than the rest, and so are their errors.
    return Bounds(rtol, atol, in_steps_of, row_share=min(rtol, share) if sums.is_product else 0)


def root_mean_square(values: Array) -> float:
    """Of those that are finite."""
    largest = max((sizes.max(initial=0) for sizes in _finite_sizes(values)), default=0)
    if not largest:
        return 0.0
    total, count = 0.0, 0
    for sizes in _finite_sizes(values):
        total += np.sum((sizes / largest) ** 2)  # dividing first keeps the squares from overflowing or underflowing
        count += sizes.size
    return float(largest * np.sqrt(total / count))


def _finite_sizes(values: Array) -> Iterator[Array]:
    for block in blocks(values):
        is_finite = np.isfinite(block)
        yield np.abs(block if is_finite.all() else block[is_finite]).astype(float, copy=False)


def _has_floating_results(op: Op) -> bool:
    """In any variant."""
    declared_dtypes = [op.dtype(name, {}) for name in op.written]
    possible = [str(dtype) for given in declared_dtypes for dtype in op.axes.get(given, [given])]
    return not all(is_exact(numpy_dtypes.named(dtype)) for dtype in possible)


def _scale(want: Array) -> float:
    """The error that cancellation leaves in a small element is in proportion to this."""
    if want.size <= _BLOCK:
        return _capped_spread(want)
    key = want.dtype, xxhash.xxh3_128_digest(np.ascontiguousarray(want).view(np.uint8).data)
    if key not in _scales:
        _scales[key] = _capped_spread(want)
    return _scales[key]


def _capped_spread(want: Array) -> float:
    spread = root_mean_square(want)
    if spread <= 1:
        return spread
    # A few huge values, or many copies of one such as a mask's, must not loosen the check of the rest.
    return min(spread, max(_SPREAD_PER_QUARTILE * _lower_quartile(want), 1.0))


def _lower_quartile(values: Array) -> float:
    """Of the distinct finite magnitudes. np.unique and np.quantile would make several copies."""
    sizes = np.abs(values).reshape(-1)
    sizes.sort()
    sizes = sizes[: np.searchsorted(sizes, np.inf)]
    is_last_of_its_size = np.append(sizes[:-1] != sizes[1:], True)
    rank = int((np.count_nonzero(is_last_of_its_size) - 1) * _LOWER_QUARTILE)
    for block, is_last in zip(blocks(sizes), blocks(is_last_of_its_size), strict=True):
        distinct = block[is_last]
        if rank < distinct.size:
            break
        rank -= distinct.size
    return float(distinct[rank])


def _underflow(dtype: Dtype) -> float:
    """What is lost below this is no bug. Fast math flushes the subnormals of types with float's range."""
    limits = limits_of(dtype)
    may_flush = limits.minexp <= np.finfo(np.float32).minexp
    return float(limits.smallest_normal if may_flush else limits.smallest_subnormal)
