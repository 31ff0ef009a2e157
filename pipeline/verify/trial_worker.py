"""A worker while it runs one variant's trials. A hang or a crash there becomes the candidate's `Failure`."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from pipeline.device.outcome import Failure
from pipeline.errors import PipelineError
from pipeline.model.findings import Found
from pipeline.model.gpus import MODELS, Model
from pipeline.model.op import Op, Variant, Workload
from pipeline.store.inputs import Inputs
from pipeline.system import jobs
from pipeline.system.workers import Worker, WorkerDied, WorkerTimeout, printed_before
from pipeline.verify import check
from pipeline.verify.layouts import DECLARED, Layout
from pipeline.verify.trial import Trial

T = TypeVar("T")

_AFFORDABLE_SECONDS = 10


class TrialWorker:
    """A worker, while it is leased for one variant. What the reference reads is added to `read`."""

    def __init__(self, worker: Worker, op: Op, variant: Variant, gpu: Model, harness: Path, read: set[Inputs]) -> None:
        self.process = worker
        self.op = op
        self.variant = variant
        self.gpu = gpu
        self.told_apart: set[Model] = set()  # from its `gpu`, as far as the last call that came back
        self._harness = str(harness)
        self._read = read

    def checked(self, workload: Workload, arrangement: Layout = DECLARED) -> Trial:
        return Trial(self.op, self.variant, workload, self._harness, self.gpu, True, arrangement)

    def unchecked(self, workload: Workload) -> Trial:
        return Trial(self.op, self.variant, workload, self._harness, self.gpu, checked=False)

    def prepare(self, what: Trial, timeout: float | None = None) -> None:
        try:
            self._read.add(self.process.call(check.prepare, what, timeout=timeout or jobs.current().timeout))
        except (WorkerDied, WorkerTimeout) as error:
            raise PipelineError(f"{self.op.reference}: {error}") from None

    def can_prepare(self, what: Trial) -> bool:
        """For sizes that the reference was not written for."""
        try:
            self.prepare(what, _AFFORDABLE_SECONDS)
        except PipelineError:
            return False
        return True

    def alike(self) -> frozenset[Model]:
        """Those on which all its calls so far would have gone the same."""
        self.told_apart |= self.process.call(check.told_apart, self._harness, self.op.name, self.gpu)
        return frozenset(MODELS) - self.told_apart

    def call(self, function: Callable[..., T], what: Trial, *args: object) -> T:
        self.prepare(what)
        return self.call_at_once(function, what, *args)

    def call_at_once(self, function: Callable[..., T], what: Trial, *args: object, goes_on: bool = False) -> T:
        """Whatever now happens to the worker is the fault of the candidate that it runs, and of no other.

        It `goes_on` after a fault for a caller who knows that the device does, and leaves that library alone.
        """
        result: T
        try:
            result, read, told_apart = self.process.call(
                check.with_reads, function, what, *args, timeout=self.op.tuning.timeout
            )
        except Failure as failure:
            if failure.sticky and not goes_on:
                self.process.stop()
            elif what.checked:
                self._read.add(self.process.call(check.references_inputs, what, timeout=jobs.current().timeout))
            cause = f"{what.context}, {failure.cause}{printed_before(failure)}"
            raise failure.saying(cause) from None
        except WorkerDied as error:
            raise Failure(Found.CRASH, f"{what.context}, {error}") from None
        except WorkerTimeout as error:
            raise Failure(Found.TIMEOUT, f"{what.context}, {error}") from None
        except MemoryError as error:
            raise what.too_large(error) from None
        self._read.add(read)
        self.told_apart |= told_apart
        return result
