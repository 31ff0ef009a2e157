"""A second look at a candidate on the emulator, built so that a message can name lines of source.

Candidates are not built that way to begin with, since then a comment would change their code.
"""

import re
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from pipeline.device.outcome import Outcome
from pipeline.model.findings import Finding, Found, Severity
from pipeline.nvcc import lexer
from pipeline.system import files

WITH_LINES = ("-lineinfo", "-g")
_UNOPTIMISED = ("-G",)

_LEAVING = r"\breturn\s*;|\bexit\s*;"
_LOCATION = r"(?: at|, called from) ([^,]+?):\d+"

# Runs the candidate again with more flags. None if it doesn't compile with them.
Rerun = Callable[[tuple[str, ...]], Outcome | None]


def concluded(outcome: Outcome, source: Path, rerun: Rerun) -> Outcome:
    """With lines in its cause if it failed, and with no suspicion left open."""
    if outcome.lacks_lines:
        again = rerun(WITH_LINES)
        return again if again and again.status == outcome.status else outcome
    if cause := _divergent_barrier(outcome, source, rerun):
        return Outcome(outcome.candidate, "crash", str(Finding(Found.DIVERGENT_BARRIER, cause)))
    certain = [finding for finding in outcome.findings if finding.kind.severity != Severity.SUSPICION]
    return replace(outcome, findings=tuple(certain))


def with_lines(finding: Finding, rerun: Rerun) -> Finding:
    again = rerun(WITH_LINES)
    return (again and again.finding(finding.kind)) or finding


def _divergent_barrier(outcome: Outcome, source: Path, rerun: Rerun) -> str | None:
    """A thread may leave by `return` while others wait. In PTX, one that went around the barrier looks the same."""
    skipped = outcome.finding(Found.SKIPPED_BARRIER)
    suspicion = skipped or outcome.finding(Found.EARLY_EXIT)
    if not suspicion:
        return None
    if not _can_leave(source):
        message = with_lines(suspicion, rerun).message
        if has_gone_around(message):
            return message
    if not skipped:
        return None
    # It stored something further on. The optimiser may have merged that store with one before a `return`.
    again = rerun(_UNOPTIMISED)
    confirmed = again.finding(Found.SKIPPED_BARRIER) if again else None
    return confirmed.message if confirmed else None


def has_gone_around(suspicion: str) -> bool:
    """Whether the thread can't have left by `return`, since none of the files that the message names has one."""
    paths = re.findall(_LOCATION, suspicion)
    return bool(paths) and not any(Path(path).is_absolute() or _can_leave(path) for path in paths)


def _can_leave(path: str | Path) -> bool:
    """A file that can't be read may."""
    return not Path(path).is_file() or bool(re.search(_LEAVING, lexer.blank_comments(files.read_source(path))))
