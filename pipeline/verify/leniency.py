"""Judging a call that we chose, so that a right kernel can't fail it.

The user's tolerances suit the user's checks. At other sizes sums are longer, or cancel by chance, and at other values
float32 overflows where the reference does not. So an element that misses them is blamed only if nothing excuses it.
"""

import math
import statistics
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from pipeline.device.outcome import Failure
from pipeline.errors import PipelineError
from pipeline.model.dtypes import DTYPES
from pipeline.model.findings import Found, Values
from pipeline.model.shapes import declared_name
from pipeline.model.sizes import Size
from pipeline.verify import compare, mismatch, numpy_dtypes, placement, tolerance
from pipeline.verify.numpy_dtypes import Array
from pipeline.verify.trial import Trial, answers, quietly, reference_at
from pipeline.verify.values import STAND_INS, TIED

_MARGIN = 4  # times the tolerance, and times what a nudge changes
_GROSS = 1e-3  # a smaller relative error is never blamed
_LARGEST_NUDGE = DTYPES["bfloat16"].tolerance
_PAIRS_OF_NUDGES = 2
_FEW_RESULTS = 16  # their size says too little about that of the terms they came from

_ORDINARY = (None, Values.SCALARS, Values.NEGATIVE)
_NOT_FINITE = (Values.INFINITY, Values.NAN)


def judge(trial: Trial, got: Mapping[str, Array], poisons: Mapping[str, Array]) -> None:
    """As `compare.judge`."""
    if compare.has_own_comparison(trial):
        cause = _Excuses(trial, got).rejection()
    else:
        try:
            return compare.judge(trial, got, poisons)
        except Failure:
            excuses = _Excuses(trial, got)
            cause = next(filter(None, (excuses.mismatch(name, name in poisons) for name in got)), None)
    if cause:
        raise Failure(Found.WRONG_RESULT, cause)


