"""Tuning one variant on one device, and picking its winners from noisy times."""

import random
import threading
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from pipeline.device.outcome import Outcome, Timing
from pipeline.model import space
from pipeline.model.op import Candidate, Variant
from pipeline.model.sizes import cdiv
from pipeline.model.winner import Winner
from pipeline.system import jobs
from pipeline.tune.search import Search
from pipeline.verify.evaluator import Evaluator

_FINALISTS = 4  # for each workload
_NARROWEST_TIE = 0.005  # a gap below this is a tie, however quiet the timings are
_WIDEST_TIE = 0.05  # keeps one wild sample from making a slow candidate look tied
_STANDARD_ERRORS = 2

_LARGEST_SPACE = 50_000  # the model looks at every candidate each time, so a larger space is sampled
_ROUNDS_OF_LEARNING = 6  # batches for each job, so that the model hears of some before it chooses the rest
_FEWEST_PER_THREAD = 4  # candidates; with fewer, most would be chosen before any was measured


class _Entrant(NamedTuple):
    outcome: Outcome
    timing: Timing  # on one workload


def finalists(passed: Sequence[Outcome], defaults: int = 1) -> list[Candidate]:
    """The defaults and each workload's leaders, to be timed again: the least of many noisy times is partly luck."""
    chosen = {outcome.candidate for outcome in passed[:defaults]}
    for workload in range(len(passed[0].timings)):
        ranked = sorted(_timed(passed, workload), key=lambda entrant: entrant.timing.ms)
        chosen.update(entrant.outcome.candidate for entrant in ranked[:_FINALISTS])
    return [outcome.candidate for outcome in passed if outcome.candidate in chosen]


def fastest(passed: Sequence[Outcome], workload: int) -> Outcome:
    """The first that ties with the best time for the workload with this index."""
    entrants = _timed(passed, workload)
    best = min((entrant.timing for entrant in entrants), key=lambda timing: timing.ms)
    return next(entrant.outcome for entrant in entrants if ties(entrant.timing, best))


def ties(one: Timing, other: Timing) -> bool:
    noise = _STANDARD_ERRORS * (one.noise + other.noise)
    margin = max(_NARROWEST_TIE, min(noise, _WIDEST_TIE))
    return max(one.ms, other.ms) <= min(one.ms, other.ms) * (1 + margin)


def _timed(passed: Sequence[Outcome], workload: int) -> list[_Entrant]:
    return [_Entrant(outcome, timing) for outcome in passed if (timing := outcome.timings[workload])]


