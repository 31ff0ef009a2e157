"""`doit report`: one page with no script and no outside file."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import jinja2

from pipeline.commands import gpus
from pipeline.compile import objects
from pipeline.compile.builder import Builder
from pipeline.compile.objects import Shipped
from pipeline.console import trace
from pipeline.device.device import Counts, LaunchCounts
from pipeline.engine.graph import Graph
from pipeline.engine.records import Records
from pipeline.errors import PipelineError
from pipeline.model import dtypes
from pipeline.model.library import Library
from pipeline.model.op import Op, label
from pipeline.model.space import Defaults
from pipeline.model.winner import Winner
from pipeline.nvcc.compile_log import Kernel
from pipeline.project import layout
from pipeline.steps.build_context import BuildContext
from pipeline.system import files, jobs
from pipeline.tune import t4, tuning_file
from pipeline.unity import kernel_names
from pipeline.verify import counts, coverage

T = TypeVar("T")

_WORST_LINES = 3
_SECTOR_BYTES = 32
_WARP_SIZE = 32
_NOTABLE_SHARE = 0.1  # of a launch's lanes, which one line leaves idle
_BYTES_PER_MS_IN_GB_PER_S = 1e6


class Recorded(NamedTuple):
    winner: Winner
    variant: str
    gigabytes_per_second: float | None


class Line(NamedTuple):
    place: str
    text: str
    counts: Counts


def recorded(op: Op) -> Iterator[Recorded]:
    for path in tuning_file.paths(op):
        for tuned in tuning_file.read(path).matching(op.variants):
            for winner in tuned.winners:
                moved = _bytes_moved(op, winner)
                rate = moved / winner.ms / _BYTES_PER_MS_IN_GB_PER_S if moved and winner.ms > 0 else None
                yield Recorded(winner, label(tuned.variant), rate)


def worst_lines(launch: LaunchCounts) -> list[Line]:
    """Those that waste the most traffic or else move the most, and then one that leaves many lanes idle."""

    def badness(place: str) -> tuple[int, int]:
        counts = launch.lines[place]
        spare_sectors = counts.sectors_fetched - counts.sectors_needed
        waste = spare_sectors + counts.bank_conflicts + counts.local_bytes // _SECTOR_BYTES
        return waste, counts.sectors_fetched

    touching = [place for place in sorted(launch.lines) if any(badness(place))]
    worst = sorted(touching, key=badness, reverse=True)[:_WORST_LINES]
    idlest = max(sorted(launch.lines), key=lambda place: _idle_lanes(launch.lines[place]))
    all_lanes = _WARP_SIZE * launch.total.instructions
    if idlest not in worst and _idle_lanes(launch.lines[idlest]) > _NOTABLE_SHARE * all_lanes:
        worst.append(idlest)
    return [Line(place, _text_at(place), launch.lines[place]) for place in worst]


def _idle_lanes(counts: Counts) -> int:
    return _WARP_SIZE * counts.instructions - counts.lanes


def _bytes_moved(op: Op, winner: Winner) -> int | None:
    """If each tensor is read or written once, and one that is changed in place both."""
    workload, variant = winner.workload, winner.candidate.variant
    total = 0
    try:
        for name in op.tensors(workload):
            passes = 2 if op.parameter(name).alias else 1
            total += passes * math.prod(op.shape(name, workload)) * dtypes.DTYPES[op.dtype(name, variant)].bytes
    except (KeyError, TypeError, ValueError, PipelineError):
        return None  # it was recorded for other shapes than the op has now
    return total


def _text_at(place: str) -> str:
    path, _, number = place.rpartition(":")
    try:
        return files.read_source(path).split("\n")[int(number) - 1].strip()
    except (OSError, IndexError, ValueError):
        return ""  # #line can name any file


class Attempt(NamedTuple):
    x: float  # in the order tried
    params: str
    result: t4.Result


class Point(NamedTuple):
    x: float
    y: float  # on a log scale
    ms: float
    params: str
    is_winner: bool
    is_default: bool


class Plot(NamedTuple):
    workload: str
    points: list[Point]
    low: float
    high: float


class Search(NamedTuple):
    device: str
    variant: str
    tried: int
    plots: list[Plot]  # one for each workload
    rejected: list[Attempt]


class _Subject(NamedTuple):
    device: str
    variant: str


def search_plots(op: Op) -> list[Search]:
    """One for each device and variant."""
    log = t4.read(layout.tuning(op.name))
    results: defaultdict[_Subject, list[t4.Result]] = defaultdict(list)
    for result in log.results:
        variant = {axis: result.configuration.get(axis) for axis in op.axes}
        results[_Subject(result.device, label(variant))].append(result)
    winners: defaultdict[_Subject, list[Winner]] = defaultdict(list)
    for winner in log.metadata.winners:
        winners[_Subject(winner.device, label(winner.candidate.variant))].append(winner)
    return [_search(op, subject, results[subject], winners[subject]) for subject in results]


def _search(op: Op, subject: _Subject, results: Sequence[t4.Result], winners: Sequence[Winner]) -> Search:
    attempts = []
    for number, result in enumerate(results):
        params = {name: value for name, value in result.configuration.items() if name not in op.axes}
        attempts.append(Attempt((number + 0.5) / len(results), label(params), result))
    names = dict.fromkeys(measurement.name for result in results for measurement in result.measurements)
    best = {t4.measurement_name(winner.workload): label(winner.candidate.params) for winner in winners}
    plots = [_plot(attempts, name, best.get(name)) for name in names if t4.WITH in name]
    rejected = [attempt for attempt in attempts if attempt.result.status != "ok"]
    return Search(subject.device, subject.variant, len(attempts), plots, rejected)


def _plot(attempts: Sequence[Attempt], name: str, winner: str | None) -> Plot:
    timed = [(attempt, one.value) for attempt in attempts for one in attempt.result.measurements if one.name == name]
    low = min(ms for _, ms in timed)
    high = max(ms for _, ms in timed)
    height = math.log(high / low) or 1
    points = []
    for attempt, ms in timed:
        y = math.log(ms / low) / height
        points.append(Point(attempt.x, y, ms, attempt.params, attempt.params == winner, attempt.result.default))
    return Plot(name.partition(t4.WITH)[2], points, low, high)


class _KernelRow(NamedTuple):
    candidate: str
    kernel: Kernel


def write(context: BuildContext, graph: Graph, records: Records) -> str:
    library = context.library
    last = trace.last_build()
    if not last:
        return "there is no build to report on yet; run doit first"
    slices = [piece for piece in last.trace_events if piece.ph == trace.COMPLETE]
    lookups: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for tally in sorted(last.other_data.lookups):
        lookups[tally.kind][tally.outcome] = tally.times
    searches = {op.name: search_plots(op) for op in library.ops}
    source = Path(__file__).with_name("report.html.j2").read_text()
    page = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined).render(
        name=library.name,
        host=last.other_data.host,
        length=max(piece.ts + piece.dur for piece in slices) or 1,
        timeline={category: [piece for piece in slices if piece.cat == category] for category in trace.CATEGORIES},
        lookups=lookups,
        served=list(gpus.rows(library)),
        kernels=_kernels(library, graph, records),
        searches={op: found for op, found in searches.items() if found},
        recorded={op.name: rows for op in library.ops if (rows := list(recorded(op)))},
        profiles=_for_each_op(context, counts.profile_all),
        listings=_for_each_op(context, _listings),
        worst_lines=worst_lines,
        label=label,
    )
    files.write(layout.REPORT, files.printable(page))
    return f"wrote {layout.REPORT}"


def _for_each_op(context: BuildContext, run: Callable[[Builder, Op, list[Shipped], Path], T]) -> dict[str, T]:
    """Of those that have been built. What `run`s uses the emulator."""
    ops = [op for op in context.library.ops if layout.shipped(op.name).exists()]
    if ops:
        counts.prepare(context.builder)
    with context.scratch.folder() as folder:
        found = jobs.parallel(lambda op: run(context.builder, op, objects.shipped(op), folder), ops)
    return {op.name: result for op, result in zip(ops, found, strict=True)}


class _Listing(NamedTuple):
    path: str
    lines: list[str]
    unreached: set[int]


def _listings(builder: Builder, op: Op, shipped: list[Shipped], folder: Path) -> list[_Listing]:
    """The op's own files, and any other that has lines which were never run."""
    found = coverage.unreached(builder, op, shipped, folder)
    shown = [path for path, lines in found.items() if (lines or Path(path).is_relative_to(op.folder))]
    return [_Listing(path, files.read_source(path).split("\n"), found[path]) for path in shown if Path(path).is_file()]


def _kernels(library: Library, graph: Graph, records: Records) -> dict[str, list[_KernelRow]]:
    """By the op or the source that they belong to."""
    labels = _candidate_labels(library)
    found: defaultdict[str, list[_KernelRow]] = defaultdict(list)
    for task in graph.nodes:
        _, _, owner = task.partition(":")
        for path, log in records.logs(task).items():
            for candidate_id, kernel in kernel_names.in_object(path, log.kernels):
                found[owner].append(_KernelRow(labels.get(candidate_id, ""), kernel))
    for rows in found.values():
        rows.sort(key=lambda row: (row.candidate, row.kernel.name, row.kernel.target))
    return found


def _candidate_labels(library: Library) -> dict[str, str]:
    """By their ids."""
    labels: dict[str, str] = {}
    for op in library.ops:
        candidates = list(Defaults(op).with_targets())
        if layout.shipped(op.name).exists():
            candidates += [shipped.candidate for shipped in objects.shipped(op)]
        labels |= {candidate.id: str(candidate) for candidate in candidates}
    return labels
