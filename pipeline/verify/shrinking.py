"""From a call that fails to a small one that does, and to a condition that would rule it out."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, permutations

from pipeline.model.argument import Kind
from pipeline.model.op import Workload
from pipeline.model.size_rules import Requirement, parse_requirement
from pipeline.verify.calls import Calls
from pipeline.verify.sweep import Sweep

CURES = "Callers can bring this. Handle it, refuse it with KP_CHECK"

_SMALL = (1, 2, 3, *(1 << exponent for exponent in range(2, 34)))
_DIVISORS = [1 << exponent for exponent in range(1, 13)]
_MOST_GUESSES = 24
_PROBES = 5  # of a guess, along each dimension
_MOST_LISTED = 3


class Shrinker:
    def __init__(
        self, calls: Calls, sweep: Sweep, fails: Callable[[Workload], bool], passed: Sequence[Workload]
    ) -> None:
        """Whatever is suggested still allows the calls that have `passed`."""
        self._calls = calls
        self._sweep = sweep
        self._try = fails
        self._passed = passed
        self._tried: dict[str, tuple[Workload, bool]] = {}

    def shrunk(self, call: Workload) -> Workload:
        self._tried[repr(call)] = call, True
        for name in self._calls.dimensions(call):
            call = self._least(call, name)
        return call

    def cure(self, call: Workload) -> str:
        condition = self._condition(call)
        return (
            f'{CURES}, or rule it out in op.toml: requires = ["{condition}"]' if condition else f"{CURES} or `requires`"
        )

    def _condition(self, call: Workload) -> str | None:
        """For `requires`. Each guess is tried on the calls nearest to `call` that it would still let in."""
        for _ in range(_MOST_GUESSES):
            guesses = filter(self._separates, map(parse_requirement, self._guesses(call)))
            guess = min(guesses, key=self._lost, default=None)
            if not guess:
                return None
            if not any(map(self._fails, self._probes(call, guess))):
                return guess.text
        return None

    def _fails(self, call: Workload) -> bool:
        if repr(call) not in self._tried:
            self._tried[repr(call)] = call, self._calls.accepts(call) and self._try(call)
        return self._tried[repr(call)][1]

    def _is_taken(self, call: Workload) -> bool:
        self._sweep.smoked(call)
        return self._sweep.is_taken(call)

    def _least(self, call: Workload, name: str) -> Workload:
        calls = self._calls
        size = calls.size(call, name)
        ladder = [one for one in self._sweep.near(call, name, _SMALL) if 0 < calls.size(one, name) < size]
        passing = 0
        for smaller in ladder:
            if self._fails(smaller):
                size = calls.size(smaller, name)
                break
            passing = calls.size(smaller, name)
        step = self._sweep.step(name)
        between = range(size, passing, -step)[::-1] or [size]
        first = bisect_left(between, True, key=lambda one: self._fails(calls.resized(call, name, one)))
        return calls.resized(call, name, between[first])

    def _guesses(self, call: Workload) -> Iterator[str]:
        """The likeliest first."""
        calls, op = self._calls, self._calls.op
        names = [name for name in calls.dimensions(call) if name in call.values and name.isidentifier() and name != "_"]
        failed = [one for one, fails in self._tried.values() if fails]
        sizes = {name: sorted({calls.size(one, name) for one in failed}) for name in names}
        yield from (f"{name} > 0" for name in names)
        for name, value in call.values.items():
            if op.parameter_kind(name) == Kind.BOOL and name not in op.axes and isinstance(value, bool):
                yield f"not {name}" if value else name
        yield from (f"{name} <= {sizes[name][0] - self._sweep.step(name)}" for name in names)
        yield from (f"{low} <= {high}" for low, high in permutations(names, 2))
        yield from (f"{name} % {divisor} == 0" for divisor in _DIVISORS for name in names)
        yield from (f"{name} > {sizes[name][-1]}" for name in names)
        for name, listed in sizes.items():
            if len(listed) <= _MOST_LISTED:
                yield f"{name} not in {listed}"
        yield from (f"{name} & ({name} - 1) == 0" for name in names)

    def _separates(self, guess: Requirement) -> bool:
        values = self._calls.op.values
        failed = [call for call, fails in self._tried.values() if fails]
        keeps = not any(guess.is_broken(values(call)) for call in self._passed)
        return keeps and all(guess.is_broken(values(call)) for call in failed)

    def _lost(self, guess: Requirement) -> int:
        """How many right calls it is known to rule out."""
        right = [call for call, fails in self._tried.values() if not fails and self._is_taken(call)]
        return sum(guess.is_broken(self._calls.op.values(call)) for call in right)

    def _probes(self, call: Workload, guess: Requirement) -> Iterator[Workload]:
        calls = self._calls
        for name in calls.dimensions(call):
            size, step = calls.size(call, name), self._sweep.step(name)
            steps = [size + sign * step * count for count in (1, 2) for sign in (-1, 1)]
            multiples = [one for power in (1, *_DIVISORS) for one in (power, power + step, 3 * power)]
            resized = [calls.resized(call, name, one) for one in dict.fromkeys([*steps, *sorted(multiples)]) if one > 0]
            allowed = [one for one in resized if not guess.is_broken(calls.op.values(one))]
            yield from islice(filter(self._is_taken, allowed), _PROBES)
