"""Candidates go in, outcomes come out."""

import shlex
import threading
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from pipeline.codegen import kernel
from pipeline.compiling import published
from pipeline.compiling.candidates import Candidates
from pipeline.devices.device import Device
from pipeline.devices.outcome import DESCRIPTIONS, Outcome
from pipeline.emulator.lacking import CannotEmulate
from pipeline.errors import CompileError, PipelineError, Rejected
from pipeline.model import space
from pipeline.model.archs import Target
from pipeline.model.default_candidates import Default, candidates_of
from pipeline.model.findings import Finding, Found, Severity
from pipeline.model.flavour import Flavour
from pipeline.model.op import Candidate, Variant, Workload
from pipeline.model.sizes import cdiv
from pipeline.project import layout
from pipeline.store.inputs import Inputs, merged
from pipeline.system import events, jobs
from pipeline.tune import comparer
from pipeline.tune.batches import Batches, Shipping
from pipeline.tune.diagnosing import Diagnoser
from pipeline.tune.examining import Duties, Examination
from pipeline.tune.logbook import Logbook
from pipeline.tune.pools import Pools
from pipeline.tune.runner import Runner
from pipeline.tune.worker.agreeing import Baseline
from pipeline.tune.worker.builds import Entry, Loadable

_FEWEST_WORTH_A_JOB = 6  # candidates


