"""From objects to shared libraries."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from pipeline.compile.builder import Builder
from pipeline.nvcc import host
from pipeline.nvcc.compiler import Built, Compiler

# nm's letters.
_DEFINED = "TDBR"
_UNDEFINED = "U"


class Imports(NamedTuple):
    """The symbols that some objects need from elsewhere."""

    standard: list[str]  # those of the C and C++ libraries
    foreign: list[str]


def shared_library(builder: Builder, objects: Sequence[bytes], *more: str) -> Built:
    """With the real CUDA runtime, whose symbols it keeps to itself."""
    compiler, recipe = builder.compiler, builder.recipe
    cmd = [compiler.nvcc, "--no-device-link", "-Wno-deprecated-gpu-targets", *recipe.host_compiler_args()]
    after = ["-Xlinker=--exclude-libs=libcudart_static.a", *more, *recipe.link_flags]
    return host.link(compiler, cmd, objects, after)


def called_objects(builder: Builder, objects: Sequence[bytes], build: Callable[[str], Built]) -> list[Built]:
    """The plain objects that `objects` need, at any depth. `build` makes each, given the real one's path."""
    compiler, recipe = builder.compiler, builder.recipe
    homes: dict[str, str] = {}
    for path in recipe.plain_objects():
        homes |= dict.fromkeys(_symbols(compiler, Path(path).read_bytes(), _DEFINED), path)
    if not homes:
        return []
    found: dict[str, Built] = {}
    todo = list(objects)
    while todo:
        for name in undefined(compiler, todo.pop()) & homes.keys():
            path = homes[name]
            if path not in found:
                found[path] = build(path)
                todo.append(found[path].data)
    return [found[path] for path in sorted(found)]


def already_built(path: str) -> Built:
    """It needs no inputs, since the task that made it is one that ours needs."""
    return Built(Path(path).read_bytes(), "", frozenset())


def imports(builder: Builder, objects: Sequence[bytes]) -> Imports:
    """Links with only the standard libraries. A symbol that the linker finds in those gets a version, as in puts@V2."""
    linked = host.link(builder.compiler, [builder.toolchain().cxx], objects, ["-Wl,-z,undefs"])
    found = Imports(standard=[], foreign=[])
    for symbol in sorted(undefined(builder.compiler, linked.data)):
        name, _, version = symbol.partition("@")
        names = found.standard if version else found.foreign
        names.append(name)
    return found


def undefined(compiler: Compiler, data: bytes) -> set[str]:
    return _symbols(compiler, data, _UNDEFINED)


def _symbols(compiler: Compiler, data: bytes, letters: str) -> set[str]:
    return {name for name, letter in host.symbol_table(compiler, data) if letter in letters}
