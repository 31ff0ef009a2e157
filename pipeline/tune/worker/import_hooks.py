"""Hearing of every import and every file that is read. Python has no one hook for that.

A finder is not asked for a module that is loaded already, nor for one that is loaded by its path.
"""

import builtins
import importlib
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from functools import cache
from types import FrameType, ModuleType
from typing import Any, Protocol

from pipeline.tune.worker.importable import is_installed

# These import on behalf of whoever called them.
_MACHINERY = {"importlib", "_frozen_importlib", "_frozen_importlib_external", "pkgutil", "runpy", "zipimport"}

_pythons_import = builtins.__import__
_pythons_import_module = importlib.import_module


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
