"""Sending a library's launches, copies and memsets through our wrappers, and finding what would get past them.

Symbols are renamed in the objects. ld's --wrap would do the same, but a user's link_flags may wrap these names too.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from pipeline.codegen import dispatch
from pipeline.compile import host_code, link
from pipeline.compile.builder import Builder
from pipeline.errors import CompileError
from pipeline.model.library import Library
from pipeline.nvcc import host
from pipeline.nvcc.compiler import Built, Compiler
from pipeline.system import files, process

# CUDA's functions that can't change an argument, by how their names begin.
_HARMLESS = re.compile(
    r"""__cuda(Register|Unregister|InitModule|GetKernel|PushCallConfiguration|PopCallConfiguration)
    | cudaGet(?!DriverEntryPoint) | cudaPeekAtLastError | cudaSetDevice | cuda(Driver|Runtime)GetVersion
    | cuda(Device|Func|Occupancy|Pointer|Event|Stream(?!AddCallback)|Host|Malloc|Free|MemGetInfo|MemPool)
    | cuda(Create|Destroy)(ChannelDesc|TextureObject)
    | cuTensorMap""",
    re.VERBOSE,
)

# The standard libraries' ways to reach any function, or to start a thread. We watch only the caller's.
_ESCAPES = re.compile(r"dlv?sym|pthread_create|thrd_create|_ZNSt6thread15_M_start_thread")


def with_wrappers(builder: Builder, library: Library, objects: Sequence[bytes]) -> list[bytes]:
    """What to link in place of the `objects` of a library's ops and plain sources."""
    may_have_winners = any(op.tuning.params for op in library.ops)
    if not may_have_winners:
        return list(objects)
    compiler = builder.compiler
    functions = {function for data in objects for function in _wrappable(compiler, data)}
    redirected = [_redirected(compiler, data) for data in objects]
    return [*redirected, host_code.wrappers_object(builder, functions).data]


def unwatched(builder: Builder, winners: Sequence[Built], look: link.Build = link.already_built) -> list[str]:
    """The functions through which `winners` might enqueue work unseen. Any that we don't know is one."""
    if not winners:
        return []
    objects = [winner.data for winner in winners]
    objects += [source.data for source in link.called_objects(builder, objects, look, look)]
    try:
        imports = link.imports(builder, [_redirected(builder.compiler, data) for data in objects])
    except CompileError:
        return ["code that links only with link_flags"]
    foreign = [name for name in imports.foreign if not name.startswith(dispatch.PREFIX)]
    unknown = [name for name in foreign if not _HARMLESS.match(name)]
    escapes = [name for name in imports.standard if _ESCAPES.match(name)]
    return sorted(unknown + escapes)


def _wrappable(compiler: Compiler, data: bytes) -> set[str]:
    return link.undefined(compiler, data) & dispatch.FUNCTIONS


def _redirected(compiler: Compiler, data: bytes) -> bytes:
    options = [f"--redefine-sym={name}={dispatch.PREFIX}{name}" for name in sorted(_wrappable(compiler, data))]
    if not options:
        return data

    def make(output: Path) -> host.Made:
        files.write(output, data)
        return host.Made(process.run(["objcopy", *options, output], error=CompileError))

    try:
        return host.cached(compiler, "link", compiler.key("redirect", [], options, files.key(data)), make).data
    except CompileError as error:
        # An object from -flto has no symbols to rename yet. `unwatched` then finds its calls.
        if "LTO" not in error.output:
            raise
        return data
