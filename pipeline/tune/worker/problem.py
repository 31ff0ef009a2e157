"""What a trial is run on. A worker keeps the arguments and answers that it has made, for the next candidate."""

from functools import cache, partial

from msgspec import Struct

from pipeline.errors import PipelineError
from pipeline.model.op import Op, Variant, Workload
from pipeline.system import files
from pipeline.tune.layouts import DECLARED, Layout
from pipeline.tune.worker import cases
from pipeline.tune.worker.cases import Case
from pipeline.tune.worker.keeping import Kept
from pipeline.tune.worker.reference import Reference

reference_at = cache(Reference)
_kept = Kept[Case](lambda case: case.bytes)


class Trial(Struct, frozen=True):
    op: Op
    variant: Variant
    workload: Workload
    harness: str
    sm: int
    checked: bool  # against the reference; otherwise the workload is only timed
    layout: Layout = DECLARED

    def case(self) -> Case:
        reference = reference_at(self.op.reference)
        make = partial(cases.checked, same=self.layout.same) if self.checked else cases.unchecked
        key = reference, files.key(self.variant, self.workload, self.checked, self.layout.same)
        return _kept.get(key, lambda: make(reference, self.op, self.variant, self.workload))

    @property
    def context(self) -> str:
        """How a message about it begins."""
        return f"with {self.workload} and {self.layout}" if self.layout.is_derived else f"with {self.workload}"

    def too_large(self, error: MemoryError) -> PipelineError:
        key = "checks" if self.checked else "tune.workloads"
        return PipelineError(f"{self.op.file}: {key}: {self.workload} needs more memory than there is: {error}")
