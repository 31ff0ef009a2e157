"""The lines that close a run."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from pipeline.device.outcome import DESCRIPTIONS
from pipeline.nvcc.plan import KINDS
from pipeline.system import events

_OUTCOMES = ("run", "cached", "uncacheable")
_FIRST_KINDS = ("check", "object", *KINDS)  # in the order in which they happen; any other follows by name
_COLUMN = 13
_WORRYING = ("stale", "dropped", "not verified", "tolerated", "overridden", "waived", "warning")


class Line(NamedTuple):
    text: str
    style: str = ""


class Summary:
    def __init__(self) -> None:
        self.tasks: Counter[Literal["run", "fresh", "blocked"]] = Counter()
        self.failed: list[str] = []
        self.notes: set[str] = set()
        self.lookups: defaultdict[str, Counter[str]] = defaultdict(Counter)  # by kind, then by outcome
        self._skipped: defaultdict[str, list[str]] = defaultdict(list)  # tasks, by the reason
        self._tried: defaultdict[str, list[events.Tried]] = defaultdict(list)  # by op
        self._alone: dict[str, str] = {}  # the first reason, by op
        self._lock = threading.Lock()
        self._since = time.monotonic()

    def count(self, event: events.Event) -> None:
        with self._lock:
            if isinstance(event, events.Lookup):
                self.lookups[event.kind][event.outcome] += 1
            elif isinstance(event, events.Tried):
                self._tried[event.op].append(event)
            elif isinstance(event, events.Alone):
                self._alone.setdefault(event.op, event.reason)

    def skipped(self, task: str, reason: str) -> None:
        self._skipped[reason].append(task)

    def so_far(self) -> str:
        with self._lock:
            total = sum(counts.total() for counts in self.lookups.values())
            cached = sum(counts["cached"] for counts in self.lookups.values())
            tried = sum(map(len, self._tried.values()))
        return f"stages: {total - cached} run, {cached} cached   candidates: {tried}"

    def lines(self) -> Iterator[Line]:
        if self.lookups:
            yield from self._lookup_table()
        for op, tried in sorted(self._tried.items()):
            for device in sorted({event.device for event in tried}):
                yield _candidates(op, device, [event for event in tried if event.device == device])
        for op, reason in [] if self.failed else sorted(self._alone.items()):
            yield Line(f"compiled alone: candidates of {op}, which is slower: {reason}")
        for note in sorted(self.notes):
            yield Line(note, "yellow" if note.startswith(_WORRYING) else "")
        for reason, tasks in self._skipped.items():
            yield Line(f"skipped: {', '.join(tasks)}: {reason}", "yellow")
        yield self._verdict()

    def _verdict(self) -> Line:
        ran, fresh, blocked = self.tasks["run"], self.tasks["fresh"], self.tasks["blocked"]
        if self.failed:
            others = f"; {blocked} more could not run" if blocked else ""
            return Line(f"FAILED: {', '.join(self.failed)}{others}", "bold red")
        if ran:
            seconds = time.monotonic() - self._since
            return Line(f"ok: {ran} run, {fresh} up to date, in {seconds:.1f} s", "bold green")
        return Line(f"nothing to do: {fresh} up to date")

    def _lookup_table(self) -> Iterator[Line]:
        kinds = [kind for kind in _FIRST_KINDS if kind in self.lookups]
        kinds += sorted(self.lookups.keys() - _FIRST_KINDS)
        width = max(map(len, ["stage", *kinds]))

        def row(name: str, cells: Iterable[object]) -> str:
            return name.ljust(width) + "".join(str(cell).rjust(_COLUMN) for cell in cells)

        yield Line("")
        yield Line(row("stage", _OUTCOMES), "bold")
        for kind in kinds:
            yield Line(row(kind, (self.lookups[kind][outcome] for outcome in _OUTCOMES)))
        yield Line("")


def _candidates(op: str, device: str, tried: list[events.Tried]) -> Line:
    statuses = Counter(event.status for event in tried)
    details = [f"{statuses[status]} {text}" for status, text in DESCRIPTIONS.items() if statuses[status]]
    if reused := [event for event in tried if event.reused]:
        details.append(f"{len(reused)} measured earlier")
    return Line(f"candidates: {op} tried {len(tried)} on {device}: {', '.join(details)}")
