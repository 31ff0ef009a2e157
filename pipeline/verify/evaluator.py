"""Candidates go in, outcomes come out: each is built, checked and timed, unless the cache knows its outcome."""

import copy
import shlex
import threading
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from pipeline.compile.candidates import Candidates
from pipeline.device.device import Device
from pipeline.device.linker import LINKERS
from pipeline.device.outcome import DESCRIPTIONS, Outcome
from pipeline.device.pools import Pools
from pipeline.emulator import identity
from pipeline.errors import CannotEmulate, CompileError, PipelineError, Rejected
from pipeline.model import space
from pipeline.model.archs import Backend, Target
from pipeline.model.findings import Found, Severity
from pipeline.model.gpus import Model
from pipeline.model.op import Candidate, Variant, Workload, label
from pipeline.model.space import Default, candidates_of
from pipeline.project import layout
from pipeline.store.inputs import Inputs, merged
from pipeline.system import events, files
from pipeline.system.workers import Pool
from pipeline.verify import diagnosis, reads
from pipeline.verify.baseline import Baseline, build_comparer
from pipeline.verify.builds import Builds, Entry, Loadable, Shipping, with_flags
from pipeline.verify.candidate_run import CandidateRun, Duties
from pipeline.verify.result_cache import ResultCache
from pipeline.verify.trial_worker import TrialWorker

_LIBRARIES_PER_WORKER = 300  # they are never unloaded, so a worker is retired in time


class _Code(NamedTuple):
    digest: str
    inputs: Inputs


