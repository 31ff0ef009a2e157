"""Libraries that the emulator loads: the real objects, linked with its runtime in place of CUDA's."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from pipeline.compiling import host_code, linking, published, watching
from pipeline.compiling.builder import Builder
from pipeline.devices import real
from pipeline.emulator import attaching
from pipeline.emulator.build import RUNTIME_OBJECTS
from pipeline.errors import CompileError
from pipeline.model.archs import Target
from pipeline.model.flavour import Flavour
from pipeline.model.library import Library
from pipeline.nvcc import host
from pipeline.nvcc.compiler import Built
from pipeline.project import layout
from pipeline.store.inputs import merged
from pipeline.system import files

_HARNESS = layout.harness(Flavour.EMULATED)
_UNDEFINED = r"undefined reference to \W([\w.$]+)\W"


def loadable(builder: Builder, candidates: Built, target: Target, harness: Path = _HARNESS) -> Built:
    """A library with just the `candidates` of one object, for the harness."""
    parts = [candidates, *_called_sources(builder, [candidates.data], target)]
    objects = [part.data for part in parts]
    objects.append(attaching.attachment(builder, candidates.device_code, target))
    # The candidate's own symbols come first, as they will in the package.
    after = ["-Wl,-Bsymbolic", str(harness)]
    linked = _link(builder, objects, after, require_real_link=lambda: real.loadable(builder, candidates, target))
    return Built(linked.data, "", merged(part.inputs for part in parts))


def package_library(builder: Builder, library: Library) -> Built:
    folders = []
    for op in library.ops:
        if op.emulated_targets:
            folders += [layout.objects(op.name), layout.dispatch(op.name) / Flavour.EMULATED]
    ops = [Path(path).read_bytes() for path in published.objects_in(*folders)]
    parts = _called_sources(builder, ops, min(library.targets))
    parts += host_code.library_objects(builder, library, Flavour.EMULATED)
    runtime = [(layout.EMULATOR / name).read_bytes() for name in RUNTIME_OBJECTS]
    # If it exported its CUDA runtime, that and a real one in the same process would capture each other's calls.
    exports = layout.LINK_WORKSPACE / "exports.map"
    files.write(exports, f"{{ global: {library.name}_*; local: *; }};\n")
    # The runtime goes first, so that it is ready before any constructor of the library's calls it.
    objects = [*runtime, *watching.with_wrappers(builder, library, [*ops, *(part.data for part in parts)])]
    linked = _link(builder, objects, [f"-Wl,--version-script={exports}"])
    return Built(linked.data, linked.printed, merged(part.inputs for part in [*parts, linked]))


def _called_sources(builder: Builder, objects: Sequence[bytes], target: Target) -> list[Built]:
    """The plain objects that `objects` need, and what it takes to run their kernels."""
    sources = builder.recipe.plain_objects()
    called = linking.called_objects(builder, objects, lambda path: builder.compile_source(sources[path]))
    if not any(built.device_code for built in called):
        return called
    relocatable = [builder.compile_source(source) for source in builder.recipe.relocatable_objects().values()]
    if {built.data for built in relocatable} & {built.data for built in called}:
        called = list({built.data: built for built in [*called, *relocatable]}.values())
        called += real.device_link(builder, [built.data for built in relocatable])
    codes = [code for built in called for code in built.device_code]
    return [*called, Built(attaching.attachment(builder, codes, target), "", frozenset())]


def _link(
    builder: Builder, objects: Sequence[bytes], after: Sequence[str], require_real_link: Callable[[], object] = object
) -> Built:
    cmd = [builder.toolchain().cxx, "-Wl,--no-demangle"]
    after = [*after, "-ldl", "-lpthread"]
    try:
        return host.link(builder.compiler, cmd, objects, after)
    except CompileError as error:
        missing = sorted(set(re.findall(_UNDEFINED, error.output)))
        if not missing:
            raise
    # If the real link lacks a function too, the candidate is at fault.
    require_real_link()
    return host.link(builder.compiler, cmd, [*objects, attaching.stand_ins(builder, missing)], after)
