"""All that one candidate has to go through: its checks, and then each timed workload."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from pipeline.device.device import Device
from pipeline.device.outcome import Declined, Failure, Outcome, OutOfMemory, Timing
from pipeline.errors import PipelineError
from pipeline.model import space
from pipeline.model.archs import Target
from pipeline.model.findings import Finding, Found
from pipeline.model.op import Candidate, Op, Variant, Workload
from pipeline.model.size_rules import SizeRule
from pipeline.model.space import Default
from pipeline.store.inputs import Inputs
from pipeline.system import jobs
from pipeline.system.workers import Worker, WorkerDied, WorkerTimeout, printed_before
from pipeline.verify import check, counts, derived, smoke, timing
from pipeline.verify.baseline import Baseline
from pipeline.verify.builds import Entry
from pipeline.verify.check import run_check
from pipeline.verify.derived import DECLARED, Layout
from pipeline.verify.trial import Trial

T = TypeVar("T")

# What a reference may take for a timed workload. The GPU waits for it.
_AFFORDABLE_ELEMENTS = 1 << 22
_AFFORDABLE_SECONDS = 10
_HUGE_CURES = "`large` lets callers bring this. Handle it, refuse it with KP_CHECK or `requires`, or take `large` out"


class Caller:
    """A worker, while it is leased for one variant. What the reference reads is added to `read`."""

    def __init__(
        self, worker: Worker, op: Op, variant: Variant, target: Target, harness: Path, read: set[Inputs]
    ) -> None:
        self.worker = worker
        self.op = op
        self.variant = variant
        self._target = target
        self._harness = str(harness)
        self._read = read

    def checked(self, workload: Workload, arrangement: Layout = DECLARED) -> Trial:
        return Trial(self.op, self.variant, workload, self._harness, self._target.sm, True, arrangement)

    def unchecked(self, workload: Workload) -> Trial:
        return Trial(self.op, self.variant, workload, self._harness, self._target.sm, checked=False)

    def prepare(self, what: Trial, timeout: float | None = None) -> None:
        try:
            self._read.add(self.worker.call(check.prepare, what, timeout=timeout or jobs.current().timeout))
        except (WorkerDied, WorkerTimeout) as error:
            raise PipelineError(f"{self.op.reference}: {error}") from None

    def can_prepare(self, what: Trial, timeout: float | None = None) -> bool:
        """For sizes that the reference was not written for."""
        try:
            self.prepare(what, timeout)
        except PipelineError:
            return False
        return True

    def call(self, function: Callable[..., T], what: Trial, *args: object) -> T:
        self.prepare(what)
        return self.call_at_once(function, what, *args)

    def call_at_once(self, function: Callable[..., T], what: Trial, *args: object) -> T:
        """Whatever now happens to the worker is the fault of the candidate that it runs, and of no other."""
        try:
            result = self.worker.call(function, what, *args, timeout=self.op.tuning.timeout)
        except Failure as failure:
            if failure.sticky:
                self.worker.stop()
            else:
                self._note_reads(what)
            cause = f"{what.context}, {failure.cause}{printed_before(failure)}"
            raise type(failure)(failure.kind, cause, lacks_lines=failure.lacks_lines) from None
        except WorkerDied as error:
            raise Failure(Found.CRASH, f"{what.context}, {error}") from None
        except WorkerTimeout as error:
            raise Failure(Found.TIMEOUT, f"{what.context}, {error}") from None
        except MemoryError as error:
            raise what.too_large(error) from None
        self._note_reads(what)
        return result

    def _note_reads(self, what: Trial) -> None:
        """The reference's compare() may have read files of its own."""
        if what.checked:
            self._read.add(self.worker.call(check.references_inputs, what, timeout=jobs.current().timeout))


class Duties(NamedTuple):
    rule: SizeRule  # it is run only at the sizes that this allows
    defaults: Sequence[Default]  # of its variant
    ships: bool = False  # it is run from the real library's object
    is_final: bool = False  # it is only timed again, and in full however slow it is
    times: bool = True
    baselines: Mapping[Candidate, Baseline] = {}  # by default, to hold its timed results against on a GPU


class CandidateRun:
    """Call `check`, and then `time` for each of the variant's timed workloads. A failure makes the rest do nothing."""

    def __init__(self, op: Op, device: Device, candidate: Candidate, entry: Entry, duties: Duties) -> None:
        self.candidate = candidate
        self._op = op
        self._device = device
        self._entry = entry
        self._duties = duties
        self._is_default = candidate in space.candidates_of(duties.defaults)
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
                self._smoke_runs(caller)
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
        return space.default_serving(self._op, self._duties.defaults, workload)

    def _check(self, caller: Caller, check: Trial) -> None:
        for finding in caller.call(run_check, check, self._entry):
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
        for workload, arrangement in derived.derived_checks(self._op, caller.variant):
            check = caller.checked(workload, arrangement)
            if self._allows(workload) and (workload in self._declared or caller.can_prepare(check)):
                self._check(caller, check)

    def _smoke_runs(self, caller: Caller) -> None:
        for workload in self._allowed(self._op.tuning.workloads):
            failure = self._smoke_run_at(caller, caller.unchecked(workload), smoke.STEPS_IF_HUGE)
            if failure:
                failure.cause = f"with the timed workload {workload}, {failure.cause}"
                raise failure
        for number, (workload, arrangement) in enumerate(derived.huge(self._op, caller.variant)):
            check = replace(caller.unchecked(workload), layout=arrangement)
            # The first dimension is the one that a grid is likeliest to stride over, and that takes long to overflow.
            steps = smoke.STEPS if number else smoke.STEPS_IF_GROWN
            failure = self._smoke_run_at(caller, check, steps) if self._allows(workload) else None
            if not failure or isinstance(failure, Declined):
                continue
            failure.cause = f"{check.context}, {failure.cause}\n  {_HUGE_CURES}"
            if failure.status != "refused":
                raise failure
            self._note(Found.REFUSED_SIZE, failure.cause)

    def _smoke_run_at(self, caller: Caller, check: Trial, steps: int) -> Failure | None:
        may_decline = self._default_for(check.workload) != self.candidate
        arguments = check, self._entry, may_decline, steps
        try:
            return caller.worker.call(smoke.smoke_run, *arguments, timeout=self._op.tuning.timeout)
        except (WorkerDied, WorkerTimeout, MemoryError) as error:  # the zeros may have upset its host code
            self._note(Found.UNCHECKED_SIZE, f"{check.context}, it could not be run on zeros: {error}")
            return None

    def _check_at_full_size(self, caller: Caller) -> None:
        """On the timed workloads that it is the default for, and that the reference can afford."""
        for workload in self._allowed(self._op.tuning.workloads):
            if self._default_for(workload) != self.candidate:
                continue
            check = caller.checked(workload)
            is_small = derived.elements(self._op, workload) <= _AFFORDABLE_ELEMENTS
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
            return Timing((caller.call(counts.work, caller.checked(workload), self._entry),))
        baseline = self._duties.baselines.get(self._default_for(workload))
        may_give_up = not (self._duties.is_final or self._is_default)
        return caller.call(timing.measure, caller.unchecked(workload), self._entry, baseline, may_give_up)
