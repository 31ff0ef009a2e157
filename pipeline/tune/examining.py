"""All that one candidate has to go through: its checks, and then each timed workload."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from pipeline.devices.device import Device
from pipeline.devices.outcome import Declined, Failure, Outcome, OutOfMemory, Timing
from pipeline.model import default_candidates
from pipeline.model.default_candidates import Default
from pipeline.model.findings import Finding, Found
from pipeline.model.op import Candidate, Op, Workload
from pipeline.model.size_rules import SizeRule
from pipeline.system.workers import WorkerDied, WorkerTimeout
from pipeline.tune import layouts
from pipeline.tune.calling import Caller
from pipeline.tune.worker import counting, glimpsing, timing, trial
from pipeline.tune.worker.agreeing import Baseline
from pipeline.tune.worker.builds import Entry
from pipeline.tune.worker.problem import Trial

# What a reference may take for a timed workload. The GPU waits for it.
_AFFORDABLE_ELEMENTS = 1 << 22
_AFFORDABLE_SECONDS = 10
_HUGE_CURES = "`large` lets callers bring this. Handle it, refuse it with KP_CHECK or `requires`, or take `large` out"


class Duties(NamedTuple):
    rule: SizeRule  # it is run only at the sizes that this allows
    defaults: Sequence[Default]  # of its variant
    ships: bool = False  # it is run from the real library's object
    is_final: bool = False  # it is only timed again, and in full however slow it is
    times: bool = True
    baselines: Mapping[Candidate, Baseline] = {}  # by default, to hold its timed results against on a GPU


class Examination:
    """Call `check`, and then `time` for each of the variant's timed workloads. A failure makes the rest do nothing."""

    def __init__(self, op: Op, device: Device, candidate: Candidate, entry: Entry, duties: Duties) -> None:
        self.candidate = candidate
        self._op = op
        self._device = device
        self._entry = entry
        self._duties = duties
        self._is_default = candidate in default_candidates.candidates_of(duties.defaults)
        self._may_decline = duties.ships and not self._is_default  # the library then gives the call to the default
        self._declared = self._allowed(op.checks)
        self._findings: dict[Found, Finding] = {}  # the first of each kind
        self._timings: list[Timing | None] = []
        self._failed: Outcome | None = None
        self._lacked_memory = False

    @property
    def libraries(self) -> list[str]:
        """Those that the worker will load."""
        others = [entry for baseline in self._duties.baselines.values() for entry in baseline]
        return [entry.library for entry in (self._entry, *others)]

    @property
    def has_failed(self) -> bool:
        return self._failed is not None

    def outcome(self) -> Outcome:
        passed = Outcome(self.candidate, "ok", timings=tuple(self._timings), findings=tuple(self._findings.values()))
        return replace(self._failed or passed, lacked_memory=self._lacked_memory)

    def check(self, caller: Caller) -> None:
        if self._duties.is_final:
            return
        with self._ending_on_failure():
            self._check_declared(caller)
            self._check_derived(caller)
            if self._duties.ships and not self._device.is_gpu:
                self._glimpse(caller)
            if self._duties.baselines and self._is_default:
                self._check_at_full_size(caller)

    def time(self, caller: Caller, workload: Workload) -> None:
        if self.has_failed:
            return
        is_allowed = self._allows(workload)
        with self._ending_on_failure():
            if self._duties.times:
                self._timings.append(self._time(caller, workload) if is_allowed else None)
            elif self._duties.baselines and is_allowed:
                self._compare_untimed(caller, workload)

    @contextmanager
    def _ending_on_failure(self) -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            self._lacked_memory |= isinstance(failure, OutOfMemory)
            self._failed = Outcome(self.candidate, failure.status, str(failure), lacks_lines=failure.lacks_lines)

    def _allows(self, workload: Workload) -> bool:
        return self._duties.rule.allows(self._op.values(workload))

    def _allowed(self, workloads: tuple[Workload, ...]) -> list[Workload]:
        return self._op.calling(workloads, self.candidate.variant, self._duties.rule)

    def _default_for(self, workload: Workload) -> Candidate:
        return default_candidates.serving(self._op, self._duties.defaults, workload)

    def _check(self, caller: Caller, check: Trial) -> None:
        for finding in caller.call(trial.check, check, self._entry):
            self._note(finding.kind, f"{check.context}, {finding.message}")

    def _note(self, kind: Found, message: str) -> None:
        self._findings.setdefault(kind, Finding(kind, message))

    def _check_declared(self, caller: Caller) -> None:
        for workload in self._declared:
            try:
                self._check(caller, caller.checked(workload))
            except Declined:
                if not self._may_decline:
                    raise

    def _check_derived(self, caller: Caller) -> None:
        for workload, arrangement in layouts.derived(self._op, caller.variant):
            check = caller.checked(workload, arrangement)
            if self._allows(workload) and (workload in self._declared or caller.can_prepare(check)):
                self._check(caller, check)

    def _glimpse(self, caller: Caller) -> None:
        for workload in self._allowed(self._op.tuning.workloads):
            failure = self._glimpse_at(caller, caller.unchecked(workload), glimpsing.STEPS_IF_HUGE)
            if failure:
                failure.cause = f"with the timed workload {workload}, {failure.cause}"
                raise failure
        for number, (workload, arrangement) in enumerate(layouts.huge(self._op, caller.variant)):
            check = replace(caller.unchecked(workload), layout=arrangement)
            # The first dimension is the one that a grid is likeliest to stride over, and that takes long to overflow.
            steps = glimpsing.STEPS if number else glimpsing.STEPS_IF_GROWN
            failure = self._glimpse_at(caller, check, steps) if self._allows(workload) else None
            if not failure or isinstance(failure, Declined):
                continue
            failure.cause = f"{check.context}, {failure.cause}\n  {_HUGE_CURES}"
            if failure.status != "refused":
                raise failure
            self._note(Found.REFUSED_SIZE, failure.cause)

    def _glimpse_at(self, caller: Caller, check: Trial, steps: int) -> Failure | None:
        may_decline = self._default_for(check.workload) != self.candidate
        arguments = check, self._entry, may_decline, steps
        try:
            return caller.worker.call(glimpsing.glimpse, *arguments, timeout=self._op.tuning.timeout)
        except (WorkerDied, WorkerTimeout, MemoryError) as error:  # the zeros may have upset its host code
            self._note(Found.UNCHECKED_SIZE, f"{check.context}, it could not be run on zeros: {error}")
            return None

    def _check_at_full_size(self, caller: Caller) -> None:
        """On the timed workloads that it is the default for, and that the reference can afford."""
        for workload in self._allowed(self._op.tuning.workloads):
            if self._default_for(workload) != self.candidate:
                continue
            check = caller.checked(workload)
            is_small = layouts.elements(self._op, workload) <= _AFFORDABLE_ELEMENTS
            if is_small and caller.can_prepare(check, _AFFORDABLE_SECONDS):
                self._check(caller, check)

    def _compare_untimed(self, caller: Caller, workload: Workload) -> None:
        """A recorded winner may never have been compared, or only under another tolerance."""
        baseline = self._duties.baselines[self._default_for(workload)]
        try:
            caller.call(timing.compare, caller.unchecked(workload), self._entry, baseline)
        except Declined:
            if not self._may_decline:
                raise

    def _time(self, caller: Caller, workload: Workload) -> Timing:
        if not self._device.is_gpu:
            # On the checks themselves, whose arguments the worker has made already.
            return Timing((caller.call(counting.work, caller.checked(workload), self._entry),))
        baseline = self._duties.baselines.get(self._default_for(workload))
        may_give_up = not (self._duties.is_final or self._is_default)
        return caller.call(timing.measure, caller.unchecked(workload), self._entry, baseline, may_give_up)