class Tuner:
    def __init__(self, evaluator: Evaluator, variant: Variant) -> None:
        self.device = evaluator.device
        self.variant = variant
        self._ranked = evaluator.defaults(variant)
        self.defaults = space.candidates_of(self._ranked)
        self.workloads = evaluator.timed_workloads(variant)
        self.outcomes: dict[Candidate, Outcome] = {}
        self.lacked_memory = False  # for some candidate, which may therefore have lost unfairly
        self._evaluator = evaluator
        self._result_cache = evaluator.result_cache
        self._op = evaluator.op
        self._tuning = self._op.tuning
        self._target = evaluator.target
        self._lock = threading.Lock()

    def resume(self) -> None:
        """Takes up what earlier runs measured, even one that was killed."""
        for candidate in self._result_cache.tried(self.variant):
            if not (space.contains(self._op, candidate, self._target.sm) and self._is_worth_trying(candidate)):
                continue
            outcome = self._evaluator.recall(candidate)
            # The default is first. If an edit has left its code as it was, it has probably left the others' too.
            if not outcome and (candidate in self.defaults or self.defaults[0] in self.outcomes):
                self._evaluator.rebuild(candidate)
                outcome = self._evaluator.recall(candidate)
            if outcome and self._is_acceptable(outcome):
                self.outcomes[candidate] = outcome
                self._evaluator.count(outcome)

    def run(self) -> list[Winner]:
        """On a GPU. It gives a winner for each workload."""
        self.resume()
        # Compiling needs no GPU, so it goes on while other variants have theirs.
        self._evaluator.build_ahead([*self.defaults, *self.sure_to_try()], jobs.current().width)
        with self._evaluator.reserved(self.variant):
            self._try_defaults()
            if not self.workloads:
                return []
            self._search_while_building()
            return self._winners([self.outcomes[one] for one in self._order if one in self.outcomes])

    def start(self) -> None:
        """On the emulator. The defaults go alone: if one fails, nothing else is worth building."""
        # Which candidates a model picks must not depend on what the cache holds. It replays its choices instead.
        if len(self._order) <= self._tuning.budget:
            self.resume()
        self._try_defaults()

    def sure_to_try(self) -> list[Candidate]:
        """What is left of a space that will be searched whole."""
        if not self.workloads or len(self._order) > self._tuning.budget:
            return []
        return [candidate for candidate in self._order if candidate not in self.outcomes]

    def finish(self) -> None:
        """On the emulator. A round ends before the next is chosen, so that every machine tries the same ones."""
        search = self._search()
        budget = self._tuning.budget
        size = budget if len(self._order) <= budget else cdiv(budget, _ROUNDS_OF_LEARNING)
        while self.workloads and (chosen := self._ask(search, size)):
            self._evaluator.build_ahead(chosen, jobs.current().width)
            for outcome in jobs.parallel(self._evaluate, chosen):
                self.outcomes[outcome.candidate] = self.outcomes.pop(outcome.candidate)  # as chosen, not as finished
                self._tell(search, outcome)

    def unchecked(self) -> list[Candidate]:
        """Those that are not tried, since no check has sizes that they allow."""
        if not self._tuning.size_restrictions:
            return []
        return [one for one in self._sampled if not space.can_be_checked(self._op, one, self._target.sm)]

    @cached_property
    def _sampled(self) -> list[Candidate]:
        allowed = space.allowed(self._op, self.variant, self._target.sm)
        return _sample(Candidate(self.variant, params) for params in allowed)

    @cached_property
    def _order(self) -> list[Candidate]:
        """It has those that have been resumed by now."""
        return list(dict.fromkeys([*self.defaults, *filter(self._is_worth_trying, self._sampled), *self.outcomes]))

    def _is_worth_trying(self, candidate: Candidate) -> bool:
        if not self._tuning.size_restrictions or candidate in self.defaults:
            return True
        rule = space.size_rule(self._op, candidate, self._target.sm)
        can_win = any(rule.allows(self._op.values(workload)) for workload in self.workloads)
        return can_win and space.can_be_checked(self._op, candidate, self._target.sm)

    def _try_defaults(self) -> None:
        for outcome in self._evaluator.evaluate([default for default in self.defaults if default not in self.outcomes]):
            self._record(outcome)

    def _evaluate(self, candidate: Candidate) -> Outcome:
        (outcome,) = self._evaluator.evaluate([candidate])
        with self._lock:
            self._record(outcome)
        return outcome

    def _search_while_building(self) -> None:
        search = self._search()
        count, budget, width = len(self._order), self._tuning.budget, jobs.current().width
        # A space that fits the budget has been built already.
        size = count if count <= budget else batch_size(budget, self._evaluator.largest_batch, width)

        def work(_thread: int) -> None:
            while batch := self._ask(search, size):
                for outcome in self._evaluator.evaluate(batch):
                    with self._lock:
                        self._record(outcome)
                        self._tell(search, outcome)

        # With one more thread for the GPU, builds run ahead of the timing.
        threads = min(width, budget // _FEWEST_PER_THREAD + 1) + 1
        jobs.parallel(work, range(threads), threads)

    def _search(self) -> Search:
        """It knows the outcomes so far."""
        search = Search([candidate.params for candidate in self._order], self._tuning.budget)
        for candidate, outcome in self.outcomes.items():
            search.take(self._indices[candidate])
            self._tell(search, outcome)
        return search

    @cached_property
    def _indices(self) -> dict[Candidate, int]:
        return {candidate: index for index, candidate in enumerate(self._order)}

    def _ask(self, search: Search, count: int) -> list[Candidate]:
        with self._lock:
            asked = [search.ask() for _ in range(min(count, len(self._order)))]
        return [self._order[index] for index in asked if index is not None]

    def _tell(self, search: Search, outcome: Outcome) -> None:
        costs = [outcome.ms(index) for index in range(len(self.workloads))] if outcome.passed else None
        search.tell(self._indices[outcome.candidate], costs)

    def _record(self, outcome: Outcome) -> None:
        self.outcomes[outcome.candidate] = outcome
        self.lacked_memory |= outcome.lacked_memory
        self._evaluator.count(outcome)
        self._require_acceptable(outcome)
        self._result_cache.set_tried(self.variant, self.outcomes)

    def _is_acceptable(self, outcome: Outcome) -> bool:
        if outcome.candidate in self.defaults:
            return outcome.passed
        return outcome.status in ("ok", "compile", "refused") or self._tuning.tolerates(outcome.status)

    def _require_acceptable(self, outcome: Outcome) -> None:
        if not self._is_acceptable(outcome):
            raise self._evaluator.error(outcome, "default" if outcome.candidate in self.defaults else "candidate")

    def _winners(self, outcomes: Sequence[Outcome]) -> list[Winner]:
        """`outcomes` starts with the defaults'."""
        passed = [outcome for outcome in outcomes if outcome.passed]
        if len(passed) > 1:
            passed = self._timed_again(finalists(passed, len(self.defaults)))
        winners = []
        for index, workload in enumerate(self.workloads):
            serving = space.default_serving(self._op, self._ranked, workload)
            default = next(outcome for outcome in passed if outcome.candidate == serving)
            best = fastest([default, *passed], index)
            times = best.ms(index), default.ms(index)
            winners.append(Winner(self.device.name, best.candidate, workload, self.device.sm, *times))
        return winners

    def _timed_again(self, finalists: Sequence[Candidate]) -> list[Outcome]:
        outcomes = {outcome.candidate: outcome for outcome in self._evaluator.evaluate(finalists, final=True)}
        for outcome in outcomes.values():
            self.lacked_memory |= outcome.lacked_memory
            self._require_acceptable(outcome)
        return [outcomes[finalist] for finalist in finalists if outcomes[finalist].passed]


def batch_size(budget: int, largest: int, threads: int) -> int:
    """A batch shares a unity build, and the model gets to learn between a thread's batches."""
    return max(1, min(budget // (_ROUNDS_OF_LEARNING * threads), largest))


class _Seen(NamedTuple):
    position: int
    candidate: Candidate


def _sample(candidates: Iterable[Candidate]) -> list[Candidate]:
    """A uniform sample in the original order, without ever holding the whole space."""
    rng = random.Random(0)
    kept: list[_Seen] = []
    for position, candidate in enumerate(candidates):
        if position < _LARGEST_SPACE:
            kept.append(_Seen(position, candidate))
            continue
        slot = rng.randrange(position + 1)
        if slot < _LARGEST_SPACE:
            kept[slot] = _Seen(position, candidate)
    return [seen.candidate for seen in sorted(kept, key=lambda seen: seen.position)]
