"""What differs between two snapshots, as text for a terminal and as Markdown for a pull request."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from pipeline.commands.compare.snapshot import DEFAULT, Item, Place, Sizes
from pipeline.commands.table import aligned
from pipeline.device import device
from pipeline.device.outcome import Timing
from pipeline.model.op import Params, label
from pipeline.package.sizes import spelled
from pipeline.tune import tuner
from pipeline.verify.counts import Counted

Figures = dict[str, float]

ADDED = "added"
REMOVED = "removed"
_LAUNCHES = "launches"

_MOST_CHARACTERS = 25_000  # of a table. GitHub refuses a comment of more than 65,536
_MICROSECONDS = 1000  # in a millisecond


class Change(NamedTuple):
    owner: str
    candidate: str
    kernel: str
    target: str
    what: str  # empty if nothing has changed


class _Successor(NamedTuple):
    old: str
    new: str


def changes(old: Sequence[Item], new: Sequence[Item]) -> list[Change]:
    """One for each kernel of each candidate and architecture. A candidate that has several roles comes once."""
    before = {item.place: item for item in old}
    after = {item.place: item for item in new}
    found = [
        change
        for place in {**after, **before}
        for change in _changes(place, _taking(before, place), _taking(after, place))
    ]
    return list(dict.fromkeys(found))


def described_params(old: Params, new: Params) -> str:
    """As in "TILE=32 PAD=1 → 0"."""
    values = {}
    for name in new | old:
        before, after = old.get(name, "none"), new.get(name, "none")
        values[name] = after if before == after else f"{before} → {after}"
    return label(values)


def _taking(items: dict[Place, Item], place: Place) -> Item | None:
    """Where a tree has no winner, its default takes the calls."""
    return items.get(place) or items.get(replace(place, role=DEFAULT))


def _changes(place: Place, old: Item | None, new: Item | None) -> Iterator[Change]:
    present = [item for item in (old, new) if item]
    candidate = f"{place.variant} {described_params(present[0].params, present[-1].params)}".strip()
    # Counts of different calls can't be compared.
    both_counted = [item.counted for item in present if isinstance(item.counted, Counted)]
    with_counts = len(both_counted) > 1 and both_counted[0].workload == both_counted[1].workload
    before = _figures(old, with_counts) if old else {}
    after = _figures(new, with_counts) if new else {}
    if successor := _successor(before, after):
        name = f"{successor.old} → {successor.new}"
        before[name] = before[successor.old]
        after[name] = after[successor.new]
        before = {kernel: figures for kernel, figures in before.items() if kernel not in successor}
        after = {kernel: figures for kernel, figures in after.items() if kernel not in successor}
    for kernel in {**after, **before}:
        if kernel in before and kernel in after:
            what = _described(before[kernel], after[kernel])
        else:
            what = ADDED if kernel in after else REMOVED
        yield Change(place.owner, candidate, kernel, place.target, what)


def _successor(before: dict[str, Figures], after: dict[str, Figures]) -> _Successor | None:
    """If one kernel has taken another's place, as when it is renamed or gets other template arguments."""

    def launched(kernels: dict[str, Figures]) -> set[str]:
        return {name for name, figures in kernels.items() if _LAUNCHES in figures} or set(kernels)

    gone = launched(before) - launched(after)
    come = launched(after) - launched(before)
    return _Successor(gone.pop(), come.pop()) if len(gone) == len(come) == 1 else None


def _described(before: Figures, after: Figures) -> str:
    pairs = {name: (before.get(name, 0), after.get(name, 0)) for name in {**after, **before}}
    return ", ".join(f"{name} {old:,} → {new:,}" for name, (old, new) in pairs.items() if old != new)


def _figures(item: Item, with_counts: bool) -> dict[str, Figures]:
    """By kernel."""
    found: dict[str, Figures] = {}
    overloads: Counter[str] = Counter()
    for kernel in item.kernels:
        overloads[kernel.name] += 1
        name = kernel.name if overloads[kernel.name] == 1 else f"{kernel.name} ({overloads[kernel.name]})"
        found[name] = {
            "registers": kernel.registers,
            "spilled bytes": kernel.spill_bytes,
            "shared bytes": kernel.shared_bytes,
            "code bytes": kernel.code_bytes,
        }
    if not (with_counts and isinstance(item.counted, Counted)):
        return found
    for name in dict.fromkeys(launch.kernel for launch in item.counted.launches):
        launches = [launch.total for launch in item.counted.launches if launch.kernel == name]
        total = device.total(launches)
        found[name] = found.get(name, {}) | {
            _LAUNCHES: len(launches),
            "instructions": total.instructions,
            "active lanes": total.active_lanes,
            "bytes read": total.bytes_read,
            "bytes written": total.bytes_written,
            "sectors fetched": total.sectors_fetched,
            "sectors needed": total.sectors_needed,
            "bank conflicts": total.bank_conflicts,
            "local bytes": total.local_bytes,
        }
    return found


