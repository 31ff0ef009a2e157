"""Putting a package together: the linked library, its generated files, and what the user ships with it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import call
from pathlib import Path
from typing import NamedTuple

from pipeline.codegen import package
from pipeline.compile import host_code
from pipeline.compile.builder import Builder
from pipeline.device.linker import LINKERS
from pipeline.errors import PipelineError
from pipeline.model.archs import Backend
from pipeline.model.library import Library
from pipeline.nvcc.compiler import Built
from pipeline.package import libraries, own_python
from pipeline.project import layout
from pipeline.runtime import _bridge
from pipeline.store.inputs import Inputs, Watch, existing, merged
from pipeline.system import events, files, jobs

_EXECUTABLE = 0o755


class Written(NamedTuple):
    inputs: Inputs
    notes: list[str]
    installed: Mapping[str, str] = {}  # as in `libraries.Needs`


def write_all(builder: Builder, library: Library, backends: Sequence[Backend], staging: Path) -> Written:
    written = []
    for backend in backends:
        link = partial(LINKERS[backend].package_library, builder, library)
        written.append(write(builder, library, backend, link, staging / layout.package(library.name, backend)))
        if backend == Backend.REAL:
            files.write(staging / layout.NEEDS, files.pack(written[-1].installed))
    return Written(merged(one.inputs for one in written), [note for one in written for note in one.notes])


def write(builder: Builder, library: Library, backend: Backend, link: Callable[[], Built], folder: Path) -> Written:
    makers = {f"lib{library.name}.so": link}
    if library.ops:
        makers[_bridge.FILE] = partial(host_code.python_bridge, builder)
    linked, *_ = built = jobs.parallel(call, makers.values())
    events.show(linked.printed)
    binaries = {name: one.data for name, one in zip(makers, built, strict=True)}
    inputs = [one.inputs for one in built]

    watch = Watch()
    needs = libraries.needs(linked.data, existing(linked.inputs))
    own = own_python.sources(library)
    generated = package.package_files(library, backend, needs.installed, own_python.has_init(own))
    _require_room(own, [*generated, *binaries])

    files.write_all(folder, generated)
    for name, data in binaries.items():
        files.write(folder / name, data)
        (folder / name).chmod(_EXECUTABLE)
    for name, path in own.items():
        files.write(folder / name, own_python.read(path))
    libraries.bundle(folder / f"lib{library.name}.so", needs.bundled)
    notes = [f"bundled: {path} is copied into the package" for path in needs.bundled.values()]
    return Written(merged([*inputs, watch.inputs([*own.values(), *needs.bundled.values()])]), notes, needs.installed)


def _require_room(copied: Mapping[str, str], ours: Sequence[str]) -> None:
    for name in ours:
        for part in (name, str(Path(name).parent)):
            if part in copied:
                raise PipelineError(f"{copied[part]}: the package has its own {part}; rename it")
