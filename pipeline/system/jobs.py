"""Running work side by side: the cores that it shares, and process groups that die with us."""

import heapq
import itertools
import math
import os
import shlex
import subprocess
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from pipeline.errors import PipelineError, Stopped
from pipeline.system import events, limits
from pipeline.system.jobserver import Jobserver

_LEADER = ("/bin/sh", "-c", "read _; kill -KILL 0")
_ASK_AGAIN = 0.05  # seconds, after a jobserver has had no core to lend

T = TypeVar("T")
R = TypeVar("R")


class _Waiter(NamedTuple):
    """The least is served first."""

    patience: float
    arrival: int
    turn: threading.Event


class Slots:
    """A semaphore for cores, which serves the most urgent waiter first. A jobserver may lend it more."""

    def __init__(self, count: int, jobserver: Jobserver | None = None) -> None:
        self.count = count
        self._jobserver = jobserver
        self._busy = 0
        self._waiting: list[_Waiter] = []
        self._arrivals = itertools.count()
        self._lock = threading.Lock()

    @contextmanager
    def take(self, urgency: float = 0) -> Iterator[None]:
        turn = threading.Event()
        with self._lock:
            heapq.heappush(self._waiting, _Waiter(-urgency, next(self._arrivals), turn))
            self._serve()
        while not turn.wait(_ASK_AGAIN if self._jobserver else None):
            with self._lock:
                self._serve()
        try:
            yield
        finally:
            with self._lock:
                self._busy -= 1
                self._serve()

    def _serve(self) -> None:
        while self._waiting and self._has_room():
            self._busy += 1
            heapq.heappop(self._waiting).turn.set()
        if self._jobserver:
            self._jobserver.give_back(keep=max(self._busy - self.count, 0))

    def _has_room(self) -> bool:
        if not self._jobserver:
            return self._busy < self.count
        return self._busy < self.count + self._jobserver.borrowed or self._jobserver.borrow()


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
            if not self._leader:
                self._leader = subprocess.Popen(_LEADER, stdin=subprocess.PIPE, process_group=0)
            events.emit(events.Detail(f"$ {_pasteable(cmd, cwd, env)}"))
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
            except ValueError as error:  # a null character, which TOML allows in a string
                raise PipelineError(f"cannot run {cmd[0]}: {error}") from None

    def kill(self) -> None:
        with self._lock:
            self.killed = True
            leader = self._leader
            self._leader = None
            below = list(self._below)
        for group in below:
            group.kill()
        if leader:
            leader.communicate()
        if self._parent:
            with self._parent._lock:
                self._parent._below.discard(self)


def _pasteable(cmd: Sequence[str], cwd: Path | None, env: Mapping[str, str]) -> str:
    variables = [f"{name}={shlex.quote(value)}" for name, value in env.items()]
    text = " ".join([*variables, shlex.join(cmd)])
    return f"(cd {shlex.quote(str(cwd))} && {text})" if cwd else text


class Jobs:
    """While it is open, every command that this process starts obeys it. Closing it kills those that are left."""

    def __init__(
        self, count: int, timeout: float = math.inf, keep_going: bool = False, jobserver: Jobserver | None = None
    ) -> None:
        self.count = count
        self.timeout = timeout  # seconds that any one command may take
        self.keep_going = keep_going
        self.width = count  # how many threads keep everything busy
        self.slots = Slots(count, jobserver)
        self.group = Group()

    def __enter__(self) -> Self:
        _open.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        self.group.kill()
        _open.remove(self)

    def widen(self, threads: int) -> None:
        """Allows for work that mostly waits for other machines, and so takes no slot."""
        self.width += threads

    def fail(self) -> None:
        """Something has failed, which stops everything else unless the user asked to continue."""
        if not self.keep_going:
            self.group.kill()


# Not a context variable, which doit's threads would not inherit.
_open: list[Jobs] = []
_thread_group: ContextVar[Group | None] = ContextVar("group", default=None)


def current() -> Jobs:
    return _open[-1] if _open else _outside_a_run()


@cache
def _outside_a_run() -> Jobs:
    return Jobs(limits.usable_cores())


def current_group() -> Group:
    """The one that this thread's commands start in."""
    return _thread_group.get() or current().group


@contextmanager
def inside(group: Group) -> Iterator[None]:
    token = _thread_group.set(group)
    try:
        yield
    finally:
        _thread_group.reset(token)


def parallel(work: Callable[[T], R], items: Iterable[T], threads: int | None = None) -> list[R]:
    """`map` on threads. The first failure kills what the others are running, and is raised."""
    items = list(items)
    if len(items) <= 1:
        return [work(item) for item in items]
    group = Group(current_group())
    todo = iter(range(len(items)))
    results: dict[int, R] = {}
    failures: list[BaseException] = []

    def serve() -> None:
        try:
            with inside(group):
                for index in todo:
                    if group.killed:
                        raise Stopped
                    results[index] = work(items[index])
        except BaseException as failure:
            failures.append(failure)
            group.kill()

    count = min(threads or current().width, len(items))
    pool = [threading.Thread(target=serve, daemon=True) for _ in range(count)]
    for thread in pool:
        thread.start()
    for thread in pool:
        thread.join()
    group.kill()
    if failures:
        causes = [failure for failure in failures if not isinstance(failure, Stopped)]
        raise (causes or failures)[0]
    return [results[index] for index in range(len(items))]
