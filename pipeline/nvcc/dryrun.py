"""From `nvcc --dryrun` to a plan. Whatever might read or write a file that the plan doesn't name is `Uncacheable`."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from pipeline.errors import CompileError
from pipeline.nvcc import cmdline, environment, keys
from pipeline.nvcc.plan import (
    CICC,
    CUDAFE,
    FATBINARY,
    HOST,
    PREPROCESS,
    PTXAS,
    QUERY_URGENCY,
    VERIFY,
    Listing,
    Plan,
    Stage,
    Uncacheable,
)
from pipeline.system import process

_TOOL_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "NVVMIR_LIBRARY_DIR")

_QUOTED = re.compile(r"""\\.|"(?:\\.|[^"\\])*"|'[^']*'""")
_EXPANDED_IN_QUOTES = re.compile(r"[$`]")
_SPECIAL_OUTSIDE_QUOTES = re.compile(r"""[;&|<>()*?\[{~#'"\\]""")
_PTX_IMAGE = re.compile(r"--image3=kind=ptx,sm=(\w+),file=(.+)")
_SOURCE_PATHS = re.compile(
    r'(?P<before>--orig_src_file_name "(?P<relative>[^/"][^"]*)" --orig_src_path_name ").*?(?P<after>" +--)'
)

# nvcc's options that do more than its plan shows.
_NVCC_SIDE_OUTPUTS = (
    *("-keep", "--keep", "-keep-dir", "--keep-dir", "-save-temps", "--save-temps", "-time", "--time"),
    *("-fdevice-time-trace", "--fdevice-time-trace", "-v", "--verbose", "-dryrun", "--dryrun"),
    *("-odir", "--output-directory", "-clean", "--clean-targets"),
)
# Options of the tools behind nvcc that read or write files which the plan doesn't name.
_HIDDEN_INPUT = re.compile(
    r"@|-optf|--options-file|-fplugin|-specs|-B|-f(auto-)?profile-use|-f\w+-(black|ignore)list"
    r"|-m(arch|cpu|tune)=native|-show-src|-fmodules"
)
_SIDE_OUTPUT = re.compile(
    r"-M|-Wp,-M|-Wa,-a|-+coverage|-ftest-coverage|-fprofile-|-gsplit-dwarf|-save-temps|-fdump-|-fstack-usage"
    r"|-fcallgraph-info|-fopt-info.*=|-ftime-|-aux-info"
)


def ask(nvcc: str, args: Sequence[str], keep: Path, output: Path) -> str:
    """What nvcc would run to write `output`, with all its temporary files in `keep`."""
    every = cmdline.with_hidden(args)
    if cmdline.has(every, *_NVCC_SIDE_OUTPUTS) or any(map(os.environ.get, environment.SIDE_OUTPUT)):
        raise Uncacheable("side output")
    if any(arch.endswith("native") for arch in cmdline.values(every, "-arch", "--gpu-architecture")):
        raise Uncacheable("hidden input")
    # We run stages in parallel ourselves, and nvcc's way of doing so would scramble its plan.
    serial = cmdline.split(args, *cmdline.THREADS).rest
    cmd = [nvcc, *serial, "-o", str(output), "--dryrun", "--keep", "--keep-dir", str(keep)]
    return process.run(cmd, env={"TMPDIR": str(keep.parent)}, error=CompileError, urgency=QUERY_URGENCY)


def with_source_in(folder: str, dryrun: str) -> str:
    """The module id is a hash of the source's path, which nvcc has made absolute. This starts it at `folder`."""

    def rewrite(match: re.Match[str]) -> str:
        path = os.path.normpath(os.path.join(folder, match["relative"]))
        return match["before"] + path + match["after"]

    return _SOURCE_PATHS.sub(rewrite, dryrun)


def parse(dryrun: str, keep: str) -> Plan:
    """`keep` is the folder that holds every file which a stage writes."""
    assigned, commands, warnings = Listing.of(dryrun)
    stages: list[Stage] = []
    for text in commands:
        stages.append(_stage(_words(text, assigned), keep, stages))
    if not stages:
        raise Uncacheable("no stages")
    env = {name: assigned[name] for name in _TOOL_VARIABLES if name in assigned}
    return Plan(tuple(stages), env, warnings, keys.records_positions(stages))


def with_all_ptx_verified(plan: Plan) -> Plan:
    """Before compute_90, nvcc packs PTX that ptxas has never read. A user's driver would be the first to reject it."""
    read = {path for stage in plan.stages if stage.kind in (PTXAS, VERIFY) for path in stage.reads}
    stages = []
    for stage in plan.stages:
        options = " ".join(word.removeprefix("--cmdline=") for word in stage.cmd if word.startswith("--cmdline="))
        images = filter(None, map(_PTX_IMAGE.fullmatch, stage.cmd if stage.kind == FATBINARY else ()))
        for arch, path in (image.groups() for image in images if image[2] not in read):
            ptxas = str(Path(stage.cmd[0]).with_name(PTXAS))
            stages.append(Stage(VERIFY, (ptxas, f"-arch=compute_{arch}", "-m64", *options.split(), path), (path,), ()))
        stages.append(stage)
    return replace(plan, stages=tuple(stages))


def _words(text: str, assigned: dict[str, str]) -> list[str]:
    """The line is text for sh. We run it ourselves, so anything that sh would expand is refused."""
    if "CICC_PATH" in assigned:
        text = text.replace("$CICC_PATH", assigned["CICC_PATH"], 1)
    if _EXPANDED_IN_QUOTES.search(text) or _SPECIAL_OUTSIDE_QUOTES.search(_QUOTED.sub("", text)):
        raise Uncacheable("shell syntax")
    tool, *args = shlex.split(text)
    return [shutil.which(tool, path=assigned.get("PATH")) or tool, *args]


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
    kind = _kind(cmd, has_output=bool(writes))
    if kind == HOST and reads:
        reads += _included_by_host_code(written, keep, earlier)
    if not reads and kind not in (PREPROCESS, HOST):
        raise Uncacheable("unknown tool")
    return Stage(kind, tuple(cmd), tuple(reads), tuple(writes))


def _included_by_host_code(written: list[str], keep: str, earlier: list[Stage]) -> list[str]:
    """cudafe++'s output includes a stub, which includes the fatbin. Neither is on the host compiler's command line."""
    stubs = {f"{keep}/{word}" for stage in earlier if stage.kind == CUDAFE for word in stage.cmd}
    return [path for path in written if path in stubs or path.endswith(".fatbin.c")]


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
