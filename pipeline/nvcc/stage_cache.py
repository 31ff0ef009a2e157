"""One stage at a time: its outputs from the cache, or else from its tool.

A stage that reads the source is remembered with the headers that it turned out to read. Any other reads only the files
of earlier stages, so its key leads straight to its outputs. If that key misses, an alias may lead to the outputs of the
same code on other lines. For cicc, a device-code hash may then lead to those of the same device code.
"""

import os
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from pipeline.errors import CompileError
from pipeline.nvcc import depfile, families, host_split, includes, keys, ptx_reuse
from pipeline.nvcc.compile_log import Kernel
from pipeline.nvcc.executor import Executor, Outputs
from pipeline.nvcc.includes import Includes
from pipeline.nvcc.keys import KeyInputs, Site
from pipeline.nvcc.plan import CICC, HOST, PREPROCESS, PTXAS, VERIFY, Inspect, Plan, Reuse, Stage, Uncacheable, named
from pipeline.nvcc.ptx_reuse import PtxReuse
from pipeline.store.cache import Cache, Result
from pipeline.store.folder import Entry
from pipeline.store.inputs import FileStates, Inputs, Watch
from pipeline.store.states import mtime
from pipeline.system import events, files


class Done(Struct, frozen=True):
    """A stage whose files are in place."""

    key_inputs: KeyInputs
    printed: str
    inputs: Inputs
    kernels: list[Kernel]


class Request(Struct, frozen=True):
    """A stage whose input files are in place, so that its keys are known."""

    stage: Stage
    key_inputs: KeyInputs
    inputs: Inputs  # the files whose times are among the key inputs

    @property
    def key(self) -> str:
        return keys.key(self.key_inputs)


