"""A sketch: a digest of a file's device code that takes only cicc's front end, and that host code has no part in.

It is made with the options that nvcc gives cicc for `-ltoir -dlto -Ofc=max`, added to the stage's own, so that it
gets the stage's own errors. What those write still records some positions, so cicc is given a text in which a host edit
moves none of them.
"""

import os
import re
from pathlib import Path
from typing import NamedTuple

from pipeline.cxx.lexer import raw_strings
from pipeline.errors import CompileError
from pipeline.nvcc.execution import Executor
from pipeline.nvcc.plan import SKETCH, Stage
from pipeline.system import files

_SOURCE = ".ii"
_MODULE_ID = ".module_id"
_PTX = ".ptx"
_STUB = ".stub.c"

_ANY_MODULE_ID = "_00000000_4_k_cu_00000000"
_OPTIONS = ("--Ofast-compile=max", "-lto")
# With any of these, the real stage does more than turn that same code into PTX.
_OTHER_MODES = ("--Ofast-compile", "-lto", "-olto", "--emit-optix-ir", "--gen_module_id_file")

_MARKER = re.compile(rb'# \d+(?P<file_and_flags> "[^\n]*"[ \d]*)')
_FIRST_LINE = b"# 1"
# A lambda records its line in this very text. So each line that may hold one starts a new page.
_MAY_HAVE_LAMBDA = re.compile(rb"(?<![\w\]\[)])\[(?:\s*[=&\w][^\]\[]*)?\]\s*(?:[({<]|__attribute__|mutable|->|$)")
_PAGE_LINES = 2048

_BETWEEN_STATEMENTS = re.compile(rb"[;{}]")
_MEMORY_SPACES = (b"device", b"constant", b"managed", b"shared")


class Sketch(NamedTuple):
    digest: str  # empty if cicc had anything to say, since only a real run says that as nvcc would
    seconds: float


def suits(stage: Stage) -> bool:
    is_plain = not any(word.startswith(_OTHER_MODES) for word in stage.cmd)
    return is_plain and sorted(Path(path).suffix for path in stage.reads) == [_SOURCE, _MODULE_ID]


def module_id_of(stage: Stage) -> bytes:
    """It names what has internal linkage. It changes with a file's first external function, or else with each run."""
    (path,) = _named(stage.reads, _MODULE_ID)
    return Path(path).read_bytes()


def uses_module_id(stage: Stage) -> bool:
    """Whether the outputs that the stage has just written do."""
    first_part = module_id_of(stage)[: len("_00000000_")]  # every name that is made from it has this
    paths = [*_named(stage.writes, _PTX), *_named(stage.writes, _STUB)]
    return any(first_part in Path(path).read_bytes() for path in paths)


def source_of(stage: Stage) -> bytes:
    (path,) = _named(stage.reads, _SOURCE)
    return Path(path).read_bytes()


def make(stage: Stage, source: bytes, executor: Executor) -> Sketch:
    """Of `source`, as the cicc `stage` would read it."""
    (original,) = _named(stage.reads, _SOURCE)
    (module_id,) = _named(stage.reads, _MODULE_ID)
    folder = Path(f"{original}.sketch")
    moved = {path: str(folder / os.path.basename(path)) for path in stage.files}
    cmd = [moved.get(word, word) for word in stage.cmd]
    writes = tuple(moved[path] for path in stage.writes)
    sketching = Stage(SKETCH, (*cmd, *_OPTIONS), (moved[original], moved[module_id]), writes)
    try:
        files.write(Path(moved[original]), without_positions(source))
        files.write(Path(moved[module_id]), _ANY_MODULE_ID)
        ran = executor.run_here(sketching, sketching.cmd)
        if ran.printed:
            return Sketch("", ran.seconds)
        # The stub is the other output that reaches the object. It names temporary files.
        stubs = [Path(path).read_bytes().replace(os.fsencode(folder), b"") for path in _named(writes, _STUB)]
        code = [files.digest(path) for path in _named(writes, _PTX)]
        return Sketch(files.key(code, stubs, _unseen(source)), ran.seconds)
    except CompileError:
        return Sketch("", 0)
    finally:
        files.remove(folder)


def without_positions(source: bytes) -> bytes:
    """Every line is line 1 of its file. Columns stay, and so does which file includes which."""
    lines: list[bytes] = []
    for line in source.split(b"\n"):
        found = _MARKER.fullmatch(line)
        if found:
            lines.append(_FIRST_LINE + found["file_and_flags"])
        elif line.strip():
            if b"[" in line and _MAY_HAVE_LAMBDA.search(line):
                lines += [b""] * (-len(lines) % _PAGE_LINES)
            lines += [_FIRST_LINE, line]
    return b"\n".join([*lines, b""])


def _unseen(source: bytes) -> list[object]:
    """What may change the real stage's result, and not show in the code of a sketch."""
    # Code that is not relocatable defines every variable that it declares.
    externs = [part for part in _BETWEEN_STATEMENTS.split(source) if b"extern" in part]
    on_device = [part for part in externs if any(space in part for space in _MEMORY_SPACES)]
    declarations = [_MARKER.sub(b"", part).split() for part in on_device]
    # `without_positions` has changed these.
    with_lines = [string for string in raw_strings(source) if b"\n" in string]
    return [declarations, with_lines]


def _named(paths: tuple[str, ...], suffix: str) -> list[str]:
    return [path for path in paths if path.endswith(suffix)]
