"""What tuning finds, and how a library comes to call it."""

from msgspec import Struct

from pipeline.model.archs import Target
from pipeline.model.op import Candidate, Workload
from pipeline.model.size_rules import ANY_SIZE, SizeRule


class Winner(Struct, frozen=True):
    """The fastest candidate of a variant, for one workload on one device."""

    device: str
    candidate: Candidate
    workload: Workload
    sm: int = 0  # the device's compute capability; the emulator has none
    ms: float = 0.0
    default_ms: float = 0.0


class DispatchEntry(Struct, frozen=True):
    """A row of a dispatch table: which function a call may go to."""

    candidate: Candidate
    target: Target
    symbol: str
    winner: Winner | None = None  # None for a default, which serves any GPU
    rule: SizeRule = ANY_SIZE
