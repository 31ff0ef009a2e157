"""Holding a call's results against the reference."""

import copy
from collections.abc import Mapping

import numpy as np

from pipeline.devices.outcome import Failure
from pipeline.model.families import declared_name
from pipeline.model.findings import Found
from pipeline.tune.worker import bounds, cases, comparing, lists, numpy_dtypes, placing, problem
from pipeline.tune.worker.bounds import Array
from pipeline.tune.worker.cases import Case
from pipeline.tune.worker.problem import Trial

_HEADROOM = 3  # a suggested atol is this many times the least that would do, since other candidates round otherwise


def judge_memories(trial: Trial, before: Mapping[str, Array], after: Mapping[str, Array]) -> None:
    """As `judge`, from all the memory of each tensor. Whatever is no result must be as it was."""
    case = trial.case()
    results = [name for name in case.expected if name not in case.arguments and name not in trial.layout.same]
    got = {name: tensor_in(trial, name, after[name]) for name in case.expected}
    judge(trial, got, {name: tensor_in(trial, name, before[name]) for name in results})
    for name in after:
        stray = np.array(~comparing.same_bits(after[name], before[name]))
        changed = placing.of_check(trial, name).view(stray)
        if name not in case.expected and not trial.layout.is_shared(name) and changed.any():
            place = np.argwhere(changed)[0].tolist()
            raise Failure(Found.CHANGED_INPUT, f"the read-only input {name} was changed, at {place}")
        changed[...] = False
        if stray.any():
            gap = f"the gap between the rows of {name}, or before them,"
            raise Failure(Found.STRAY_WRITE, f"{gap} was changed, at element {np.flatnonzero(stray)[0]} of its memory")


def tensor_in(trial: Trial, name: str, memory: Array) -> Array:
    """In the shape that the reference knows."""
    return placing.of_check(trial, name).view(memory).reshape(trial.op.shape(name, trial.workload))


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
    return problem.reference_at(trial.op.reference).defines("compare")


def rejection(trial: Trial, case: Case, got: Mapping[str, Array], want: Mapping[str, Array]) -> str | None:
    """What the reference's `compare` has against `got`. It gets copies, as wide as `reference` does."""
    wide_got = {name: comparing.widened(tensor) for name, tensor in got.items()}
    reference = problem.reference_at(trial.op.reference)
    op, workload = trial.op, trial.workload
    written = [op.parameter(name) for name in op.written]
    both = [lists.joined(op, workload, tensors, written) for tensors in (wide_got, copy.deepcopy(want))]
    cause = reference.rejection("compare", *both, cases.for_reference(op, workload, case.wide_arguments()))
    return None if cause is None else f"compare() rejects it: {cause}"


def _judge_tensor(trial: Trial, name: str, got: Array, poison: Array | None) -> None:
    want = trial.case().expected[name]
    dtype = placing.dtype_of(trial, name)
    if numpy_dtypes.is_packed(dtype):
        want = comparing.with_zeros_signed_as(got, want)
    limits = bounds.scaled(trial.op, name, dtype, want)
    cause = comparing.mismatch(name, got, want, limits, poison)
    if not cause:
        return
    # A result that is all cancellation is tiny, while its error follows the size of the inputs.
    if not bounds.is_exact(dtype) and not comparing.mismatch(
        name, got, want, limits._replace(atol=limits.rtol), poison
    ):
        cure = f"tolerance.{declared_name(name)} = {{ atol = {_HEADROOM * comparing.largest_error(got, want):.0e} }}"
        cause += f"\n  If this is rounding, as where a result is all cancellation, declare {cure}"
    raise Failure(Found.WRONG_RESULT, cause)
