"""What candidates run on."""

from collections.abc import Iterable, Sequence
from typing import ClassVar, NamedTuple

import msgspec
from msgspec import Struct

from pipeline.model import archs
from pipeline.model.archs import Backend, Target
from pipeline.model.op import Candidate, Op, Workload, label
from pipeline.project import layout

EMULATOR = "emulator"  # its name in logs


class Seat(Struct, frozen=True):
    """A way to reach one physical GPU."""

    visible_as: str  # its entry for CUDA_VISIBLE_DEVICES, which may be a UUID
    driver: str  # the newest CUDA that its driver runs
    address: str = ""  # of the cluster's worker that has it, if it is not on this machine
    uuid: str = ""  # two of the cluster's workers may have been given the same GPU

    @property
    def environment(self) -> dict[str, str]:
        return {"CUDA_VISIBLE_DEVICES": self.visible_as}


class Measurement(NamedTuple):
    name: str
    unit: str


class Device(Struct, frozen=True, tag=True):
    """A model of GPU, or the emulator. All that differs between the two is asked here."""

    backend: ClassVar[Backend]  # of the code that it loads
    # With a clock it times candidates at full size, and picks winners. Without, it counts their work on the checks.
    has_clock: ClassVar[bool]
    measurement: ClassVar[Measurement]
    urgency: ClassVar[int]  # of its workers' claim to a job slot

    name: str
    sm: int = 0
    seats: tuple[Seat, ...] = ()

    @property
    def driver(self) -> str:
        return min((seat.driver for seat in self.seats), default="")

    @property
    def seats_by_gpu(self) -> list[list[Seat]]:
        found: dict[str, list[Seat]] = {}
        for seat in self.seats:
            found.setdefault(seat.uuid, []).append(seat)
        return list(found.values())

    @property
    def title(self) -> str:
        """Its name in a sentence."""
        return self.name

    def targets_for(self, op: Op) -> list[Target]:
        """Which of the op's code may run here. A GPU has one choice at most."""
        raise NotImplementedError

    def why_not(self, op: Op) -> str:
        """The reason when none does."""
        raise NotImplementedError

    def timed_workloads(self, op: Op) -> tuple[Workload, ...]:
        raise NotImplementedError

    def groups(self, candidates: Iterable[Candidate]) -> list[list[Candidate]]:
        """Those that one worker runs together."""
        raise NotImplementedError


class Gpu(Device, frozen=True):
    backend = Backend.REAL
    has_clock = True
    measurement = Measurement("time", "ms")
    urgency = 1000  # an idle GPU costs more than a waiting compiler

    def __str__(self) -> str:
        return f"{len(self.seats_by_gpu)} x {self.name} (sm_{self.sm})"

    def targets_for(self, op: Op) -> list[Target]:
        target = archs.serving(op.targets, self.sm)
        return [target] if target else []

    def why_not(self, op: Op) -> str:
        return f"it has no code for {self.name}"

    def timed_workloads(self, op: Op) -> tuple[Workload, ...]:
        return op.tuning.workloads

    def groups(self, candidates: Iterable[Candidate]) -> list[list[Candidate]]:
        """A variant's candidates share their arguments, which stay on the device."""
        found: dict[str, list[Candidate]] = {}
        for candidate in candidates:
            found.setdefault(label(candidate.variant), []).append(candidate)
        return list(found.values())


class StandInGpu(Gpu, frozen=True):
    """The emulator's runtime, made to report a GPU. This is how tuning on GPUs is tested without one."""

    backend = Backend.EMULATED


class Emulator(Device, frozen=True):
    backend = Backend.EMULATED
    has_clock = False
    measurement = Measurement("work", "counted steps")
    urgency = 0

    name: str = EMULATOR
    why_no_gpu: str = ""

    def __str__(self) -> str:
        return f"the CPU emulator ({self.why_no_gpu})"

    @property
    def title(self) -> str:
        return "the emulator"

    def targets_for(self, op: Op) -> list[Target]:
        return op.emulated_targets

    def why_not(self, op: Op) -> str:
        return op.why_not_emulated

    def timed_workloads(self, op: Op) -> tuple[Workload, ...]:
        return op.checks  # the sizes that are meant for a GPU would take hours

    def groups(self, candidates: Iterable[Candidate]) -> list[list[Candidate]]:
        return [[candidate] for candidate in candidates]


def describe(devices: Sequence[Device]) -> str:
    return ", ".join(map(str, devices))


def encode(devices: Sequence[Device]) -> bytes:
    return msgspec.json.encode(devices)


def chosen() -> Sequence[Device]:
    """Those that this build uses: every model of GPU that was found, or else the emulator."""
    return msgspec.json.decode(layout.DEVICES.read_bytes(), type=list[Gpu | StandInGpu | Emulator])


def gpus(devices: Iterable[Device]) -> list[Device]:
    return [device for device in devices if isinstance(device, Gpu)]


def backends() -> set[Backend]:
    """Those that this build makes a package in: the one that ships, and the one that its devices load."""
    return {Backend.REAL, *(device.backend for device in chosen())}


class Counts(NamedTuple):
    """As in the emulator's machine/counts.h."""

    instructions: int = 0  # of PTX, one for each warp
    lanes: int = 0  # that were active in those
    bytes_read: int = 0  # in global memory, like the next three
    bytes_written: int = 0
    sectors_fetched: int = 0
    sectors_needed: int = 0
    bank_conflicts: int = 0
    local_bytes: int = 0

    @property
    def active_lanes(self) -> float:
        """Of a warp's 32, on average."""
        return round(self.lanes / self.instructions, 1) if self.instructions else 0

    @property
    def work(self) -> int:
        return self.instructions + self.sectors_fetched + self.bank_conflicts


def total(counts: Iterable[Counts]) -> Counts:
    return Counts(*map(sum, zip(*counts, strict=True)))


class LaunchCounts(Struct, frozen=True):
    kernel: str
    lines: dict[str, Counts]  # by "file:line". What has no line of the user's is under ""

    @property
    def total(self) -> Counts:
        return total(self.lines.values())
