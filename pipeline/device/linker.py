"""Linking objects into libraries: with CUDA's runtime for a GPU, or with the emulator's in its place."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from pipeline.compile import host_code, link, watch
from pipeline.compile.builder import Builder
from pipeline.compile.objects import linked_objects
from pipeline.emulator import build
from pipeline.emulator.build import RUNTIME_OBJECTS
from pipeline.errors import CompileError
from pipeline.model.archs import Backend, Target
from pipeline.model.library import Library
from pipeline.nvcc import cmdline, host
from pipeline.nvcc.compiler import Built
from pipeline.project import layout
from pipeline.store.inputs import merged
from pipeline.system import elf, files, jobs

_HARNESS = layout.harness(Backend.EMULATED)


def real_loadable(builder: Builder, candidates: Built, target: Target) -> Built:
    """A library with just the `candidates` of one object, for the harness. The driver picks the target's code."""
    called = link.called_objects(builder, [candidates.data], link.already_built)
    objects = [candidates.data, *(source.data for source in called)]
    # A worker must find the libraries in `link_flags` where the linker did.
    folders = cmdline.values(builder.recipe.link_flags, "-L", "--library-path")
    linked = link.shared_library(builder, objects, *(f"-Xlinker=-rpath={folder}" for folder in folders))
    return Built(linked.data, "", candidates.inputs | linked.inputs)


def _real_package(builder: Builder, library: Library) -> Built:
    paths = list(builder.recipe.plain_objects())
    for op in library.ops:
        paths += linked_objects(op, Backend.REAL)
    objects = watch.with_wrappers(builder, library, [Path(path).read_bytes() for path in paths])
    parts = host_code.library_objects(builder, library, Backend.REAL)
    parts += device_link(builder, [Path(path).read_bytes() for path in builder.recipe.relocatable_objects()])
    objects += [part.data for part in parts]
    # With a version of its own on each symbol, it never binds to another library's inline function or its statics.
    options = [f"-Xlinker=-soname=lib{library.name}.so", "-Xlinker=--default-symver"]
    if library.link_flags:
        options += _beside_itself()
    linked = link.shared_library(builder, objects, *options)
    return Built(
        elf.without_unique_symbols(linked.data), linked.printed, merged(part.inputs for part in [*parts, linked])
    )


def _beside_itself() -> list[str]:
    """Has the loader look in the package for the library's own libraries, and for theirs."""
    option_file = layout.LINK_WORKSPACE / "rpath"  # nvcc would hand the $ to a shell
    files.write(option_file, "-rpath=$ORIGIN\n")
    return [f"-Xlinker=@{option_file}", "-Xlinker=--disable-new-dtags"]


def device_link(builder: Builder, objects: Sequence[bytes]) -> list[Built]:
    """What the `objects` of all plain sources with relocatable device code need, if there are any."""
    recipe = builder.recipe
    sources = recipe.relocatable_objects()
    if not sources:
        return []
    targets = [target for source in sources.values() for target in source.targets]
    own_flags = [flag for source in sources.values() for flag in source.nvcc_flags]
    args = [*recipe.device_link_args(targets, own_flags), *builder.compression(recipe.flags(own_flags))]
    return [host.device_link(builder.compiler, args, objects)]


def emulated_loadable(builder: Builder, candidates: Built, target: Target, harness: Path = _HARNESS) -> Built:
    """A library with just the `candidates` of one object, for the harness."""
    parts = [candidates, *_called_sources(builder, [candidates.data], target)]
    objects = [part.data for part in parts]
    objects.append(build.attachment(builder, candidates.device_code, target))
    # The candidate's own symbols come first, as they will in the package.
    after = ["-Wl,-Bsymbolic", str(harness)]
    linked = _link(builder, objects, after, require_real_link=lambda: real_loadable(builder, candidates, target))
    # Each copy of it must have statics of its own.
    return Built(elf.without_unique_symbols(linked.data), "", merged(part.inputs for part in parts))


