"""Which sizes are worth a check.

Host code is run at many, with its launches only recorded, to see where they change.
"""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations, pairwise
from typing import NamedTuple

from pipeline.device.outcome import Declined
from pipeline.model.op import LARGE, Params, Workload
from pipeline.verify import layouts
from pipeline.verify.calls import Calls
from pipeline.verify.smoke import Smoked

_LEAST = (1, 2, 3, 0)
_POWERS = [1 << exponent for exponent in range(2, 34)]
_DENSE_UP_TO = 1024
_STEPS = (1, *(1 << exponent for exponent in range(1, 11)))
_VECTOR = 8  # elements. Just so many past a tile, a kernel's vector path has a ragged end
_LADDER = [
    *(size for power in _POWERS for size in (power, power + 1)),
    *(size for power in _POWERS if power <= _DENSE_UP_TO for size in (power - 1, power + _VECTOR, power * 3 // 2)),
]
_WARP_SIZE = 32
_MODEST = 40
_MIXED = 24  # calls in which every dimension is chosen at random
_ROUND = (64, 128, 256)  # for every dimension at once, where kernels drop their bounds checks
_INSTANTIATED = (1, 2, 3, 4, 64)
_MOST_EXPLORED = 64  # sets of kernels
_MOST_GROWN = 3  # of those, to smoke-run
_MOST_CHECKED = (1 << 17) + 1  # in one dimension, unless a kind begins further on
_LONGEST_PATH = 1 << 15  # whose last size is worth a check, however much work that is
_FEWEST_AT_CAP = 4
_MOST_EDGES = 3  # to find between two sizes of the ladder
# In elements, for an op without `large`. Its kernels may count in an int, and round that up to a tile.
_LIMIT = LARGE - (1 << 16)
_NEAR_LIMIT = LARGE * 7 // 8  # for a smoke run. A count of bytes that wraps round then lands well inside the tensor

# What host code does with each call. It may stop short.
Record = Callable[[Sequence[Workload]], list[Smoked]]


class Kind(NamedTuple):
    """Calls of one kind take the same way through host code, as far as their launches tell."""

    ending: str
    kernels: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...]


def kind_of(smoked: Smoked) -> Kind:
    """A block or its shared memory may grow with every size, so those count by their powers of two."""
    shapes = [
        (
            one.blocks > 1,
            one.threads.bit_length(),
            one.threads % _WARP_SIZE == 0,
            one.shared_bytes.bit_length(),
            one.needs_opt_in,
            one.cluster,
        )
        for one in smoked.launched
    ]
    kernels = dict.fromkeys(one.kernel for one in smoked.launched)
    return Kind(type(smoked.failure).__name__, tuple(kernels), tuple(dict.fromkeys(shapes)))


def _around(sizes: Iterable[int]) -> list[int]:
    return [near for size in sizes for near in (size - 1, size, size + 1, 2 * size + 1)]


def _path(smoked: Smoked) -> set[tuple[str, bool]]:
    return {(one.kernel, one.needs_opt_in) for one in smoked.launched}


class Sweep:
    def __init__(self, calls: Calls, declared: Sequence[Workload], params: Params, record: Record) -> None:
        """`declared` are the checks that the candidate has passed."""
        self._ranks: dict[int, tuple[Workload, tuple[bool, int, int]]] = {}
        self._recorded: dict[str, tuple[Workload, Smoked]] = {}
        self._calls = calls
        self._declared = declared
        self._record = record
        self.usual = max(filter(calls.accepts, declared), key=self._worth, default=declared[0])
        self._steps = {name: self._step(name) for name in calls.dimensions(self.usual)}
        numbers = [value for value in params.values() if type(value) is int and 1 < value <= _POWERS[-1]]
        self._tiles = sorted({*numbers, *(a * b for a, b in combinations(numbers, 2)), *calls.constants()})
        self._small = self._shrunk(self.usual)
        self._edges: list[Workload] = []
        self._path_ends: list[Workload] = []  # where a kernel, a grid or an attribute gives out
        self._cut_short: set[str] = set()  # the dimensions that host code takes too long to be swept over

    def run(self) -> None:
        calls = self._calls
        self._look_at(self._declared)
        for name in self._steps:
            line = self._along(self._small, name, [*_LEAST, *_LADDER, *_around(self._tiles)])
            self._path_ends += [*self._past_cap(line), *line[-1:]]
            self._along(self.usual, name, [*_LEAST, *_POWERS[::3]])
        timed = list(filter(calls.accepts, calls.timed()))
        self._look_at([*timed, *self._neighbours(timed)])
        self._look_at([*self._switched(), *self._mixed(), *self._neighbours(self._declared)])
        # Kernels are often instantiated for each switch, times some small sizes, times whether sizes are round.
        explored: list[Workload] = []
        while len(explored) < _MOST_EXPLORED and (new := [one for one in self._firsts() if one not in explored]):
            explored += new
            for call in new:
                rounded = [self._all_at(call, size) for size in _ROUND]
                self._look_at([*calls.switched(call), *self._lines(call, _INSTANTIATED), *rounded])

    def huge(self) -> list[Workload]:
        """For smoke runs: one dimension at a time is as large as it gets. With `large`, for other kernels too."""
        calls = self._calls
        others = [call for call in self._firsts() if self.kind(call).kernels != self.kind(self.usual).kernels]
        found = []
        for base in [self.usual, *others[: _MOST_GROWN * calls.op.large]]:
            for name in [name for name in calls.dimensions(base) if name in self._steps.keys() - self._cut_short]:
                for limit in layouts.HUGE if calls.op.large else [_NEAR_LIMIT]:
                    found.append(calls.resized(base, name, calls.grown(base, name, self._steps[name], limit)))
        return [call for number, call in enumerate(found) if call not in found[:number] and self.is_launched(call)]

    def worth_checking(self) -> list[list[Workload]]:
        """In groups, the most promising first."""
        launched = [
            (call, kind_of(smoked)) for call, smoked in self._by_size() if not isinstance(smoked.failure, Declined)
        ]
        past_powers = [power + 1 for power in _POWERS]
        groups = [
            [*self._firsts(), *self._path_ends],
            [*self._switched(), *self._lines(self._small, _LEAST), *self._lines(self.usual, _LEAST)],
            [*{kind: call for call, kind in reversed(launched)}.values(), *self._edges],
            self._lines(self._small, past_powers),
            [*self._neighbours(self._declared), *self._mixed(), *self._lines(self._small, _around(self._tiles))],
            self._lines(self._small, _LADDER),
        ]
        return [sorted(filter(self.is_taken, group), key=self._elements) for group in groups]

    def first_of_each(self, key: Callable[[Kind], object]) -> list[Workload]:
        """The smallest calls, of those that launch."""
        found: dict[object, Workload] = {}
        for call, smoked in self._by_size():
            if not smoked.failure:
                found.setdefault(key(kind_of(smoked)), call)
        return list(found.values())

    def modest(self) -> Workload:
        """The usual call, with no dimension much over a warp."""
        call = self.usual
        for name in self._steps:
            smaller = self.near(call, name, [min(_MODEST, self._calls.size(call, name))])
            call = next(filter(self.is_launched, reversed(smaller)), call)
        return call

    def by_size(self) -> list[Workload]:
        """All the calls that have been recorded."""
        return [call for call, _ in self._by_size()]

    def step(self, name: str) -> int:
        return self._steps.get(name, 1)

    def near(self, call: Workload, name: str, sizes: Iterable[int]) -> list[Workload]:
        """For each size, the accepted calls that are closest on either side. In ascending order."""
        step = self.step(name)
        offset = self._calls.size(self.usual, name) % step if name in self._steps else 0
        below = {size: size - (size - offset) % step for size in sizes}
        exact = [size for size in below if size in self._tiles or size in _LEAST]  # a condition may list its sizes
        chosen = {*exact, *below.values(), *(lower + step for size, lower in below.items() if lower != size)}
        resized = (self._calls.resized(call, name, size) for size in sorted(chosen) if size >= 0)
        return list(filter(self._calls.accepts, resized))

    def smoked(self, call: Workload) -> Smoked:
        """It has no launches if the call is not accepted, or its host code could not be run."""
        self._look_at([call])
        return self._recorded.get(repr(call), (call, Smoked(())))[1]

    def _firsts(self) -> list[Workload]:
        return self.first_of_each(lambda kind: kind.kernels)

    def _look_at(self, calls: Iterable[Workload]) -> None:
        new = list({repr(call): call for call in calls if repr(call) not in self._recorded}.values())
        new = list(filter(self._calls.accepts, new))
        self._recorded |= {repr(call): (call, smoked) for call, smoked in zip(new, self._record(new), strict=False)}

    def is_taken(self, call: Workload) -> bool:
        """Neither op.toml nor a KP_CHECK is known to refuse it."""
        _, smoked = self._recorded.get(repr(call), (call, None))
        return self._calls.accepts(call) and not (smoked and isinstance(smoked.failure, Declined))

    def _step(self, name: str) -> int:
        """From one size to the next that is taken, whether `requires`, `aligned` or a KP_CHECK says so."""
        calls, usual = self._calls, self.usual
        size = calls.size(usual, name)
        others = [calls.size(usual, other) for other in calls.dimensions(usual)]
        for step in sorted({*_STEPS, *calls.constants(), *others} - {0}):
            neighbours = [calls.resized(usual, name, near) for near in (size - step, size + step) if near > 0]
            self._look_at(neighbours)
            if any(map(self.is_taken, neighbours)):
                return step
        return 1

    def _shrunk(self, call: Workload) -> Workload:
        """With room for one dimension to be above another, and below it."""
        for name in self._steps:
            smaller = self.near(call, name, [3, *_POWERS[:8]])
            fitting = (one for one in smaller if self._calls.size(one, name) > 1 and self.is_launched(one))
            call = next(fitting, call)
        return call

    def is_launched(self, call: Workload) -> bool:
        return not self.smoked(call).failure

    def _along(self, base: Workload, name: str, sizes: Sequence[int]) -> list[Workload]:
        """Up to the largest size that is accepted, and then exactly at each change of kind."""
        calls = self._calls
        limit = layouts.HUGE[-1] if calls.op.large else _LIMIT
        near = self.near(
            base, name, [*(size for size in sizes if size < limit), calls.grown(base, name, self._steps[name], limit)]
        )
        wanted = [call for call in near if (calls.largest_tensor(call) or 0) <= limit]
        self._look_at(wanted)
        line = [call for call in wanted if repr(call) in self._recorded]
        if line != wanted:
            self._cut_short.add(name)
        # A kind may come and go with every other size, so each change is followed only the first time.
        followed: set[tuple[Kind, Kind]] = set()
        for low, high in pairwise(line):
            change = self.kind(low), self.kind(high)
            if change[0] != change[1] and change not in followed:
                followed.add(change)
                self._edges += self._edges_between(low, high, name)
        return line

    def _past_cap(self, line: Sequence[Workload]) -> list[Workload]:
        """Where a grid has grown and then stops, each block must begin to take more than one turn."""
        grids = {repr(call): [one.blocks for one in self._recorded[repr(call)][1].launched[:1]] for call in line}
        launched = [call for call in line if grids[repr(call)]]
        capped = [call for call in launched if grids[repr(call)] == grids[repr(launched[-1])]]
        return capped[1:3] if _FEWEST_AT_CAP <= len(capped) < len(launched) else []

    def _edges_between(self, low: Workload, high: Workload, name: str) -> Iterator[Workload]:
        """A narrow range of a third kind may lie there, such as where static and dynamic shared memory add up."""
        for _ in range(_MOST_EDGES):
            last, low = self._edge(low, high, name)
            yield from (last, low)
            if _path(self.smoked(last)) != _path(self.smoked(low)) and self._calls.size(last, name) <= _LONGEST_PATH:
                self._path_ends += [last, low]
            if self.kind(low) == self.kind(high):
                return

    def _edge(self, low: Workload, high: Workload, name: str) -> tuple[Workload, Workload]:
        """The last call of one kind, and the first of another."""
        calls, step = self._calls, self._steps[name]
        is_first_try = True
        while (steps := (calls.size(high, name) - calls.size(low, name)) // step) > 1:
            # Most edges are at a power of two, and so right at `high`.
            middle = calls.resized(
                low, name, calls.size(low, name) + step * (steps - 1 if is_first_try else steps // 2)
            )
            is_first_try = False
            self._look_at([middle])
            if repr(middle) not in self._recorded:
                break
            low, high = (middle, high) if self.kind(middle) == self.kind(low) else (low, middle)
        return low, high

    def _lines(self, base: Workload, sizes: Sequence[int]) -> list[Workload]:
        return [
            call
            for name in self._steps
            for call in self.near(base, name, [one for one in sizes if one <= _MOST_CHECKED])
        ]

    def _neighbours(self, calls: Iterable[Workload]) -> Iterator[Workload]:
        for call in calls:
            for name in self._calls.dimensions(call):
                size = self._calls.size(call, name)
                yield from self.near(call, name, [size - 1, size + 1])

    def _switched(self) -> list[Workload]:
        return [*self._calls.switched(self.usual), *self._calls.switched(self._small)]

    def _mixed(self) -> Iterator[Workload]:
        rng = random.Random(0)
        switched = list(filter(self._calls.accepts, self._calls.switched(self._small))) or [self._small]
        yield from (self._all_at(self._small, size) for size in _ROUND)
        for _ in range(_MIXED):
            call = rng.choice(switched)
            for name in self._steps:
                most = max(_ROUND[1] + 1, self._calls.size(self.usual, name))
                size = rng.choice([*_LEAST[:-1], *(size for size in _LADDER if size <= most)])
                call = next(iter(self.near(call, name, [size])), call)
            yield call

    def _all_at(self, call: Workload, size: int) -> Workload:
        for name in self._steps:
            call = next(iter(self.near(call, name, [size])), call)
        return call

    def kind(self, call: Workload) -> Kind:
        return kind_of(self.smoked(call))

    def _by_size(self) -> list[tuple[Workload, Smoked]]:
        return sorted(self._recorded.values(), key=lambda pair: self._elements(pair[0]))

    def _elements(self, call: Workload) -> tuple[bool, int, int]:
        """An empty dimension tells least, so it comes last."""
        if id(call) not in self._ranks:
            sizes = [self._calls.size(call, name) for name in self._calls.dimensions(call)]
            # Holding the call keeps its id from being used again.
            self._ranks[id(call)] = call, (0 in sizes, self._calls.largest_tensor(call) or 0, sum(sizes))
        return self._ranks[id(call)][1]

    def _worth(self, call: Workload) -> tuple[int, int, int]:
        """The check to vary has the fewest dimensions of 1 or 0, and the fewest absent arguments."""
        sizes = [self._calls.size(call, name) for name in self._calls.dimensions(call)]
        return sum(size > 1 for size in sizes), -len(call.absent), -layouts.elements(self._calls.op, call)
