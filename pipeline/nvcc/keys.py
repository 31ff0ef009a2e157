"""A stage's key inputs, and its key, which is their hash and nothing else.

`doit why` compares the same key inputs by name. So a name should read well before "changed", "added" or "removed".
"""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import xxhash
from msgspec import Struct

from pipeline.nvcc import environment, host_split
from pipeline.nvcc.families import Family
from pipeline.nvcc.lexer import raw_strings
from pipeline.nvcc.plan import ASSEMBLE, CICC, CUDAFE, FATBINARY, HOST, PREPROCESS, PTXAS, Plan, Reuse, Stage, distinct
from pipeline.system import files
from pipeline.system.substitution import Substitution

_RECORDING_OPTIONS = ("-g", "--generate-line-info", "-fsanitize", "-flto", "-sanitize", "--sanitize")
# Markers that only correct the line number, and the numbers and folders of all other markers.
_MARKERS = re.compile(rb'\n# \d+(?: "[^"\n]*"[ 34]*(?=\n)| "[^"\n]*/| ")?')
_ASKS_FOR_POSITION = re.compile(rb"builtin_(?:LINE|FILE|source_location)")
_PTX_FILE = re.compile(r'^(?P<directive>\s*\.file\s+\d+\s+)"(?P<path>.*)".*$', re.M)
_FIXED_TIME_AND_SIZE = "1, 1"  # where they are left out, ptxas looks them up

# A value is text, True, or a list of texts: a compile log gives those back as they were. What doesn't apply is left
# out.
KeyInputs = dict[str, object]

KIND = "the kind of stage"
TOOLCHAIN = "toolchain"
OPTION = "option"

_READ_BY = {
    PREPROCESS: environment.HOST,
    CUDAFE: environment.FRONT_END,
    CICC: environment.FRONT_END + environment.OPTIMISER,
    PTXAS: environment.ASSEMBLER,
    HOST: environment.HOST,
    ASSEMBLE: environment.HOST,
}


def records_positions(stages: Iterable[Stage]) -> bool:
    """Whether the object records where its code came from."""
    words = [word for stage in stages if stage.kind in (CICC, PTXAS, HOST) for word in stage.cmd]
    return any(word.startswith(_RECORDING_OPTIONS) and word != "-g0" for word in words)


def host_records_positions(plan: Plan) -> bool:
    return records_positions(stage for stage in plan.stages if stage.kind == HOST)


def device_debug(plan: Plan) -> bool:
    """Whether the working folder is recorded where `detach` can't reach it."""
    words = {word for stage in plan.stages if stage.kind == CICC for word in stage.cmd}
    return "-g" in words or ("-olto" in words and plan.records_positions)


def digest_without_lines(preprocessed: bytes) -> str:
    """The same for two texts that differ only by moved lines or folders, or empty if the code asks for those."""
    if _ASKS_FOR_POSITION.search(preprocessed):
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


class Site(Struct, frozen=True):
    toolchain_id: str
    keep: Path  # the temporary folder that the stages write in
    base: str | None  # paths below it are keyed relative to it
    folder: str  # the working folder, as it is keyed
    roots: Substitution  # see `Cache.roots`
    source: str  # what the stages' peak memory is remembered under
    measure: bool  # whether to ask ptxas for each kernel's resources, which a cubin then mentions
    reuse: Reuse = Reuse.OFF
    families: tuple[Family, ...] = ()
    has_gcc: bool = False
    build_env: str | None = None
    only: str = ""  # see `narrowing`

    def substitution(self, stage: Stage) -> Substitution:
        """Files are numbered, not named: their names change with the number of architectures."""
        numbered = {f"<kp file {number}>": path for number, path in enumerate(stage.files)}
        return self.roots.extended(numbered)


def key(key_inputs: KeyInputs) -> str:
    """Leads to the stage's outputs, or to a manifest if the stage reads the source."""
    return files.key("stage", sorted(key_inputs.items()))


def alias_key(key_inputs: KeyInputs) -> str:
    """Leads to another key. Its key inputs have digests that ignore moved lines."""
    return files.key("stage alias", sorted(key_inputs.items()))


def file_key(key_inputs: KeyInputs) -> str:
    """Leads to the history of a file. Its key inputs have no digest of an input file."""
    return files.key("stage history", sorted(key_inputs.items()))


def key_inputs(
    stage: Stage, plan: Plan, site: Site, digests: Mapping[str, str], recorded: Mapping[str, str] = {}
) -> KeyInputs:
    """`digests` are those of earlier stages' files. `recorded` has times and sizes that ptxas records, by path."""
    substitution = site.substitution(stage)
    is_late = stage.kind in (HOST, ASSEMBLE) and not stage.reads_source
    options = host_split.without_idle_folders(stage.cmd[1:]) if is_late else stage.cmd[1:]
    found: KeyInputs = {
        KIND: stage.kind,
        TOOLCHAIN: site.toolchain_id,
        OPTION: [substitution.portable(word) for word in options],
    }
    if stage.reads_source:
        # The source and its headers are not in the key, but in the manifest that it leads to.
        found["the working folder"] = site.folder
    else:
        found |= _input_files(stage, plan, digests)
    found |= _variables(_READ_BY.get(stage.kind, ()))
    if stage.kind == PTXAS and site.measure:
        found["the report of kernels' resources"] = "with remarks"
    if stage.kind == FATBINARY and plan.is_host_split:
        found["what its C file keeps of the data"] = "the length" if host_records_positions(plan) else "nothing"
    if plan.records_positions:
        found |= _positions(stage, plan, site)
    for path, time_and_size in recorded.items():
        found[f"the time or size of {path}"] = time_and_size
    return found


def _variables(names: tuple[str, ...]) -> KeyInputs:
    return {f"the variable {name}": os.environ[name] for name in names if name in os.environ}


def _input_files(stage: Stage, plan: Plan, digests: Mapping[str, str]) -> KeyInputs:
    names = distinct(_name_of_input(path, stage, plan) for path in stage.reads)
    found: KeyInputs = {name: digests[path] for name, path in zip(names, stage.reads, strict=True)}
    if len(names) > 1:
        # The options refer to the files by number.
        found["the list of input files"] = ", ".join(names)
    return found


def _name_of_input(path: str, reader: Stage, plan: Plan) -> str:
    """Only fatbinary is told of architectures. For a module id, any of them may be the one that wrote it."""
    writer = plan.writer(path)
    suffix = path.rpartition(".")[2]
    origin = writer.name if reader.kind == FATBINARY else writer.kind
    return f"the .{suffix} file from {origin}"


def _positions(stage: Stage, plan: Plan, site: Site) -> KeyInputs:
    """What debug and line information records besides the code."""
    found: KeyInputs = {}
    if site.base:
        found["line information relative to the base folder"] = True
    if not site.base or device_debug(plan):
        found["the folder in debug information"] = os.getcwd() if site.base else site.folder
        found["temporary file"] = [os.path.basename(path) for path in stage.files]
    return found
