"""Running one stage's tool, on this machine or another. Nothing here looks in the cache for a result."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from pipeline.errors import CompileError
from pipeline.nvcc import build_env, compile_log, host_split, keys, peaks
from pipeline.nvcc.compile_log import Kernel
from pipeline.nvcc.keys import Site
from pipeline.nvcc.plan import (
    ASSEMBLE,
    CICC,
    CUDAFE,
    FATBINARY,
    HOST,
    PREPROCESS,
    PTXAS,
    Elsewhere,
    Job,
    Plan,
    Stage,
    named,
)
from pipeline.store.folder import Entry, Folder
from pipeline.system import events, files, jobs, process
from pipeline.system.substitution import Substitution

# Files that name other files. The rest are kept as they are.
_TEXT = (".ii", ".c", ".cpp", ".gpu")

# Rough shares of a compile's time.
_COSTS = {CICC: 5, CUDAFE: 3, HOST: 3, PTXAS: 2}
_OTHER_COST = 1
_LAST_OF_FRONT_END = ".cudafe1.c"  # cicc writes this file once, before it starts to optimise
# The other stages read headers, or are too quick to be worth sending.
_WORTH_SENDING = (CUDAFE, CICC, PTXAS)


class Outputs(Struct, frozen=True):
    """Its texts are portable: they name no temporary file and no toolkit's folder."""

    contents: list[bytes]  # in the order of `Stage.writes`
    printed: bytes
    kernels: list[Kernel] = []
    digest_without_lines: str = ""  # of a preprocessed file, unless its lines must not be ignored
    seconds: float = 0  # of the CPU's. 0 for a stage that ran elsewhere
    front_end_seconds: float = 0  # the part of those before cicc's optimiser. It is not stored

    @staticmethod
    def read(stage: Stage, substitution: Substitution, printed: str) -> "Outputs":
        contents = []
        for path in stage.writes:
            data = Path(path).read_bytes()
            contents.append(substitution.portable(data) if path.endswith(_TEXT) else data)
        return Outputs(contents, substitution.portable(os.fsencode(printed)))

    def write(self, stage: Stage, substitution: Substitution) -> None:
        for path, data in zip(stage.writes, self.contents, strict=True):
            Path(path).write_bytes(substitution.local(data) if path.endswith(_TEXT) else data)

    @staticmethod
    def from_entry(stage: Stage, entry: Entry) -> "Outputs":
        return Outputs(
            contents=[entry[str(number)] for number in range(len(stage.writes))],
            printed=entry["printed"],
            kernels=files.unpack(entry["kernels"], list[Kernel]),
            digest_without_lines=entry["without lines"].decode(),
            seconds=float(entry.get("seconds", 0)),
        )

    def as_entry(self) -> Entry:
        entry = {str(number): data for number, data in enumerate(self.contents)}
        entry["printed"] = self.printed
        entry["kernels"] = files.pack(self.kernels)
        entry["without lines"] = self.digest_without_lines.encode()
        entry["seconds"] = f"{self.seconds:.2f}".encode()
        return entry


class Printout(NamedTuple):
    printed: str
    seconds: float = 0  # of the CPU's, if it ran here
    front_end_seconds: float = 0


