"""All that one candidate has to go through: its checks, and then each timed workload."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from msgspec.structs import replace

from pipeline.device.device import Device
from pipeline.device.outcome import Declined, Failure, Outcome, OutOfMemory, Timing
from pipeline.errors import PipelineError
from pipeline.model import space
from pipeline.model.findings import Finding, Found
from pipeline.model.gpus import Model
from pipeline.model.op import Candidate, Op, Workload
from pipeline.model.size_rules import SizeRule
from pipeline.model.space import Default
from pipeline.verify import counts, derived, layouts, limits, smoke, timing
from pipeline.verify.baseline import Baseline
from pipeline.verify.builds import Entry
from pipeline.verify.calls import Role
from pipeline.verify.check import Seen, run_check
from pipeline.verify.derived import Passed
from pipeline.verify.trial import Trial
from pipeline.verify.trial_worker import TrialWorker

# What a reference may take for a timed workload. The GPU waits for it.
_AFFORDABLE_ELEMENTS = 1 << 22


class Duties(NamedTuple):
    rule: SizeRule  # it is run only at the sizes that this allows
    defaults: Sequence[Default]  # of its variant
    ships: bool = False  # it is run from the real library's object
    is_winner: bool = False  # it ships for calls beyond those that it may be the default for
    is_final: bool = False  # it may win: it gets the derived checks, and is timed again in full however slow it is
    is_brief: bool = False  # it has had the derived checks under the same limits, but for the count of multiprocessors
    times: bool = True
    baselines: Mapping[Candidate, Baseline] = {}  # by default, to hold its timed results against on a GPU


class CandidateRun:
    """Call `check`, and then `time` for each of the variant's timed workloads. A failure makes the rest do nothing."""

    def __init__(self, op: Op, device: Device, candidate: Candidate, entry: Entry, duties: Duties) -> None:
        self.candidate = candidate
        self.is_checked = False
        self.trials: list[Trial] = []  # all that it was given apart from timed workloads, with any that failed last
        self._op = op
        self._device = device
        self._entry = entry
        self._duties = duties
        self._is_default = candidate in space.candidates_of(duties.defaults)
        self._may_decline = duties.ships and not self._is_default  # the library then gives the call to the default
        # `tolerate` asks which candidates are wrong, and with no GPU there are no finalists to find that out from.
        is_suspect = "wrong" in op.tuning.tolerate and not (device.has_clock or duties.ships)
        may_win = duties.is_winner or duties.is_final or is_suspect
        self._role = Role(op, candidate, duties.rule, duties.defaults, may_win)
        self._declared = self._allowed(op.checks)
        self._findings: dict[Found, Finding] = {}  # the first of each kind
        self._launched: set[str] = set()
        self._unlaunched: dict[str, str] = {}
        self._alike: frozenset[Model] = frozenset()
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
        found = tuple(self._findings.values())
        passed = Outcome(
            self.candidate,
            "ok",
            "",
            tuple(self._timings),
            found,
            frozenset(self._launched),
            self._unlaunched,
            self._alike,
        )
        return replace(self._failed or passed, lacked_memory=self._lacked_memory)

    def check(self, worker: TrialWorker) -> None:
        """Only the first call does anything."""
        if self.is_checked:
            return
        self.is_checked = True
        with self._ending_on_failure():
            declared = self._check_declared(worker)
            if self._duties.is_brief:
                self._smoke_runs(worker, steps=0)
            else:
                self._check_the_rest(worker, declared)
            if self._duties.ships and not self._device.has_clock:
                self._alike = worker.alike()

    def _check_the_rest(self, worker: TrialWorker, declared: Sequence[Passed]) -> None:
        if not self._duties.is_final:
            self._check_layouts(worker)
        if self._duties.ships and not self._device.has_clock:
            self._smoke_runs(worker, smoke.STEPS_IF_HUGE)
        if declared and (self._duties.ships or self._role.may_win):
            self._check_derived(worker, declared)
        if self._duties.baselines and self._is_default:
            self._check_at_full_size(worker)

    def time(self, worker: TrialWorker, workload: Workload) -> None:
        if self.has_failed:
            return
        is_allowed = self._allows(workload)
        with self._ending_on_failure():
            if self._duties.times:
                self._timings.append(self._time(worker, workload) if is_allowed else None)
            elif self._duties.baselines and is_allowed:
                self._compare_untimed(worker, workload)

    @contextmanager
    def _ending_on_failure(self) -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            self._lacked_memory |= isinstance(failure, OutOfMemory)
            self._failed = Outcome(
                self.candidate, failure.status, str(failure), is_loud=failure.is_loud, lacks_lines=failure.lacks_lines
            )

    def _allows(self, workload: Workload) -> bool:
        return self._duties.rule.allows(self._op.values(workload))

    def _allowed(self, workloads: tuple[Workload, ...]) -> list[Workload]:
        return self._op.calling(workloads, self.candidate.variant, self._duties.rule)

    def _default_for(self, workload: Workload) -> Candidate:
        return space.default_serving(self._op, self._duties.defaults, workload)

    def _check(self, worker: TrialWorker, check: Trial) -> Seen:
        self.trials.append(check)
        seen = worker.call(run_check, check, self._entry)
        self._launched.update(launch.kernel for launch in seen.launched)
        for finding in seen.findings:
            self._note(Finding(finding.kind, f"{check.context}, {finding.message}"))
        return seen

    def _note(self, finding: Finding) -> None:
        self._findings.setdefault(finding.kind, finding)

    def _check_declared(self, worker: TrialWorker) -> list[Passed]:
        passed = []
        for check in map(worker.checked, self._declared):
            try:
                passed.append(Passed(check, self._check(worker, check)))
            except Declined:
                if not self._may_decline:
                    raise
        return passed

    def _check_layouts(self, worker: TrialWorker) -> None:
        for workload, arrangement in layouts.checks(self._op, worker.variant):
            check = worker.checked(workload, arrangement)
            if self._allows(workload) and (workload in self._declared or worker.can_prepare(check)):
                self._check(worker, check)

    def _check_derived(self, worker: TrialWorker, declared: Sequence[Passed]) -> None:
        found = derived.run(worker, self._entry, self._role, declared, is_emulated=not self._device.has_clock)
        self.trials += found.trials
        if found.failure:
            raise found.failure
        self._launched |= found.launched
        self._unlaunched = found.unlaunched
        for finding in found.findings:
            self._note(finding)

    def _smoke_runs(self, worker: TrialWorker, steps: int) -> None:
        apart = self._entry.apart()  # blocks that are skipped may leave it in any state
        for workload in self._allowed(self._op.tuning.workloads):
            check = worker.unchecked(workload)
            self.trials.append(check)
            smoked = limits.try_smoke_run(worker, check, apart, steps, self._note)
            failure = smoked.failure
            if not failure:
                continue
            # A later launch may have failed for lack of the blocks that were skipped.
            is_certain = (
                self._role.is_default_for(workload) if failure.status == "refused" else len(smoked.launched) <= 1
            )
            if is_certain:
                raise failure.saying(f"with the timed workload {workload}, {failure.cause}")

    def _check_at_full_size(self, worker: TrialWorker) -> None:
        """On the timed workloads that it is the default for, and that the reference can afford."""
        for workload in self._allowed(self._op.tuning.workloads):
            if self._default_for(workload) != self.candidate:
                continue
            check = worker.checked(workload)
            is_small = layouts.elements(self._op, workload) <= _AFFORDABLE_ELEMENTS
            if is_small and worker.can_prepare(check):
                self._check(worker, check)

    def _compare_untimed(self, worker: TrialWorker, workload: Workload) -> None:
        """A recorded winner may never have been compared, or only under another tolerance."""
        baseline = self._duties.baselines[self._default_for(workload)]
        try:
            worker.call(timing.compare, worker.unchecked(workload), self._entry, baseline)
        except Declined:
            if not self._may_decline:
                raise

    def _time(self, worker: TrialWorker, workload: Workload) -> Timing:
        if not self._device.has_clock:
            # On the checks themselves, whose arguments the worker has made already.
            return Timing((worker.call(counts.work, worker.checked(workload), self._entry),))
        baseline = self._duties.baselines.get(self._default_for(workload))
        may_give_up = not (self._duties.is_final or self._is_default)
        return worker.call(timing.measure, worker.unchecked(workload), self._entry, baseline, may_give_up)


def trials_of(
    worker: TrialWorker, device: Device, sm: int, candidate: Candidate, entry: Entry, is_winner: bool
) -> list[Trial]:
    """Those that it gets if it ships, up to the first that it fails. `sm` is its target's."""
    op = worker.op
    rule, defaults = space.size_rule(op, candidate, sm), space.Defaults(op).of(candidate.variant, sm)
    run = CandidateRun(op, device, candidate, entry, Duties(rule, defaults, ships=True, is_winner=is_winner))
    with suppress(PipelineError):
        run.check(worker)
    return run.trials
