"""A library: library.toml, and the ops beside it."""

import glob
import os
import re
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from pipeline.errors import PipelineError, located
from pipeline.model import archs, toml
from pipeline.model.archs import Lister, Target
from pipeline.model.names import check_name
from pipeline.model.op import DisabledOp, Op
from pipeline.model.op_file import no_targets, read_ops
from pipeline.model.toml import Table
from pipeline.system import files

# These go into the wheel's name as they are written. Importing `packaging` for them would add 5 ms to every no-op.
_USUAL_SPELLING = r"\d+(\.\d+)*((a|b|rc)\d+)?(\.post\d+)?(\.dev\d+)?(\+[a-z0-9.]+)?"

KERNELS = Path("kernels")
FILE = KERNELS / "library.toml"
NO_VERSION = "0.0.0"

_SOURCE_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx")


def parse_version(text: str) -> str:
    """Takes any version of PEP 440. An unusual spelling is normalized, as a wheel's name can't hold 1.2-RC1."""
    if re.fullmatch(_USUAL_SPELLING, text):
        return text

    from packaging.version import InvalidVersion, Version

    try:
        return str(Version(text))
    except InvalidVersion:
        raise PipelineError(f"'{text}' is not like 1.2.0, 1.2.0rc1 or 1.2.0+cu130") from None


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
    """A command that writes sources or headers."""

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
    python: str | None = None  # the folder of the user's own modules


class SourceTable(Table, frozen=True):
    glob: str
    archs: str | list[str | int | float] | None = None
    nvcc_flags: tuple[str, ...] = ()


class LibraryTable(Table, frozen=True):
    name: str
    version: str = NO_VERSION
    archs: str | list[str | int | float] = ""
    sources: tuple[str | SourceTable, ...] = ()
    nvcc_flags: tuple[str, ...] = ()
    include_dirs: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()
    generators: tuple[Generator, ...] = ()
    strict: bool = True
    python: str | None = None


def read_library(
    targets: tuple[Target, ...] | None = None, native: Lister = tuple, supported: Lister = tuple
) -> Library:
    """Reads the project in the current folder. `targets` overrides the file's `archs`."""
    with located(FILE):
        table = _read_table()
        with located("archs"):
            targets = targets or archs.parse(table.archs, native, supported)
        with located("sources"):
            sources = _sources(table.sources, targets)
        with located("include_dirs"):
            include_dirs = tuple(map(_folder, table.include_dirs))
        with located("python"):
            python = None if table.python is None else _python_folder(table.python)
    ops = _ops(targets)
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
        ops=tuple(replace(op, strict=table.strict) for op in ops if isinstance(op, Op)),
        disabled_ops=tuple(op for op in ops if isinstance(op, DisabledOp)),
        python=python,
    )


def name_and_version() -> tuple[str, str]:
    with located(FILE):
        table = _read_table()
    return table.name, table.version


def _read_table() -> LibraryTable:
    table = toml.read(FILE, LibraryTable, {"sources": SourceTable, "generators": Generator})
    with located("name"):
        check_name(table.name)
    with located("version"):
        return replace(table, version=parse_version(table.version))


def matches(pattern: str) -> list[str]:
    """The files that a glob below kernels/ matches, as paths from the project's root. No * matches a hidden one."""
    found = glob.glob(os.path.join(KERNELS, pattern), recursive=True)
    paths = sorted(os.path.normpath(path) for path in found if "__pycache__" not in path and os.path.isfile(path))
    if not paths:
        raise PipelineError(f"'{pattern}' matches no file in {KERNELS}/")
    for path in paths:
        require_utf8(path)
    return paths


def require_utf8(path: str | Path) -> None:
    """Paths go into records, task names and JSON, all of which hold only Unicode."""
    try:
        str(path).encode()
    except UnicodeEncodeError:
        shown = os.fsencode(path).decode(errors="backslashreplace")
        raise PipelineError(f"the path {shown} is not UTF-8; rename it") from None


def _folder(name: str) -> str:
    folder = str(KERNELS / name)
    if not os.path.isdir(folder):
        raise PipelineError(f"{folder} is not a folder")
    return folder


def _python_folder(name: str) -> str:
    folder = _folder(name)
    if KERNELS.resolve().is_relative_to(Path(folder).resolve()):
        raise PipelineError(f"all of {folder} would be shipped; give the modules a folder of their own")
    return os.path.normpath(folder)


def _ops(targets: tuple[Target, ...]) -> list[Op | DisabledOp]:
    paths = [path for path in sorted(KERNELS.glob("*/op.toml")) if not files.is_hidden(path.parent)]
    for path in paths:
        require_utf8(path.parent)
    return read_ops(paths, targets)


def _sources(entries: tuple[str | SourceTable, ...], targets: tuple[Target, ...]) -> tuple[Source, ...]:
    globs = [SourceTable(entry) for entry in entries if isinstance(entry, str)]
    tables = [entry for entry in entries if isinstance(entry, SourceTable)]
    found: dict[str, Source] = {}
    # Tables go last, so that one can give a file of a broad glob its own flags.
    for entry in globs + tables:
        for source in _sources_of(entry, targets):
            found[source.path] = source
    return tuple(found[path] for path in sorted(found))


def _sources_of(entry: SourceTable, library_targets: tuple[Target, ...]) -> list[Source]:
    targets = library_targets
    if entry.archs is not None:
        targets = archs.narrow(library_targets, entry.archs)
    disabled = None if targets else no_targets(entry.archs, library_targets)
    sources = []
    for path in matches(entry.glob):
        if not path.endswith(_SOURCE_SUFFIXES):
            raise PipelineError(f"'{entry.glob}' matches {path}, which is not a .cu or .cpp file")
        sources.append(Source(path, targets, entry.nvcc_flags, disabled))
    return sources


def _require_distinct_names(ops: list[Op | DisabledOp], generators: tuple[Generator, ...]) -> None:
    owners = {"last_error": "the C header", "register_torch_ops": "the Python package"}

    def claim(name: str, file: Path, key: str) -> None:
        with located(f"{file}: {key}"):
            if name in owners:
                raise PipelineError(f"duplicate name '{name}', which is taken by {owners[name]}")
        owners[name] = str(file)

    for op in ops:
        claim(op.name, op.folder / "op.toml", "schema")
    for index, generator in enumerate(generators):
        with located(f"{FILE}: generators[{index}]"):
            check_name(generator.name.replace("-", "_"))  # it may have dashes
        claim(generator.name, FILE, f"generators[{index}]")