def uncounted(old: Sequence[Item], new: Sequence[Item]) -> dict[str, str]:
    """For each op whose counts are not all compared, a reason."""
    before = {item.place: item.counted for item in old}
    reasons: dict[str, str] = {}
    for item in new:
        earlier, now = before.get(item.place, ""), item.counted
        for counted in (now, earlier):
            if isinstance(counted, str) and counted:
                reasons.setdefault(item.place.owner, counted)
        if isinstance(earlier, Counted) and isinstance(now, Counted) and earlier.workload != now.workload:
            reasons.setdefault(item.place.owner, "its largest check has changed")
    return reasons


class Timed(NamedTuple):
    op: str
    candidate: str
    workload: str
    device: str
    old: Timing
    new: Timing


class Resized(NamedTuple):
    owner: str
    target: str
    old: int
    new: int


def resized(old: Sizes, new: Sizes) -> list[Resized]:
    """With the largest change first."""
    places = dict.fromkeys((owner, target) for tree in (new, old) for owner, own in tree.items() for target in own)
    found = [Resized(*place, *(tree.get(place[0], {}).get(place[1], 0) for tree in (old, new))) for place in places]
    return sorted((one for one in found if one.old != one.new), key=lambda one: -abs(one.new - one.old))


class Comparison(NamedTuple):
    revision: str
    changes: Sequence[Change]
    uncounted: dict[str, str]  # the reason, by op
    timed: Sequence[Timed]
    resized: Sequence[Resized] = ()


class _Table(NamedTuple):
    heads: Sequence[str]
    rows: Sequence[Sequence[str]]


def as_text(comparison: Comparison) -> str:
    parts = [aligned([part.heads, *part.rows]) if isinstance(part, _Table) else part for part in _parts(comparison)]
    return "\n\n".join([_title(comparison), *parts])


def as_markdown(comparison: Comparison) -> str:
    parts = [_piped(part) if isinstance(part, _Table) else _escaped(part) for part in _parts(comparison)]
    return "\n\n".join([f"### {_escaped(_title(comparison))}", *parts]) + "\n"


def _title(comparison: Comparison) -> str:
    return f"Kernels compared with {comparison.revision}"


def _parts(comparison: Comparison) -> Iterator[_Table | str]:
    if comparison.timed:
        heads = ("Op", "Candidate", "Workload", "GPU", "Before", "Now", "Change")
        worst_first = sorted(comparison.timed, key=lambda timed: timed.old.ms / timed.new.ms)
        yield _Table(heads, [_timed_row(timed) for timed in worst_first])
    changed = [change for change in comparison.changes if change.what]
    if changed:
        yield _Table(("Op", "Candidate", "Kernel", "Architecture", "What changed"), changed)
        yield "Resources are from ptxas. The rest are the emulator's counts for the largest check, not times."
    unchanged = len(comparison.changes) - len(changed)
    if unchanged or not changed:
        yield f"Unchanged: {unchanged} of {len(comparison.changes)} kernels, counting each candidate and architecture."
    if comparison.resized:
        rows = [
            [one.owner, one.target, spelled(one.old), spelled(one.new), f"{one.new - one.old:+,}"]
            for one in comparison.resized
        ]
        yield _Table(("Op", "Code", "Stored before", "Now", "Bytes"), rows)
        yield f"In all, the library's code changes by {sum(one.new - one.old for one in comparison.resized):+,} bytes."
    for op, reason in comparison.uncounted.items():
        yield f"No counts for {op}: {reason.splitlines()[0]}"


def _timed_row(timed: Timed) -> list[str]:
    change = f"{timed.new.ms / timed.old.ms - 1:+.1%}"
    if tuner.ties(timed.old, timed.new):
        verdict = f"{change}, within the noise"
    else:
        verdict = f"{change}, {'slower' if timed.new.ms > timed.old.ms else 'faster'}"
    return [timed.op, timed.candidate, timed.workload, timed.device, _time(timed.old), _time(timed.new), verdict]


def _time(timing: Timing) -> str:
    return f"{timing.ms * _MICROSECONDS:,.1f} µs ± {timing.noise:.1%}"


def _piped(table: _Table) -> str:
    lines = [_piped_row(table.heads), "|---" * len(table.heads) + "|"]
    room = _MOST_CHARACTERS
    for shown, row in enumerate(table.rows):
        line = _piped_row(row)
        room -= len(line)
        if room < 0:
            lines += ["", f"The log has {len(table.rows) - shown} more rows."]
            break
        lines.append(line)
    return "\n".join(lines)


def _piped_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(_escaped, cells))} |"


def _escaped(text: str) -> str:
    """An underscore inside a word means nothing in Markdown. GitHub reads more into @, # and $."""
    marked = re.sub(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
    return re.sub("[@#]", r"\g<0><!---->", marked)
