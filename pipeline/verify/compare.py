"""Holding a call's results against the reference, and seeing that a check could fail at all."""

import copy
from collections.abc import Callable, Mapping

import numpy as np

from pipeline.device.outcome import Failure
from pipeline.model.findings import Finding, Found
from pipeline.model.shapes import declared_name
from pipeline.verify import inputs, mismatch, numpy_dtypes, placement, tolerance
from pipeline.verify.numpy_dtypes import Array
from pipeline.verify.tolerance import Bounds
from pipeline.verify.trial import Case, Trial, answers, for_reference, reference_at

_HEADROOM = 3  # a suggested atol is this many times the least that would do, since other candidates round otherwise

_CLEARLY_OFF = 1.1  # times the right answer
_NOISE = 0.5  # a result that rounding its inputs changes by this share is all cancellation


Judge = Callable[[Trial, Mapping[str, Array], Mapping[str, Array]], None]


def judge_memories(trial: Trial, before: Mapping[str, Array], after: Mapping[str, Array], judge: Judge) -> None:
    """Gives `judge` the results, from all the memory of each tensor. Whatever is no result must be as it was."""
    case = trial.case()
    results = [name for name in case.expected if name not in case.arguments and name not in trial.layout.same]
    got = {name: tensor_in(trial, name, after[name]) for name in case.expected}
    judge(trial, got, {name: tensor_in(trial, name, before[name]) for name in results})
    for name in after:
        stray = np.array(~mismatch.same_bits(after[name], before[name]))
        changed = placement.of_check(trial, name).view(stray)
        if name not in case.expected and not trial.layout.is_shared(name) and changed.any():
            place = np.argwhere(changed)[0].tolist()
            raise Failure(Found.CHANGED_INPUT, f"the read-only input {name} was changed, at {place}")
        changed[...] = False
        if stray.any():
            gap = f"the gap between the rows of {name}, or before them,"
            raise Failure(Found.STRAY_WRITE, f"{gap} was changed, at element {np.flatnonzero(stray)[0]} of its memory")


def tensor_in(trial: Trial, name: str, memory: Array) -> Array:
    """In the shape that the reference knows."""
    return placement.of_check(trial, name).view(memory).reshape(trial.op.shape(name, trial.workload))


def judge(trial: Trial, got: Mapping[str, Array], poisons: Mapping[str, Array] = {}) -> None:
    """Raises `Failure` if they are wrong. All have the shapes that the reference gives."""
    case = trial.case()
    if has_own_comparison(trial):
        if cause := rejection(trial, case, got, case.expected):
            raise Failure(Found.WRONG_RESULT, cause)
        return
    for name in case.expected:
        _judge_tensor(trial, name, got[name], poisons.get(name))


def has_own_comparison(trial: Trial) -> bool:
    return reference_at(trial.op.reference).defines("compare")


def rejection(trial: Trial, case: Case, got: Mapping[str, Array], want: Mapping[str, Array]) -> str | None:
    """What the reference's `compare` has against `got`. It gets copies, as wide as `reference` does."""
    wide_got = {name: mismatch.widened(tensor) for name, tensor in got.items()}
    reference = reference_at(trial.op.reference)
    op, workload = trial.op, trial.workload
    written = [op.parameter(name) for name in op.written]
    both = [inputs.with_lists(op, workload, tensors, written) for tensors in (wide_got, copy.deepcopy(want))]
    cause = reference.rejection("compare", *both, for_reference(op, workload, case.wide_arguments()))
    return None if cause is None else f"compare() rejects it: {cause}"


def _judge_tensor(trial: Trial, name: str, got: Array, poison: Array | None) -> None:
    want = trial.case().expected[name]
    dtype = placement.dtype_of(trial, name)
    if numpy_dtypes.is_packed(dtype):
        want = mismatch.with_zeros_signed_as(got, want)
    limits = trial.bounds(name, dtype, want)
    cause = mismatch.mismatch(name, got, want, limits, poison)
    if not cause:
        return
    # A result that is all cancellation is tiny, while its error follows the size of the inputs.
    if not tolerance.is_exact(dtype) and not mismatch.mismatch(
        name, got, want, limits._replace(atol=limits.rtol), poison
    ):
        cure = f"tolerance.{declared_name(name)} = {{ atol = {_HEADROOM * mismatch.largest_error(got, want):.0e} }}"
        cause += f"\n  If this is rounding, as where a result is all cancellation, declare {cure}"
    raise Failure(Found.WRONG_RESULT, cause)


