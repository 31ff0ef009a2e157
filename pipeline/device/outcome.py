"""What became of a candidate."""

import math
from typing import Self

from msgspec import Struct

from pipeline.model.findings import Finding, Found, Status
from pipeline.model.gpus import Model
from pipeline.model.op import Candidate

DESCRIPTIONS = {
    "ok": "passed",
    "compile": "did not compile",
    "refused": "could not be launched",
    "wrong": "gave a wrong answer",
    "crash": "crashed",
    "timeout": "timed out",
    "hazard": "had a hazard",
}


class Timing(Struct, frozen=True):
    """On a GPU, in milliseconds. The emulator has no times, and gives one sample of counted work."""

    samples: tuple[float, ...]  # each finite and positive

    @property
    def ms(self) -> float:
        from statistics import median

        return median(self.samples)

    @property
    def noise(self) -> float:
        """The standard error, as a fraction of the time."""
        count = len(self.samples)
        if count == 1:
            return 0.0
        # Not statistics.stdev, whose exact arithmetic takes longer than a sample does.
        mean = sum(self.samples) / count
        variance = sum((sample - mean) ** 2 for sample in self.samples) / (count - 1)
        return math.sqrt(variance / count) / self.ms


class Outcome(Struct, frozen=True):
    candidate: Candidate
    status: Status
    cause: str = ""
    timings: tuple[Timing | None, ...] = ()  # if it passed, one for each workload. None where it is ruled out
    findings: tuple[Finding, ...] = ()  # those that are no errors for this op, and only the first of each kind
    # On the emulator, the kernels that its checks launched, and for each other one a call that would.
    launched: frozenset[str] = frozenset()
    unlaunched: dict[str, str] = {}
    alike: frozenset[Model] = frozenset()  # if it passed on the emulator, as which GPUs that would go the same
    is_loud: bool = False  # a caller would get an error, and no wrong result
    lacks_lines: bool = False  # the cause is the emulator's, which could name lines of source
    lacked_memory: bool = False  # that may be another process's doing, so the outcome is never remembered

    @property
    def passed(self) -> bool:
        return self.status == "ok"

    def ms(self, workload: int) -> float:
        """For the workload with this index. Infinite where it is ruled out."""
        timing = self.timings[workload]
        return timing.ms if timing else math.inf

    def finding(self, kind: Found) -> Finding | None:
        return next((finding for finding in self.findings if finding.kind == kind), None)


class Failure(Exception):
    """Ends a candidate's trial. With `sticky`, the worker's CUDA context is unusable."""

    def __init__(self, kind: Found, cause: str, sticky: bool = False, lacks_lines: bool = False) -> None:
        super().__init__(kind, cause, sticky, lacks_lines)
        self.kind = kind
        self.status = kind.status
        self.cause = cause
        self.sticky = sticky
        self.lacks_lines = lacks_lines

    def __str__(self) -> str:
        return str(Finding(self.kind, self.cause))

    @property
    def is_loud(self) -> bool:
        return self.status == "refused" or isinstance(self, Thrown)

    def saying(self, cause: str) -> Self:
        return type(self)(self.kind, cause, self.sticky, self.lacks_lines)


class OutOfMemory(Failure):
    """CUDA had none left for the candidate."""


class Declined(Failure):
    """The candidate's own KP_CHECK has refused the call."""


class Thrown(Failure):
    """Its host code has thrown an exception, which a caller would get."""
