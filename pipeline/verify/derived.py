"""Derived checks: the sizes, arguments, values and surroundings that callers bring and the declared checks lack.

They are seeded, and their budget is counted work, so every machine runs the same ones.
"""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from pipeline.device.outcome import Declined, Failure, OutOfMemory
from pipeline.errors import CannotEmulate
from pipeline.model.findings import Finding, Found
from pipeline.model.op import Workload
from pipeline.system.workers import ThisProcess
from pipeline.unity import kernel_names
from pipeline.verify import layouts, values
from pipeline.verify.builds import Entry
from pipeline.verify.calls import Calls, Role
from pipeline.verify.check import Seen, run_check
from pipeline.verify.limits import Limits
from pipeline.verify.shrinking import CURES, Shrinker
from pipeline.verify.smoke import Smoked
from pipeline.verify.sweep import Sweep, kind_of
from pipeline.verify.trial import Setting, Trial
from pipeline.verify.trial_worker import TrialWorker

# In the emulator's steps. A check is charged for its elements too, and for being made at all.
_BUDGET = 400_000
_TIMES_DECLARED = 2  # an op whose own checks are dear gets this many times their work besides
_MOST_BESIDES = 2_000_000
_STEPS_PER_CHECK = 2500
_ELEMENTS_PER_STEP = 4
_LARGEST_SHARE = 1 / 6  # of the budget, for one check
_FOR_NEW_PATHS = 36_000_000  # for kernels and loops that only large sizes reach, which most ops have none of
_MOST_ELEMENTS = 1 << 22
_SHARE_FOR_VALUES = 1 / 50  # for the check that gets each kind of them
_USUAL_COPIES = 4  # of its library, that a candidate which passes has the worker load

_SETTING_CURES = {
    Setting.GRAPH: "The same call is right outside a graph. A graph holds only the work on `stream`, and replays it"
    " without running host code again",
    Setting.SECOND_DEVICE: "The same call is right on the first. Attributes, variables, memory and streams that are set"
    " up once must be set up for each device",
}


class Passed(NamedTuple):
    trial: Trial
    seen: Seen


class Derived(NamedTuple):
    """What the derived checks have come to."""

    trials: list[Trial]  # those that passed, and then any that is an error
    findings: list[Finding]
    launched: set[str]
    unlaunched: dict[str, str]  # for each kernel that only the sweep has launched, the smallest call that does
    failure: Failure | None


def run(worker: TrialWorker, entry: Entry, role: Role, declared: Sequence[Passed], is_emulated: bool) -> Derived:
    """For a candidate that has passed its `declared` checks.

    They are many and small, so the worker runs them all in one call. Only if it does not come through are they sent
    one by one, which shows whose fault that is.
    """
    arguments = entry, role, declared, is_emulated
    try:
        derived = worker.call_at_once(_in_worker, declared[0].trial, *arguments)
        worker.process.loaded.update(f"{entry} {number}" for number in range(_USUAL_COPIES))
        if is_emulated or not (derived.failure and derived.failure.sticky):
            return derived
        stopped = derived.failure
    except Failure as failure:
        stopped = failure
    worker.process.stop()
    derived = _DerivedChecks(worker, *arguments).run()
    return derived if derived.failure or stopped.kind == Found.TIMEOUT else derived._replace(failure=stopped)


def _in_worker(first: Trial, entry: Entry, role: Role, declared: Sequence[Passed], is_emulated: bool) -> Derived:
    worker = TrialWorker(ThisProcess(), first.op, first.variant, first.gpu, Path(first.harness), read=set())
    return _DerivedChecks(worker, entry, role, declared, is_emulated).run()


