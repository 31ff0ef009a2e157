"""The files that a reference depends on, and which Python files are the user's."""

import ast
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import metadata
from importlib.machinery import PathFinder, all_suffixes
from pathlib import Path

from pipeline.project import layout
from pipeline.store.inputs import FileStates, Inputs, Watch
from pipeline.store.states import PRESENT, listing
from pipeline.system import files
from pipeline.system.files import ABSENT

_SUFFIXES = tuple(all_suffixes())

_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
_PYTHONS_FOLDERS = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "scripts")]
_INSTALLED = tuple(f"{folder}/" for folder in [*_PYTHONS_FOLDERS, files.PACKAGE])
_NEVER_SOURCE = {".git", "__pycache__", "node_modules"}
_MARKS_OF_NO_SOURCE = {"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"}  # of an environment or a cache

_FILE_NAME = re.compile(r"[\w./-]*\w\.[A-Za-z]\w*")
# Every reference has these. Leaving them out lets machines share their results.
_OURS = ("numpy", "ml_dtypes")
_distributions = cache(metadata.packages_distributions)


class Reads:
    """Those that were read, and those that were looked for and not found."""

    def __init__(self) -> None:
        self._root = os.getcwd()
        self._watch = Watch()
        # By their paths from the project's root, wherever the reference has moved to.
        self._read: set[str] = set()
        self._probed: dict[str, str] = {}
        self._listed: dict[str, str] = {}
        self._written: set[str] = set()  # its own scratch files

    @property
    def inputs(self) -> Inputs:
        read = {path: self._watch.state(path) for path in self._read - self._written}
        probed = {path: state for path, state in self._probed.items() if path not in self._written}
        listed = {folder: state for folder, state in self._listed.items() if folder not in self._written}
        return frozenset({FileStates.of(probed | listed | read)})

    def has_read(self, path: str) -> bool:
        return self._from_root(path) in self._read

    def is_in_project(self, path: str) -> bool:
        return not self._from_root(path).startswith(f"{os.pardir}/")

    def add_file(self, path: str) -> None:
        if os.path.isfile(path):
            self._read.add(self._from_root(path))
        else:
            self._probe(path)

    def add_written(self, path: str) -> None:
        if not os.path.exists(path):
            self._written |= {self._from_root(path), self._from_root(os.path.dirname(path) or ".")}

    def add_listing(self, folder: str) -> None:
        self._listed.setdefault(self._from_root(folder), listing(folder))

    def add_named(self, source: bytes, folder: Path) -> None:
        """Files that a module's strings name. No hook hears of one that native code or another program reads."""
        strings = [node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant)]
        beside = files.below(folder)
        for name in {text for text in strings if isinstance(text, str) and _FILE_NAME.fullmatch(text)}:
            for path in {name, str(folder / name), *(path for path in beside if path.endswith(f"/{name}"))}:
                if not is_installed(path):
                    self.add_file(path)

    def add_package(self, name: str) -> None:
        """An installed package counts by its list of files, which has their digests."""
        if name in sys.stdlib_module_names or name in _OURS:
            return
        for distribution in _distributions().get(name, ()):
            listed = metadata.files(distribution) or ()
            self._read |= {self._from_root(str(path.locate())) for path in listed if path.match("*.dist-info/RECORD")}

    def add_search(self, name: str, folders: Iterable[str]) -> None:
        """Goes through the folders as Python does, up to the first that has the module."""
        stem = name.rpartition(".")[2]
        portions = []
        for folder in folders:
            if not is_installed(folder):
                self._add_forms(folder, stem)
                portions.append(os.path.join(folder, stem))
            spec = PathFinder.find_spec(stem, [folder])
            if spec and spec.has_location:
                return
        # Only when nothing else has the name does a bare folder count, as part of a namespace package.
        for portion in portions:
            self._probe(portion)

    def _add_forms(self, folder: str, stem: str) -> None:
        if os.path.isfile(folder):  # an archive
            self.add_file(folder)
            return
        for form in ("/__init__.py", *_SUFFIXES):
            self.add_file(os.path.join(folder, stem + form))

    def _probe(self, path: str) -> None:
        self._probed.setdefault(self._from_root(path), PRESENT if os.path.exists(path) else ABSENT)

    def _from_root(self, path: str) -> str:
        return os.path.relpath(path, self._root)


def is_installed(path: str) -> bool:
    """Whether a file or folder belongs to Python, to a package or to us. Any of them may lie inside the project."""
    path = os.path.abspath(path)
    return f"{path}/".startswith(_INSTALLED) or not _PACKAGE_FOLDERS.isdisjoint(path.split("/"))


def in_project() -> list[Path]:
    """Every module that a reference could import. It may extend sys.path, so no folder is ruled out by its place."""
    return sorted(_modules_below(Path(), above=frozenset()))


def _modules_below(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    """`above` is the folders on the way here, to which a link may lead back."""
    real = folder.resolve()
    if any(parent.is_relative_to(real) for parent in above):
        return
    if folder == layout.BUILD or folder.name in _NEVER_SOURCE or is_installed(str(folder)):
        return
    _, folders, names = next(os.walk(folder), ("", [], []))
    if above and _MARKS_OF_NO_SOURCE.intersection([*folders, *names]):
        return
    yield from (folder / name for name in names if name.endswith(_SUFFIXES))
    for name in folders:
        yield from _modules_below(folder / name, above | {real})
