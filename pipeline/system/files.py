"""Hashing files, and writing them so that a kill never leaves half of one."""

import errno
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

import msgspec
import xxhash

from pipeline.errors import PipelineError
from pipeline.system.digests import ABSENT as ABSENT
from pipeline.system.digests import digest as digest
from pipeline.system.digests import stamp as stamp

T = TypeVar("T")

_PARTIAL = ".kp-partial"
_RANDOM_BYTES = 6
_AS_JSON = b"\xc1"  # the one byte that MessagePack never begins with

_encoder = msgspec.msgpack.Encoder(enc_hook=os.fsencode)

PACKAGE = Path(__file__).parents[1]


def key(*parts: object) -> str:
    """A digest of plain data. MessagePack delimits every field, so two values never run together."""
    try:
        data = _encoder.encode(parts)
    except (UnicodeEncodeError, OverflowError):  # see `pack`
        data = ascii(msgspec.to_builtins(parts, builtin_types=[bytes], enc_hook=os.fsencode)).encode()
    return xxhash.xxh3_128_hexdigest(data)


def pack(value: object) -> bytes:
    """As MessagePack. That has no way to hold a path which is not UTF-8, so a value with one goes as JSON."""
    try:
        return msgspec.msgpack.encode(value)
    except (UnicodeEncodeError, OverflowError):
        return _AS_JSON + json.dumps(msgspec.to_builtins(value)).encode()


def unpack(data: bytes, kind: type[T]) -> T:
    """Undoes `pack`. Data of another kind raises `msgspec.DecodeError`."""
    if data.startswith(_AS_JSON):
        return msgspec.convert(json.loads(data.removeprefix(_AS_JSON)), kind)
    return msgspec.msgpack.decode(data, type=kind)


def read_source(path: str | Path) -> str:
    """Text that `write` turns back into the same bytes, whatever encoding its comments have."""
    return Path(path).read_text("utf-8-sig", "surrogateescape")


def printable(text: str) -> str:
    """For a format that holds only Unicode. Bytes that were not UTF-8 become question marks."""
    return text.encode(errors="replace").decode()


def unique_name() -> str:
    return f"kp-{os.urandom(_RANDOM_BYTES).hex()}"


def write(path: Path, content: str | bytes, always: bool = False) -> None:
    """Replaces `path` in one step. If it already holds `content` it is left alone, unless `always`."""
    data = content.encode("utf-8", "surrogateescape") if isinstance(content, str) else content
    if not always and path.is_file() and path.read_bytes() == data:
        return
    folder = os.path.dirname(path) or "."
    partial = f"{folder}/.{unique_name()}{_PARTIAL}"
    try:
        if not os.path.isdir(folder):
            os.makedirs(folder, exist_ok=True)
        with open(partial, "wb") as file:
            file.write(data)
        os.replace(partial, path)
    except OSError as error:
        with suppress(OSError):
            os.unlink(partial)
        raise OSError(error.errno, error.strerror, str(path)) from None


def require_space(folder: Path) -> None:
    """Not every tool notices that its output was cut short, and that must never reach the cache."""
    if not os.statvfs(folder).f_bavail:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))


def is_partial(name: str) -> bool:
    """Whether a killed `write` may have left this file."""
    return name.endswith(_PARTIAL)


def is_hidden(path: str | Path) -> bool:
    """Such as macOS's ._name and an editor's .#name, which lie beside a file and end as it does."""
    return os.path.basename(path).startswith(".")


def write_all(folder: Path, contents: Mapping[str, str]) -> None:
    for name, content in contents.items():
        write(folder / name, content)


def below(root: str | Path) -> list[str]:
    """The files in a folder at any depth, or the file itself. Python's bytecode doesn't count."""
    if os.path.isfile(root):
        return [str(root)]
    found = []
    for folder, _, names in os.walk(root):
        if not folder.endswith("__pycache__"):
            found += [f"{folder}/{name}" for name in names]
    return sorted(found)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


class Scratch(msgspec.Struct, frozen=True):
    """Where temporary folders go. With `keep` they stay, so that a printed command can be pasted."""

    root: Path
    keep: bool = False

    @contextmanager
    def folder(self) -> Iterator[Path]:
        path = self.root / unique_name()
        path.mkdir(0o700, parents=True)
        try:
            yield path
        finally:
            if not self.keep:
                shutil.rmtree(path, ignore_errors=True)


def copy_linked_files(path: Path, copying: frozenset[Path] = frozenset()) -> list[Path]:
    """Replaces each link at or below `path` with a copy of what it points to. Returns the files that were copied."""
    if not path.is_symlink():
        if path.is_dir():
            return [copied for child in sorted(path.iterdir()) for copied in copy_linked_files(child, copying)]
        if path.exists() and not path.is_file():
            raise PipelineError(f"{path.name} is neither a file nor a folder")
        return []
    target = Path(os.path.realpath(path))
    if not (target.is_file() or target.is_dir()):
        raise PipelineError(f"{path.name} is a link to {path.readlink()}, which is neither a file nor a folder")
    if target in copying or path.parent.resolve().is_relative_to(target):
        raise PipelineError(f"{path.name} is a link to {path.readlink()}, which holds that link")
    path.unlink()
    if target.is_file():
        shutil.copy(target, path)
        return [target]
    path.mkdir()
    for child in target.iterdir():
        (path / child.name).symlink_to(child)
    return copy_linked_files(path, copying | {target})


def remove_all(path: str) -> None:
    """Removes each link at or below `path`, and nothing that one points to."""
    if os.path.islink(path):
        os.unlink(path)
    elif os.path.isdir(path):
        for name in os.listdir(path):
            remove_all(f"{path}/{name}")


@cache
def own_digest() -> str:
    """Of this package's files: another release may generate or compile differently."""
    return key([digest(path) for path in below(PACKAGE)])
