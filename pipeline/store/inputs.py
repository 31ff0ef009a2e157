"""The state of the files that a piece of work looked at, and whether it still holds."""

import time
from collections.abc import Iterable, Iterator, Mapping
from itertools import filterfalse
from pathlib import Path

from msgspec import Struct

from pipeline.store.states import CHANGING, SECOND, Looker
from pipeline.system import files
from pipeline.system.files import ABSENT

_COARSE_CLOCK = 5  # CLOCK_REALTIME_COARSE, which Linux stamps files with
_NAP = 0.001  # seconds between looks at the coarse clock


class FileStates(Struct, frozen=True):
    """Thousands of sources read the same headers, so a set of files is stored and checked as one."""

    id: str
    states: dict[str, str]

    @staticmethod
    def of(states: dict[str, str]) -> "FileStates":
        states = dict(sorted(states.items()))
        return FileStates(files.key(states), states)

    def __hash__(self) -> int:
        return hash(self.id)


Inputs = frozenset[FileStates]

# Results made from these are never remembered. The clock alone doesn't make a finished task run again.
CLOCK = FileStates.of({"the clock": CHANGING})
ASSEMBLERS_FILE = FileStates.of({"a file that the assembler reads": CHANGING})
COMPUTED_HEADER = FileStates.of({"a header whose name is computed": CHANGING})


def merged(several: Iterable[Inputs]) -> Inputs:
    return frozenset().union(*several)


def likeliest_first(inputs: Iterable[FileStates]) -> list[FileStates]:
    """To have changed: a source or its own few headers, before the toolkit's thousands."""
    return sorted(inputs, key=lambda snapshot: len(snapshot.states))


def without(inputs: Inputs, *folders: object) -> Inputs:
    """Leaves out the files below `folders`."""
    prefixes = tuple(f"{folder}/" for folder in folders)

    def outside(snapshot: FileStates) -> FileStates:
        kept = {path: state for path, state in snapshot.states.items() if not path.startswith(prefixes)}
        return snapshot if len(kept) == len(snapshot.states) else FileStates.of(kept)

    return frozenset(map(outside, inputs))


def why_unsettled(inputs: Inputs) -> str | None:
    """Why a result that is made from these can't be remembered."""
    for snapshot in (CLOCK, ASSEMBLERS_FILE, COMPUTED_HEADER):
        if snapshot in inputs:
            (what,) = snapshot.states
            return f"it depends on {what}"
    is_changing = any(CHANGING in snapshot.states.values() for snapshot in inputs)
    return "an input changed meanwhile" if is_changing else None


def is_settled(inputs: Inputs) -> bool:
    return not why_unsettled(inputs)


def existing(inputs: Inputs) -> set[str]:
    return {path for snapshot in inputs for path, state in snapshot.states.items() if state != ABSENT}


class Watch:
    """Made before work starts, to notice a file that is edited between being read and being hashed."""

    def __init__(self) -> None:
        self._since = time.time_ns()
        # Until the coarse clock ticks, an edit would look older than this watch.
        while time.clock_gettime_ns(_COARSE_CLOCK) <= self._since:
            time.sleep(_NAP)

    def state(self, path: str, found: str | None = None) -> str:
        """The file's digest, or `found` if that is given. CHANGING if the file is newer than this watch."""
        if found:
            stamp = files.stamp(path)
        else:
            reading = _read(path)
            stamp = reading.stamp
            found = reading.digest
        if stamp == ABSENT or self._is_newer(stamp):
            return CHANGING
        return found

    def inputs(self, paths: Iterable[str | Path]) -> Inputs:
        states = {path: self.state(path) for path in map(str, paths)}
        return frozenset({FileStates.of(states)})

    def _is_newer(self, stamp: str) -> bool:
        changed = _ctime(stamp)
        # Some file systems keep whole seconds only, so the change may have come up to a second later.
        if changed % SECOND == 0:
            changed += SECOND
        return changed > self._since


class _Reading(Struct, frozen=True):
    stamp: str
    digest: str


# Each is checked against its file's stamp before use, so it holds for any number of runs.
_readings: dict[str, _Reading] = {}


def _read(path: str) -> _Reading:
    """Doesn't read a file again that can't have changed."""
    known = _readings.get(path)
    if known and known.stamp == files.stamp(path):
        return known
    now = time.clock_gettime_ns(_COARSE_CLOCK)
    digest = files.digest(path)
    stamp = files.stamp(path)  # afterwards, so that it shows an edit during the read
    reading = _Reading(stamp, digest)
    # A file that was just written could be written again and keep its stamp.
    if stamp != ABSENT and _ctime(stamp) < now - SECOND:
        _readings[path] = reading
    return reading


def _ctime(stamp: str) -> int:
    return int(stamp.rpartition(":")[2])


class Checker(Looker):
    """Looks at each file and folder once, so it must not outlive a run."""

    def __init__(self) -> None:
        super().__init__()
        self._changes: dict[str, str | None] = {}
        self._unchanged: set[tuple[str, str]] = set()

    def change(self, inputs: Iterable[FileStates]) -> str | None:
        """Describes the first difference from today's files, if there is one."""
        for snapshot in likeliest_first(inputs):
            if snapshot.id not in self._changes:
                self._changes[snapshot.id] = self._first_difference(snapshot)
            if self._changes[snapshot.id]:
                return self._changes[snapshot.id]
        return None

    def changes(self, inputs: Iterable[FileStates]) -> list[str]:
        """Describes every difference."""
        found = set()
        for snapshot in inputs:
            for path, state in snapshot.states.items():
                difference = self.difference(path, state)
                if difference:
                    found.add(difference)
        return sorted(found)

    def _first_difference(self, snapshot: FileStates) -> str | None:
        # Snapshots share most of their headers, and skipping those in C is a good part of a no-op.
        unknown = filterfalse(self._unchanged.__contains__, snapshot.states.items())
        for path, state in unknown:
            difference = self.difference(path, state)
            if difference:
                return difference
            self._unchanged.add((path, state))
        return None


def differences(old: Mapping[str, object], new: Mapping[str, object]) -> Iterator[str]:
    if old == new:
        return
    for name in {**new, **old}:
        before = old.get(name)
        after = new.get(name)
        if before != after:
            yield from _describe(name, before, after)


def _describe(name: str, before: object, after: object) -> Iterator[str]:
    if before is None:
        yield f"{name} added"
    elif after is None:
        yield f"{name} removed"
    elif isinstance(before, list) and isinstance(after, list) and set(before) != set(after):
        for item in sorted(set(after) - set(before)):
            yield f"{name} {item} added"
        for item in sorted(set(before) - set(after)):
            yield f"{name} {item} removed"
    else:
        yield f"{name} changed"
