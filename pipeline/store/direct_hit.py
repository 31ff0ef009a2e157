"""What a call of kp-nvcc gave last time, in a form that needs no library but xxhash to read.

Importing the rest of the cache takes several times as long as Python's own start. A direct hit lies among the local
entries and is evicted like one, but its file holds a checksum and then a dict in Python's `marshal` format.
"""

import marshal
import os
import sys
from collections.abc import Mapping, Sequence

import xxhash

from pipeline.store.paths import DIRECT_HIT_TALLY, relative_path
from pipeline.store.states import Looker
from pipeline.system.digests import stamp

_FORMAT = "repeat 2"
_CHECKSUM_BYTES = 16


def key_of(words: Sequence[str], variables: Mapping[str, str]) -> str:
    """Another Python may have another `marshal`, and another release of ours other rules."""
    parts = (_FORMAT, sys.version, stamp(__file__), os.getcwd(), words, sorted(variables.items()))
    return xxhash.xxh3_128_hexdigest(ascii(parts).encode())


class DirectHit:
    """A plain class, since `typing` is slow to import.

    The dicts are by path. `states` has pairs, since a header may be both looked for and read.
    """

    def __init__(
        self,
        states: list[tuple[str, str]],
        stamps: dict[str, str],
        real_paths: dict[str, str],
        written: dict[str, bytes],
        printed: bytes,
    ) -> None:
        self.states = states
        self.stamps = stamps
        self.real_paths = real_paths
        self.written = written
        self.printed = printed

    def sealed(self, key: str) -> bytes:
        body = marshal.dumps(vars(self))
        return _checksum(key, body) + body

    def holds(self) -> bool:
        looker = Looker()
        return (
            all(stamp(path) == known for path, known in self.stamps.items())
            and all(os.path.realpath(path) == known for path, known in self.real_paths.items())
            and not any(looker.difference(path, state) for path, state in self.states)
        )


def replay(root: str, key: str) -> bool:
    """Writes and prints what the call did, if nothing has changed. On any doubt it is left to the whole cache."""
    try:
        hit = _read(f"{root}/{relative_path(key)}", key)
        if not hit or not hit.holds() or any(map(_is_special, hit.written)):
            return False
        for path, data in hit.written.items():
            _replace(path, data)
        with open(f"{root}/{DIRECT_HIT_TALLY}", "ab") as tally:
            tally.write(b".")
    except OSError:
        return False
    sys.stderr.buffer.write(hit.printed)
    return True


def _read(path: str, key: str) -> DirectHit | None:
    with open(path, "rb", buffering=0) as file:
        data = file.readall()
        os.utime(file.fileno())  # its last use
    body = data[_CHECKSUM_BYTES:]
    return DirectHit(**marshal.loads(body)) if data[:_CHECKSUM_BYTES] == _checksum(key, body) else None


def _checksum(key: str, body: bytes) -> bytes:
    """It differs from an entry's, so nothing from a shared cache can pass for a direct hit."""
    return xxhash.xxh3_128_digest(f"{_FORMAT} {key}".encode() + body)


def _is_special(path: str) -> bool:
    return os.path.exists(path) and not os.path.isfile(path)


def _replace(path: str, data: bytes) -> None:
    """As `files.write` does."""
    partial = os.path.join(os.path.dirname(path), f".kp-{os.getpid()}.kp-partial")
    try:
        with open(partial, "wb") as file:
            file.write(data)
        os.replace(partial, path)
    finally:
        if os.path.exists(partial):
            os.unlink(partial)
