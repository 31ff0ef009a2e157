"""How far a result may be from the reference's."""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from pipeline.model.dtypes import DTYPES
from pipeline.model.op import Op, Tolerance
from pipeline.model.shapes import declared_name
from pipeline.verify import numpy_dtypes
from pipeline.verify.numpy_dtypes import Array
from pipeline.verify.numpy_dtypes import Dtype as Dtype

# A float8 result was computed in something wider, so that is what its cancellation is judged by.
_COMPUTED_IN = DTYPES["bfloat16"]
_FLOAT_RESULTS = DTYPES["float32"]  # a `-> float` is a double, but was seldom computed as one
_LOWER_QUARTILE = 0.25
_SPREAD_PER_QUARTILE = 4  # a normal distribution's deviation is 3.1 times the lower quartile of its magnitudes


class Bounds(NamedTuple):
    rtol: float
    atol: float
    in_steps_of: Dtype | None = None  # for float8, where rtol alone would let two steps pass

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


def scaled(op: Op, name: str, dtype: Dtype, want: Array) -> Bounds:
    """With a default atol that follows the size of the right values."""
    is_float_result = dtype.kind == "f" and not op.parameter(name).is_tensor
    default = (_FLOAT_RESULTS if is_float_result else DTYPES[dtype.name]).tolerance
    given = declared(op, name, dtype)
    rtol = default if given.rtol is None else given.rtol
    if given.atol is not None or is_exact(dtype):
        return Bounds(rtol, given.atol or 0)
    share = _COMPUTED_IN.tolerance if is_float8(dtype) else default
    atol = max(share * _scale(want), _underflow(dtype))
    return Bounds(rtol, atol, dtype if is_float8(dtype) and given.rtol is None else None)


def root_mean_square(values: Array) -> float:
    """Of those that are finite."""
    sizes = np.abs(values[np.isfinite(values)]).astype(float)
    largest = sizes.max(initial=0)
    if not largest:
        return 0.0
    # Dividing first keeps the squares from overflowing or underflowing.
    return float(largest * np.sqrt(np.mean((sizes / largest) ** 2)))


def _has_floating_results(op: Op) -> bool:
    """In any variant."""
    declared_dtypes = [op.dtype(name, {}) for name in op.written]
    possible = [str(dtype) for given in declared_dtypes for dtype in op.axes.get(given, [given])]
    return not all(is_exact(numpy_dtypes.named(dtype)) for dtype in possible)


def _scale(want: Array) -> float:
    """The error that cancellation leaves in a small element is in proportion to this."""
    spread = root_mean_square(want)
    if spread <= 1:
        return spread
    # A few huge values, or many copies of one such as a mask's, must not loosen the check of the rest.
    distinct = np.unique(np.abs(want[np.isfinite(want)]))
    bulk = _SPREAD_PER_QUARTILE * float(np.quantile(distinct, _LOWER_QUARTILE, method="lower"))
    return min(spread, max(bulk, 1.0))


def _underflow(dtype: Dtype) -> float:
    """What is lost below this is no bug. Fast math flushes the subnormals of types with float's range."""
    limits = limits_of(dtype)
    may_flush = limits.minexp <= np.finfo(np.float32).minexp
    return float(limits.smallest_normal if may_flush else limits.smallest_subnormal)
