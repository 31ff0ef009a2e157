"""A stage's key inputs, and its key, which is their hash and nothing else.

`doit why` compares the same key inputs by name. So a name should read well before "changed", "added" or "removed".
"""

import os
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from pipeline.nvcc import environment, positions
from pipeline.nvcc.plan import CICC, CUDAFE, FATBINARY, HOST, PREPROCESS, PTXAS, Plan, Reuse, Stage, distinct
from pipeline.system import files
from pipeline.system.substitution import Substitution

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
}


class Site(Struct, frozen=True):
    toolchain_id: str
    keep: Path  # the temporary folder that the stages write in
    base: str | None  # paths below it are keyed relative to it
    folder: str  # the working folder, as it is keyed
    roots: Substitution  # see `Cache.roots`
    source: str  # what the stages' peak memory is remembered under
    measure: bool  # whether to ask ptxas for each kernel's resources, which a cubin then mentions
    reuse: Reuse = Reuse.OFF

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
    found: KeyInputs = {
        KIND: stage.kind,
        TOOLCHAIN: site.toolchain_id,
        OPTION: [substitution.portable(word) for word in stage.cmd[1:]],
    }
    if stage.reads_source:
        # The source and its headers are not in the key, but in the manifest that it leads to.
        found["the working folder"] = site.folder
    else:
        found |= _input_files(stage, plan, digests)
    found |= _variables(_READ_BY.get(stage.kind, ()))
    if stage.kind == PTXAS and site.measure:
        found["the report of kernels' resources"] = True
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
    if not site.base or positions.device_debug(plan):
        found["the folder in debug information"] = os.getcwd() if site.base else site.folder
        found["temporary file"] = [os.path.basename(path) for path in stage.files]
    return found
