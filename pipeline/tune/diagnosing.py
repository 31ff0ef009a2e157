"""Running a candidate again on the emulator, built so that a message can name lines of source.

Candidates are not built that way to begin with, since then a comment would change their code.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from pipeline.compiling.builder import Builder
from pipeline.compiling.candidates import Candidates
from pipeline.cxx import lexer
from pipeline.devices.outcome import Outcome
from pipeline.emulator.lacking import CannotEmulate
from pipeline.errors import CompileError
from pipeline.model.archs import Target
from pipeline.model.findings import Finding, Found, Severity
from pipeline.model.flavour import Flavour
from pipeline.model.op import Candidate
from pipeline.system import files
from pipeline.tune.batches import Batches
from pipeline.tune.examining import Examination
from pipeline.tune.runner import Runner
from pipeline.tune.worker.builds import Entry

WITH_LINES = ("-lineinfo", "-g")
_UNOPTIMISED = ("-G",)

_LEAVING = r"\breturn\s*;|\bexit\s*;"
_PLACE = r"(?: at|, called from) ([^,]+?):\d+"


def with_flags(candidates: Candidates, flags: Sequence[str]) -> Candidates:
    """The same ones, built with more `flags`."""
    builder = candidates.builder
    recipe = replace(builder.recipe, nvcc_flags=(*builder.recipe.nvcc_flags, *flags))
    return Candidates(Builder(builder.tools, recipe), candidates.op, candidates.defaults)


def batches_with(
    candidates: Candidates, flags: Sequence[str], target: Target, flavour: Flavour, folder: Path
) -> Batches:
    return Batches(with_flags(candidates, flags), target, flavour, folder, workers=None)


class Diagnoser:
    def __init__(
        self,
        candidates: Candidates,
        target: Target,
        runner: Runner,
        folder: Path,
        examination: Callable[[Candidate, Entry], Examination],
    ) -> None:
        self._examination = examination
        self._op = candidates.op
        self._runner = runner
        self._batches_with = cache(lambda flags: batches_with(candidates, flags, target, Flavour.EMULATED, folder))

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
        (outcome,) = self._runner.run([self._examination(candidate, built.entry)])
        return outcome


def _can_leave(path: str | Path) -> bool:
    """A file that can't be read may."""
    return not Path(path).is_file() or bool(re.search(_LEAVING, lexer.blank_comments(files.read_source(path))))
