"""The candidates that an op's restrictions allow, and the defaults among them."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from types import CodeType
from typing import NamedTuple

from msgspec import Struct

from pipeline.errors import PipelineError, located
from pipeline.model import expressions, size_rules
from pipeline.model.archs import Target
from pipeline.model.op import Candidate, Choice, DefaultEntry, Op, Params, Variant, Workload, label
from pipeline.model.size_rules import ANY_SIZE, SizeRule


def allowed(op: Op, variant: Variant, sm: int, fixed: Mapping[str, object] = {}) -> Iterator[Params]:
    """At some size. In the order of op.toml, with the last param varying fastest. `fixed` ones take that value only."""
    combinations = _Walk(op, variant, sm, fixed).combinations()
    if not op.tuning.size_restrictions:
        return combinations
    return (params for params in combinations if _rule_if_any(op, Candidate(variant, params), sm) is not None)


def contains(op: Op, candidate: Candidate, sm: int) -> bool:
    if candidate.params.keys() != op.tuning.params.keys():
        return False
    return next(allowed(op, candidate.variant, sm, candidate.params), None) is not None


def size_rule(op: Op, candidate: Candidate, sm: int) -> SizeRule:
    """Of one that is allowed."""
    rule = _rule_if_any(op, candidate, sm)
    assert rule is not None
    return rule


def can_be_checked(op: Op, candidate: Candidate, sm: int) -> bool:
    """Whether the restrictions leave it a check. Without one it must never ship."""
    rule = size_rule(op, candidate, sm)
    if rule == ANY_SIZE:
        return True
    return bool(op.calling(op.checks, candidate.variant, rule))


def settled(op: Op, key: str, text: str, candidate: Candidate, sm: int) -> SizeRule | None:
    """What an expression under `key` in op.toml asks of this candidate's calls. None if it holds for none."""
    choices = candidate.variant | candidate.params | {"sm": sm}
    named = tuple((name, choices[name]) for name in sorted(_restriction(text).names & choices.keys()))
    try:
        return _settled(text, op.tuning.size_names, named)
    except Exception as error:
        raise PipelineError(f"{op.file}: {key}: '{text}' fails for {candidate}: {error}") from None


@cache
def _settled(text: str, size_names: tuple[str, ...], named: tuple[tuple[str, object], ...]) -> SizeRule | None:
    """Most candidates agree in the few params that one expression names."""
    return size_rules._settled(text, size_names, {"__builtins__": expressions.FUNCTIONS, **dict(named)})


def _rule_if_any(op: Op, candidate: Candidate, sm: int) -> SizeRule | None:
    rule = ANY_SIZE
    for text in op.tuning.size_restrictions:
        own = settled(op, "tune.restrictions", text, candidate, sm)
        if own is None:
            return None
        rule &= own
    return rule


class _Restriction(Struct, frozen=True):
    text: str
    code: CodeType
    names: frozenset[str]


@cache
def _restriction(text: str) -> _Restriction:
    return _Restriction(text, compile(text, "<restriction>", "eval"), expressions.names_in(text))


class _Walk:
    """Binds one param after another, and turns back as soon as a restriction is false.

    Each restriction is checked once the last param that it names is bound, which can be before the restriction that
    guards it, as `B != 0 and C` guards `A % B == 0`. So an exception counts only when it is still standing at a whole
    combination, which no restriction has ruled out.
    """

    def __init__(self, op: Op, variant: Variant, sm: int, fixed: Mapping[str, object]) -> None:
        self._op = op
        self._variant = variant
        self._names = list(op.tuning.params)
        self._values = dict(op.tuning.params)
        for name in fixed.keys() & self._values.keys():
            self._values[name] = tuple(value for value in self._values[name] if value == fixed[name])
        self._scope: dict[str, object] = {"__builtins__": expressions.FUNCTIONS, "sm": sm, **variant}
        self._chosen: Params = {}
        # The restrictions to check when 0, 1, 2... params are bound.
        self._due: list[list[_Restriction]] = [[] for _ in range(len(self._names) + 1)]
        for restriction in map(_restriction, op.tuning.restrictions):
            self._due[self._params_needed(restriction)].append(restriction)

    def combinations(self, bound: int = 0, raised: Mapping[str, Exception] = {}) -> Iterator[Params]:
        """Those that start with the `bound` params chosen so far. `raised` has their exceptions, by restriction."""
        for restriction in self._due[bound]:
            try:
                if not eval(restriction.code, self._scope):
                    return
            except Exception as error:
                raised = {**raised, restriction.text: error}
        if bound == len(self._names):
            if raised:
                raise self._failure(raised)
            yield dict(self._chosen)
            return
        name = self._names[bound]
        for value in self._values[name]:
            self._chosen[name] = value
            self._scope[name] = value
            yield from self.combinations(bound + 1, raised)

    def _params_needed(self, restriction: _Restriction) -> int:
        counts = [count for count, name in enumerate(self._names, start=1) if name in restriction.names]
        return max(counts, default=0)

    def _failure(self, raised: Mapping[str, Exception]) -> PipelineError:
        first = min(raised, key=self._op.tuning.restrictions.index)
        combination = label(self._variant | self._chosen)
        return PipelineError(f"{self._op.file}: tune.restrictions: '{first}' fails for {combination}: {raised[first]}")


