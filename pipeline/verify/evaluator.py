"""Candidates go in, outcomes come out."""

import re
import shlex
import threading
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from itertools import product
from pathlib import Path

from msgspec.structs import replace

from pipeline.codegen import kernel
from pipeline.compile.builder import Builder
from pipeline.compile.candidates import Candidates
from pipeline.compile.objects import by_entry, objects_in
from pipeline.device.device import Device
from pipeline.device.outcome import DESCRIPTIONS, Outcome, Timing
from pipeline.device.pools import Pools
from pipeline.errors import CannotEmulate, CompileError, PipelineError, Rejected
from pipeline.model import space
from pipeline.model.archs import Backend, Target
from pipeline.model.findings import Finding, Found, Severity
from pipeline.model.op import Candidate, Op, Variant, Workload, label
from pipeline.model.sizes import cdiv
from pipeline.model.space import Default, candidates_of
from pipeline.nvcc import lexer
from pipeline.project import layout
from pipeline.store.inputs import Inputs, merged
from pipeline.system import events, files, jobs
from pipeline.system.workers import Pool
from pipeline.verify import baseline, check, compare, derived, imports, timing
from pipeline.verify.baseline import Baseline
from pipeline.verify.builds import Batches, Entry, Loadable, Shipping
from pipeline.verify.candidate_run import Caller, CandidateRun, Duties
from pipeline.verify.result_cache import ResultCache

_LIBRARIES_PER_WORKER = 300  # they are never unloaded, so a worker is retired in time
_GPU_URGENCY = 1000  # an idle GPU costs more than a waiting compiler

WITH_LINES = ("-lineinfo", "-g")
_UNOPTIMISED = ("-G",)

_LEAVING = r"\breturn\s*;|\bexit\s*;"
_PLACE = r"(?: at|, called from) ([^,]+?):\d+"

_FEWEST_WORTH_A_JOB = 6  # candidates


class Runner:
    def __init__(self, op: Op, device: Device, target: Target, workers: Pool) -> None:
        self._op = op
        self._device = device
        self._target = target
        self._workers = workers
        self._harness = layout.harness(device.backend)
        self._reserved: dict[str, Pool] = {}  # by the variant's label
        self._read: set[Inputs] = set()
        # Only a cluster's workers lack the project's files, and listing those of a large project takes time.
        is_remote = any(seat.address for seat in device.seats)
        self._needed = [*(imports.in_project() if is_remote else ()), self._harness]

    @property
    def inputs(self) -> Inputs:
        """What the reference has read so far."""
        return merged(tuple(self._read))

    def timed_workloads(self, variant: Variant) -> list[Workload]:
        return self._op.calling(self._device.timed_workloads(self._op), variant)

    @contextmanager
    def reserved(self, variant: Variant) -> Iterator[None]:
        """Keeps a GPU for this variant, so that its timed workloads' arguments can stay there."""
        with self._workers.reserve() as own:
            self._reserved[label(variant)] = own
            try:
                yield
            finally:
                del self._reserved[label(variant)]

    def run(self, runs: Sequence[CandidateRun]) -> Iterator[Outcome]:
        """They are of one variant. One that fails comes back at once, since that may end the build.

        On a GPU they take one timed workload after another, so that each is made once even if there is room for one.
        """
        variant = runs[0].candidate.variant
        for run in runs:
            with self._caller(variant, run.libraries) as caller, self._span(run.candidate):
                run.check(caller)
                if not self._device.is_gpu:  # its timed workloads are the checks, which this worker has just made
                    for workload in self.timed_workloads(variant):
                        run.time(caller, workload)
            if run.has_failed or not self._device.is_gpu:
                yield run.outcome()
        checked = [run for run in runs if not run.has_failed]
        if checked and self._device.is_gpu:
            yield from self._time_together(variant, checked)

    def time_in_turns(self, variant: Variant, workload: Workload, entries: Sequence[Entry]) -> list[Timing]:
        """Raises `Failure` if one of them fails."""
        with self._caller(variant, [entry.library for entry in entries]) as caller:
            return caller.call(timing.measure_in_turns, caller.unchecked(workload), entries)

    def check_package(self, variant: Variant, package: Path) -> None:
        """Raises `Failure` if it is wrong."""
        with self._caller(variant, [package]) as caller:
            for workload in self._op.fitting(self._op.checks, variant):
                caller.call(check.check_package, caller.checked(workload), package, self._device.is_gpu)

    def review(self, variant: Variant) -> dict[str, list[Finding]]:
        """What is amiss with the checks themselves, by their place in op.toml."""
        op = self._op
        found = {}
        with self._caller(variant) as caller:
            for number, declared in enumerate(op.checks):
                for workload in op.fitting((declared,), variant):
                    checked = caller.checked(workload)
                    caller.prepare(checked)
                    found[f"checks[{number}]"] = caller.worker.call(
                        compare.review, checked, timeout=jobs.current().timeout
                    )
        if not op.calling(op.checks, variant):
            found["checks"] = [Finding(Found.USELESS_CHECK, "all their results are empty, so no kernel runs. Add one")]
        for written, read in derived.unchecked_aliases(op, variant):
            why = f"no check lets {written} and {read} be one contiguous tensor. Add one that gives them one shape"
            found["may_alias"] = [Finding(Found.USELESS_CHECK, why)]
        return found

    def _time_together(self, variant: Variant, runs: Sequence[CandidateRun]) -> Iterator[Outcome]:
        libraries = sorted({library for run in runs for library in run.libraries})
        turns = product(self.timed_workloads(variant), runs)

        def next_to_fail() -> CandidateRun | None:
            with self._caller(variant, libraries) as caller:
                for workload, run in turns:
                    if run.has_failed:
                        continue
                    with self._span(run.candidate, f" with {workload}"):
                        run.time(caller, workload)
                    if run.has_failed:
                        return run
            return None

        while failed := next_to_fail():
            yield failed.outcome()
        yield from (run.outcome() for run in runs if not run.has_failed)

    def _span(self, candidate: Candidate, more: str = "") -> AbstractContextManager[object]:
        return events.span("candidate", f"{self._op.name} {candidate}", f"on {self._device.name}{more}")

    @contextmanager
    def _caller(self, variant: Variant, paths: Sequence[str | Path] = ()) -> Iterator[Caller]:
        workers = self._reserved.get(label(variant), self._workers)
        with workers.lease(_GPU_URGENCY if self._device.is_gpu else 0) as worker:
            worker.provide([*self._needed, *paths])
            if len(worker.loaded) > _LIBRARIES_PER_WORKER:
                worker.stop()
            worker.loaded.update(map(str, paths))
            yield Caller(worker, self._op, variant, self._target, self._harness, self._read)


