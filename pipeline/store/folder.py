"""Entries in a local folder.

An entry is a map from names to bytes, in the file `v1/<first two digits of the key>/<key>.kp`:

    16 bytes   XXH3-128 of the key and the rest of the file
    the rest   the map as MessagePack, compressed with Zstandard

Another format gets another folder than `v1`, so releases can share a cache.
"""

import os
from contextlib import suppress
from pathlib import Path

import msgspec
import xxhash
import zstandard

from pipeline import events, files

Entry = dict[str, bytes]

VERSION = "v1"


def seal(key: str, entry: Entry) -> bytes:
    body = zstandard.compress(msgspec.msgpack.encode(entry), 1)
    return _checksum(key, body) + body


def unseal(key: str, data: bytes) -> Entry | None:
    """None if the entry is damaged."""
    if data[:16] != _checksum(key, data[16:]):
        return None
    try:
        return msgspec.msgpack.decode(zstandard.decompress(data[16:]), type=Entry)
    except (zstandard.ZstdError, msgspec.DecodeError):
        return None


def _checksum(key: str, body: bytes) -> bytes:
    return xxhash.xxh3_128_digest(key.encode() + body)


class Folder(msgspec.Struct, frozen=True):
    root: Path

    def get(self, key: str) -> Entry | None:
        try:
            with open(self._path(key), "rb", buffering=0) as file:
                data = file.readall()
                with suppress(OSError):
                    os.utime(file.fileno())  # marks it as recently used
        except OSError:
            return None
        return unseal(key, data)

    def put(self, key: str, entry: Entry) -> None:
        try:
            files.write(Path(self._path(key)), seal(key, entry))
        except OSError as error:
            events.emit(events.Warn(f"cannot write to {self.root} ({error.strerror}); going on without it"))

    def _path(self, key: str) -> str:
        return f"{self.root}/{VERSION}/{key[:2]}/{key}.kp"
