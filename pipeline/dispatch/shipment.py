"""Which candidates the real library calls: every default, and the winners in the tuning files."""

from collections import defaultdict
from collections.abc import Iterator

from pipeline.codegen import kernel
from pipeline.compile.candidates import Candidates, Wanted
from pipeline.model import archs, space
from pipeline.model.archs import Target
from pipeline.model.op import Candidate, label
from pipeline.model.winner import DispatchEntry
from pipeline.tune import tuning_file
from pipeline.tune.fingerprints import Fingerprints
from pipeline.tune.tuning_file import Tuned, TuningFile

# Added to a winner's entry point, since a candidate may be the default for one target and a winner for another.
WINNER_SUFFIX = "_tuned"


class Shipment:
    def __init__(self, candidates: Candidates, notes_stale: bool = True) -> None:
        """To tell which winners are stale takes the objects of the plain sources."""
        self.entries: list[DispatchEntry] = []
        self.notes: list[str] = []  # of what is not shipped, or may no longer be the fastest
        self._notes_stale = notes_stale
        self._op = op = candidates.op
        self._defaults = candidates.defaults
        self._fingerprints = Fingerprints(candidates)
        for variant in op.variants:
            for target in op.targets:
                for candidate, rule in candidates.defaults_of(variant, target):
                    self.entries.append(DispatchEntry(candidate, target, kernel.entry(op, candidate), rule=rule))
        for path in tuning_file.paths(op):
            self._add_file(tuning_file.read(path))
        self.notes += self._untuned()
        self.inputs = self._fingerprints.inputs  # that decide whether a winner is stale

    def unbuilt(self) -> Wanted:
        """The winners that `compile` has not built, each with just the targets that it won."""
        return self._with_own_code(WINNER_SUFFIX)

    def defaults(self) -> Wanted:
        """Those that have code of their own in the library."""
        return self._with_own_code(suffix="")

    def _with_own_code(self, suffix: str) -> Wanted:
        wanted: defaultdict[Candidate, set[Target]] = defaultdict(set)
        for entry in self.entries:
            if entry.symbol == kernel.entry(self._op, entry.candidate) + suffix:
                wanted[entry.candidate].add(entry.target)
        return {candidate: tuple(sorted(targets)) for candidate, targets in wanted.items()}

    def _add_file(self, file: TuningFile) -> None:
        target = archs.serving(self._op.targets, file.sm)
        if not target:
            self.notes.append(f"unused: {file.path}, since {self._op.name} is not built for sm_{file.sm}")
            return
        for tuned in file.matching(self._op.variants):
            now = self._notes_stale and self._fingerprints.provenance(tuned.variant, file.sm, tuned.winners)
            if now and (changed := tuned.provenance.changes(now)):
                causes = " and ".join(changed)
                self.notes.append(f"stale: {file.path} is shipped, but {causes} changed since it was measured")
            self._add_winners(file, tuned, target)

    def _add_winners(self, file: TuningFile, tuned: Tuned, target: Target) -> None:
        op = self._op
        for winner in tuned.winners:
            recorded = Candidate(tuned.variant, winner.candidate.params)
            if not space.contains(op, recorded, target.sm):
                self.notes.append(f"dropped: {recorded} in {file.path} is no longer in the space of {op.name}")
                continue
            # The space's own values, in case JSON has turned 1.0 into 1.
            params = next(space.allowed(op, tuned.variant, target.sm, recorded.params))
            candidate = Candidate(tuned.variant, params)
            rule = space.size_rule(op, candidate, target.sm)
            if not space.can_be_checked(op, candidate, target.sm):
                self.notes.append(f"dropped: {recorded} in {file.path} can't be verified, since no check has '{rule}'")
                continue
            suffix = "" if self._is_default(candidate, target) else WINNER_SUFFIX
            self.entries.append(DispatchEntry(candidate, target, kernel.entry(op, candidate) + suffix, winner, rule))

    def _is_default(self, candidate: Candidate, target: Target) -> bool:
        return target in self._defaults.get(candidate, ())

    def _untuned(self) -> Iterator[str]:
        op = self._op
        tuned = {label(entry.candidate.variant) for entry in self.entries if entry.winner}
        missing = len(op.variants) - len(tuned)
        if op.tuning.params and missing:
            some = f" for {missing} of {len(op.variants)} variants" if tuned else ""
            why = "no GPU has tuned it" if op.tuning.workloads else "it has no [tune] workloads to time"
            yield f"untuned: {op.name} ships its defaults{some}, since {why}"