class Executor:
    def __init__(self, plan: Plan, site: Site, store: Folder, elsewhere: Elsewhere | None) -> None:
        """`store` is where peaks of memory are kept."""
        self._plan = plan
        self._site = site
        self._store = store
        self._elsewhere = elsewhere
        self._urgencies = _urgencies(plan)

    def make(self, stage: Stage, options: Sequence[str] = ()) -> Outputs:
        """Runs the stage with some more `options`, and reads what it wrote."""
        cmd = [*stage.cmd, *options, *self._path_options(stage)]
        if stage.kind == PTXAS and self._site.measure:
            return self._measure(stage, cmd)
        if stage.kind == ASSEMBLE:
            with host_split.finding_data(stage) as more:
                return self._collect(stage, self.run(stage, [*cmd, *more]).printed)
        ran = self.run(stage, cmd)
        return replace(self._collect(stage, ran.printed), seconds=ran.seconds, front_end_seconds=ran.front_end_seconds)

    def run(self, stage: Stage, cmd: Sequence[str]) -> Printout:
        if self._elsewhere and stage.kind in _WORTH_SENDING and not keys.device_debug(self._plan):
            printed = self._run_elsewhere(self._elsewhere, stage, cmd)
            if printed is not None:
                return Printout(printed)
        return self.run_here(stage, cmd)

    def _path_options(self, stage: Stage) -> list[str]:
        """Keeps the temporary folders and the base folder out of what the host compiler records."""
        if stage.kind not in (PREPROCESS, HOST, ASSEMBLE):
            return []
        site = self._site
        options = []
        if self._plan.records_positions and stage.kind != PREPROCESS:
            options.append(f"-fdebug-prefix-map={site.keep}=.")
        if self._plan.records_positions and site.base:
            options += [f"-fdebug-prefix-map={site.base}=.", "-fno-working-directory"]
        if site.build_env:
            options.append(f"-ffile-prefix-map={site.build_env}={build_env.STAND_IN}")
        return options

    def _measure(self, stage: Stage, cmd: Sequence[str]) -> Outputs:
        """Has ptxas list each kernel's resources. Only a user who asked for that list gets to see it."""
        if "-v" in stage.cmd or "--verbose" in stage.cmd:
            verbose = self.run(stage, cmd).printed
            outputs = self._collect(stage, verbose)
        else:
            try:
                verbose = self.run(stage, [*cmd, "-v"]).printed
            except CompileError as error:
                raise CompileError(error.cmd, compile_log.without_info(error.output), error.status) from None
            outputs = self._collect(stage, compile_log.without_info(verbose))
        return replace(outputs, kernels=compile_log.kernels(verbose, cubin=outputs.contents[0]))

    def _collect(self, stage: Stage, printed: str) -> Outputs:
        files.require_space(self._site.keep)
        for path in stage.writes:
            Path(path).touch()  # some are named but never written, and nothing reads those
            if self._plan.needs(path) and not os.path.getsize(path):
                raise CompileError(stage.cmd, f"{printed}{stage.kind} did not write {path}", 0)
            if path.endswith(".ptx") and self._plan.records_positions and self._site.base:
                files.write(Path(path), keys.detach(files.read_source(path), self._site.base))
            if stage.kind == PREPROCESS and self._site.build_env:
                Path(path).write_bytes(build_env.hidden(Path(path).read_bytes(), self._site.build_env))
        if stage.kind == FATBINARY and self._plan.is_host_split:
            host_split.remove_data(stage, keep_length=keys.host_records_positions(self._plan))
        return Outputs.read(stage, self._site.substitution(stage), printed)

    def run_here(self, stage: Stage, cmd: Sequence[str]) -> Printout:
        """The stage need not be in the plan. If it lacks memory, it is tried again with fewer beside it."""
        source = self._site.source
        timings: list[process.Timing] = []
        for claim in peaks.claims(self._store, source, stage):
            try:
                printed = process.run(
                    cmd,
                    env=self._plan.env | {"TMPDIR": str(self._site.keep.parent)},
                    error=CompileError,
                    urgency=self._urgencies.get(stage, max(self._urgencies.values())),
                    claim=claim,
                    on_end=timings.append,
                    title=process.Title(stage.name, source),
                )
                return Printout(printed, timings[-1].seconds, _front_end_seconds(stage, timings[-1]))
            except CompileError as error:
                if not error.lacked_memory:
                    raise
                failure = error
                events.emit(events.Lookup(stage.kind, "run", "out of memory"))
            finally:
                peaks.remember(self._store, source, stage.kind, claim.peak)
        raise failure

    def _run_elsewhere(self, elsewhere: Elsewhere, stage: Stage, cmd: Sequence[str]) -> str | None:
        """None if the stage was left to this machine."""
        reads = {path: Path(path).read_bytes() for path in stage.reads}
        job = Job(list(cmd), self._plan.env, reads, stage.writes, os.getcwd(), jobs.current().timeout)
        events.emit(events.Detail(f"$ {shlex.join(cmd)}  # on the cluster"))
        with events.span("stage", stage.name, self._site.source):
            finished = elsewhere(job)
        if not finished:
            return None
        printed = os.fsdecode(finished.printed)
        if finished.status:
            raise CompileError(cmd, printed, finished.status)
        for path in stage.writes:
            Path(path).write_bytes(finished.written[path])
        return printed


def _front_end_seconds(stage: Stage, timing: process.Timing) -> float:
    """All of its time, if there is no telling."""
    written = filter(os.path.exists, named(stage.writes, _LAST_OF_FRONT_END))
    end = min(map(os.path.getmtime, written), default=timing.end)
    return timing.seconds * (end - timing.start) / (timing.end - timing.start)


def _urgencies(plan: Plan) -> dict[Stage, int]:
    """The cost of the longest chain that starts at each stage, so that the longest starts first."""
    found: dict[Stage, int] = {}
    for stage in reversed(plan.stages):
        chains = [cost for later, cost in found.items() if stage in plan.before(later)]
        found[stage] = _COSTS.get(stage.kind, _OTHER_COST) + max(chains, default=0)
    return found