class _Excuses:
    def __init__(self, trial: Trial, got: Mapping[str, Array]) -> None:
        self._trial = trial
        self._op = trial.op
        self._case = trial.case()
        self._got = got
        self._kind = trial.change.kind if trial.change else None
        tensors = {name: value for name, value in self._case.arguments.items() if isinstance(value, np.ndarray)}
        self._floats = {name: tensor for name, tensor in tensors.items() if not tolerance.is_exact(tensor.dtype)}

    def mismatch(self, name: str, was_poisoned: bool) -> str | None:
        got, want = self._got[name], self._case.expected[name]
        if numpy_dtypes.is_packed(placement.dtype_of(self._trial, name)):
            want = mismatch.with_zeros_signed_as(got, want)
        bounds = self._trial.bounds(name, placement.dtype_of(self._trial, name), want)
        excused = np.where(self._excused(name), mismatch.widened(got), want)
        poison = None
        if was_poisoned and not tolerance.is_float8(got.dtype):  # which has too few NaNs to spare one
            poison = mismatch.poison(want if tolerance.is_integral(got.dtype) else np.zeros(want.shape), got.dtype)
        return mismatch.mismatch(name, got, excused, bounds, poison)

    def rejection(self) -> str | None:
        """By the user's `compare`, which was written for finite numbers, and has tolerances of its own."""
        trial, case = self._trial, self._case
        wants = case.expected
        is_extreme = self._kind not in (*_ORDINARY, *TIED)
        if not all(np.isfinite(want).all() for want in wants.values()) or self._kind in _NOT_FINITE:
            return None
        if is_extreme and all(np.isfinite(mismatch.widened(got)).all() for got in self._got.values()):
            return None
        try:
            with quietly(), np.errstate(all="ignore"):
                cause = compare.rejection(trial, case, self._got, wants)
                for answer in (wants, *self._nudged) if cause else ():
                    rounded = {name: answer[name].astype(got.dtype) for name, got in self._got.items()}
                    if compare.rejection(trial, case, rounded, wants):
                        return None
        except PipelineError:  # it can't take this call
            return None
        return cause

    def _excused(self, name: str) -> Array:
        dtype = self._got[name].dtype
        got, want = mismatch.widened(self._got[name]), self._case.expected[name]
        with np.errstate(all="ignore"):
            if tolerance.is_exact(dtype):
                return np.asarray(self._excused_if_exact(name, got, want) | (want.astype(dtype) != want))
            largest = float(tolerance.limits_of(dtype).max)
            overflows = ~(np.abs(want) <= (largest if tolerance.is_float8(dtype) else largest / 2))
            if self._kind in _ORDINARY:
                return np.asarray(overflows | (np.abs(got - want) <= self._allowed(name, want)) | self._jumps(name))
            if self._kind == Values.LARGE and self._overflows_anywhere:
                return np.ones(want.shape, bool)  # a kernel may pass that on where the reference does not
            return np.asarray(overflows | np.isfinite(got) | self._may_be_spoilt(name))

    def _excused_if_exact(self, name: str, got: Array, want: Array) -> Array:
        if self._kind in (*_ORDINARY, *TIED, Values.UNUSED_NAN) or not self._floats:
            return np.asarray((self._moved(name) != 0) | self._may_be_spoilt(name))
        if self._got[name].dtype.itemsize >= np.int32().itemsize:
            # Where float32 saturates there are ties that the reference doesn't see, so any valid choice will do.
            return ~self._invalid_indices(name, got, want)
        return np.ones(want.shape, bool) if self._kind in _NOT_FINITE else self._moved(name) != 0

    def _invalid_indices(self, name: str, got: Array, want: Array) -> Array:
        """Those that point outside every input, or repeat in a row where the reference's never do."""
        longest = max(max(tensor.shape, default=1) for tensor in self._floats.values())
        if not want.size or want.min() < 0 or want.max() >= longest:
            return np.zeros(want.shape, bool)
        invalid = np.asarray((got < 0) | (got >= longest))
        leading = [size for tensor in self._floats for size in self._sizes(tensor)[:-1]]
        is_a_selection = want.ndim and self._sizes(name)[-1] not in leading
        if is_a_selection and not _repeats(want).any():
            invalid = invalid | _repeats(got)
        return invalid

    def _allowed(self, name: str, want: Array) -> Array:
        dtype = placement.dtype_of(self._trial, name)
        bounds = self._trial.bounds(name, dtype, want)
        usual = [scale for one in self._declared_results(name) if (scale := tolerance.root_mean_square(one))] or [0]
        scale = min(1.0, tolerance.root_mean_square(want))
        if want.size < _FEW_RESULTS:
            scale = max(scale, *usual)
        rtol = min(bounds.rtol, _LARGEST_NUDGE)
        # At some sizes a result is 0 whatever the inputs, as a gradient of softmax is at 1. Its terms still round.
        floor = max(_GROSS, rtol) * (np.abs(want) + scale) + _MARGIN * rtol * statistics.median_low(usual)
        return np.asarray(np.maximum(_MARGIN * (bounds.allowed(want, want) + self._moved(name)), floor))

    def _declared_results(self, name: str) -> Iterator[Array]:
        trial = self._trial
        for workload in self._op.calling(self._op.checks, trial.variant):
            expected = Trial(self._op, trial.variant, workload, trial.harness, trial.gpu, checked=True).case().expected
            if name in expected:
                yield expected[name]

    def _moved(self, name: str) -> Array:
        """How far each element follows the inputs' rounding. That covers cancellation, near ties and thresholds."""
        want = self._case.expected[name]
        moves = [np.abs(np.subtract(answer[name], want, dtype=np.result_type(want, float))) for answer in self._nudged]
        return np.asarray(np.max([np.zeros(want.shape), *moves], axis=0))

    def _jumps(self, name: str) -> Array:
        return ~np.isfinite(self._moved(name))

    @cached_property
    def _nudged(self) -> list[dict[str, Array]]:
        """Each nudge also goes the other way, so that one of the two crosses any threshold that is near."""
        rng = np.random.default_rng(0)
        found = []
        for _ in range(_PAIRS_OF_NUDGES if self._floats else 0):
            nudges = {name: self._nudge * self._noise(rng, tensor) for name, tensor in self._floats.items()}
            for sign in (1, -1):
                arguments = self._case.wide_arguments()
                for name, nudge in nudges.items():
                    arguments[name] = np.asarray(arguments[name] * (1 + sign * nudge))
                    if self._kind == Values.ZEROS:
                        arguments[name] += np.where(arguments[name] == 0, sign * nudge * self._nudge, 0)
                found += self._answers(arguments)
        return found

    def _noise(self, rng: np.random.Generator, tensor: Array) -> Array:
        """Ties that are the point of the check stay ties."""
        if self._kind not in TIED:
            return np.asarray(rng.standard_normal(tensor.shape))
        distinct, places = np.unique(mismatch.widened(tensor), return_inverse=True)
        return np.asarray(rng.standard_normal(distinct.size)[places].reshape(tensor.shape))

    @cached_property
    def _nudge(self) -> float:
        results = {name: got.dtype for name, got in self._got.items() if not tolerance.is_exact(got.dtype)}
        dtypes = results or {name: tensor.dtype for name, tensor in self._floats.items()}
        if compare.has_own_comparison(self._trial):  # it would reject a nudge as large as its tolerance
            return min(_LARGEST_NUDGE, *(float(tolerance.limits_of(dtype).eps) for dtype in dtypes.values()))
        declared = [tolerance.declared(self._op, name, dtype).rtol or 0 for name, dtype in results.items()]
        return min(_LARGEST_NUDGE, max(*declared, 0, *(DTYPES[dtype.name].tolerance for dtype in dtypes.values())))

    @cached_property
    def _overflows_anywhere(self) -> bool:
        largest = np.finfo(np.float32).max
        return not all((np.abs(want) <= largest).all() for want in self._case.expected.values())

    def _may_be_spoilt(self, name: str) -> Array:
        """Where a right kernel may give NaN for an input that is not finite, though the reference does not.

        A comparison in the reference may swallow a NaN, and a kernel may multiply by padding that the reference
        skips. That excuses nothing in another item of a batch, nor for elements that the reference never uses.
        """
        want, change = self._case.expected[name], self._trial.change
        if not change or self._kind not in (*_NOT_FINITE, Values.UNUSED_NAN):
            return np.zeros(want.shape, bool)
        is_odd = ~np.isfinite(self._case.wide_arguments()[change.argument])
        depends = np.zeros(want.shape, bool)
        for number in STAND_INS:
            arguments = self._case.wide_arguments()
            arguments[change.argument][is_odd] = number
            for answer in self._answers(arguments) or [{name: np.full(want.shape, math.nan)}]:
                depends |= answer[name] != want
        if self._kind == Values.UNUSED_NAN:
            return depends
        in_own_item = np.ones(want.shape, bool)
        if is_odd.ndim > 1 and want.ndim and self._sizes(change.argument)[0] == self._sizes(name)[0]:
            in_own_item[~is_odd.reshape(len(is_odd), -1).any(axis=1)] = False
        return depends | in_own_item if self._kind == Values.NAN else ~depends & in_own_item

    def _sizes(self, tensor: str) -> tuple[Size, ...]:
        return self._op.shapes[declared_name(tensor)].sizes

    def _answers(self, arguments: dict[str, Any]) -> list[dict[str, Array]]:
        """None, if the reference refuses these."""
        try:
            with quietly():
                return [answers(reference_at(self._op.reference), self._op, self._trial.workload, arguments)]
        except PipelineError:
            return []


def _repeats(indices: Array) -> Array:
    """All of each row in which some index comes twice."""
    has_repeat = (np.diff(np.sort(indices)) == 0).any(axis=-1, keepdims=True)
    return np.broadcast_to(has_repeat, indices.shape)