# Candidates are not built that way to begin with, since then a comment would change their code.


def with_flags(candidates: Candidates, flags: Sequence[str]) -> Candidates:
    """The same ones, built with more `flags`."""
    builder = candidates.builder
    recipe = replace(builder.recipe, nvcc_flags=(*builder.recipe.nvcc_flags, *flags))
    return Candidates(Builder(builder.tools, recipe), candidates.op, candidates.defaults)


def batches_with(
    candidates: Candidates, flags: Sequence[str], target: Target, backend: Backend, folder: Path
) -> Batches:
    return Batches(with_flags(candidates, flags), target, backend, folder, workers=None)


class Diagnoser:
    def __init__(
        self,
        candidates: Candidates,
        target: Target,
        runner: Runner,
        folder: Path,
        run: Callable[[Candidate, Entry], CandidateRun],
    ) -> None:
        self._candidate_run = run
        self._op = candidates.op
        self._runner = runner
        self._batches_with = cache(lambda flags: batches_with(candidates, flags, target, Backend.EMULATED, folder))

    def judge(self, outcome: Outcome, batch: Sequence[Candidate]) -> Outcome:
        """With lines in its cause if it failed, and with no suspicion left open. `batch` is what it was built with."""
        if outcome.lacks_lines:
            # Where failures are expected, one more build of the batch serves them all.
            together = batch if self._op.tuning.tolerate else [outcome.candidate]
            again = self._run(outcome.candidate, WITH_LINES, together)
            return again if again and again.status == outcome.status else outcome
        if cause := self._divergent_barrier(outcome):
            return Outcome(outcome.candidate, "crash", str(Finding(Found.DIVERGENT_BARRIER, cause)))
        certain = [finding for finding in outcome.findings if finding.kind.severity != Severity.SUSPICION]
        return replace(outcome, findings=tuple(certain))

    def with_lines(self, candidate: Candidate, finding: Finding) -> Finding:
        again = self._run(candidate, WITH_LINES, [candidate])
        return (again and again.finding(finding.kind)) or finding

    def lack_with_lines(self, candidate: Candidate, error: CannotEmulate) -> CannotEmulate:
        try:
            self._run(candidate, WITH_LINES, [candidate])
        except CannotEmulate as again:
            return again
        return error

    def _divergent_barrier(self, outcome: Outcome) -> str | None:
        """A thread may leave by `return` while others wait. In PTX, one that went around the barrier looks the same."""
        skipped = outcome.finding(Found.SKIPPED_BARRIER)
        suspicion = skipped or outcome.finding(Found.EARLY_EXIT)
        if not suspicion:
            return None
        if not _can_leave(self._op.source):
            message = self.with_lines(outcome.candidate, suspicion).message
            paths = re.findall(_PLACE, message)
            if paths and not any(Path(path).is_absolute() or _can_leave(path) for path in paths):
                return message
        if not skipped:
            return None
        # It stored something further on. The optimiser may have merged that store with one before a `return`.
        again = self._run(outcome.candidate, _UNOPTIMISED, [outcome.candidate])
        confirmed = again.finding(Found.SKIPPED_BARRIER) if again else None
        return confirmed.message if confirmed else None

    def _run(self, candidate: Candidate, flags: tuple[str, ...], batch: Sequence[Candidate]) -> Outcome | None:
        batches = self._batches_with(flags)
        batches.build(batch)
        built = batches.results[candidate]
        if isinstance(built, CompileError):
            return None
        (outcome,) = self._runner.run([self._candidate_run(candidate, built.entry)])
        return outcome


