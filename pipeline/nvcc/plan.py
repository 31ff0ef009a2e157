"""From `nvcc --dryrun` to a graph of stages."""

import os
import re
import shlex
import shutil

from msgspec import Struct

PREPROCESS, CUDAFE, CICC, PTXAS, VERIFY, FATBINARY, HOST = KINDS = (
    *("preprocess", "cudafe++", "cicc", "ptxas", "ptxas verify", "fatbinary", "host compile"),
)  # fmt: skip

_TOOL_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "NVVMIR_LIBRARY_DIR")
_QUOTED = re.compile(r"""\\.|"(?:\\.|[^"\\])*"|'[^']*'""")

# Options of the tools behind nvcc that read or write files which the plan doesn't name.
_HIDDEN_INPUT = re.compile(
    r"@|-optf|--options-file|-fplugin|-specs|-B|-f(auto-)?profile-use|-f\w+-(black|ignore)list"
    r"|-m(arch|cpu|tune)=native|-show-src|-fmodules"
)
_SIDE_OUTPUT = re.compile(
    r"-M|-Wp,-M|-Wa,-a|-+coverage|-ftest-coverage|-fprofile-|-gsplit-dwarf|-save-temps|-fdump-|-fstack-usage"
    r"|-fcallgraph-info|-fopt-info.*=|-ftime-|-aux-info"
)


class Uncacheable(Exception):
    """We don't understand this call, so plain nvcc must run it. The argument names the reason."""


class Stage(Struct, frozen=True):
    kind: str
    cmd: tuple[str, ...]
    reads: tuple[str, ...]  # files that earlier stages write
    writes: tuple[str, ...]

    @property
    def reads_source(self) -> bool:
        return not self.reads

    @property
    def name(self) -> str:
        """It tells a plan's stages apart, and stays the same when an architecture is added."""
        arch = self.kind != HOST and re.search(r"(?:-arch[= ]|__CUDA_ARCH__=)(\w+)", " ".join(self.cmd))
        return f"{self.kind} {arch[1]}" if arch else self.kind


class Plan(Struct, frozen=True):
    stages: tuple[Stage, ...]
    env: dict[str, str]
    warnings: str  # nvcc's own

    def before(self, stage: Stage) -> list[Stage]:
        """The stages that `stage` waits for. Nothing is put together from PTX that has not been verified."""
        return [
            other
            for other in self.stages
            if set(other.writes) & set(stage.reads) or (other.kind, stage.kind) == (VERIFY, FATBINARY)
        ]


def parse(dryrun: str, keep: str) -> Plan:
    """`keep` is the folder that holds every file which a stage writes."""
    variables: dict[str, str] = {}
    stages: list[Stage] = []
    warnings = ""
    for line in dryrun.splitlines(keepends=True):
        text = line[3:].strip()
        if not line.startswith("#$ "):
            warnings += line
        elif variable := re.match(r"(\w+)=(.*)", text):
            variables[variable[1]] = variable[2]
        elif not text.startswith(("rm ", "-- Filter Dependencies --")):
            stages.append(_stage(_words(text, variables), keep, stages))
    if not stages:
        raise Uncacheable("no stages")
    return Plan(tuple(stages), {n: variables[n] for n in _TOOL_VARIABLES if n in variables}, warnings)


def _words(text: str, variables: dict[str, str]) -> list[str]:
    """The line is text for sh. We run it ourselves, so anything that sh would expand is refused."""
    text = text.replace("$CICC_PATH", variables.get("CICC_PATH", "$"), 1)
    if re.search(r"[$`]", text) or re.search(r"""[;&|<>()*?\[{~#'"]""", _QUOTED.sub("", text)):
        raise Uncacheable("shell syntax")
    tool, *args = shlex.split(text)
    return [shutil.which(tool, path=variables.get("PATH")) or tool, *args]


def _stage(cmd: list[str], keep: str, earlier: list[Stage]) -> Stage:
    if any(map(_HIDDEN_INPUT.match, cmd[1:])):
        raise Uncacheable("hidden input")
    if any(map(_SIDE_OUTPUT.match, cmd[1:])):
        raise Uncacheable("side output")
    # Files are found by name, never by position, which differs between releases.
    named = dict.fromkeys(path for word in cmd for path in re.findall(rf"{re.escape(keep)}/[^,]+", word))
    written = [path for stage in earlier for path in stage.writes]
    reads = [path for path in named if path in written]
    writes = [path for path in named if path not in written]
    kind = _kind(cmd, bool(writes))
    if kind == HOST and reads:
        # cudafe++'s output includes a stub, which includes the fatbin. Neither is on the command line.
        stubs = {f"{keep}/{word}" for stage in earlier if stage.kind == CUDAFE for word in stage.cmd}
        reads += [path for path in written if path in stubs or path.endswith(".fatbin.c")]
    if not reads and kind not in (PREPROCESS, HOST):
        raise Uncacheable("unknown tool")
    return Stage(kind, tuple(cmd), tuple(reads), tuple(writes))


def _kind(cmd: list[str], has_output: bool) -> str:
    tool = os.path.basename(cmd[0])
    if tool == PTXAS and not has_output:
        return VERIFY
    if tool in (CUDAFE, CICC, PTXAS, FATBINARY):
        return tool
    if "-x" in cmd and "-E" in cmd:
        return PREPROCESS
    if "-x" in cmd and "-c" in cmd:
        return HOST
    raise Uncacheable("unknown tool")
