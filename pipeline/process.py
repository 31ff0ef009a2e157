"""The one place that starts processes, holds the job slots and kills."""

import heapq
import itertools
import os
import shlex
import signal
import subprocess
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from pipeline import events
from pipeline.errors import CommandError, PipelineError, Stopped

T = TypeVar("T")
R = TypeVar("R")

BASH = ("bash", "-euo", "pipefail", "-O", "inherit_errexit", "-c")


class Group:
    """Processes that die together, with their descendants and those of the groups below.

    The leader of the process group is a shell that kills it when its pipe from us closes. A signal
    handler could not do this job, because it does not run when we are killed with SIGKILL.
    """

    def __init__(self, parent: "Group | None" = None) -> None:
        self._lock = threading.RLock()
        self._leader: subprocess.Popen[bytes] | None = None
        self._below: set[Group] = set()
        self._parent = parent
        self.killed = False
        if parent:
            with parent._lock:
                parent._below.add(self)
                self.killed = parent.killed

    def start(
        self, cmd: Sequence[str], cwd: Path | None = None, env: Mapping[str, str] = {}, **options: Any
    ) -> "subprocess.Popen[bytes]":
        """Starts `cmd`, with `env` added to our own environment."""
        with self._lock:
            if self.killed:
                raise Stopped
            self._leader = self._leader or subprocess.Popen(
                ["/bin/sh", "-c", "read _; kill -KILL 0"], stdin=subprocess.PIPE, process_group=0
            )
            events.emit(events.Command(_pasteable(cmd, cwd, env)))
            try:
                return subprocess.Popen(
                    cmd,
                    cwd=cwd,
                    env={**os.environ, **env} if env else None,
                    stdin=subprocess.DEVNULL,
                    process_group=self._leader.pid,
                    **options,
                )
            except OSError as error:
                raise PipelineError(f"cannot run {cmd[0]}: {error.strerror}") from None

    def kill(self) -> None:
        with self._lock:
            self.killed = True
            leader, self._leader = self._leader, None
            below = list(self._below)
        for group in below:
            group.kill()
        if leader:
            leader.communicate()
        if self._parent:
            with self._parent._lock:
                self._parent._below.discard(self)


class Slots:
    """A semaphore that serves the most urgent waiter first."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._busy = 0
        self._waiting: list[tuple[float, int, threading.Event]] = []
        self._order = itertools.count()
        self._lock = threading.Lock()

    @contextmanager
    def take(self, urgency: float = 0) -> Iterator[None]:
        turn = threading.Event()
        with self._lock:
            heapq.heappush(self._waiting, (-urgency, next(self._order), turn))
            self._serve()
        turn.wait()
        try:
            yield
        finally:
            with self._lock:
                self._busy -= 1
                self._serve()

    def _serve(self) -> None:
        while self._waiting and self._busy < self.count:
            self._busy += 1
            heapq.heappop(self._waiting)[2].set()


everything = Group()
slots = Slots(len(os.sched_getaffinity(0)))
current = ContextVar("group", default=everything)


def run(
    cmd: Sequence[str | Path],
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] = {},
    error: type[CommandError] = CommandError,
    urgency: float = 0,
) -> str:
    """Runs `cmd` in a job slot and returns all that it printed. A status other than 0 raises `error`."""
    words = [str(word) for word in cmd]
    group = current.get()
    with slots.take(urgency):
        child = group.start(words, cwd, env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        output = os.fsdecode(child.communicate()[0])
    if child.returncode and group.killed:
        raise Stopped
    if child.returncode:
        raise error(words, output, child.returncode)
    return output


def parallel(work: Callable[[T], R], items: Iterable[T], threads: int | None = None) -> list[R]:
    """`map` on threads. The first failure kills what the others are running, and is raised."""
    items = list(items)
    if len(items) <= 1:
        return [work(item) for item in items]
    group = Group(current.get())
    todo = iter(range(len(items)))
    results: dict[int, R] = {}
    failures: list[BaseException] = []

    def serve() -> None:
        current.set(group)
        try:
            for index in todo:
                if group.killed:
                    raise Stopped
                results[index] = work(items[index])
        except BaseException as failure:
            failures.append(failure)
            group.kill()

    pool = [threading.Thread(target=serve, daemon=True) for _ in items[: threads or slots.count]]
    for thread in pool:
        thread.start()
    for thread in pool:
        thread.join()
    group.kill()
    if failures:
        raise min(failures, key=lambda failure: isinstance(failure, Stopped))
    return [results[index] for index in range(len(items))]


def become(cmd: Sequence[str]) -> NoReturn:
    """Replaces this process with `cmd`."""
    everything.kill()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and `cmd` would inherit that
    os.execvp(cmd[0], list(cmd))


def _pasteable(cmd: Sequence[str], cwd: Path | None, env: Mapping[str, str]) -> str:
    text = " ".join([*(f"{name}={shlex.quote(value)}" for name, value in env.items()), shlex.join(cmd)])
    return f"(cd {shlex.quote(str(cwd))} && {text})" if cwd else text
