"""Leasing a worker on one device, for all that one candidate or variant needs of it."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import product
from pathlib import Path

from pipeline.devices.device import Device
from pipeline.devices.outcome import Outcome, Timing
from pipeline.model.archs import Target
from pipeline.model.findings import Finding, Found
from pipeline.model.op import Candidate, Op, Variant, Workload, label
from pipeline.project import layout
from pipeline.store.inputs import Inputs, merged
from pipeline.system import events, jobs
from pipeline.system.workers import Pool
from pipeline.tune import layouts
from pipeline.tune.calling import Caller
from pipeline.tune.examining import Examination
from pipeline.tune.worker import importable, reviewing, timing, trial
from pipeline.tune.worker.builds import Entry

_LIBRARIES_PER_WORKER = 300  # they are never unloaded, so a worker is retired in time
_GPU_URGENCY = 1000  # an idle GPU costs more than a waiting compiler


class Runner:
    def __init__(self, op: Op, device: Device, target: Target, workers: Pool) -> None:
        self._op = op
        self._device = device
        self._target = target
        self._workers = workers
        self._harness = layout.harness(device.flavour)
        self._reserved: dict[str, Pool] = {}  # by the variant's label
        self._read: set[Inputs] = set()
        # Only a cluster's workers lack the project's files, and listing those of a large project takes time.
        is_remote = any(seat.address for seat in device.seats)
        self._needed = [*(importable.in_project() if is_remote else ()), self._harness]

    @property
    def inputs(self) -> Inputs:
        """What the reference has read so far."""
        return merged(tuple(self._read))

    def timed_workloads(self, variant: Variant) -> list[Workload]:
        return self._op.calling(self._device.timed_workloads(self._op), variant)

    @contextmanager
    def reserved(self, variant: Variant) -> Iterator[None]:
        """Keeps a GPU for this variant, so that its timed workloads' arguments can stay there."""
        with self._workers.reserve() as own:
            self._reserved[label(variant)] = own
            try:
                yield
            finally:
                del self._reserved[label(variant)]

    def run(self, examinations: Sequence[Examination]) -> Iterator[Outcome]:
        """They are of one variant. One that fails comes back at once, since that may end the build.

        On a GPU they take one timed workload after another, so that each is made once even if there is room for one.
        """
        variant = examinations[0].candidate.variant
        for examination in examinations:
            with self._caller(variant, examination.libraries) as caller, self._span(examination.candidate):
                examination.check(caller)
                if not self._device.is_gpu:  # its timed workloads are the checks, which this worker has just made
                    for workload in self.timed_workloads(variant):
                        examination.time(caller, workload)
            if examination.has_failed or not self._device.is_gpu:
                yield examination.outcome()
        checked = [examination for examination in examinations if not examination.has_failed]
        if checked and self._device.is_gpu:
            yield from self._time_together(variant, checked)

    def time_in_turns(self, variant: Variant, workload: Workload, entries: Sequence[Entry]) -> list[Timing]:
        """Raises `Failure` if one of them fails."""
        with self._caller(variant, [entry.library for entry in entries]) as caller:
            return caller.call(timing.measure_in_turns, caller.unchecked(workload), entries)

    def check_package(self, variant: Variant, package: Path) -> None:
        """Raises `Failure` if it is wrong."""
        with self._caller(variant, [package]) as caller:
            for workload in self._op.fitting(self._op.checks, variant):
                caller.call(trial.check_package, caller.checked(workload), package, self._device.is_gpu)

    def review(self, variant: Variant) -> dict[str, list[Finding]]:
        """What is amiss with the checks themselves, by their place in op.toml."""
        op = self._op
        found = {}
        with self._caller(variant) as caller:
            for number, check in enumerate(op.checks):
                for workload in op.fitting((check,), variant):
                    checked = caller.checked(workload)
                    caller.prepare(checked)
                    found[f"checks[{number}]"] = caller.worker.call(
                        reviewing.review, checked, timeout=jobs.current().timeout
                    )
        if not op.calling(op.checks, variant):
            found["checks"] = [Finding(Found.USELESS_CHECK, "all their results are empty, so no kernel runs. Add one")]
        for written, read in layouts.unchecked_aliases(op, variant):
            why = f"no check lets {written} and {read} be one contiguous tensor. Add one that gives them one shape"
            found["may_alias"] = [Finding(Found.USELESS_CHECK, why)]
        return found

    def _time_together(self, variant: Variant, examinations: Sequence[Examination]) -> Iterator[Outcome]:
        libraries = sorted({library for examination in examinations for library in examination.libraries})
        turns = product(self.timed_workloads(variant), examinations)

        def next_to_fail() -> Examination | None:
            with self._caller(variant, libraries) as caller:
                for workload, examination in turns:
                    if examination.has_failed:
                        continue
                    with self._span(examination.candidate, f" with {workload}"):
                        examination.time(caller, workload)
                    if examination.has_failed:
                        return examination
            return None

        while failed := next_to_fail():
            yield failed.outcome()
        yield from (examination.outcome() for examination in examinations if not examination.has_failed)

    def _span(self, candidate: Candidate, more: str = "") -> AbstractContextManager[object]:
        return events.span("candidate", f"{self._op.name} {candidate}", f"on {self._device.name}{more}")

    @contextmanager
    def _caller(self, variant: Variant, paths: Sequence[str | Path] = ()) -> Iterator[Caller]:
        workers = self._reserved.get(label(variant), self._workers)
        with workers.lease(_GPU_URGENCY if self._device.is_gpu else 0) as worker:
            worker.provide([*self._needed, *paths])
            if len(worker.loaded) > _LIBRARIES_PER_WORKER:
                worker.stop()
            worker.loaded.update(map(str, paths))
            yield Caller(worker, self._op, variant, self._target, self._harness, self._read)
