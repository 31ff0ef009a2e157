"""What a worker does with a candidate on a timed workload. A candidate's fault raises `Failure`."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pipeline.device.outcome import Failure, Timing
from pipeline.model.findings import Found
from pipeline.verify.baseline import Baseline, discard_resident_inputs, resident_inputs
from pipeline.verify.builds import Entry
from pipeline.verify.trial import Trial

_WARM_UP = 3  # the first launch loads the kernel, and the next ones bring the clocks up
_FEWEST_SAMPLES = 10
_MOST_SAMPLES = 200
_QUIET = 0.005  # the noise at which sampling stops
# Sampling also stops when that many samples have all taken that many times as long as the leader does.
_SAMPLES_TO_GIVE_UP = 3
_FAR_BEHIND = 1.25
_LONGEST_PHASE = 1.0  # seconds, for warming up and again for sampling
_SHARE_OF_TIMEOUT = 1 / 4  # for each phase, which leaves room for a last launch that overruns it


def measure(trial: Trial, entry: Entry, baseline: Baseline | None, may_give_up: bool) -> Timing:
    with _distrusting_after_a_failure():
        hopeless_ms = resident_inputs(trial).leading_ms * _FAR_BEHIND if may_give_up else None
        (timing,) = _sample_until_quiet(trial, [entry], hopeless_ms)
    if baseline:
        compare(trial, entry, baseline)
    kept = resident_inputs(trial)
    kept.leading_ms = min(kept.leading_ms, timing.ms)
    return timing


def measure_in_turns(trial: Trial, entries: Sequence[Entry]) -> list[Timing]:
    """So that a drift in the GPU's clocks affects them all alike."""
    with _distrusting_after_a_failure():
        return _sample_until_quiet(trial, entries, hopeless_ms=None)


def compare(trial: Trial, entry: Entry, baseline: Baseline) -> None:
    """Holds its results against the default's."""
    with _distrusting_after_a_failure():
        if not resident_inputs(trial).baseline_results(baseline).disagreement(entry):
            return
        # An earlier candidate may have damaged the inputs, so only new ones can convict this one.
        discard_resident_inputs()
        if difference := resident_inputs(trial).baseline_results(baseline).disagreement(entry):
            raise Failure(Found.WRONG_RESULT, difference)


@contextmanager
def _distrusting_after_a_failure() -> Iterator[None]:
    """A refusal leaves the arguments as they were."""
    try:
        yield
    except Failure as failure:
        if failure.status != "refused":
            discard_resident_inputs()
        raise


def _sample_until_quiet(trial: Trial, entries: Sequence[Entry], hopeless_ms: float | None) -> list[Timing]:
    arguments = resident_inputs(trial).launch
    trial.device()
    allowed = min(_LONGEST_PHASE, trial.op.tuning.timeout * _SHARE_OF_TIMEOUT)
    deadline = time.monotonic() + allowed
    for _ in range(_WARM_UP):
        for entry in entries:
            arguments.sample(entry)
        if time.monotonic() > deadline:
            break
    deadline = time.monotonic() + allowed
    timings = [Timing(()) for _ in entries]
    while True:
        for index, entry in enumerate(entries):
            timings[index] = Timing((*timings[index].samples, arguments.sample(entry)))
        if all(_is_enough(timing, hopeless_ms) for timing in timings) or time.monotonic() > deadline:
            return timings


def _is_enough(timing: Timing, hopeless_ms: float | None) -> bool:
    count = len(timing.samples)
    if hopeless_ms and count >= _SAMPLES_TO_GIVE_UP and min(timing.samples) > hopeless_ms:
        return True
    return count >= _MOST_SAMPLES or (count >= _FEWEST_SAMPLES and timing.noise <= _QUIET)
