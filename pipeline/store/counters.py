"""Hits and misses, added up over all the runs that use a cache."""

import fcntl
import json
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from pipeline.store.folder import Folder
from pipeline.store.paths import DIRECT_HIT_TALLY, VERSION
from pipeline.system import events

_MIB = 1 << 20


class Counted(NamedTuple):
    """The fields of `events.Lookup`."""

    kind: str
    outcome: str
    reason: str


Counts = Counter[Counted]


class Counters:
    """Counts look-ups until it is saved."""

    def __init__(self, store: Folder) -> None:
        self._store = store
        self._counts: Counts = Counter()
        self._lock = threading.Lock()

    def count(self, event: events.Event) -> None:
        if isinstance(event, events.Lookup):
            with self._lock:
                self._counts[Counted(event.kind, event.outcome, event.reason)] += 1

    def save(self) -> None:
        if not self._counts:
            return
        path = _path(self._store)
        # Counting is never a reason to fail.
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                total = _saved(self._store) + self._counts
                rows = [[*counted, count] for counted, count in sorted(total.items())]
                file.truncate(0)
                file.write(json.dumps(rows))


def read(store: Folder) -> Counts:
    tally = store.root / DIRECT_HIT_TALLY
    direct_hits = tally.stat().st_size if tally.is_file() else 0
    return _saved(store) + Counter({Counted("object", "cached", ""): direct_hits})


def _saved(store: Folder) -> Counts:
    try:
        rows = msgspec.json.decode(_path(store).read_bytes(), type=list[tuple[str, str, str, int]])
    except (OSError, ValueError, msgspec.DecodeError):
        rows = []
    return Counter({Counted(kind, outcome, reason): count for kind, outcome, reason, count in rows})


def describe(store: Folder) -> str:
    entries = store.entries()
    used = sum(file.size for file in entries)
    lines = [
        f"{store.root}: {len(entries)} entries, {_megabytes(used)} of {_megabytes(store.limit)}",
        "",
        f"{'stage':14}{'hits':>8}{'misses':>8}{'uncacheable':>13}  reasons",
    ]
    counts = read(store)
    for kind in sorted({counted.kind for counted in counts}):
        lines.append(_row(kind, counts))
    return "\n".join(lines)


def clear(store: Folder) -> str:
    path = _path(store)
    freed = store.evict(keep=0) if path.parent.is_dir() else 0
    path.unlink(missing_ok=True)
    (store.root / DIRECT_HIT_TALLY).unlink(missing_ok=True)
    return f"{store.root}: removed {_megabytes(freed)}"


def _row(kind: str, counts: Counts) -> str:
    totals: Counter[str] = Counter()
    reasons = []
    for counted, count in counts.items():
        if counted.kind != kind:
            continue
        totals[counted.outcome] += count
        if counted.reason:
            reasons.append(f"{counted.reason}: {count}")
    return f"{kind:14}{totals['cached']:8}{totals['run']:8}{totals['uncacheable']:13}  {', '.join(reasons)}".rstrip()


def _path(store: Folder) -> Path:
    return store.root / VERSION / "kp-counters.json"


def _megabytes(size: int) -> str:
    return f"{size / _MIB:,.1f} MiB"