def review(trial: Trial) -> list[Finding]:
    if not trial.op.written:
        cure = "In its schema, mark each tensor that it writes with !"
        return [Finding(Found.USELESS_CHECK, f"the op has no result, and writes no argument. {cure}")]
    expected = {name: want for name, want in trial.case().expected.items() if want.size}
    all_nan = [name for name, want in expected.items() if np.isnan(want).all()]
    if all_nan:
        cure = "Define inputs() in reference.py, to give arguments that the op is meant for"
        return [Finding(Found.USELESS_CHECK, f"the reference gives NaN for all of {name}. {cure}") for name in all_nan]
    if has_own_comparison(trial):
        return _review_comparison(trial)
    remarks = [_review_tolerance(trial, name, want) for name, want in expected.items()]
    return [remark for remark in remarks if remark]


def _review_comparison(trial: Trial) -> list[Finding]:
    case = trial.case()
    if not any(want.any() for want in case.expected.values()):
        return []
    zeros = {name: np.zeros(want.shape, placement.dtype_of(trial, name)) for name, want in case.expected.items()}
    if rejection(trial, case, zeros, case.expected):
        return []
    return [Finding(Found.USELESS_CHECK, "compare() accepts zeros. It must raise AssertionError to reject")]


def _review_tolerance(trial: Trial, name: str, want: Array) -> Finding | None:
    if not want[np.isfinite(want)].any():
        return None  # zeros are the right answer
    dtype = placement.dtype_of(trial, name)
    limits = trial.bounds(name, dtype, want)
    largest = np.abs(want[np.isfinite(want)]).max()
    facts = f"{name}, whose largest value is {largest:.3g} ({limits})"
    cure = (
        f"Declare a tighter tolerance.{declared_name(name)}, or define inputs() in reference.py to give larger results"
    )

    # A kernel that gets the infinities and NaNs of a mask right may still have computed nothing.
    zeros = np.where(np.isfinite(want), 0, want)
    if _passes(zeros, want, dtype, limits):
        if _is_all_cancellation(trial, name):
            return None
        return Finding(Found.USELESS_CHECK, f"zeros would meet the tolerance of {facts}. {cure}")
    is_coarse = tolerance.is_integral(dtype) or tolerance.is_float8(dtype)
    if not is_coarse and _passes(want * _CLEARLY_OFF, want, dtype, limits):
        return Finding(Found.LOOSE_TOLERANCE, f"an answer 10% off would meet the tolerance of {facts}. {cure}")
    return None


def _passes(answer: Array, want: Array, dtype: tolerance.Dtype, limits: Bounds) -> bool:
    with np.errstate(all="ignore"):
        return not mismatch.mismatch("", answer.astype(dtype), want, limits)


def _is_all_cancellation(trial: Trial, name: str) -> bool:
    """Then zeros are as right as what the reference gives. A result that is just small survives a nudge."""
    case = trial.case()
    rng = np.random.default_rng(0)
    arguments = case.wide_arguments()
    for argument, value in case.arguments.items():
        if isinstance(value, np.ndarray) and not tolerance.is_exact(value.dtype):
            nudge = float(tolerance.limits_of(value.dtype).eps) * rng.standard_normal(value.shape)
            arguments[argument] *= 1 + nudge
    nudged = answers(reference_at(trial.op.reference), trial.op, trial.workload, arguments)
    want = case.expected[name].astype(complex)
    with np.errstate(invalid="ignore"):  # infinities give NaNs, which are left out
        change = nudged[name] - want
    return tolerance.root_mean_square(change) >= _NOISE * tolerance.root_mean_square(want)
