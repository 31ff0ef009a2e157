"""One reference's own sys.path and sys.modules, in a worker that serves many.

Installed packages are shared, since PyTorch takes seconds to import and can't be imported twice. The user's modules
are loaded anew for each reference: two ops may each have one of a name, and each must see all that it depends on.
"""

import importlib
import importlib.util
import os
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from inspect import getattr_static
from pathlib import Path
from types import ModuleType

from pipeline.model.library import KERNELS
from pipeline.tune.worker import import_hooks
from pipeline.tune.worker.importable import is_installed
from pipeline.tune.worker.lookups import Lookups, find

Modules = dict[str, ModuleType]

_NO_FILES = ("/dev/", "/proc/", "/sys/")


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
            with import_hooks.heard_by(self):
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

    def using(self, path: str, access: import_hooks.Access) -> None:
        if is_installed(path) or os.path.abspath(path).startswith(_NO_FILES):
            return
        match access:
            case import_hooks.Access.READ:
                self.lookups.add_file(path)
            case import_hooks.Access.WRITE:
                self.lookups.add_written(path)
            case import_hooks.Access.LIST:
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
