"""From objects to shared libraries."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from pipeline.compile import driver_calls
from pipeline.compile.builder import Builder
from pipeline.errors import CompileError
from pipeline.nvcc import host
from pipeline.nvcc.compiler import Built, Compiler
from pipeline.project import layout
from pipeline.system import files

# nm's letters.
_DEFINED = "TDBR"
_WEAK = "WVu"  # as an instance of a template is
_UNDEFINED = "U"

Build = Callable[[str], Built]  # a plain object, by its path in build/

_MISSING = r"undefined reference to \W([\w.$]+)\W"
_OUT_OF_REACH = re.compile(r"relocation truncated|relocation overflow|PC-relative offset overflow|out of range")

# Host code reaches its data by offsets of 32 bits, and device code would lie between the two.
_SCRIPT = layout.LINK_WORKSPACE / "device_code_last.ld"
_DEVICE_CODE_LAST = """\
SECTIONS {
  . = ALIGN(CONSTANT(MAXPAGESIZE)) + CONSTANT(MAXPAGESIZE);
  .nv_fatbin : { *(.nv_fatbin) }
  __nv_relfatbin : { *(__nv_relfatbin) }
} INSERT AFTER .bss;
"""


class Imports(NamedTuple):
    """The symbols that some objects need from elsewhere."""

    standard: list[str]  # those of the C and C++ libraries
    foreign: list[str]


def shared_library(builder: Builder, objects: Sequence[bytes], *more: str) -> Built:
    """With the real CUDA runtime, whose symbols it keeps to itself."""
    compiler, recipe = builder.compiler, builder.recipe
    cmd = [compiler.nvcc, "--no-device-link", "-Wno-deprecated-gpu-targets", *recipe.host_compiler_args()]
    after = ["-Xlinker=--exclude-libs=libcudart_static.a", "-Xlinker=-znoexecstack", *more]
    after += driver_calls.without_driver(recipe.link_flags)
    objects = list(objects)
    last = f"-Xlinker=-T{_SCRIPT}"
    while True:
        try:
            return host.link(compiler, cmd, objects, after)
        except CompileError as error:
            if calls := driver_calls.among(builder, missing(error)):
                objects.append(driver_calls.forwarders(builder, calls))
            elif _OUT_OF_REACH.search(error.output) and last not in after:
                files.write(_SCRIPT, _DEVICE_CODE_LAST)
                after.append(last)
            else:
                raise


def missing(error: CompileError) -> list[str]:
    """The symbols that a link has failed for lack of."""
    return sorted(set(re.findall(_MISSING, error.output)))


def already_built(path: str) -> Built:
    """It needs no inputs, since the task that made it is one that ours needs."""
    return Built(Path(path).read_bytes(), "", frozenset())


def called_objects(
    builder: Builder, objects: Sequence[bytes], build: Build, look: Build = already_built
) -> list[Built]:
    """The plain objects that `objects` need, at any depth. `look` gives each for its symbols, and `build` for good."""
    compiler, recipe = builder.compiler, builder.recipe
    homes: dict[str, str] = {}
    for path in recipe.plain_objects():
        data = look(path).data
        weak, strong = (dict.fromkeys(_symbols(compiler, data, letters), path) for letters in (_WEAK, _DEFINED))
        homes = weak | homes | strong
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
