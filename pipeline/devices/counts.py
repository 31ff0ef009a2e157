"""What the emulator counts of a launch. The counts are the same on every machine, and are no times."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct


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
