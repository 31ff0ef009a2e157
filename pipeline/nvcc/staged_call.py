"""One call of nvcc, stage by stage, in a temporary folder."""

import threading
from collections.abc import Sequence
from functools import partial
from itertools import takewhile
from pathlib import Path

from msgspec import Struct

from pipeline.errors import CompileError, Stopped
from pipeline.nvcc import depfile, dryrun, host_split, narrowing
from pipeline.nvcc.compile_log import CompileLog
from pipeline.nvcc.executor import Executor
from pipeline.nvcc.includes import Includes
from pipeline.nvcc.keys import KeyInputs, Site
from pipeline.nvcc.plan import CUDAFE, PREPROCESS, VERIFY, Elsewhere, Inspect, Plan, Stage, Uncacheable
from pipeline.nvcc.stage_cache import Done, StageCache
from pipeline.store.cache import Cache
from pipeline.store.inputs import Inputs, differences, merged
from pipeline.system import files, jobs


class Ran(Struct, frozen=True):
    printed: str
    inputs: Inputs
    log: CompileLog


def run_plan(plan: Plan, stages: StageCache, wanted: Sequence[Stage]) -> Ran:
    """Leaves the files of the `wanted` stages in place."""
    try:
        ran = _Schedule(plan, stages).run(wanted)
        if not stages.host_named_old_lines:
            return ran
    except CompileError:
        if not stages.host_named_old_lines:
            raise
    # The host compiler's message has to name the lines as they are now.
    stages.stop_ignoring_lines()
    return _Schedule(plan, stages).run(wanted)


class _Schedule:
    def __init__(self, plan: Plan, stages: StageCache) -> None:
        self._plan = plan
        self._stages = stages
        self._ended = {stage: threading.Event() for stage in plan.stages}
        self._have_files: set[Stage] = set()
        self._done: dict[Stage, Done] = {}
        self._failed: dict[Stage, CompileError] = {}

    def run(self, wanted: Sequence[Stage]) -> Ran:
        try:
            results = jobs.parallel(self._start_when_ready, wanted, threads=len(wanted))
        except CompileError as error:
            error.transcript = self._transcript(error)
            raise
        labels = self._plan.labels()
        key_inputs = {labels[stage]: done.key_inputs for stage, done in zip(wanted, results, strict=True)}
        kernels = [kernel for done in results for kernel in done.kernels]
        return Ran(
            printed="".join(done.printed for done in results),
            inputs=merged(done.inputs for done in results),
            log=CompileLog(key_inputs, kernels),
        )

    def _start_when_ready(self, stage: Stage) -> Done:
        try:
            self._wait_for(self._plan.before(stage))
            self._done[stage] = self._obtain(stage)
            self._have_files.add(stage)
            return self._done[stage]
        except CompileError as error:
            self._failed[stage] = error
            raise
        finally:
            self._ended[stage].set()

    def _obtain(self, stage: Stage) -> Done:
        request = self._stages.request(stage)
        for twin in self._stages.lower_twins(stage):
            self._wait_for(self._plan.before(twin))
            if self._stages.read_the_same(stage, twin):
                self._wait_for([twin])
                return self._stages.take_from(twin, request)
        return self._stages.obtain(request, partial(self._release, stage))

    def _release(self, stage: Stage) -> None:
        self._have_files.add(stage)
        self._ended[stage].set()

    def _wait_for(self, stages: Sequence[Stage]) -> None:
        for stage in stages:
            self._ended[stage].wait()
            if stage not in self._have_files:
                raise Stopped

    def _transcript(self, error: CompileError) -> str | None:
        """nvcc runs the stages in order, so this is known if all before the one that failed have ended."""
        earlier = list(takewhile(self._done.__contains__, self._plan.stages))
        if self._failed.get(self._plan.stages[len(earlier)]) is not error:
            return None
        return self._plan.warnings + "".join(self._done[stage].printed for stage in earlier) + error.output