class Evaluator:
    """For one op, built for one target, on one device. Its libraries go into `folder`."""

    def __init__(
        self,
        candidates: Candidates,
        device: Device,
        target: Target,
        pools: Pools,
        folder: Path,
        shipping: Mapping[Candidate, Shipping] = {},
    ) -> None:
        """Those that are `shipping` run from the real library's objects."""
        self.op = candidates.op
        self.device = device
        self.target = target
        self.gpu = Model(target.sm)  # that the emulator is
        self.largest_batch = candidates.builder.largest_group
        self._candidates = candidates
        self._folder = folder
        link = LINKERS[device.backend].loadable
        self._builds = Builds(candidates, target, link, folder, pools.builders, shipping)
        self._builds_with = cache(lambda flags: Builds(with_flags(candidates, flags), target, link, folder))
        self._identities: dict[bytes, str] = {}  # by the shipping object
        self._workers = pools.runners(device)
        self._reserved: dict[str, Pool] = {}  # by the variant's label
        self._harness = layout.harness(device.backend)
        # Only a cluster's workers lack the project's files, and listing those of a large project takes time.
        is_remote = any(seat.address for seat in device.seats)
        self._needed = [*(reads.in_project() if is_remote else ()), self._harness]
        self._sources: set[Inputs] = set()  # of the candidates' libraries, and of outcomes from the cache
        self._read_by_reference: set[Inputs] = set()
        self._ran: set[Candidate] = set()
        self._built_comparer: Entry | None = None
        self._comparer_lock = threading.Lock()

    @property
    def inputs(self) -> Inputs:
        """What its outcomes so far were made from."""
        return merged([*self._sources, *self._read_by_reference])

    @cached_property
    def result_cache(self) -> ResultCache:
        return ResultCache(self._candidates.builder, self.op, self.device, self.target, self.gpu)

    def as_gpu(self, gpu: Model) -> "Evaluator":
        """With the same libraries, for another GPU that the emulator is to be."""
        other = copy.copy(self)
        other.gpu = gpu
        vars(other).pop("result_cache", None)
        return other

    @property
    def is_own_gpu(self) -> bool:
        """Whether it is the architecture that the code was built for, with few multiprocessors."""
        return self.gpu == Model(self.target.sm)

    def behaviour(self, candidate: Candidate) -> str:
        """Of one that ships: a digest of all but the GPU that decides its outcome on the emulator."""
        code = self._code(candidate)
        assert code
        self._sources.add(code.inputs)
        return files.key(candidate.id, str(space.size_rule(self.op, candidate, self.target.sm)), code.digest)

    def defaults(self, variant: Variant) -> list[Default]:
        return self._candidates.defaults_of(variant, self.target)

    def timed_workloads(self, variant: Variant) -> list[Workload]:
        return self.op.calling(self.device.timed_workloads(self.op), variant)

    def evaluate(self, candidates: Sequence[Candidate], final: bool = False) -> Iterator[Outcome]:
        """The outcomes come in any order. A `final` timing is a second, separate one."""
        known = {candidate: self.recall(candidate, final) for candidate in candidates}
        self._builds.build([candidate for candidate in candidates if not known[candidate]])
        to_run = []
        for candidate in candidates:
            if outcome := known[candidate] or self.recall(candidate, final):
                yield outcome
                continue
            self._ran.add(candidate)
            built = self._builds.results[candidate]
            if isinstance(built, CompileError):
                yield Outcome(candidate, "compile", str(built))
            else:
                to_run.append(candidate)
        for group in self.device.groups(to_run):
            try:
                for outcome in self._run([self._new_run(one, self._loadable(one).entry, final) for one in group]):
                    yield self._concluded(outcome, final)
            except CannotEmulate as error:
                raise self._with_cure(error, group[0]) from None

    def recall(self, candidate: Candidate, final: bool = False) -> Outcome | None:
        """If its sources are as they were, or it has been built and its code is."""
        if not self._ships(candidate) and (found := self.result_cache.recall(candidate, final)):
            self._sources.add(found.inputs)
            return found.outcome
        code = self._code(candidate)
        found = self.result_cache.recall(candidate, final, code.digest) if code else None
        if not code or not found:
            return None
        self._sources.add(code.inputs | found.inputs)
        self._remember_by_sources(found.outcome, final, code.inputs | found.inputs)
        return found.outcome

    def rebuild(self, candidate: Candidate) -> None:
        """In the batch that it was last built in. After an edit that changes no code, that gives the same library."""
        self._builds.build(self.result_cache.last_batch(candidate))

    def build_ahead(self, candidates: Sequence[Candidate], width: int) -> None:
        """With up to `width` jobs, and no need of the device."""
        new = [candidate for candidate in candidates if not self.recall(candidate)]
        self._builds.build(new, width)
        if new and self._has_baseline(new[0].variant):
            self._comparer()

    @contextmanager
    def reserved(self, variant: Variant) -> Iterator[None]:
        """Keeps a GPU, if there is one, for this variant, so that its timed workloads' arguments can stay there."""
        if not self.device.seats:
            yield
            return
        with self._workers.reserve() as own:
            self._reserved[label(variant)] = own
            try:
                yield
            finally:
                del self._reserved[label(variant)]

    @contextmanager
    def worker(self, variant: Variant, paths: Sequence[str | Path] = ()) -> Iterator[TrialWorker]:
        """One on the device, which has the files at `paths`."""
        with self._reserved.get(label(variant), self._workers).lease(self.device.urgency) as process:
            process.provide([*self._needed, *paths])
            if len(process.loaded) > _LIBRARIES_PER_WORKER:
                process.stop()
            process.loaded.update(f"{path} {self.gpu}" for path in paths)
            yield TrialWorker(process, self.op, variant, self.gpu, self._harness, self._read_by_reference)

    def count(self, outcome: Outcome) -> None:
        """For the summary."""
        reused = outcome.candidate not in self._ran
        events.emit(events.Tried(self.op.name, self.device.name, outcome.status, reused))

    def error(self, outcome: Outcome, role: str) -> PipelineError:
        """`role` is what the candidate is to the user, such as "default"."""
        candidate = outcome.candidate
        what = f"the {role} {candidate} {DESCRIPTIONS[outcome.status]} on {self.device.title}"
        built = self._builds.results.get(candidate)
        ships = self._ships(candidate) or role == "default"
        error = built if isinstance(built, CompileError) else Rejected() if ships else PipelineError()
        replay = "" if outcome.status == "compile" else f"\nTo run it alone: {self._replay_command(candidate)}"
        error.args = (f"{self.op.source}: {what}: {outcome.cause}{replay}",)
        return error

    def shipping_error(self, outcome: Outcome) -> PipelineError:
        imitated = "" if self.is_own_gpu else f" as {self.gpu}"
        return self.error(replace(outcome, cause=f"for {self.target}{imitated}, {outcome.cause}"), "shipped candidate")

    def warnings(self, outcomes: Iterable[Outcome], known: Container[Found] = ()) -> dict[Found, str]:
        """For the summary, from the first outcome that has each kind of finding that is not yet `known`."""
        found: dict[Found, str] = {}
        for outcome in outcomes:
            for finding in outcome.findings:
                if finding.kind.is_warning(self.op) and finding.kind not in found and finding.kind not in known:
                    if finding.kind.severity == Severity.HAZARD:
                        finding = diagnosis.with_lines(finding, partial(self._rerun, outcome.candidate, ()))
                    found[finding.kind] = f"warning: {self.op.name} {outcome.candidate}: {finding}"
        return found

    def _run(self, runs: Sequence[CandidateRun]) -> Iterator[Outcome]:
        """They are of one variant. One that fails comes back at once, since that may end the build."""
        variant = runs[0].candidate.variant
        workloads = self.timed_workloads(variant)
        # Several take one timed workload after another, so that each is made once even if there is room for one.
        rounds = [workloads] if len(runs) == 1 else [[], *([workload] for workload in workloads)]
        turns = ((run, timed) for timed in rounds for run in runs if not run.has_failed)

        def next_to_fail() -> CandidateRun | None:
            with self.worker(variant, sorted({library for run in runs for library in run.libraries})) as worker:
                for run, timed in turns:
                    more = f" with {timed[0]}" if run.is_checked else ""
                    with events.span("candidate", f"{self.op.name} {run.candidate}", f"on {self.device.name}{more}"):
                        run.check(worker)
                        for workload in timed:
                            run.time(worker, workload)
                    if run.has_failed:
                        return run
            return None

        while not all(run.has_failed for run in runs) and (failed := next_to_fail()):
            yield failed.outcome()
        yield from (run.outcome() for run in runs if not run.has_failed)

    def _rerun(self, candidate: Candidate, batch: Sequence[Candidate], flags: tuple[str, ...]) -> Outcome | None:
        """See `diagnosis.Rerun`. The others of `batch` are built with it."""
        builds = self._builds_with(flags)
        builds.build(batch or [candidate])
        built = builds.results[candidate]
        if isinstance(built, CompileError):
            return None
        (outcome,) = self._run([self._new_run(candidate, built.entry)])
        return outcome

    def _concluded(self, outcome: Outcome, final: bool) -> Outcome:
        candidate = outcome.candidate
        built = self._loadable(candidate)
        batch = self._builds.built_with(candidate)
        if self.device.backend == Backend.EMULATED:
            # Where failures are expected, one more build of the batch serves them all.
            together = batch if outcome.lacks_lines and self.op.tuning.tolerate else ()
            outcome = diagnosis.concluded(outcome, self.op.source, partial(self._rerun, candidate, together))
        if outcome.lacked_memory:
            return outcome
        read = merged(tuple(self._read_by_reference))
        # A timeout or a crash may be the machine's fault, so unless the user expects them it is tried again.
        if outcome.status in ("ok", "refused") or self.op.tuning.tolerates(outcome.status):
            self._remember_by_sources(outcome, final, built.inputs | read)
            self.result_cache.set_last_batch(candidate, batch)
        # Other causes name lines, which a comment would move.
        if outcome.status in ("ok", "refused") and (code := self._code(candidate)):
            self.result_cache.remember(outcome, final, read, code.digest)
        return outcome

    def _with_cure(self, error: CannotEmulate, candidate: Candidate) -> CannotEmulate:
        try:
            self._rerun(candidate, (), diagnosis.WITH_LINES)
        except CannotEmulate as with_lines:
            error = with_lines
        cure = f'To build that code unverified, put in op.toml: no_emulator = {{ "{self.target.dotted}" = "<reason>" }}'
        error.args = (f"{self.op.source}: for {self.target}, {error}\n  {cure}",)
        return error

    def _replay_command(self, candidate: Candidate) -> str:
        chosen = candidate.variant | candidate.params
        words = ["doit", "replay", self.op.name]
        if not self.is_own_gpu:
            words.append(self.gpu.word)
        if chosen:
            words.append("only=" + ",".join(f"{name}:{value}" for name, value in chosen.items()))
        if self.is_own_gpu and self.target != self.device.targets_for(self.op)[0]:
            words.append(f"archs={self.target}")
        return shlex.join(words)

    def _new_run(self, candidate: Candidate, entry: Entry, final: bool = False) -> CandidateRun:
        if not self.is_own_gpu:
            entry = entry._replace(copy=self.gpu.word)  # host code may keep what it has learnt of a GPU
        rule = space.size_rule(self.op, candidate, self.target.sm)
        ranked = self.defaults(candidate.variant)
        if final:
            return CandidateRun(self.op, self.device, candidate, entry, Duties(rule, ranked, is_final=True))
        defaults = candidates_of(ranked)
        baselines = {}
        if self._has_baseline(candidate.variant):
            baselines = {default: Baseline(self._loadable(default).entry, self._comparer()) for default in defaults}
        ships = self._ships(candidate)
        # Counting a default's work is cheap, and lets `tune` and `verify` share its outcome.
        times = not ships or (candidate in defaults and not baselines and self.is_own_gpu)
        is_winner = ships and self._builds.shipping[candidate].is_winner
        duties = Duties(rule, ranked, ships, is_winner, is_brief=bool(self.gpu.name), times=times, baselines=baselines)
        return CandidateRun(self.op, self.device, candidate, entry, duties)

    def _has_baseline(self, variant: Variant) -> bool:
        """Whether results at full size are held against the default's."""
        return self.device.has_clock and bool(self.timed_workloads(variant))

    def _comparer(self) -> Entry:
        with self._comparer_lock:
            if not self._built_comparer:
                builder = self._candidates.builder
                self._built_comparer = build_comparer(builder, self.device.backend, self.target, self._folder)
            return self._built_comparer

    def _ships(self, candidate: Candidate) -> bool:
        return candidate in self._builds.shipping

    def _loadable(self, candidate: Candidate) -> Loadable:
        built = self._builds.loadable(candidate)
        self._sources.add(built.inputs)
        return built

    def _code(self, candidate: Candidate) -> _Code | None:
        """None if it has not been built. One that ships has other duties, even if its library is the same."""
        shipping = self._builds.shipping.get(candidate)
        duties = shipping and (shipping.is_winner, str(self.defaults(candidate.variant)))
        if shipping and self.device.backend == Backend.EMULATED:
            data = shipping.object.data
            if data not in self._identities:
                self._identities[data] = identity.of(self._candidates.builder, shipping.object, self.target)
            return _Code(files.key(duties, self._identities[data]), shipping.object.inputs)
        if shipping:
            self._builds.build([candidate])
        built = self._builds.results.get(candidate)
        return _Code(files.key(duties, built.code, self.target), built.inputs) if isinstance(built, Loadable) else None

    def _remember_by_sources(self, outcome: Outcome, final: bool, inputs: Inputs) -> None:
        if not self._ships(outcome.candidate):
            self.result_cache.remember(outcome, final, inputs)