class Default(NamedTuple):
    candidate: Candidate
    rule: SizeRule  # its restrictions, and its `when`


class _Chosen(NamedTuple):
    params: Params
    rule: SizeRule


class Defaults:
    """Of one op. Variants and targets that differ only in what no restriction or `when` names share one search."""

    def __init__(self, op: Op) -> None:
        tuning = op.tuning
        whens = [entry.when for entry in tuning.defaults if entry.when]
        texts = [*tuning.restrictions, *tuning.size_restrictions, *whens]
        self._op = op
        self._named = {name for text in texts for name in expressions.names_in(text)}
        self._searched: dict[tuple[Choice, ...], list[_Chosen]] = {}

    def of(self, variant: Variant, sm: int) -> list[Default]:
        """A call goes to the first whose rule allows it."""
        given = variant | {"sm": sm}
        visible = tuple(value for name, value in given.items() if name in self._named)
        if visible not in self._searched:
            self._searched[visible] = list(self._search(variant, sm))
        if not self._searched[visible]:
            raise self._none_allowed(label(given))
        return [Default(Candidate(variant, chosen.params), chosen.rule) for chosen in self._searched[visible]]

    def with_targets(self) -> dict[Candidate, tuple[Target, ...]]:
        """Every one, with the targets whose default it is."""
        found: dict[Candidate, tuple[Target, ...]] = {}
        for variant in self._op.variants:
            for target in self._op.targets:
                for candidate in candidates_of(self.of(variant, target.sm)):
                    found[candidate] = (*found.get(candidate, ()), target)
        return found

    def _search(self, variant: Variant, sm: int) -> Iterator[_Chosen]:
        """For each entry, the first candidate allowed that agrees with it, as far as one that takes any size."""
        op = self._op
        for entry in op.tuning.defaults or (DefaultEntry({}),):
            params = next(allowed(op, variant, sm, entry.params), None)
            if params is None:
                continue
            candidate = Candidate(variant, params)
            wanted = settled(op, "tune.default", entry.when, candidate, sm) if entry.when else ANY_SIZE
            if wanted is None:
                continue
            rule = wanted & size_rule(op, candidate, sm)
            yield _Chosen(params, rule)
            if rule == ANY_SIZE:
                return

    def _none_allowed(self, place: str) -> PipelineError:
        if self._op.tuning.defaults:
            return PipelineError(f"{self._op.file}: tune.default: the restrictions allow no default for {place}")
        return PipelineError(f"{self._op.file}: tune.restrictions: the restrictions allow nothing for {place}")


def candidates_of(defaults: Sequence[Default]) -> list[Candidate]:
    """Two entries may lead to the same."""
    return list(dict.fromkeys(default.candidate for default in defaults))


def default_serving(op: Op, defaults: Sequence[Default], workload: Workload) -> Candidate:
    """The one that the library would give this call to."""
    values = op.values(workload)
    for default in defaults:
        if default.rule.allows(values):
            return default.candidate
    needs = " or ".join(f"'{default.rule}'" for default in defaults)
    raise PipelineError(
        f"no default serves {workload}, so the library would refuse it: it needs {needs}. Add one to tune.default"
    )


def validate_defaults(op: Op) -> None:
    """Every workload needs a default, and every default a check."""
    defaults = Defaults(op)
    for variant in op.variants:
        for target in op.targets:
            ranked = defaults.of(variant, target.sm)
            with located(op.file):
                _require_served(op, variant, ranked)
                for candidate in candidates_of(ranked):
                    _require_checked(op, candidate, target.sm)


def _require_served(op: Op, variant: Variant, defaults: Sequence[Default]) -> None:
    for key, workloads in (("checks", op.checks), ("tune.workloads", op.tuning.workloads)):
        for number, given in enumerate(workloads):
            for workload in op.fitting((given,), variant):
                if not op.writes_nothing(workload):
                    with located(f"{key}[{number}]"):
                        default_serving(op, defaults, workload)


def _require_checked(op: Op, candidate: Candidate, sm: int) -> None:
    if not can_be_checked(op, candidate, sm):
        rule = size_rule(op, candidate, sm)
        raise PipelineError(f"checks: none has '{rule}', so the default {candidate} can't be verified. Add one")
