"""When line numbers, folders and file times reach a stage's output, and how to keep them out of its key."""

import os
import re
from collections.abc import Iterable

import xxhash

from pipeline.nvcc.lexer import raw_strings
from pipeline.nvcc.plan import CICC, HOST, PTXAS, Plan, Stage

_RECORDING_OPTIONS = ("-g", "--generate-line-info", "-fsanitize", "-flto", "-sanitize", "--sanitize")
# Markers that only correct the line number, and the numbers of all other markers.
_MARKERS = re.compile(rb'\n# \d+(?: "[^"\n]*"[ 34]*(?=\n))?')
_ASKS_FOR_LINE = re.compile(rb"builtin_(?:LINE|source_location)")
_PTX_FILE = re.compile(r'^(?P<directive>\s*\.file\s+\d+\s+)"(?P<path>.*)".*$', re.M)
_FIXED_TIME_AND_SIZE = "1, 1"  # where they are left out, ptxas looks them up


def are_recorded(stages: Iterable[Stage]) -> bool:
    """Whether the object records where its code came from."""
    words = [word for stage in stages if stage.kind in (CICC, PTXAS, HOST) for word in stage.cmd]
    return any(word.startswith(_RECORDING_OPTIONS) and word != "-g0" for word in words)


def device_debug(plan: Plan) -> bool:
    """Whether the working folder is recorded where `detach` can't reach it."""
    words = {word for stage in plan.stages if stage.kind == CICC for word in stage.cmd}
    return "-g" in words or ("-olto" in words and plan.records_positions)


def digest_without_lines(preprocessed: bytes) -> str:
    """The same for two texts that differ only by moved lines, or empty if the code asks for its line."""
    if _ASKS_FOR_LINE.search(preprocessed):
        return ""
    lines = _MARKERS.sub(b"", preprocessed).split(b"\n")
    digest = xxhash.xxh3_128(b"\n".join(filter(None, lines)))
    # In a raw string, an empty line or one that looks like a marker is part of the program.
    for string in raw_strings(preprocessed):
        digest.update(string)
    return digest.hexdigest()


def recorded_files(ptx: str) -> list[str]:
    """ptxas writes the time and size of each of these into the cubin."""
    return [match["path"] for match in _PTX_FILE.finditer(ptx)]


def detach(ptx: str, base: str) -> str:
    """Makes line information the same in every checkout: paths below `base` are relative, with no time."""

    def rewrite(match: re.Match[str]) -> str:
        path = match["path"].removeprefix(base + os.sep)
        return f'{match["directive"]}"{path}", {_FIXED_TIME_AND_SIZE}'

    return _PTX_FILE.sub(rewrite, ptx)