def explain_plan(plan: Plan, stages: StageCache, old: CompileLog) -> list[str]:
    lines = []
    labels = plan.labels()
    pending: set[Stage] = set()  # those whose outputs are unknown until they have run
    for stage, label in labels.items():
        awaited = [labels[other] for other in plan.before(stage) if other in pending and other.writes]
        if awaited:
            pending.add(stage)
            lines.append(f"{label}: runs if the output of {', '.join(awaited)} changes")
            continue
        if stage.kind == VERIFY:
            continue
        request = stages.request(stage)
        changed = causes(old.keys.get(label), request.key_inputs)
        if stage.kind == PREPROCESS:
            stages.obtain(request)
            if changed:
                lines.append(f"{label}: {changed}")
        elif stage.reads_source:
            pending.add(stage)
            lines.append(f"{label}: runs: {changed or 'its source changed'}")
        elif twins := [twin for twin in stages.lower_twins(stage) if stages.read_the_same(stage, twin)]:
            if twins[0] in pending:
                pending.add(stage)
            else:
                stages.take_from(twins[0], request)
            lines.append(f"{label}: takes the PTX of {labels[twins[0]]}")
        elif stages.restore(request):
            lines.append(f"{label}: cached")
        else:
            pending.add(stage)
            lines.append(f"{label}: runs: {changed or 'it is not in the cache'}")
    return lines


def causes(old: KeyInputs | None, new: KeyInputs) -> str:
    """Names each key input that differs. Empty if none does."""
    if not old:
        return "it is new"
    return ", ".join(differences(old, new))


class Compiled(Struct, frozen=True):
    data: bytes
    printed: str
    inputs: Inputs
    log: CompileLog


class StagedCall:
    """Making one asks nvcc for its plan. That, and running it, may raise `Uncacheable`."""

    def __init__(
        self,
        nvcc: str,
        args: Sequence[str],
        output_name: str,
        site: Site,
        cache: Cache,
        headers: Includes,
        elsewhere: Elsewhere | None,
        inspect: Inspect | None,
    ) -> None:
        self.keep = site.keep
        self._output = site.keep / "out" / output_name
        self._output.parent.mkdir()
        listing = dryrun.ask(nvcc, args, site.keep, self._output)
        if site.base:
            listing = dryrun.with_source_in(site.folder, listing)
        self._plan = dryrun.parse(listing, str(site.keep))
        if site.only:
            self._plan = narrowing.narrowed(self._plan, site.only)
        if site.measure:
            self._plan = dryrun.with_all_ptx_verified(self._plan)
        if site.has_gcc:
            self._plan = host_split.split(self._plan)
        executor = Executor(self._plan, site, cache.store, elsewhere)
        self._stages = StageCache(self._plan, site, cache, headers, executor, inspect)

    def compile(self) -> Compiled:
        ran = self._run(self._plan.stages)
        if not self._output.is_file():
            raise Uncacheable("no output")
        return Compiled(self._output.read_bytes(), self._plan.warnings + ran.printed, ran.inputs, ran.log)

    def front_end(self) -> Inputs:
        """Goes as far as cudafe++. A source that is compiled as C++ has no such stage, and is compiled whole."""
        for stage in self._plan.stages:
            if stage.kind == CUDAFE:
                return self._run([*self._plan.before(stage), stage]).inputs
        return self.compile().inputs

    def explain(self, old: CompileLog) -> list[str]:
        return explain_plan(self._plan, self._stages, old)

    def prerequisites(self, with_system: bool) -> list[str]:
        """What nvcc would list in a depfile. Ask after `compile`."""
        paths = [Path(stage.writes[0]) for stage in self._plan.stages if stage.kind == PREPROCESS]
        return depfile.listed(map(Path.read_bytes, paths), with_system)

    def _run(self, wanted: Sequence[Stage]) -> Ran:
        ran = run_plan(self._plan, self._stages, wanted)
        expected = {path for stage in wanted for path in stage.writes}
        if not expected.issuperset(files.below(self.keep)):
            raise Uncacheable("side output")
        return ran