def _emulated_package(builder: Builder, library: Library) -> Built:
    paths = [path for op in library.ops if op.emulated_targets for path in linked_objects(op, Backend.EMULATED)]
    ops = [Path(path).read_bytes() for path in paths]
    runtime = [(layout.EMULATOR / name).read_bytes() for name in RUNTIME_OBJECTS]
    return _with_runtime(builder, library, runtime, ops, _called_sources(builder, ops, min(library.targets)))


def watchable_package(builder: Builder, library: Library, ops: Sequence[bytes], target: Target) -> Built:
    """With the emulator's controls exported. It needs nothing that other tasks have built."""
    sources = builder.recipe.plain_objects()
    built = dict(zip(sources, jobs.parallel(builder.compile_source, sources.values()), strict=True))
    runtime = list(build.support(builder.compiler, builder.recipe.host_compiler_args()).objects.values())
    called = _called_sources(builder, ops, target, built.__getitem__)
    return _with_runtime(builder, library, runtime, ops, called, also_exported="kp_emulator_*;")


def _with_runtime(
    builder: Builder,
    library: Library,
    runtime: Sequence[bytes],
    ops: Sequence[bytes],
    called: Sequence[Built],
    also_exported: str = "",
) -> Built:
    parts = [*called, *host_code.library_objects(builder, library, Backend.EMULATED)]
    # If it exported its CUDA runtime, that and a real one in the same process would capture each other's calls.
    exports = layout.LINK_WORKSPACE / ("watchable.map" if also_exported else "exports.map")
    files.write(exports, f"{{ global: {library.name}_*; {also_exported} local: *; }};\n")
    # The runtime goes first, so that it is ready before any constructor of the library's calls it.
    objects = [*runtime, *watch.with_wrappers(builder, library, [*ops, *(part.data for part in parts)])]
    linked = _link(builder, objects, [f"-Wl,--version-script={exports}"])
    return Built(linked.data, linked.printed, merged(part.inputs for part in [*parts, linked]))


def _called_sources(
    builder: Builder, objects: Sequence[bytes], target: Target, look: link.Build = link.already_built
) -> list[Built]:
    """The plain objects that `objects` need, and what it takes to run their kernels."""
    sources = builder.recipe.plain_objects()
    called = link.called_objects(builder, objects, lambda path: builder.compile_source(sources[path]), look)
    if not any(built.device_code for built in called):
        return called
    relocatable = [builder.compile_source(source) for source in builder.recipe.relocatable_objects().values()]
    if {built.data for built in relocatable} & {built.data for built in called}:
        called = list({built.data: built for built in [*called, *relocatable]}.values())
        called += device_link(builder, [built.data for built in relocatable])
    codes = [code for built in called for code in built.device_code]
    return [*called, Built(build.attachment(builder, codes, target), "", frozenset())]


def _link(
    builder: Builder, objects: Sequence[bytes], after: Sequence[str], require_real_link: Callable[[], object] = object
) -> Built:
    cmd = [builder.toolchain().cxx, "-Wl,--no-demangle"]
    after = [*after, "-ldl", "-lpthread"]
    try:
        return host.link(builder.compiler, cmd, objects, after)
    except CompileError as error:
        missing = link.missing(error)
        if not missing:
            raise
    # If the real link lacks a function too, the candidate is at fault.
    require_real_link()
    return host.link(builder.compiler, cmd, [*objects, build.stand_ins(builder, missing)], after)


class Linker(NamedTuple):
    # A shared library that the harness can load, to run the candidates of one object as built for a target.
    loadable: Callable[[Builder, Built, Target], Built]
    package_library: Callable[[Builder, Library], Built]


LINKERS = {
    Backend.REAL: Linker(real_loadable, _real_package),
    Backend.EMULATED: Linker(emulated_loadable, _emulated_package),
}
