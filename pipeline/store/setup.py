"""From the cache's settings to a store, and what has to be done when a run has finished with it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct

from pipeline.store.counters import Counters
from pipeline.store.folder import Folder
from pipeline.system import events


class CacheSettings(Struct, frozen=True):
    root: Path
    limit: int  # in bytes
    remote: str | None = None
    remote_is_writable: bool = True


def open_store(settings: CacheSettings) -> Folder:
    if not settings.remote:
        return Folder(settings.root, settings.limit)
    # Imported here, so that a run with no shared cache doesn't pay for them.
    from pipeline.store import remote
    from pipeline.store.shared import Connection, Shared

    remote.check(settings.remote)
    connection = Connection(settings.remote, settings.root)
    return Shared(settings.root, settings.limit, connection, settings.remote_is_writable)


@contextmanager
def in_use(store: Folder) -> Iterator[None]:
    """Counts hits and misses, and uploads what is stored. When the block ends, both have been seen through."""
    counters = Counters(store)
    try:
        with events.listening(counters.count), store.uploading():
            yield
    finally:
        store.trim()
        counters.save()