class _DerivedChecks:
    def __init__(
        self, worker: TrialWorker, entry: Entry, role: Role, declared: Sequence[Passed], is_emulated: bool
    ) -> None:
        self._worker = worker
        self._op = worker.op
        self._entry = entry
        self._is_emulated = is_emulated
        self._findings: list[Finding] = []
        self._passed = list(declared)
        self._log: list[Trial] = []
        self._declared = [one.trial.workload for one in declared]
        # Calls are derived from a check that it serves, and a default's `when` may leave it none.
        self._role = role = role if any(map(role.serves, self._declared)) else replace(role, may_win=True)
        self._calls = Calls(worker.op, worker.variant, role.serves)
        self._budget = _BUDGET + min(_TIMES_DECLARED * sum(map(self._cost, declared)), _MOST_BESIDES)
        self._limits = Limits(worker, entry, self._calls, role, self._findings)
        record = self._limits.record if is_emulated else lambda calls: [Smoked(())] * len(calls)
        self._sweep = Sweep(self._calls, self._declared, role.candidate.params, record)

    def run(self) -> Derived:
        try:
            self._run()
        except Failure as failure:
            return Derived(self._log, [], set(), {}, failure)
        launched = {launch.kernel for one in self._passed for launch in one.seen.launched}
        unlaunched: dict[str, str] = {}
        for call in self._sweep.first_of_each(lambda kind: kind.kernels):
            for kernel in set(self._sweep.kind(call).kernels) - launched:
                unlaunched.setdefault(kernel, self._calls.as_check(call))
        return Derived(self._log, self._findings, launched, unlaunched, None)

    def _run(self) -> None:
        self._sweep.run()
        if (modest := self._sweep.modest()) not in self._declared:
            self._check(self._at(modest))
        # Values go first, since small sizes meet some of them by chance, and the size would then be blamed.
        first_ways = self._one_for_each_way()
        self._check_values(list(first_ways.values()), always=1)
        self._check_sizes()
        self._limits.report(self._sweep, self._declared)
        ways = self._one_for_each_way()
        new = [one for way, one in ways.items() if way not in first_ways]
        self._check_layouts(new)
        self._check_values(new)
        self._check_surroundings(list(ways.values()))
        if self._is_emulated:
            checked = {kind_of(Smoked(one.seen.launched)) for one in self._passed}
            self._limits.smoke_runs(self._sweep, checked, self._log)

    def _check_sizes(self) -> None:
        new_paths, *groups = self._sweep.worth_checking()
        done = set(map(repr, self._declared))
        for group, budget in ((new_paths, _FOR_NEW_PATHS), (chain(*groups), self._budget)):
            left = budget
            for call in group:
                if repr(call) not in done and self._estimate(call) <= min(left, budget * _LARGEST_SHARE):
                    done.add(repr(call))
                    left -= self._check(self._at(call))

    def _check_values(self, typical: Sequence[Passed], always: int = 0) -> None:
        """The first `always` of them get all kinds, if they can be afforded at all."""
        left = self._budget
        for number, one in enumerate(typical):
            for change in values.changes(self._op, self._worker.variant, one.trial.workload):
                if self._cost(one) <= (self._budget if number < always else left):
                    left -= self._check(replace(one.trial, change=change))

    def _check_layouts(self, typical: Sequence[Passed]) -> None:
        """Of kernels that no declared check launches."""
        known = {launch.kernel for one in self._passed if one.trial.is_declared for launch in one.seen.launched}
        left = self._budget
        for one in typical:
            kernels = {launch.kernel for launch in one.seen.launched}
            for layout in layouts.odd(self._op, one.trial.workload) if kernels - known else ():
                if left >= self._cost(one):
                    left -= self._check(replace(one.trial, layout=layout))
            known |= kernels

    def _check_surroundings(self, typical: Sequence[Passed]) -> None:
        # A GPU's worker sees no other.
        settings = [Setting.GRAPH, Setting.SECOND_DEVICE] if self._is_emulated else [Setting.GRAPH]
        for one in typical:
            needs_opt_in = any(launch.needs_opt_in for launch in one.seen.launched)
            for setting in settings if needs_opt_in or self._cost(one) <= self._budget else ():
                self._check(replace(one.trial, setting=setting))
        # What host code keeps from its first call, or from its last, may suit neither a larger one nor a smaller.
        affordable = [one.trial for one in self._ordinary() if self._cost(one) <= self._budget]
        by_size = sorted(affordable, key=lambda trial: layouts.elements(self._op, trial.workload))
        declared = [trial for trial in reversed(affordable) if trial.is_declared]
        for order in ([*by_size[:1], *declared, *by_size[-1:]], [*by_size[-1:], *by_size[:1]]):
            entry = self._entry.apart()
            for trial in order:
                self._check(trial, entry)

    def _ordinary(self) -> list[Passed]:
        trials = ((one, one.trial) for one in self._passed)
        return [one for one, trial in trials if not (trial.change or trial.layout.is_derived or trial.setting.value)]

    def _one_for_each_way(self) -> dict[object, Passed]:
        """For each set of kernels and of absent arguments, a cheap check with few dimensions of 1."""

        def preference(one: Passed) -> tuple[bool, bool, bool, int]:
            call = one.trial.workload
            sizes = [self._calls.size(call, name) for name in self._calls.dimensions(call)]
            is_dear = self._cost(one) > self._budget * _SHARE_FOR_VALUES
            return min(sizes, default=2) < 2, is_dear, not one.trial.is_declared, self._cost(one)

        found: dict[object, Passed] = {}
        for one in sorted(self._ordinary(), key=preference):
            kernels = frozenset((launch.kernel, launch.needs_opt_in) for launch in one.seen.launched)
            found.setdefault((kernels, one.trial.workload.absent), one)
        return found

    def _check(self, trial: Trial, entry: Entry | None = None) -> int:
        """Returns its cost."""
        try:
            seen = self._attempt(trial, entry or self._entry)
        except CannotEmulate as error:
            why = f"{trial.context}, the emulator can't run {error.what}. Only a GPU can check this"
            self._findings.append(Finding(Found.UNCHECKED_SIZE, why))
            return _STEPS_PER_CHECK
        except Failure as failure:
            self._log.append(trial)
            if failure.sticky and not self._is_emulated and isinstance(self._worker.process, ThisProcess):
                raise  # its CUDA context is lost
            self._judge(trial, failure)
            self._log.pop()
            return _STEPS_PER_CHECK
        if not seen:
            return _STEPS_PER_CHECK
        self._findings += [Finding(one.kind, f"{trial.context}, {one.message}") for one in seen.findings]
        self._passed.append(Passed(trial, seen))
        self._log.append(trial)
        return self._cost(self._passed[-1])

    def _attempt(self, trial: Trial, entry: Entry) -> Seen | None:
        """None if the reference can't take the call, or the candidate has declined it."""
        if not self._worker.can_prepare(trial):
            return None
        with suppress(Declined, OutOfMemory):
            return self._worker.call_at_once(run_check, trial, entry, goes_on=self._is_emulated)
        return None

    def _judge(self, trial: Trial, failure: Failure) -> None:
        """Raises, unless it has only failed loudly at a size that we chose, or under capture."""
        call = trial.workload
        is_loud = failure.is_loud
        if is_loud and trial.setting == Setting.GRAPH:
            self._findings.append(Finding(Found.UNCAPTURABLE, failure.cause))
        elif is_loud and call not in self._declared and not self._role.is_default_for(call):
            return  # the library gives the call to the default
        elif is_loud and call not in self._declared and (alone := self._failure(self._at(call))):
            # In the sweep, an earlier call may have raised a limit. Otherwise its report says more.
            if not self._sweep.smoked(call).failure:
                self._findings.append(Finding(Found.REFUSED_SIZE, f"{alone.cause}\n  {CURES} or `requires`"))
        elif trial.setting != Setting.PLAIN:
            raise failure.saying(f"{failure.cause}\n  {_SETTING_CURES[trial.setting]}")
        elif failure.kind == Found.TIMEOUT or trial.layout.is_derived:
            raise failure
        else:
            raise self._explained(trial, failure)

    def _failure(self, trial: Trial) -> Failure | None:
        """As the first call that the library gets."""
        try:
            self._attempt(trial, self._entry.apart())
        except CannotEmulate:
            return None
        except Failure as failure:
            return failure
        return None

    def _explained(self, trial: Trial, failure: Failure) -> Failure:
        if not self._failure(trial):
            earlier = self._passed[-1].trial.workload
            why = f"It is right as a library's first call, and wrong after others, such as {earlier}"
            return failure.saying(f"{failure.cause}\n  {why}. Look at what host code or device memory keeps")
        failures = {repr(trial.workload): failure}

        def fails(call: Workload) -> bool:
            is_affordable = self._estimate(call) <= _FOR_NEW_PATHS * _LARGEST_SHARE
            found = self._failure(replace(self._at(call), change=trial.change)) if is_affordable else None
            if found and found.status != "refused":
                failures[repr(call)] = found
            return repr(call) in failures

        shrinker = Shrinker(self._calls, self._sweep, fails, self._declared)
        least = shrinker.shrunk(trial.workload)
        self._log[-1] = replace(self._at(least), change=trial.change)
        failure = failures[repr(least)]
        if trial.change:
            kind = trial.change.kind
            ways = "define compare() if several results are right, or " if kind in values.TIED else ""
            cures = [f'If callers never bring these values, {ways}put in op.toml: waive = {{ {kind} = "<reason>" }}']
        else:
            cures = [f"To check this call, add to `checks`: {self._calls.as_check(least)}", shrinker.cure(least)]
        if not failure.lacks_lines:  # or it names its kernel
            names = kernel_names.read(self._sweep.kind(least).kernels)
            cures[:0] = [f"It launches {kernel_names.shortened(name.text)}" for name in names]
        return failure.saying("\n  ".join([failure.cause, *cures]))

    def _at(self, call: Workload) -> Trial:
        return replace(self._worker.checked(call), is_declared=call in self._declared)

    def _cost(self, one: Passed) -> int:
        return _STEPS_PER_CHECK + one.seen.steps + layouts.elements(self._op, one.trial.workload) // _ELEMENTS_PER_STEP

    def _estimate(self, call: Workload) -> float:
        """From the nearest check that has run, as if work grew in proportion to each size."""
        elements = layouts.elements(self._op, call)
        if elements > _MOST_ELEMENTS:
            return math.inf
        own = self._calls.logarithms(call)

        def gaps(one: Passed) -> Iterable[float]:
            other = self._calls.logarithms(one.trial.workload)
            return (size - other.get(name, size) for name, size in own.items())

        nearest = min(self._passed, key=lambda one: sum(map(abs, gaps(one))))
        growth = math.exp(sum(gap for gap in gaps(nearest) if gap > 0))
        return _STEPS_PER_CHECK + nearest.seen.steps * growth + elements / _ELEMENTS_PER_STEP