def _can_leave(path: str | Path) -> bool:
    """A file that can't be read may."""
    return not Path(path).is_file() or bool(re.search(_LEAVING, lexer.blank_comments(files.read_source(path))))


class Evaluator:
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
        self.result_cache = ResultCache(candidates.builder, self.op, device, target)
        self._candidates = candidates
        if shipping is None:
            shipping = {} if device.is_gpu else _as_compiled(candidates, candidates.defaults_for(target))
        self._batches = Batches(candidates, target, device.backend, folder, pools.builders, shipping)
        self._runner = Runner(self.op, device, target, pools.runners(device))
        self._diagnoser = Diagnoser(candidates, target, self._runner, folder, self._candidate_run)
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
        elif found := self.result_cache.recall(candidate, final):
            self._read.add(found.inputs)
            return found.outcome
        built = self._batches.results.get(candidate)
        if not isinstance(built, Loadable):
            return None
        found = self.result_cache.recall(candidate, final, self._code(candidate, built))
        if not found:
            return None
        self._read.add(built.inputs | found.inputs)
        self._remember_by_sources(found.outcome, final, built.inputs | found.inputs)
        return found.outcome

    def rebuild(self, candidate: Candidate) -> None:
        """In the batch that it was last built in. After an edit that changes no code, that gives the same library."""
        self._batches.build(self.result_cache.last_batch(candidate))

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
        runs = [self._candidate_run(one, self._loadable(one).entry, final) for one in together]
        try:
            for outcome in self._runner.run(runs):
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
        if self.device.backend == Backend.EMULATED:
            outcome = self._diagnoser.judge(outcome, batch)
        if outcome.lacked_memory:
            return outcome
        # A timeout or a crash may be the machine's fault, so unless the user expects them it is tried again.
        if outcome.status in ("ok", "refused") or self.op.tuning.tolerates(outcome.status):
            self._remember_by_sources(outcome, final, built.inputs | self._runner.inputs)
            self.result_cache.set_last_batch(candidate, batch)
        # Other causes name lines, which a comment would move.
        if outcome.status in ("ok", "refused"):
            self.result_cache.remember(outcome, final, self._runner.inputs, self._code(candidate, built))
        return outcome

    def _candidate_run(self, candidate: Candidate, entry: Entry, final: bool = False) -> CandidateRun:
        return CandidateRun(self.op, self.device, candidate, entry, self._duties(candidate, final))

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
                self._built_comparer = baseline.build_comparer(
                    self._builder, self.device.backend, self.target, self._folder
                )
            return self._built_comparer

    def _code(self, candidate: Candidate, built: Loadable) -> str:
        """One that ships has other duties, even if its library is the same."""
        return f"shipping {built.code}" if candidate in self._batches.shipping else built.code

    def _remember_by_sources(self, outcome: Outcome, final: bool, inputs: Inputs) -> None:
        if outcome.candidate not in self._batches.shipping:
            self.result_cache.remember(outcome, final, inputs)


def _as_compiled(candidates: Candidates, defaults: Iterable[Candidate]) -> dict[Candidate, Shipping]:
    op = candidates.op
    objects = by_entry(candidates.builder.compiler, objects_in(layout.objects(op.name)))
    entries = {default: kernel.entry(op, default) for default in defaults}
    return {default: Shipping(objects[entry], entry) for default, entry in entries.items()}
