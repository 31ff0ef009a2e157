"""What can be learnt of sizes that no check can afford: where launches are refused, and what smoke runs find."""

from collections.abc import Callable, Collection, Sequence

from msgspec.structs import replace

from pipeline.device.outcome import Declined, Failure
from pipeline.model.findings import Finding, Found
from pipeline.model.op import Workload
from pipeline.system.workers import WorkerDied, WorkerTimeout
from pipeline.verify import layouts, smoke
from pipeline.verify.builds import Entry
from pipeline.verify.calls import Calls, Role
from pipeline.verify.shrinking import CURES, Shrinker
from pipeline.verify.smoke import Smoked
from pipeline.verify.sweep import Kind, Sweep
from pipeline.verify.trial import Trial
from pipeline.verify.trial_worker import TrialWorker

_MOST_KINDS = 8  # to smoke-run, of those that are too large to check
_CONTROL = 256  # times smaller than a huge call, so that no index can overflow


class Limits:
    """Of one candidate on the emulator. Gaps are added to `findings`."""

    def __init__(self, worker: TrialWorker, entry: Entry, calls: Calls, role: Role, findings: list[Finding]) -> None:
        self._worker = worker
        self._timeout = worker.op.tuning.timeout
        self._entry = entry.apart()  # launches that are skipped may leave host code believing that they have run
        self._calls = calls
        self._role = role
        self._findings = findings
        self._has_hung = False

    def record(self, calls: Sequence[Workload]) -> list[Smoked]:
        """See `sweep.Record`."""
        if self._has_hung or not calls:
            return []
        try:
            trials = list(map(self._worker.unchecked, calls))
            return self._worker.process.call(smoke.record, trials, self._entry, timeout=self._timeout)
        except WorkerTimeout as error:
            self._has_hung = True
            self._findings.append(Finding(Found.UNCHECKED_SIZE, f"in host code at sizes up to {calls[-1]}, {error}"))
            return []
        except WorkerDied as error:
            if len(calls) == 1:
                return [Smoked((), Failure(Found.CRASH, f"in its host code, {error}"))]
        half = len(calls) // 2
        first = self.record(calls[:half])
        has_died = len(first) < half or any(one.failure and one.failure.kind == Found.CRASH for one in first)
        return first if has_died else first + self.record(calls[half:])

    def report(self, sweep: Sweep, declared: Sequence[Workload]) -> None:
        """The smallest call at which host code fails. That is a gap, unless it has strayed outside its memory."""

        def failure_at(call: Workload) -> Failure | None:
            failure = sweep.smoked(call).failure
            return None if isinstance(failure, Declined) or not self._role.is_default_for(call) else failure

        first = next(filter(failure_at, sweep.by_size()), None)
        if not first:
            return
        shrinker = Shrinker(self._calls, sweep, lambda call: bool(failure_at(call)), declared)
        least = shrinker.shrunk(first)
        failure = failure_at(least)
        assert failure
        cause = f"with {least}, {failure.cause}\n  {shrinker.cure(least)}"
        if failure.kind == Found.ILLEGAL_ADDRESS:
            raise failure.saying(cause)
        self._findings.append(Finding(Found.REFUSED_SIZE, cause))

    def smoke_runs(self, sweep: Sweep, checked: Collection[Kind], log: list[Trial]) -> None:
        """At the largest sizes, and of the kinds that are not `checked`. One that fails is added to `log`."""
        op = self._worker.op
        too_large = [call for call in sweep.first_of_each(lambda kind: kind) if sweep.kind(call) not in checked]
        usual = self._worker.unchecked(sweep.usual)
        trials = [replace(usual, workload=call) for call in [*sweep.huge(), *too_large[-_MOST_KINDS:]]]
        trials += [replace(usual, layout=layout) for layout in layouts.far_apart(op, usual.workload)]
        for number, trial in enumerate(trials):
            # The first dimension is the one that a grid is likeliest to stride over, and that takes long to overflow.
            smoked = self._smoked(trial, smoke.STEPS_IF_GROWN if op.large and not number else smoke.STEPS)
            failure = smoked.failure
            if failure and failure.status != "refused" and not self._is_due_to_zeros(sweep, trial.workload, smoked):
                log.append(trial)
                more = ", or take `large` out" if op.large else ""
                raise failure.saying(f"{trial.context}, {failure.cause}\n  {CURES} or `requires`{more}")

    def _is_due_to_zeros(self, sweep: Sweep, call: Workload, smoked: Smoked) -> bool:
        """Or, in a later launch, to the blocks that were skipped. Then a smaller call fails too."""
        calls, usual = self._calls, sweep.usual
        controls = [usual]
        for name in calls.dimensions(usual) if len(smoked.launched) > 1 else ():
            if (size := calls.size(call, name)) > _CONTROL * calls.size(usual, name):
                controls += sweep.near(call, name, [size // _CONTROL])[:1]
        return any(self._smoked(self._worker.unchecked(control), smoke.STEPS).failure for control in controls)

    def _smoked(self, trial: Trial, steps: int) -> Smoked:
        return try_smoke_run(self._worker, trial, self._entry, steps, self._findings.append)


def try_smoke_run(
    worker: TrialWorker, trial: Trial, entry: Entry, steps: int, note: Callable[[Finding], None]
) -> Smoked:
    """A worker that dies or hangs is only a gap, since the zeros may have upset the host code."""
    try:
        return worker.process.call(smoke.smoke_run, trial, entry, steps, timeout=worker.op.tuning.timeout)
    except (WorkerDied, WorkerTimeout) as error:
        note(Finding(Found.UNCHECKED_SIZE, f"{trial.context}, it could not be run on zeros: {error}"))
        return Smoked(())