class StageCache:
    """One pass through a plan. Threads may ask for different stages, each after those that it waits for."""

    def __init__(
        self, plan: Plan, site: Site, cache: Cache, headers: Includes, executor: Executor, inspect: Inspect | None
    ) -> None:
        self._plan = plan
        self._site = site
        self._cache = cache
        self._store = cache.store
        self._headers = headers
        self._executor = executor
        self._inspect = inspect
        self._ignores_lines = not plan.records_positions
        self._host_ignores_lines = not keys.host_records_positions(plan)
        self._digests: dict[str, str] = {}  # by path
        self._digests_without_lines: dict[str, str] = {}
        self._lines_moved = False
        self._host_spoke = False
        self._vetted_texts: dict[str, str] = {}
        self._generated: dict[str, bytes] = {}  # what the host compiler reads, by path
        self._seen_by_host: dict[str, bytes] = {}  # the part of that which it does not skip
        self._of_cicc: dict[Stage, Outputs] = {}

    @property
    def host_named_old_lines(self) -> bool:
        """Whether the host compiler spoke about generated code whose line markers are out of date."""
        return self._lines_moved and self._host_spoke

    def stop_ignoring_lines(self) -> None:
        """For a second pass, which replaces all that the first has found."""
        self._ignores_lines = self._host_ignores_lines = False
        self._lines_moved = False

    def request(self, stage: Stage) -> Request:
        if stage.kind == HOST:
            self._look_as_host(stage)
        times = self._recorded_times(stage)
        recorded = {path: f"{time} {_size(path)}" for path, time in times.items()}
        key_inputs = keys.key_inputs(stage, self._plan, self._site, self._digests, recorded)
        inputs = frozenset({FileStates.of(times)} if times else ())
        return Request(stage, key_inputs, inputs)

    def lower_twins(self, stage: Stage) -> list[Stage]:
        return families.lower_twins(stage, self._plan, self._site.families)

    def read_the_same(self, stage: Stage, twin: Stage) -> bool:
        """Ask when the input files of both are in place."""
        own, theirs = ([self._digests[path] for path in one.reads] for one in (stage, twin))
        return own == theirs

    def take_from(self, twin: Stage, request: Request) -> Done:
        """As `obtain`, from a stage that has read the same and has ended."""
        theirs = self._of_cicc[twin]
        outputs = replace(theirs, contents=[families.retargeted(data, request.stage) for data in theirs.contents])
        outputs.write(request.stage, self._site.substitution(request.stage))
        events.emit(events.Lookup(CICC, "cached", "same input as another architecture"))
        return self._accept(request, outputs)

    def obtain(self, request: Request, on_files: Callable[[], object] = object) -> Done:
        """Puts the stage's files in place, and counts the hit or the miss.

        Storing them, and finding out what headers depend on, takes a while. So `on_files` may be called before that.
        """
        stage = request.stage
        try:
            if stage.kind == VERIFY:
                return self._verify(request)
            if stage.reads_source:
                return self._from_source(request, on_files)
            return self._from_files(request, on_files)
        except CompileError as error:
            self._hear(stage, error.output)
            raise

    def restore(self, request: Request) -> Done | None:
        """Puts the files of a stage that doesn't read the source in place, if the cache has them."""
        entry = self._store.get(request.key)
        if not entry and (alias_key := self._alias_key(request.stage)):
            entry = self._follow_alias(alias_key)
        return self._restored(request, entry) if entry else None

    def _restored(self, request: Request, entry: Entry) -> Done:
        outputs = Outputs.from_entry(request.stage, entry)
        outputs.write(request.stage, self._site.substitution(request.stage))
        return self._accept(request, outputs)

    def _verify(self, request: Request) -> Done:
        events.emit(events.Lookup(VERIFY, "uncacheable", "no output"))
        printed = self._executor.run(request.stage, request.stage.cmd).printed
        return Done(request.key_inputs, printed, request.inputs, kernels=[])

    def _from_source(self, request: Request, on_files: Callable[[], object]) -> Done:
        stage = request.stage
        found = self._cache.memoize(stage.kind, request.key, lambda: self._read_source(stage, on_files))
        outputs = Outputs.from_entry(stage, found.entry)
        if found.was_hit:
            outputs.write(stage, self._site.substitution(stage))
            self._note(stage, outputs)
        return self._done(request, outputs, found.inputs)

    def _read_source(self, stage: Stage, on_files: Callable[[], object]) -> Result:
        rules = Path(f"{stage.writes[0]}.d")
        watch = Watch()
        outputs = self._executor.make(stage, depfile.options(rules))
        read = depfile.prerequisites(rules)
        rules.unlink()
        if stage.kind == PREPROCESS:
            outputs = replace(outputs, digest_without_lines=self._vetted(outputs.contents[0]))
        self._note(stage, outputs)
        on_files()
        return Result(outputs.as_entry(), self._headers.inputs(stage.cmd, read, watch))

    def _vetted(self, preprocessed: bytes) -> str:
        """Its digest without lines. Several architectures often have the same text."""
        digest = files.key(preprocessed)
        if digest not in self._vetted_texts:
            if includes.READ_BY_ASSEMBLER.search(preprocessed):
                raise Uncacheable("hidden input")
            self._vetted_texts[digest] = keys.digest_without_lines(preprocessed)
        return self._vetted_texts[digest]

    def _from_files(self, request: Request, on_files: Callable[[], object]) -> Done:
        stage = request.stage
        done = self.restore(request)
        reuser = None if done else self._reuser(request)
        if reuser and (entry := reuser.find()):
            self._lines_moved = True
            done = self._restored(request, entry)
        if done:
            events.emit(events.Lookup(stage.kind, "cached"))
            return done
        events.emit(events.Lookup(stage.kind, "run", "new input"))
        outputs = self._executor.make(stage)
        done = self._accept(request, outputs)
        on_files()
        self._store.put(request.key, outputs.as_entry())
        # A warning names its line, so it can't be replayed for moved code.
        if not outputs.printed and (alias_key := self._alias_key(stage)):
            self._store.put(alias_key, {"key": request.key.encode()})
        if reuser and not outputs.printed:
            reuser.remember(request.key, outputs.seconds, outputs.front_end_seconds)
        return done

    def _reuser(self, request: Request) -> PtxReuse | None:
        """Where lines show, PTX can't outlive an edit."""
        stage = request.stage
        if (
            stage.kind != CICC
            or self._site.reuse == Reuse.OFF
            or not self._alias_key(stage)
            or not ptx_reuse.can_reuse(stage)
        ):
            return None
        no_input = dict.fromkeys(stage.reads, "")
        file_key = keys.file_key(keys.key_inputs(stage, self._plan, self._site, no_input))
        text_key = files.key(file_key, [self._digests_without_lines.get(path) for path in stage.reads])
        return PtxReuse(stage, file_key, text_key, self._site.reuse, self._store, self._executor)

    def _accept(self, request: Request, outputs: Outputs) -> Done:
        self._note(request.stage, outputs)
        return self._done(request, outputs, request.inputs)

    def _note(self, stage: Stage, outputs: Outputs) -> None:
        """What later stages need."""
        for path, data in zip(stage.writes, outputs.contents, strict=True):
            self._digests[path] = files.key(data)
            if path.endswith((".cpp", ".c")):
                self._generated[path] = data
            if outputs.digest_without_lines:
                self._digests_without_lines[path] = outputs.digest_without_lines
            if self._inspect and stage.has_as_output(path):
                self._inspect(stage.kind, self._site.roots.local(data))
        if stage.kind == CICC and self._site.families:
            self._of_cicc[stage] = outputs

    def _done(self, request: Request, outputs: Outputs, inputs: Inputs) -> Done:
        stage = request.stage
        printed = os.fsdecode(self._site.substitution(stage).local(outputs.printed))
        self._hear(stage, printed)
        return Done(request.key_inputs, printed, inputs, outputs.kernels)

    def _hear(self, stage: Stage, printed: str) -> None:
        if stage.kind == HOST and printed:
            self._host_spoke = True

    def _look_as_host(self, stage: Stage) -> None:
        """Takes new digests of the generated files, from the part of them that the host compiler doesn't skip."""
        texts = {path: host_split.as_host_sees(self._generated[path]) for path in stage.reads}
        if not keys.host_records_positions(self._plan):
            texts = host_split.without_idle_names(texts)
        self._digests |= {path: files.key(text) for path, text in texts.items()}
        self._seen_by_host = texts

    def _look_as_host_without_lines(self) -> None:
        """It takes a pass over megabytes, so it waits until the host compile's own key has missed."""
        texts, self._seen_by_host = self._seen_by_host, {}
        texts |= {path: host_split.laid_out_alike(texts[path]) for path in named(texts, ".stub.c")}
        without_lines = {path: keys.digest_without_lines(text) for path, text in texts.items()}
        if all(without_lines.values()):
            self._digests_without_lines |= without_lines

    def _alias_key(self, stage: Stage) -> str | None:
        """None if moved lines count."""
        ignores_lines = self._host_ignores_lines if stage.kind == HOST else self._ignores_lines
        if ignores_lines and stage.kind == HOST:
            self._look_as_host_without_lines()
        if not ignores_lines or self._digests_without_lines.keys().isdisjoint(stage.reads):
            return None
        digests = self._digests | self._digests_without_lines
        return keys.alias_key(keys.key_inputs(stage, self._plan, self._site, digests))

    def _follow_alias(self, alias_key: str) -> Entry | None:
        alias = self._store.get(alias_key)
        if not alias:
            return None
        entry = self._store.get(alias["key"].decode())
        if entry:
            self._lines_moved = True
        return entry

    def _recorded_times(self, stage: Stage) -> dict[str, str]:
        """With a base folder there are none: see `keys.detach`."""
        if stage.kind != PTXAS or not self._plan.records_positions or self._site.base:
            return {}
        ptx = files.read_source(stage.reads[0])
        return {path: mtime(path) for path in keys.recorded_files(ptx)}


def _size(path: str) -> int | None:
    return os.path.getsize(path) if os.path.exists(path) else None
