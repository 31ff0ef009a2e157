"""One reference's own sys.path and sys.modules, in a worker that serves many.

Installed packages are shared, since PyTorch takes seconds to import and can't be imported twice. The user's modules
are loaded anew for each reference: two ops may each have one of a name, and each must see all that it depends on.
"""

import builtins
import importlib
import importlib.util
import os
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder
from inspect import getattr_static
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from pipeline.model.library import KERNELS
from pipeline.verify.reads import Reads, is_installed

# These import on behalf of whoever called them.
_MACHINERY = {"importlib", "_frozen_importlib", "_frozen_importlib_external", "pkgutil", "runpy", "zipimport"}

_pythons_import = builtins.__import__
_pythons_import_module = importlib.import_module

Modules = dict[str, ModuleType]

_NO_FILES = ("/dev/", "/proc/", "/sys/")


class Imports:
    def __init__(self, main: ModuleType, folder: Path) -> None:
        self.reads = Reads()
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
            with _hooked(self):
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
        self.reads.add_package(top)
        loaded = getattr_static(sys.modules.get(top), "__spec__", None)
        # What is built into Python wins over any file.
        if not isinstance(loaded, ModuleSpec) or loaded.origin in ("built-in", "frozen"):
            return
        self.reads.add_search(top, _searchable(sys.path))
        found = PathFinder.find_spec(top, sys.path)
        if not found or not found.origin or is_installed(found.origin) or _is_op(found):
            return
        if found.origin != loaded.origin:
            _take({top})
            return
        # It is shared, so none of its files will be opened again.
        for module in _below({top}, sys.modules).values():
            if file := _file(module):
                self.reads.add_file(file)

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> None:
        """Only listens, so the search goes on as it would have.

        It leaves out a library's searches for its own parts.
        """
        importer = _importer()
        folders = _searchable(sys.path if path is None else path)
        found = PathFinder.find_spec(name.rpartition(".")[2], folders)
        is_users = any(self._is_users(place, importer) for place in _places(found))
        if is_users or not is_installed(importer):
            self.reads.add_search(name, folders)
        if is_users and name == _top(name):
            self._own.add(name)

    def opening(self, path: str, flags: int | None) -> None:
        """Before a file is opened with `flags`, or with none before a folder is listed."""
        if path.endswith(".py") and self._is_users(path, _importer()):
            self.reads.add_file(path)
        # Python trusts bytecode whose source has the same size and mtime. Without it, it reads the source.
        if _is_users_bytecode(path):
            raise FileNotFoundError(path)
        if is_installed(path) or os.path.abspath(path).startswith(_NO_FILES) or not _is_for_user():
            return
        if flags is None:
            self.reads.add_listing(path)
        elif flags & os.O_ACCMODE == os.O_RDONLY:
            self.reads.add_file(path)
        else:
            self.reads.add_written(path)

    def _is_users(self, path: str, importer: str) -> bool:
        """Outside the project it depends on who asks, since libraries write modules to temporary folders."""
        if is_installed(path):
            return False
        return self.reads.is_in_project(path) or not is_installed(importer)

    def _classify_new(self, workers_modules: Modules) -> None:
        """Settles what the search did not tell about whose a module is."""
        new = {name: _file(module) for name, module in sys.modules.copy().items() if name not in workers_modules}
        for name, file in new.items():
            if name == _top(name) and file and self.reads.has_read(file):  # it may have been loaded by its path
                self._own.add(name)
        for name, file in new.items():
            if _top(name) in new and self._must_be_shared(name, file):
                self._own.discard(_top(name))

    def _must_be_shared(self, name: str, file: str) -> bool:
        """A library with native code, such as a PyTorch built from source, may not survive a second import."""
        is_native_part = name != _top(name) and file.endswith(tuple(EXTENSION_SUFFIXES))
        return is_native_part and not Path(file).is_relative_to(self._kernels)


_active: list[Imports] = []  # the one whose reference is running, if any


@contextmanager
def _hooked(imports: Imports) -> Iterator[None]:
    """Python has no one hook for imports: a finder is not asked for a module that is loaded already."""
    _start_auditing()

    def import_(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> ModuleType:
        if level == 0:
            imports.importing(name, _importer())
        return _pythons_import(name, globals, locals, fromlist, level)

    def import_module(name: str, package: str | None = None) -> ModuleType:
        if not name.startswith("."):
            imports.importing(name, _importer())
        return _pythons_import_module(name, package)

    _active.append(imports)
    sys.meta_path.insert(0, imports)
    builtins.__import__, importlib.import_module = import_, import_module
    try:
        yield
    finally:
        builtins.__import__, importlib.import_module = _pythons_import, _pythons_import_module
        sys.meta_path.remove(imports)
        _active.remove(imports)


@cache  # an audit hook can't be removed
def _start_auditing() -> None:
    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if _active and event in ("open", "os.listdir", "os.scandir") and not isinstance(arguments[0], int):
            _active[-1].opening(os.fsdecode(arguments[0] or "."), flags=arguments[2] if event == "open" else None)

    sys.addaudithook(audit)


def _is_for_user() -> bool:
    """False for what is opened by an import, by a library as it starts, and by our own hooks."""
    frame: FrameType | None = sys._getframe(3)  # past `opening` and the audit hook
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


def _top(name: str) -> str:
    return name.partition(".")[0]


def _below(tops: Collection[str], modules: Modules) -> Modules:
    found = {name: modules[name] for name in tops if name in modules}
    # This runs around every call of a reference, and with PyTorch there are thousands of modules.
    if not any(getattr_static(module, "__path__", None) is not None for module in found.values()):
        return found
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
