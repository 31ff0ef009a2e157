"""Whether a check could fail at all. This runs the reference, and no kernel."""

import numpy as np

from pipeline.model.families import declared_name
from pipeline.model.findings import Finding, Found
from pipeline.tune.worker import bounds, cases, comparing, judging, placing, problem
from pipeline.tune.worker.bounds import Array, Bounds
from pipeline.tune.worker.problem import Trial

_CLEARLY_OFF = 1.1  # times the right answer
_NOISE = 0.5  # a result that rounding its inputs changes by this share is all cancellation


def review(trial: Trial) -> list[Finding]:
    if not trial.op.written:
        cure = "In its schema, mark each tensor that it writes with !"
        return [Finding(Found.USELESS_CHECK, f"the op has no result, and writes no argument. {cure}")]
    expected = {name: want for name, want in trial.case().expected.items() if want.size}
    all_nan = [name for name, want in expected.items() if np.isnan(want).all()]
    if all_nan:
        cure = "Define inputs() in reference.py, to give arguments that the op is meant for"
        return [Finding(Found.USELESS_CHECK, f"the reference gives NaN for all of {name}. {cure}") for name in all_nan]
    if judging.has_own_comparison(trial):
        return _review_comparison(trial)
    remarks = [_review_tolerance(trial, name, want) for name, want in expected.items()]
    return [remark for remark in remarks if remark]


def _review_comparison(trial: Trial) -> list[Finding]:
    case = trial.case()
    if not any(want.any() for want in case.expected.values()):
        return []
    zeros = {name: np.zeros(want.shape, placing.dtype_of(trial, name)) for name, want in case.expected.items()}
    if judging.rejection(trial, case, zeros, case.expected):
        return []
    return [Finding(Found.USELESS_CHECK, "compare() accepts zeros. It must raise AssertionError to reject")]


def _review_tolerance(trial: Trial, name: str, want: Array) -> Finding | None:
    if not want[np.isfinite(want)].any():
        return None  # zeros are the right answer
    dtype = placing.dtype_of(trial, name)
    limits = bounds.scaled(trial.op, name, dtype, want)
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
    is_coarse = bounds.is_integral(dtype) or bounds.is_float8(dtype)
    if not is_coarse and _passes(want * _CLEARLY_OFF, want, dtype, limits):
        return Finding(Found.LOOSE_TOLERANCE, f"an answer 10% off would meet the tolerance of {facts}. {cure}")
    return None


def _passes(answer: Array, want: Array, dtype: bounds.Dtype, limits: Bounds) -> bool:
    with np.errstate(all="ignore"):
        return not comparing.mismatch("", answer.astype(dtype), want, limits)


def _is_all_cancellation(trial: Trial, name: str) -> bool:
    """Then zeros are as right as what the reference gives. A result that is just small survives a nudge."""
    case = trial.case()
    rng = np.random.default_rng(0)
    arguments = case.wide_arguments()
    for argument, value in case.arguments.items():
        if isinstance(value, np.ndarray) and not bounds.is_exact(value.dtype):
            nudge = float(bounds.limits_of(value.dtype).eps) * rng.standard_normal(value.shape)
            arguments[argument] *= 1 + nudge
    nudged = cases.answers(problem.reference_at(trial.op.reference), trial.op, trial.workload, arguments)
    want = case.expected[name].astype(complex)
    with np.errstate(invalid="ignore"):  # infinities give NaNs, which are left out
        change = nudged[name] - want
    return bounds.root_mean_square(change) >= _NOISE * bounds.root_mean_square(want)
