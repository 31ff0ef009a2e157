"""One reference's own sys.path and sys.modules, in a worker that serves many.

Installed packages are shared, since PyTorch takes seconds to import and can't be imported twice. The user's modules
are loaded anew for each reference: two ops may each have one of a name, and each must see all that it depends on.
"""

import ast
import builtins
import importlib
import importlib.util
import os
import re
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from functools import cache
from importlib import metadata
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder, all_suffixes
from inspect import getattr_static
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, Protocol

from pipeline.model.library import KERNELS
from pipeline.project import layout
from pipeline.store.inputs import FileStates, Inputs, Watch
from pipeline.store.states import PRESENT, listing
from pipeline.system import files, release
from pipeline.system.files import ABSENT

SUFFIXES = tuple(all_suffixes())

_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
_PYTHONS_FOLDERS = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "scripts")]
_INSTALLED = tuple(f"{folder}/" for folder in [*_PYTHONS_FOLDERS, release.PACKAGE])
_NEVER_SOURCE = {".git", "__pycache__", "node_modules"}
_MARKS_OF_NO_SOURCE = {"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"}  # of an environment or a cache

# These import on behalf of whoever called them.
_MACHINERY = {"importlib", "_frozen_importlib", "_frozen_importlib_external", "pkgutil", "runpy", "zipimport"}

_pythons_import = builtins.__import__
_pythons_import_module = importlib.import_module

_FILE_NAME = re.compile(r"[\w./-]*\w\.[A-Za-z]\w*")
# Every reference has these. Leaving them out lets machines share their results.
_OURS = ("numpy", "ml_dtypes")
_distributions = cache(metadata.packages_distributions)

Modules = dict[str, ModuleType]

_NO_FILES = ("/dev/", "/proc/", "/sys/")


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
    yield from (folder / name for name in names if name.endswith(SUFFIXES))
    for name in folders:
        yield from _modules_below(folder / name, above | {real})


# A finder is not asked for a module that is loaded already, nor for one that is loaded by its path.


class Access(Enum):
    READ = auto()
    WRITE = auto()
    LIST = auto()


class Listener(Protocol):
    """`importer` is the file whose code asked."""

    def importing(self, name: str, importer: str) -> None:
        """Before an absolute import, whether or not its module is loaded."""

    def searching(self, name: str, folders: Sequence[str], importer: str) -> None:
        """Before a module that is not loaded is looked for."""

    def opening(self, path: str, importer: str) -> None:
        """Before any file is opened. An error raised here is that of the opening."""

    def using(self, path: str, access: Access) -> None:
        """Before the user's code opens a file or lists a folder, itself or through a library's function."""


_listeners: list[Listener] = []


@contextmanager
def heard_by(listener: Listener) -> Iterator[None]:
    _start_auditing()
    finder = _Finder()
    _listeners.append(listener)
    sys.meta_path.insert(0, finder)
    builtins.__import__ = _import
    importlib.import_module = _import_module
    try:
        yield
    finally:
        importlib.import_module = _pythons_import_module
        builtins.__import__ = _pythons_import
        sys.meta_path.remove(finder)
        _listeners.remove(listener)


def _import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> ModuleType:
    if level == 0:
        for listener in _listeners:
            listener.importing(name, _importer())
    return _pythons_import(name, globals, locals, fromlist, level)


def _import_module(name: str, package: str | None = None) -> ModuleType:
    if not name.startswith("."):
        for listener in _listeners:
            listener.importing(name, _importer())
    return _pythons_import_module(name, package)


class _Finder:
    """Finds nothing, so the search goes on as it would have."""

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> None:
        for listener in _listeners:
            listener.searching(name, sys.path if path is None else path, _importer())


@cache  # an audit hook can't be removed
def _start_auditing() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in ("open", "os.listdir", "os.scandir") or not _listeners:
        return
    file = "." if arguments[0] is None else arguments[0]
    if not isinstance(file, str | bytes | os.PathLike):  # a descriptor
        return
    path = os.fsdecode(file)
    access = Access.LIST
    if event == "open":
        _, _, flags = arguments
        access = Access.READ if flags & os.O_ACCMODE == os.O_RDONLY else Access.WRITE
    for listener in _listeners:
        if event == "open":
            listener.opening(path, _importer())
        if _is_for_user():
            listener.using(path, access)


def _is_for_user() -> bool:
    """False for what is opened by an import, by a library as it starts, and by our own hooks."""
    frame: FrameType | None = sys._getframe(2)
    while frame:
        module = str(frame.f_globals.get("__name__"))
        if module == __name__ or module.startswith(("importlib._bootstrap", "_frozen_importlib")):
            return False
        file = frame.f_globals.get("__file__")
        if file and not is_installed(str(file)):
            return True
        frame = frame.f_back
    return False


def _importer() -> str:
    frame = sys._getframe()
    while frame.f_back and _is_machinery(frame):
        frame = frame.f_back
    return str(frame.f_globals.get("__file__", ""))


def _is_machinery(frame: FrameType) -> bool:
    module = str(frame.f_globals.get("__name__"))
    return module == __name__ or module.partition(".")[0] in _MACHINERY


class Lookups:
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
            spec = find(stem, [folder])
            if spec and spec.has_location:
                return
        # Only when nothing else has the name does a bare folder count, as part of a namespace package.
        for portion in portions:
            self._probe(portion)

    def _add_forms(self, folder: str, stem: str) -> None:
        if os.path.isfile(folder):  # an archive
            self.add_file(folder)
            return
        for form in ("/__init__.py", *SUFFIXES):
            self.add_file(os.path.join(folder, stem + form))

    def _probe(self, path: str) -> None:
        self._probed.setdefault(self._from_root(path), PRESENT if os.path.exists(path) else ABSENT)

    def _from_root(self, path: str) -> str:
        return os.path.relpath(path, self._root)


