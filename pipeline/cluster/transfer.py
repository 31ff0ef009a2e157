"""What every job on a Dask worker needs. It brings its own files, so no file system is shared."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import zstandard

from pipeline.system import jobs
from pipeline.system.jobs import Group

_FASTEST = 1  # Zstandard's level
_NAP = 0.05  # seconds


def deflate(contents: Mapping[str, bytes]) -> dict[str, bytes]:
    return {path: zstandard.compress(data, _FASTEST) for path, data in contents.items()}


def inflate(contents: Mapping[str, bytes]) -> dict[str, bytes]:
    return {path: zstandard.decompress(data) for path, data in contents.items()}


@contextmanager
def until_cancelled() -> Iterator[None]:
    """Dask can't interrupt a job. It only marks it as cancelled, as it also does when the client dies."""
    from distributed import get_worker

    worker: Any = get_worker()
    key = worker.get_current_task()
    group = Group(jobs.current().group)
    done = threading.Event()

    def watch() -> None:
        while not done.wait(_NAP):
            task = worker.state.tasks.get(key)
            if task is None or task.state == "cancelled":
                group.kill()

    threading.Thread(target=watch, daemon=True).start()
    try:
        with jobs.inside(group):
            yield
    finally:
        done.set()
        group.kill()
