"""When line numbers, folders and file times reach a stage's output, and how to keep them out of its key."""

import os
import re

import xxhash

from pipeline.nvcc.plan import CICC, HOST, PTXAS, Plan

# Markers that only correct the line number, and the numbers of all other markers.
_MARKERS = re.compile(rb'\n# \d+(?: "[^"\n]*"[ 34]*(?=\n))?')
_RAW_STRING = re.compile(rb'R"([^\s()\\"]{0,16})\(.*?\)\1"', re.S)
_ASKS_FOR_LINE = re.compile(rb"builtin_(?:LINE|source_location)")
_PTX_FILE = re.compile(r'^(\s*\.file\s+\d+\s+)"(.*)".*$', re.M)


def device_debug(plan: Plan) -> bool:
    """Whether the working folder is recorded where `detach` can't reach it."""
    return any(s.kind == CICC and ("-g" in s.cmd or ("-olto" in s.cmd and matter(plan))) for s in plan.stages)


def matter(plan: Plan) -> bool:
    """Whether the object records where its code came from."""
    return any(
        word.startswith(("-g", "--generate-line-info", "-fsanitize", "-flto", "-sanitize", "--sanitize"))
        and word != "-g0"
        for stage in plan.stages
        if stage.kind in (CICC, PTXAS, HOST)
        for word in stage.cmd
    )


def digest_without_lines(preprocessed: bytes) -> str:
    """The same for two texts that differ only by moved lines, or empty if the code asks for its line."""
    if _ASKS_FOR_LINE.search(preprocessed):
        return ""
    digest = xxhash.xxh3_128(b"\n".join(filter(None, _MARKERS.sub(b"", preprocessed).split(b"\n"))))
    for string in _RAW_STRING.finditer(preprocessed):
        digest.update(string[0])
    return digest.hexdigest()


def recorded_files(ptx: str) -> list[str]:
    """ptxas writes the time and size of each of these into the cubin."""
    return [match[2] for match in _PTX_FILE.finditer(ptx)]


def detach(ptx: str, base: str) -> str:
    """Makes line information the same in every checkout: paths below `base` are relative, with no time."""
    return _PTX_FILE.sub(lambda m: f'{m[1]}"{m[2].removeprefix(base + os.sep)}", 1, 1', ptx)
