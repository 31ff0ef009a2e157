"""Running what ships as every GPU that would load it.

The emulator tells which other GPUs a run would have gone the same on, and those are spared theirs.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from msgspec import Struct

from pipeline.compile.objects import Shipped
from pipeline.device.outcome import Outcome
from pipeline.errors import CannotEmulate
from pipeline.model import archs
from pipeline.model.archs import Target
from pipeline.model.findings import Finding, Found
from pipeline.model.gpus import GPUS, Model
from pipeline.model.op import Candidate, Op
from pipeline.system import jobs
from pipeline.verify.evaluator import Evaluator

_OLDEST_LISTED = 75  # unless an op has code for an older one, which CUDA 13 can't build

_GAPS = {
    Found.REFUSED_GPU: (
        "every such call fails on",
        "Ask the GPU for its limits in host code, or add it to `archs` and restrict the params by `sm`",
    ),
    Found.UNCHECKED_GPU: ("it could not be verified as", "Only such a GPU can check this"),
}


class Place(NamedTuple):
    target: Target
    gpu: Model


class Served(Struct, frozen=True):
    """What a real GPU gets of an op."""

    gpu: Model
    code: str  # empty if there is none
    verified: str
    winners: tuple[str, ...] = ()  # the GPUs that they were timed on


def places(op: Op, shipped: Sequence[Shipped]) -> list[Place]:
    """Each target as its own architecture, then each other capability that takes one, and then each real GPU."""
    # Machine code and PTX for one architecture come from the same PTX, so the first stands for both.
    distinct = {target.dotted: target for target in sorted(op.targets, key=lambda one: (one.sm, not one.ptx))}
    found = [Place(target, Model(target.sm)) for target in distinct.values()]
    capabilities = {gpu.sm for gpu in GPUS} | {one.won_on.sm for one in shipped if one.won_on}
    for gpu in [*map(Model, sorted(capabilities)), *GPUS]:
        if target := archs.serving(op.targets, gpu.sm):
            found.append(Place(target, gpu))
    return list(dict.fromkeys(found))


def taken(shipped: Sequence[Shipped], place: Place) -> list[Shipped]:
    """The target's defaults, and the winners of the GPU's capability."""
    own = [one for one in shipped if one.target == place.target]
    return [one for one in own if not one.won_on or one.won_on.sm == place.gpu.sm]


class Runs:
    """Of one op on the emulator."""

    def __init__(self, op: Op, shipped: Sequence[Shipped]) -> None:
        self._op = op
        self._shipped = shipped
        self._passed: defaultdict[str, list[tuple[Model, Outcome]]] = defaultdict(list)  # by `Evaluator.behaviour`
        self._gaps: dict[Place, Finding] = {}

    def run(self, evaluator: Evaluator) -> list[Outcome]:
        """The outcomes that are new. It raises for an error, and notes a gap."""
        place = Place(evaluator.target, evaluator.gpu)
        entries = taken(self._shipped, place)
        # On the GPU that a candidate was built or timed for, a refusal is no mere gap.
        meant = {one.candidate for one in entries if place.gpu == Model((one.won_on or one.target).sm)}
        behaviours = {one.candidate: evaluator.behaviour(one.candidate) for one in entries}
        new = [candidate for candidate, behaviour in behaviours.items() if not self._repeats(behaviour, place.gpu)]
        try:
            outcomes = jobs.parallel(partial(_outcome, evaluator, meant), new)
        except CannotEmulate as error:
            if evaluator.is_own_gpu:
                raise
            self._gaps[place] = Finding(Found.UNCHECKED_GPU, f"the emulator can't run {error.what}")
            return []
        for outcome in outcomes:
            if outcome.passed:
                self._passed[behaviours[outcome.candidate]].append((place.gpu, outcome))
            else:
                cause = outcome.cause.partition("\n")[0].rpartition(" [")[0]
                self._gaps.setdefault(place, Finding(Found.REFUSED_GPU, f"{outcome.candidate}, {cause}"))
        return [outcome for outcome in outcomes if outcome.passed]

    def _repeats(self, behaviour: str, gpu: Model) -> bool:
        """A real GPU's run is brief, and so stands only for another's."""
        earlier = (outcome for ran_as, outcome in self._passed[behaviour] if gpu.name or not ran_as.name)
        return any(gpu in outcome.alike for outcome in earlier)

    def _gap(self, place: Place) -> Finding | None:
        return self._gaps.get(Place(place.target, Model(place.gpu.sm))) or self._gaps.get(place)

    def gaps(self) -> Iterator[Finding]:
        """One of each kind, with the first cause."""
        for kind, (consequence, cure) in _GAPS.items():
            found = [place for place, gap in self._gaps.items() if gap.kind == kind]
            whole = {place.gpu for place in found if not place.gpu.name}
            names = [str(place.gpu) for place in found if not place.gpu.name or Model(place.gpu.sm) not in whole]
            if found:
                start = f"{self._op.name}: {consequence} {', '.join(dict.fromkeys(names))}"
                yield Finding(kind, f"{start}\n  For {found[0].target}, {self._gaps[found[0]].message}\n  {cure}")

    def served(self, unverified: dict[Target, str]) -> Iterator[Served]:
        """`unverified` has the reason for each target that the emulator did not run."""
        oldest = min(_OLDEST_LISTED, *(target.sm for target in self._op.targets))
        for gpu in (gpu for gpu in GPUS if gpu.sm >= oldest):
            target = archs.serving(self._op.targets, gpu.sm)
            if not target:
                yield Served(gpu, "", "")
                continue
            place = Place(target, gpu)
            gap = self._gap(place)
            why_not = unverified.get(target) or (gap and gap.kind)
            winners = dict.fromkeys(one.won_on.name for one in taken(self._shipped, place) if one.won_on)
            yield Served(gpu, str(target), f"no: {why_not}" if why_not else "yes", tuple(winners))


def _outcome(evaluator: Evaluator, meant: set[Candidate], candidate: Candidate) -> Outcome:
    (outcome,) = evaluator.evaluate([candidate])
    if outcome.passed or (outcome.is_loud and candidate not in meant):
        return outcome
    raise evaluator.shipping_error(outcome)
