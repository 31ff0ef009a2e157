"""Compiling our own C++, which needs nothing of nvcc but its headers."""

import os
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path

from pipeline.codegen import dispatch, package
from pipeline.compile.builder import Builder
from pipeline.model.archs import Backend, Target
from pipeline.model.library import Library
from pipeline.model.op import Op
from pipeline.model.winner import DispatchEntry
from pipeline.nvcc import cmdline, host
from pipeline.nvcc.compiler import Built, Compiler
from pipeline.project import layout
from pipeline.system import files, jobs

_SHARED = "kp_library.cpp"
_BRIDGE = "kp_python.cpp"
_link_workspace_lock = threading.Lock()

# clang's CUDA prelude includes these, which CUDA 13 or a toolkit without cuRAND lacks.
EMPTY_HEADERS = ("curand_mtgp32_kernel.h", "texture_fetch_functions.h")


def toolkit_command(compiler: Compiler, args: Sequence[str] = ()) -> list[str]:
    """The host compiler, with CUDA's headers. Only our own CI makes warnings errors: a newer g++ will have more."""
    toolchain = compiler.toolchain(args)
    cmd = [toolchain.cxx, *os.environ.get("KP_TEST_CXXFLAGS", "").split()]
    for folder in toolchain.include_dirs:
        cmd += ["-isystem", folder]
    return cmd


def compile_file(compiler: Compiler, args: Sequence[str], path: Path) -> Built:
    cmd = [*toolkit_command(compiler, args), "-std=c++17", "-O2", "-fPIC", "-c", str(path)]
    return host.compile_cpp(compiler, cmd)


def dispatch_table(
    builder: Builder,
    library: str,
    op: Op,
    entries: Sequence[DispatchEntry],
    backend: Backend,
    *,
    is_watched: bool,
    emulated_sm: int | None = None,
) -> Built:
    """The op's C function, which checks a call and picks one of `entries`."""
    sources = {"dispatch.cpp": dispatch.source(library, op, entries, is_watched, emulated_sm)}
    (table,) = _compile_all(builder, layout.candidates(op.name) / backend, sources)
    return table


def library_objects(builder: Builder, library: Library, backend: Backend) -> list[Built]:
    """What the ops' C functions share."""
    sources = {_SHARED: package.shared_sources()[_SHARED], f"{backend}.cpp": package.library_source(library, backend)}
    return _compile_for_link(builder, sources)


def python_bridge(builder: Builder) -> Built:
    """A library of its own, since only a Python process has the symbols that it needs."""
    (compiled,) = _compile_for_link(builder, {_BRIDGE: package.bridge_sources()[_BRIDGE]})
    linked = host.link(builder.compiler, [builder.toolchain().cxx], [compiled.data], ["-Wl,-z,undefs"])
    return Built(linked.data, "", compiled.inputs | linked.inputs)


def wrappers_object(builder: Builder, functions: Iterable[str]) -> Built:
    (built,) = _compile_for_link(builder, {"wrappers.cpp": dispatch.wrappers_source(functions)})
    return built


def _compile_for_link(builder: Builder, sources: dict[str, str]) -> list[Built]:
    """A run lists a folder once, so a header that came later would seem new to the next run."""
    with _link_workspace_lock:
        files.write_all(
            layout.LINK_WORKSPACE, package.api_headers() | package.shared_sources() | package.bridge_sources()
        )
    return _compile_all(builder, layout.LINK_WORKSPACE, sources)


def _compile_all(builder: Builder, folder: Path, sources: dict[str, str]) -> list[Built]:
    files.write_all(folder, package.api_headers() | sources)
    args = builder.recipe.host_compiler_args()
    return jobs.parallel(lambda name: compile_file(builder.compiler, args, folder / name), sources)


def editor_command(builder: Builder, source: str | Path, own: Sequence[str], target: Target) -> dict[str, object]:
    """One element of compile_commands.json."""
    args = builder.recipe.flags(own)
    toolchain = builder.toolchain(own)
    words = ["clang++"]
    if str(source).endswith(".cu"):
        words += ["-xcuda", f"--cuda-path={toolchain.root}", f"--cuda-gpu-arch=sm_{target.sm}{target.suffix}"]
        words += ["-nocudalib", "--cuda-host-only", "-Wno-unknown-cuda-version", f"-idirafter{layout.EDITOR_HEADERS}"]
    words += cmdline.for_preprocessor(args)
    standards = cmdline.values(args, "-std", "--std") or ["c++17"]
    words.append(f"-std={standards[-1]}")
    words += [*(f"-isystem{folder}" for folder in toolchain.include_dirs), f"-idirafter{layout.STAND_INS}"]
    return {"directory": os.getcwd(), "file": os.path.abspath(source), "arguments": [*words, "-c", str(source)]}
