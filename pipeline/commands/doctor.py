"""`doit doctor`: what a build would use, where that came from, and how to mend what is missing."""

import os
import shutil
import sys
from collections.abc import Callable

from pipeline.device import discovery
from pipeline.device.device import describe
from pipeline.device.discovery import NoGpu
from pipeline.engine.run import Run
from pipeline.errors import PipelineError
from pipeline.model import archs
from pipeline.model.library import Library
from pipeline.nvcc.compiler import Compiler
from pipeline.nvcc.toolchain import find_nvcc
from pipeline.store import counters
from pipeline.store.folder import Folder
from pipeline.store.remote import redacted
from pipeline.system import jobs, process

_SUBJECT_WIDTH = 16
_OTHER_TOOLS = ("ld", "objcopy", "nm", "bash")


def examine(run: Run) -> str:
    settings = run.settings
    compiler = run.tools.compiler()
    lines = [
        _row("python", f"{sys.version.split()[0]} at {sys.executable}"),
        _finding("nvcc", lambda: _nvcc(compiler, settings.nvcc)),
        _finding("host compiler", _host_compiler),
        _finding("GPU", lambda: _gpu(compiler)),
        _finding("cache", lambda: _cache(run.store)),
        _finding("project", lambda: _project(run.library)),
        "",
        _row("jobs", str(jobs.current().count)),
    ]
    for given in settings.given:
        lines.append(_row(given.name, f"{redacted(given.text) or '-'}  ({given.origin})"))
    return "\n".join(lines)


def _row(subject: str, text: str) -> str:
    return subject.ljust(_SUBJECT_WIDTH) + text


def _finding(subject: str, look: Callable[[], str]) -> str:
    try:
        return _row(subject, look())
    except (PipelineError, OSError) as error:
        return _row(subject, f"PROBLEM: {error}")


def _nvcc(compiler: Compiler, setting: str) -> str:
    path, origin = find_nvcc(setting)
    return f"{compiler.toolchain().version} at {path}, from {origin}"


def _host_compiler() -> str:
    named = os.environ.get("NVCC_CCBIN")
    program = named or "g++"
    if missing := [tool for tool in (program, *_OTHER_TOOLS) if not shutil.which(tool)]:
        raise PipelineError(f"{', '.join(missing)} not found; install them (apt install g++ binutils bash)")
    version = _first_line(process.run([program, "--version"]))
    origin = "NVCC_CCBIN" if named else "PATH"
    return f"{version} at {shutil.which(program)}, from {origin}"


def _gpu(compiler: Compiler) -> str:
    if not discovery.signs():
        return "none, so kernels run on the CPU emulator; to tune for a GPU, run doit on a machine that has one"
    try:
        gpus = discovery.local_gpus(compiler)
    except NoGpu as why:
        raise PipelineError(f"{why}; mend the driver, or set device=emulator") from None
    return f"{describe(gpus)}, with a driver for CUDA {gpus[0].driver}"


def _cache(store: Folder) -> str:
    root = store.root.absolute()
    nearest = next(path for path in (root, *root.parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise PipelineError(f"{store.root} can't be written; set cache_dir to a folder that can")
    return _first_line(counters.describe(store))


def _project(library: Library) -> str:
    counts = f"{len(library.ops)} ops, {len(library.sources)} sources, {len(library.generators)} generators"
    return f"{library.name} for {archs.names(library.targets)}: {counts}"


def _first_line(text: str) -> str:
    return text.partition("\n")[0]