def find(name: str, folders: list[str]) -> ModuleSpec | None:
    """What these folders hold under a name, whatever is loaded."""
    return PathFinder.find_spec(name, folders)


class Imports:
    def __init__(self, main: ModuleType, folder: Path) -> None:
        self.lookups = Lookups()
        self._kernels = os.path.abspath(KERNELS)
        self._path = [os.path.abspath(folder), self._kernels, os.getcwd(), *sys.path]
        self._modules = {main.__name__: main}
        self._own = {main.__name__}  # top-level names, each with all the modules below it
        self._resolved: set[str] = set()  # top-level names that the user's code has asked for
        # Python remembers what folders held, and a cluster's worker gets each op's files only when it needs them.
        importlib.invalidate_caches()

    @contextmanager
    def active(self) -> Iterator[None]:
        workers_path = list(sys.path)
        workers_modules = dict(sys.modules)
        sys.dont_write_bytecode = True
        sys.path[:] = self._path
        _take(self._own)
        sys.modules.update(self._modules)
        try:
            with heard_by(self):
                yield
        finally:
            self._path = list(sys.path)
            sys.path[:] = workers_path
            self._classify_new(workers_modules)
            self._modules = _take(self._own)
            sys.modules.update(_below(self._own, workers_modules))

    def importing(self, name: str, importer: str) -> None:
        """Gives the user's code what it would get if the worker had loaded nothing."""
        top = _top(name)
        if top in self._resolved or top in self._own or is_installed(importer):
            return
        self._resolved.add(top)
        self.lookups.add_package(top)
        loaded = getattr_static(sys.modules.get(top), "__spec__", None)
        # What is built into Python wins over any file.
        if not isinstance(loaded, ModuleSpec) or loaded.origin in ("built-in", "frozen"):
            return
        self.lookups.add_search(top, _searchable(sys.path))
        found = find(top, sys.path)
        if not found or not found.origin or is_installed(found.origin) or _is_op(found):
            return
        if found.origin != loaded.origin:
            _take({top})
            return
        # It is shared, so none of its files will be opened again.
        for module in _below({top}, sys.modules).values():
            if file := _file(module):
                self.lookups.add_file(file)

    def searching(self, name: str, folders: Sequence[str], importer: str) -> None:
        """Leaves out the hundreds of searches that a library makes for its own parts."""
        folders = _searchable(folders)
        found = find(name.rpartition(".")[2], folders)
        is_users = any(self._is_users(place, importer) for place in _places(found))
        if is_users or not is_installed(importer):
            self.lookups.add_search(name, folders)
        if is_users and name == _top(name):
            self._own.add(name)

    def opening(self, path: str, importer: str) -> None:
        if path.endswith(".py") and self._is_users(path, importer):
            self.lookups.add_file(path)
        # Python trusts bytecode whose source has the same size and mtime. Without it, it reads the source.
        if _is_users_bytecode(path):
            raise FileNotFoundError(path)

    def using(self, path: str, access: Access) -> None:
        if is_installed(path) or os.path.abspath(path).startswith(_NO_FILES):
            return
        match access:
            case Access.READ:
                self.lookups.add_file(path)
            case Access.WRITE:
                self.lookups.add_written(path)
            case Access.LIST:
                self.lookups.add_listing(path)

    def _is_users(self, path: str, importer: str) -> bool:
        """Outside the project it depends on who asks, since libraries write modules to temporary folders."""
        if is_installed(path):
            return False
        return self.lookups.is_in_project(path) or not is_installed(importer)

    def _classify_new(self, workers_modules: Modules) -> None:
        """Settles what the search did not tell about whose a module is."""
        new = {name: _file(module) for name, module in sys.modules.copy().items() if name not in workers_modules}
        for name, file in new.items():
            if name == _top(name) and file and self.lookups.has_read(file):  # it may have been loaded by its path
                self._own.add(name)
        for name, file in new.items():
            if _top(name) in new and self._must_be_shared(name, file):
                self._own.discard(_top(name))

    def _must_be_shared(self, name: str, file: str) -> bool:
        """A library with native code, such as a PyTorch built from source, may not survive a second import."""
        is_native_part = name != _top(name) and file.endswith(tuple(EXTENSION_SUFFIXES))
        return is_native_part and not Path(file).is_relative_to(self._kernels)


def _top(name: str) -> str:
    return name.partition(".")[0]


def _below(tops: Collection[str], modules: Modules) -> Modules:
    return {name: module for name, module in modules.copy().items() if _top(name) in tops}


def _take(tops: Collection[str]) -> Modules:
    return {name: sys.modules.pop(name) for name in _below(tops, sys.modules)}


def _file(module: object) -> str:
    """Runs none of its code: sys.modules holds lazy modules, and objects that make up any attribute."""
    file = getattr_static(module, "__file__", None)
    return file if isinstance(file, str) and os.path.isabs(file) else ""


def _searchable(folders: Sequence[object]) -> list[str]:
    """Python skips entries that are not strings."""
    return [folder for folder in folders if isinstance(folder, str)]


def _places(spec: ModuleSpec | None) -> list[str]:
    if not spec:
        return []
    return [spec.origin] if spec.origin else list(spec.submodule_search_locations or ())


def _is_op(spec: ModuleSpec) -> bool:
    """An op may be called copy or random, and that must not cost the others Python's module."""
    return any(Path(folder, "op.toml").exists() for folder in spec.submodule_search_locations or ())


def _is_users_bytecode(path: str) -> bool:
    if not path.endswith(".pyc"):
        return False
    try:
        return not is_installed(importlib.util.source_from_cache(path))
    except ValueError:  # it stands alone, with no source
        return False
