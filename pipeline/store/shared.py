"""A cache that a team shares, behind the local folder."""

import queue
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from pipeline.store import remote
from pipeline.store.folder import KEY_PATTERN, Entry, Folder, unseal
from pipeline.store.paths import VERSION, relative_path
from pipeline.system import events, files

UPLOADERS = 8  # requests that are sent side by side

_MIB = 1 << 20
_PART_BYTES = 256 << 10  # small enough for the half second that the client of Redis allows an answer
_RETRIES = 2
_NO_ENTRY = "0" * 32  # asking for it shows whether the remote is well

# In seconds.
_PATIENCE = 2.5  # without a word from the remote
_PATIENCE_FOR_NO_ENTRY = 0.7
_USUAL = 0.3  # for a request
_SECONDS_PER_MIB = 4  # on a link that is still quicker than compiling
_MOST_DELAY = 4.0  # beyond the usual, over all requests
_REST = 60  # for which other processes leave a failing remote alone

_MARKER_DIGITS = 8


class Connection:
    """Lives for one run. A copy that is sent to a worker knows how the remote has behaved so far."""

    def __init__(self, url: str, local_root: Path, delay: float = 0, has_given_up: bool = False) -> None:
        self._url = url
        self._local_root = local_root
        self._delay = delay
        self._has_given_up = has_given_up
        self._may_not_write = False
        self._said: set[str] = set()
        self._operators: dict[tuple[float, int], Any] = {}
        self._lock = threading.Lock()
        # Its time tells other processes when the remote last failed.
        self._marker = local_root / VERSION / f"kp-down-{files.key(remote.redacted(url))[:_MARKER_DIGITS]}"

    def __reduce__(self) -> tuple[object, ...]:
        return Connection, (self._url, self._local_root, self._delay, self._has_given_up)

    def download(self, key: str) -> bytes | None:
        if not self._is_worth_asking():
            return None
        start = time.monotonic()
        try:
            data = self._read(key, _PATIENCE, retries=0)
        except Exception as error:
            data = self._read_again(key, error)
        self._add_delay(_lateness(start, len(data or b"")))
        return data

    def _read_again(self, key: str, error: Exception) -> bytes | None:
        """If the remote is well, then the entry is large or the failure was a passing one."""
        if _is_refusal(error) or not self._answers():
            self._give_up("refuses us" if _is_refusal(error) else "does not answer")
            return None
        try:
            if remote.streams(self._url):
                return self._read(key, _PATIENCE, _RETRIES)
            return self._read(key, _PATIENCE, _RETRIES, chunk=_PART_BYTES)
        except Exception:
            return None

    def upload(self, key: str, data: bytes) -> None:
        if self._may_not_write or not self._is_worth_asking():
            return
        start = time.monotonic()
        try:
            # Nothing is heard until all has been sent.
            patience = _PATIENCE + _SECONDS_PER_MIB * (len(data) // _MIB)
            self._operator(patience, _RETRIES).write(relative_path(key), data)
        except Exception as error:
            self._note_failed_upload(error)
        # Uploads run side by side and hold nothing up, so each counts for less.
        self._add_delay(_lateness(start, len(data)) / UPLOADERS)

    def _note_failed_upload(self, error: Exception) -> None:
        """Reading goes on, as long as the remote answers. The error may quote credentials, so it is not shown."""
        if _is_refusal(error):
            self._may_not_write = True
            self._warn("refuses our uploads; it is only read")
        elif self._answers():
            self._warn("did not take some entries, which may be too large for it")
        else:
            self._give_up("does not answer")

    def retry(self) -> None:
        """Forgets that an earlier run gave up."""
        with suppress(OSError):
            self._marker.unlink()

    def _operator(self, patience: float, retries: int) -> Any:
        if (patience, retries) not in self._operators:
            self._operators[patience, retries] = remote.open_operator(self._url, patience, retries)
        return self._operators[patience, retries]

    def _read(self, key: str, patience: float, retries: int, chunk: int | None = None) -> bytes | None:
        import opendal

        with suppress(opendal.exceptions.NotFound):
            return bytes(self._operator(patience, retries).read(relative_path(key), chunk=chunk))
        return None

    def _answers(self) -> bool:
        try:
            self._read(_NO_ENTRY, _PATIENCE_FOR_NO_ENTRY, _RETRIES)
        except Exception:
            return False
        return True

    def _is_worth_asking(self) -> bool:
        return not self._has_given_up and not self._failed_lately()

    def _failed_lately(self) -> bool:
        """A build through kp-nvcc is hundreds of processes, and each would otherwise wait in its turn."""
        try:
            return time.time() - self._marker.stat().st_mtime < _REST
        except OSError:
            return False

    def _add_delay(self, seconds: float) -> None:
        with self._lock:
            self._delay += seconds
        if self._delay > _MOST_DELAY:
            self._give_up("is too slow")

    def _give_up(self, why: str) -> None:
        with self._lock:
            is_news = self._is_worth_asking()
            self._has_given_up = True
        if is_news:
            with suppress(OSError):
                files.write(self._marker, b"", always=True)
            self._warn(f"{why}; going on without it")

    def _warn(self, text: str) -> None:
        with self._lock:
            is_news = text not in self._said
            self._said.add(text)
        if is_news:
            events.emit(events.Warn(f"the shared cache {remote.redacted(self._url)} {text}"))


def _lateness(start: float, size: int) -> float:
    """How much longer than usual a request for `size` bytes has taken."""
    usual = _USUAL + _SECONDS_PER_MIB * size / _MIB
    return max(time.monotonic() - start - usual, 0)


def _is_refusal(error: Exception) -> bool:
    import opendal

    return isinstance(error, opendal.exceptions.PermissionDenied)


class Shared(Folder, frozen=True):
    connection: Connection
    writable: bool

    def get(self, key: str) -> Entry | None:
        entry = self.local.get(key)
        if entry is not None:
            return entry
        entry = self.fetch(key)
        if entry is not None:
            self.local.put(key, entry)
        return entry

    def fetch(self, key: str) -> Entry | None:
        # A key may come from an entry, and it is about to name a file.
        if not re.fullmatch(KEY_PATTERN, key):
            return None
        data = self.connection.download(key)
        if data is None:
            return None
        entry = unseal(key, data)
        if entry is None:
            events.emit(events.Lookup("remote entry", "run", "damaged"))
        else:
            events.emit(events.Lookup("remote entry", "cached"))
        return entry

    def put(self, key: str, entry: Entry) -> None:
        self.local.put(key, entry)
        # An event, so that a worker leaves the upload to its parent and need not wait for it.
        if self.writable:
            events.emit(events.Stored(key))

    def retry(self) -> None:
        self.connection.retry()

    @contextmanager
    def uploading(self) -> Iterator[None]:
        with closing(_Uploads(self._upload)) as uploads, events.listening(uploads.add):
            yield

    def _upload(self, key: str) -> None:
        with suppress(OSError):  # it may have been evicted already
            self.connection.upload(key, Path(self.path(key)).read_bytes())


class _Uploads:
    """Sends what this process and its workers store, without holding them up."""

    def __init__(self, upload: Callable[[str], None]) -> None:
        self._upload = upload
        self._keys: queue.SimpleQueue[str | None] = queue.SimpleQueue()  # None ends the thread that takes it
        self._threads = [threading.Thread(target=self._send, daemon=True) for _ in range(UPLOADERS)]
        for thread in self._threads:
            thread.start()

    def add(self, event: events.Event) -> None:
        if isinstance(event, events.Stored):
            self._keys.put(event.key)

    def close(self) -> None:
        """Returns once everything is sent."""
        for _ in self._threads:
            self._keys.put(None)
        for thread in self._threads:
            thread.join()

    def _send(self) -> None:
        for key in iter(self._keys.get, None):
            self._upload(key)