class Bench:
    """One op, built for one target, on one device. Its libraries go into `folder`."""

    def __init__(
        self,
        candidates: Candidates,
        device: Device,
        target: Target,
        pools: Pools,
        folder: Path,
        shipping: Mapping[Candidate, Shipping] | None = None,
    ) -> None:
        """Those that are `shipping` run from the real library's objects. On the emulator, the defaults do anyway."""
        self.op = candidates.op
        self.device = device
        self.target = target
        self._builder = candidates.builder
        self._folder = folder
        self.logbook = Logbook(candidates.builder, self.op, device, target)
        self._candidates = candidates
        if shipping is None:
            shipping = {} if device.is_gpu else _as_compiled(candidates, candidates.defaults_for(target))
        self._batches = Batches(candidates, target, device.flavour, folder, pools.builders, shipping)
        self._runner = Runner(self.op, device, target, pools.runners(device))
        self._diagnoser = Diagnoser(candidates, target, self._runner, folder, self._examination)
        self._read: set[Inputs] = set()
        self._ran: set[Candidate] = set()
        self._built_comparer: Entry | None = None
        self._comparer_lock = threading.Lock()

    @property
    def inputs(self) -> Inputs:
        """What its outcomes so far were made from."""
        return merged(self._read) | self._runner.inputs

    @property
    def largest_batch(self) -> int:
        return self._batches.largest

    def defaults(self, variant: Variant) -> list[Default]:
        return self._candidates.defaults_of(variant, self.target)

    def reserved(self, variant: Variant) -> AbstractContextManager[None]:
        """On a GPU, hold this while the variant's candidates are evaluated."""
        return self._runner.reserved(variant) if self.device.is_gpu else nullcontext()

    def timed_workloads(self, variant: Variant) -> list[Workload]:
        return self._runner.timed_workloads(variant)

    def recall(self, candidate: Candidate, final: bool = False) -> Outcome | None:
        """If its sources are as they were, or it has been built and its code is."""
        if candidate in self._batches.shipping:
            self._batches.build([candidate])
        elif found := self.logbook.recall(candidate, final):
            self._read.add(found.inputs)
            return found.outcome
        built = self._batches.results.get(candidate)
        if not isinstance(built, Loadable):
            return None
        found = self.logbook.recall(candidate, final, self._code(candidate, built))
        if not found:
            return None
        self._read.add(built.inputs | found.inputs)
        self._remember_by_sources(found.outcome, final, built.inputs | found.inputs)
        return found.outcome

    def rebuild(self, candidate: Candidate) -> None:
        """In the batch that it was last built in. After an edit that changes no code, that gives the same library."""
        self._batches.build(self.logbook.last_batch(candidate))

    def build_ahead(self, candidates: Sequence[Candidate]) -> None:
        """In few batches, since each pays for parsing the headers."""
        new = [candidate for candidate in candidates if not self.recall(candidate)]
        busy_jobs = min(jobs.current().width, len(new) // _FEWEST_WORTH_A_JOB)
        count = max(busy_jobs, cdiv(len(new), self.largest_batch))
        jobs.parallel(self._batches.build, [new[first::count] for first in range(count)])
        if new and self.device.is_gpu and self.op.tuning.workloads:
            self._comparer()

    def evaluate(self, batch: Sequence[Candidate], final: bool = False) -> Iterator[Outcome]:
        """Builds, verifies and times what has not been already. A `final` timing is a second, separate one.

        On a GPU they must be of one variant, and come back in any order.
        """
        known = {candidate: self.recall(candidate, final) for candidate in batch}
        self._batches.build([candidate for candidate in batch if not known[candidate]])
        together = []
        for candidate in batch:
            if outcome := known[candidate] or self.recall(candidate, final):
                yield outcome
                continue
            self._ran.add(candidate)
            built = self._batches.results[candidate]
            if isinstance(built, CompileError):
                yield Outcome(candidate, "compile", str(built))
            elif self.device.is_gpu:
                together.append(candidate)
            else:
                yield from self._try([candidate], final)
        if together:
            yield from self._try(together, final)

    def count(self, outcome: Outcome) -> None:
        """For the summary."""
        reused = outcome.candidate not in self._ran
        events.emit(events.Tried(self.op.name, self.device.name, outcome.status, reused))

    def error(self, outcome: Outcome, role: str) -> PipelineError:
        """`role` is what the candidate is to the user, such as "default"."""
        what = f"the {role} {outcome.candidate} {DESCRIPTIONS[outcome.status]} on {self.device.title}"
        built = self._batches.results.get(outcome.candidate)
        ships = outcome.candidate in self._batches.shipping or role == "default"
        error = built if isinstance(built, CompileError) else Rejected() if ships else PipelineError()
        replay = "" if outcome.status == "compile" else f"\n{self._replay_hint(outcome.candidate)}"
        error.args = (f"{self.op.source}: {what}: {outcome.cause}{replay}",)
        return error

    def warnings(self, outcomes: Iterable[Outcome], known: Container[Found] = ()) -> dict[Found, str]:
        """For the summary, from the first outcome that has each kind of finding that is not yet `known`."""
        found: dict[Found, str] = {}
        for outcome in outcomes:
            for finding in outcome.findings:
                if finding.kind.is_warning(self.op) and finding.kind not in found and finding.kind not in known:
                    found[finding.kind] = self._warning(outcome.candidate, finding)
        return found

    def _warning(self, candidate: Candidate, finding: Finding) -> str:
        if finding.kind.severity == Severity.HAZARD:
            finding = self._diagnoser.with_lines(candidate, finding)
        return f"warning: {self.op.name} {candidate}: {finding}"

    def _replay_hint(self, candidate: Candidate) -> str:
        chosen = candidate.variant | candidate.params
        words = ["doit", "replay", self.op.name]
        if chosen:
            words.append("only=" + ",".join(f"{name}:{value}" for name, value in chosen.items()))
        if not self.device.is_gpu and self.target != min(self.op.targets):
            words.append(f"archs={self.target}")
        return f"To run it alone: {shlex.join(words)}"

    def _loadable(self, candidate: Candidate) -> Loadable:
        self._batches.build([candidate])
        built = self._batches.results[candidate]
        if isinstance(built, CompileError):
            raise built
        self._read.add(built.inputs)
        return built

    def _try(self, together: Sequence[Candidate], final: bool) -> Iterator[Outcome]:
        examinations = [self._examination(one, self._loadable(one).entry, final) for one in together]
        try:
            for outcome in self._runner.run(examinations):
                yield self._concluded(outcome, final)
        except CannotEmulate as error:
            lack = self._diagnoser.lack_with_lines(together[0], error)
            line = f'no_emulator = {{ "{self.target.dotted}" = "<reason>" }}'
            cure = f"To build that code unverified, put in op.toml: {line}"
            lack.args = (f"{self.op.source}: for {self.target}, {lack}\n  {cure}",)
            raise lack from None

    def _concluded(self, outcome: Outcome, final: bool) -> Outcome:
        candidate = outcome.candidate
        built = self._loadable(candidate)
        batch = self._batches.built_with(candidate)
        if self.device.flavour == Flavour.EMULATED:
            outcome = self._diagnoser.judge(outcome, batch)
        if outcome.lacked_memory:
            return outcome
        # A timeout or a crash may be the machine's fault, so unless the user expects them it is tried again.
        if outcome.status in ("ok", "refused") or self.op.tuning.tolerates(outcome.status):
            self._remember_by_sources(outcome, final, built.inputs | self._runner.inputs)
            self.logbook.set_last_batch(candidate, batch)
        # Other causes name lines, which a comment would move.
        if outcome.status in ("ok", "refused"):
            self.logbook.remember(outcome, final, self._runner.inputs, self._code(candidate, built))
        return outcome

    def _examination(self, candidate: Candidate, entry: Entry, final: bool = False) -> Examination:
        return Examination(self.op, self.device, candidate, entry, self._duties(candidate, final))

    def _duties(self, candidate: Candidate, final: bool) -> Duties:
        rule = space.size_rule(self.op, candidate, self.target.sm)
        ranked = self.defaults(candidate.variant)
        if final:
            return Duties(rule, ranked, is_final=True)
        defaults = candidates_of(ranked)
        ships = candidate in self._batches.shipping
        # The defaults are timed on the emulator even if they ship, so that `tune` and `verify` can share outcomes.
        times = not ships or (candidate in defaults and not self.device.is_gpu)
        baselines = {}
        if self.device.is_gpu and self.timed_workloads(candidate.variant):
            baselines = {default: Baseline(self._loadable(default).entry, self._comparer()) for default in defaults}
        return Duties(rule, ranked, ships, times=times, baselines=baselines)

    def _comparer(self) -> Entry:
        with self._comparer_lock:
            if not self._built_comparer:
                self._built_comparer = comparer.build(self._builder, self.device.flavour, self.target, self._folder)
            return self._built_comparer

    def _code(self, candidate: Candidate, built: Loadable) -> str:
        """One that ships has other duties, even if its library is the same."""
        return f"shipping {built.code}" if candidate in self._batches.shipping else built.code

    def _remember_by_sources(self, outcome: Outcome, final: bool, inputs: Inputs) -> None:
        if outcome.candidate not in self._batches.shipping:
            self.logbook.remember(outcome, final, inputs)


def _as_compiled(candidates: Candidates, defaults: Iterable[Candidate]) -> dict[Candidate, Shipping]:
    op = candidates.op
    objects = published.by_entry(candidates.builder.compiler, published.objects_in(layout.objects(op.name)))
    entries = {default: kernel.entry(op, default) for default in defaults}
    return {default: Shipping(objects[entry], entry) for default, entry in entries.items()}
