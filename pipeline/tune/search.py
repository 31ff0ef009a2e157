"""Choosing which candidates to measure."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from pipeline.errors import PipelineError

C = TypeVar("C", bound=Mapping[str, Any])
Array = np.ndarray[Any, Any]

_RANDOM_FIRST = 10
_NOISE = 0.01
_Z = np.linspace(-8, 8, 3201)
# Expected improvement of a unit normal, tabulated because NumPy has no erf.
_IMPROVEMENT = np.array([z * math.erfc(-z / 2**0.5) / 2 + math.exp(-z * z / 2) / math.tau**0.5 for z in _Z])


def search(candidates: Sequence[C], measure: Callable[[C], float | None], *, budget: int, seed: int = 0) -> C:
    """The best candidate found in at most `budget` calls of `measure`, which gives a time or None."""
    if budget < 1:
        raise PipelineError(f"the budget must be at least 1, not {budget}")
    state = Search(candidates, budget, seed)
    times: dict[int, float] = {}
    while (index := state.ask()) is not None:
        time = measure(candidates[index])
        valid = time is not None and 0 < time < math.inf
        if time is not None and valid:
            times[index] = time
        state.tell(index, [times[index]] if valid else None)
    if not times:
        raise PipelineError("no candidate that was measured has a time")
    return candidates[min(times, key=lambda index: (times[index], index))]


class Search:
    """Exhaustive if the space fits the budget. Candidates may be asked for before earlier ones are told."""

    def __init__(self, candidates: Sequence[Mapping[str, Any]], budget: int, seed: int = 0) -> None:
        self._left = min(budget, len(candidates))
        self._taken: dict[int, Sequence[float] | None] = {}
        self._told: set[int] = set()
        self._model = _Model(candidates, budget) if len(candidates) > budget else None
        everything = np.arange(len(candidates))
        self._order = iter(np.random.default_rng(seed).permutation(everything) if self._model else everything)

    def take(self, index: int) -> None:
        """Counts a candidate that was chosen elsewhere, such as the default."""
        self._taken[index] = None
        self._left -= 1
        if self._model and self._left > 0:
            self._model.add(index)

    def ask(self) -> int | None:
        if self._left <= 0:
            return None
        measured = [times for times in self._taken.values() if times]
        if self._model and len(self._taken) >= _RANDOM_FIRST and measured:
            # Each workload gets a winner of its own, so they take turns to lead.
            workload = len(self._taken) % len(measured[0])
            costs = [(t[workload] if t else math.inf) if i in self._told else math.nan for i, t in self._taken.items()]
            index = self._model.most_promising(np.array(costs))
        else:
            index = int(next(i for i in self._order if i not in self._taken))
        self.take(index)
        return index

    def tell(self, index: int, times: Sequence[float] | None) -> None:
        """`times` has one for each workload, and is None for a failure."""
        self._taken[index] = times
        self._told.add(index)


class _Model:
    """A Gaussian process over the ranks of the times, which a few very slow candidates can't distort."""

    def __init__(self, candidates: Sequence[Mapping[str, Any]], budget: int) -> None:
        self.points: list[int] = []
        self.params = []
        for name in dict.fromkeys(name for candidate in candidates for name in candidate):
            column = [candidate.get(name) for candidate in candidates]
            values = list({repr(value): value for value in column}.values())
            if len(values) > 1:
                ordered = all(isinstance(value, int | float) for value in values)
                values = sorted(values) if ordered else values  # type: ignore[type-var]
                position = {repr(value): i for i, value in enumerate(values)}
                self.params.append((np.array([position[repr(value)] for value in column]), values, ordered))
        # The rows of L⁻¹K, for the Cholesky factor L of the points' covariance. Adding a point adds a row.
        self.rows = np.empty((budget, len(candidates)))
        self.variance = np.ones(len(candidates))
        self.pivots: list[float] = []

    def add(self, index: int) -> None:
        count = len(self.points)
        pivot = math.sqrt(max(self.variance[index], 0) + _NOISE)
        rows = self.rows[:count]
        self.rows[count] = (self._similarity(index) - np.einsum("i,ij->j", rows[:, index], rows)) / pivot
        self.variance -= self.rows[count] ** 2
        self.points.append(index)
        self.pivots.append(pivot)

    def most_promising(self, costs: Array) -> int:
        """`costs` has one for each point: infinite for a failure, and NaN for one still being measured."""
        known = np.sort(costs[~np.isnan(costs)])
        ranks = (np.searchsorted(known, costs, "left") + np.searchsorted(known, costs, "right")) / 2
        scores = (ranks - len(known) / 2) / (len(known) / 12**0.5)
        # A pending point is taken to turn out as predicted, which only keeps the next choice away from it.
        weights = np.zeros(len(costs))
        for i, index in enumerate(self.points):
            if not np.isnan(costs[i]):
                weights[i] = (scores[i] - self.rows[:i, index] @ weights[:i]) / self.pivots[i]
        mean = np.einsum("i,ij->j", weights, self.rows[: len(costs)])
        spread = np.sqrt(np.maximum(self.variance, 1e-9))
        best = scores[~np.isnan(costs)].min()
        promise = spread * np.interp((best - mean) / spread, _Z, _IMPROVEMENT)
        promise[self.points] = -1
        return int(promise.argmax())

    def _similarity(self, index: int) -> Array:
        distance = np.zeros(len(self.variance))
        for positions, values, ordered in self.params:
            gaps = np.abs(np.arange(len(values)) - positions[index])
            table = (gaps / (len(values) - 1) if ordered else gaps > 0) + 0.2 * (gaps > 0)
            powers = np.array([isinstance(v, int) and v > 0 and v & (v - 1) == 0 for v in values])
            distance += (table + 0.3 * (powers != powers[positions[index]]))[positions]
        return np.exp(-distance / max(len(self.params), 1) * 2)
