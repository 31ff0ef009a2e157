"""An op's tuning log, laid out for the report's plots. Positions run from 0 to 1."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from pipeline.model.op import Op, label
from pipeline.model.winner import Winner
from pipeline.project import layout
from pipeline.tune import t4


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


def searches(op: Op) -> list[Search]:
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
