"""A library: library.toml, and the ops beside it."""

import glob
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec import Struct

from pipeline.errors import PipelineError, located
from pipeline.model import archs, toml
from pipeline.model.archs import Target
from pipeline.model.names import check_name
from pipeline.model.op import DisabledOp, Op
from pipeline.model.op_file import no_targets, read_op
from pipeline.model.toml import Table

KERNELS = Path("kernels")
FILE = KERNELS / "library.toml"


class Source(Struct, frozen=True):
    """A plain source file."""

    path: str  # from the project's root
    targets: tuple[Target, ...]
    nvcc_flags: tuple[str, ...] = ()
    disabled: str | None = None

    @property
    def name(self) -> str:
        return self.path.removeprefix(f"{KERNELS}/")


class Generator(Table, frozen=True):
    name: str
    run: str
    inputs: tuple[str, ...] = ()


class Library(Struct, frozen=True):
    name: str
    version: str
    targets: tuple[Target, ...]
    nvcc_flags: tuple[str, ...]
    include_dirs: tuple[str, ...]
    link_flags: tuple[str, ...]
    sources: tuple[Source, ...]
    generators: tuple[Generator, ...]
    ops: tuple[Op, ...]
    disabled_ops: tuple[DisabledOp, ...]


class SourceTable(Table, frozen=True):
    glob: str
    archs: str | list[str | int | float] | None = None
    nvcc_flags: tuple[str, ...] = ()


class LibraryTable(Table, frozen=True):
    name: str
    version: str = "0.0.0"
    archs: str | list[str | int | float] = ""
    sources: tuple[str | SourceTable, ...] = ()
    nvcc_flags: tuple[str, ...] = ()
    include_dirs: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()
    generators: tuple[Generator, ...] = ()


def read_library(targets: tuple[Target, ...] | None = None, native: Callable[[], Iterable[int]] = tuple) -> Library:
    """Reads the project in the current folder. `targets` overrides the file's `archs`."""
    with located(FILE):
        table = toml.read(FILE, LibraryTable, {"sources": SourceTable, "generators": Generator})
        with located("name"):
            check_name(table.name)
        if not re.fullmatch(r"\d+(\.\d+)*((a|b|rc)\d+)?(\.post\d+)?(\.dev\d+)?(\+[a-z0-9.]+)?", table.version):
            raise PipelineError(f"version: '{table.version}' is not like 1.2.0, 1.2.0rc1 or 1.2.0+cu130")
        with located("archs"):
            targets = targets or archs.parse(table.archs, native)
        with located("sources"):
            sources = _sources(table.sources, targets)
        include_dirs = tuple(str(KERNELS / folder) for folder in table.include_dirs)
        for folder in include_dirs:
            if not os.path.isdir(folder):
                raise PipelineError(f"include_dirs: {folder} is not a folder")
    ops = [read_op(path, targets) for path in sorted(KERNELS.glob("*/op.toml"))]
    _require_distinct_names(ops, table.generators)
    if not (ops or sources or table.generators):
        raise PipelineError(f"{FILE}: nothing to build; add 'sources', or an op in {KERNELS}/<op>/op.toml")
    return Library(
        name=table.name,
        version=table.version,
        targets=targets,
        nvcc_flags=table.nvcc_flags,
        include_dirs=include_dirs,
        link_flags=table.link_flags,
        sources=sources,
        generators=table.generators,
        ops=tuple(op for op in ops if isinstance(op, Op)),
        disabled_ops=tuple(op for op in ops if isinstance(op, DisabledOp)),
    )


def matches(pattern: str) -> list[str]:
    """The files that a glob below kernels/ matches, as paths from the project's root."""
    found = glob.glob(os.path.join(KERNELS, pattern), recursive=True)
    paths = sorted(os.path.normpath(path) for path in found if "__pycache__" not in path and os.path.isfile(path))
    if not paths:
        raise PipelineError(f"'{pattern}' matches no file in {KERNELS}/")
    return paths


def _sources(entries: tuple[str | SourceTable, ...], targets: tuple[Target, ...]) -> tuple[Source, ...]:
    found: dict[str, Source] = {}
    # Tables go last, so that one can give a file of a broad glob its own flags.
    tables = [entry for entry in entries if isinstance(entry, SourceTable)]
    for entry in [SourceTable(entry) for entry in entries if isinstance(entry, str)] + tables:
        own = targets if entry.archs is None else archs.narrow(targets, entry.archs)
        for path in matches(entry.glob):
            if not path.endswith((".cu", ".cpp", ".cc", ".cxx")):
                raise PipelineError(f"'{entry.glob}' matches {path}, which is not a .cu or .cpp file")
            found[path] = Source(path, own, entry.nvcc_flags, None if own else no_targets(entry.archs, targets))
    return tuple(found[path] for path in sorted(found))


def _require_distinct_names(ops: list[Op | DisabledOp], generators: tuple[Generator, ...]) -> None:
    owners = {"last_error": "the C header", "register_torch_ops": "the Python package"}
    claims = [(op.name, f"{op.folder / 'op.toml'}: schema") for op in ops]
    claims += [(generator.name, f"{FILE}: generators[{i}]") for i, generator in enumerate(generators)]
    for name, place in claims:
        with located(place):
            check_name(name.replace("-", "_"))
            if name in owners:
                raise PipelineError(f"duplicate name '{name}', which is taken by {owners[name]}")
        owners[name] = place.partition(":")[0]
