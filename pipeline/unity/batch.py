"""Which candidates are compiled together."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from pipeline.model.archs import Target
from pipeline.model.op import Candidate
from pipeline.system import files

_ID_DIGITS = 12  # hexadecimal, as in a candidate's id
_FIRST_BIT = 4 * _ID_DIGITS - 1
_SMALLEST_SPLIT = 3  # no fewer candidates than this are worth several batches


class Batch(Struct, frozen=True):
    """Candidates that are compiled as one translation unit."""

    members: tuple[Candidate, ...]
    targets: tuple[Target, ...]

    @property
    def is_shared(self) -> bool:
        return len(self.members) > 1

    @property
    def id(self) -> str:
        ids = [member.id for member in self.members]
        return f"unit_{files.key(ids)[:_ID_DIGITS]}" if self.is_shared else ids[0]

    def apart(self) -> list["Batch"]:
        return [Batch((member,), self.targets) for member in self.members]


def divide(batch: Batch, largest: int) -> list[Batch]:
    """The parts depend on nothing but the candidates, so every machine makes the same library."""
    # Any but the smallest op gets several batches, so that one core isn't left with all of it.
    two_thirds = len(batch.members) * 2 // 3
    size = min(largest, max(_SMALLEST_SPLIT, two_thirds))
    return [Batch(tuple(part), batch.targets) for part in _by_prefix(batch.members, size, _FIRST_BIT)]


def _by_prefix(members: Sequence[Candidate], largest: int, bit: int) -> Iterator[Sequence[Candidate]]:
    """Halves by the bits of each id until the parts are small enough. A new candidate disturbs only its own part."""
    if len(members) > largest:
        for value in (0, 1):
            half = [member for member in members if (int(member.id, 16) >> bit) & 1 == value]
            yield from _by_prefix(half, largest, bit - 1)
    elif members:
        yield members
