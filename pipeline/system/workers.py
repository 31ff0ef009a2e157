"""Calling functions in other processes, which may crash, hang or print anything.

A worker is a new program, since CUDA forbids forking. It talks over a socket of its own, and
all that it prints goes to a log.
"""

import math
import os
import pickle
import queue
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple, Self, TypeVar

from pipeline.errors import PipelineError, Stopped, clip, ending
from pipeline.system import events, jobs
from pipeline.system.jobs import Group

T = TypeVar("T")

_START = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"
_LOG_TAIL = 4000  # bytes of a worker's log that an error shows
_NAP = 0.05  # seconds between looks at the clock and the group
_TIME_TO_EXIT = 2  # seconds, for a worker whose socket has closed


class WorkerDied(PipelineError):
    pass


class WorkerTimeout(PipelineError):
    pass


class RemoteError(Exception):
    """A worker's traceback. It is the cause of the exception raised here, or stands in for one that won't pickle."""


class _Request(NamedTuple):
    function: Callable[..., object]
    args: tuple[object, ...]
    command_timeout: float


class _Returned(NamedTuple):
    value: Any


class _Raised(NamedTuple):
    pickled: bytes  # empty if the exception won't pickle
    trace: str

    def rebuilt(self) -> BaseException:
        try:
            error: BaseException = pickle.loads(self.pickled)
        except Exception:
            return RemoteError(self.trace)
        error.__cause__ = RemoteError(self.trace)
        return error


def printed_before(error: BaseException) -> str:
    """What a worker printed during the call that raised `error`, as the end of a message."""
    return "".join(getattr(error, "__notes__", ()))


class Worker:
    """Started on first use, and again after it has died."""

    is_local = True

    def __init__(self, env: Mapping[str, str] = {}, cwd: Path | None = None) -> None:
        self.cwd = cwd
        # Threads that wait for one another on busy cores make a small product a thousand times as slow.
        self.env = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", **env}
        self.loaded: set[str] = set()  # the libraries that callers have had it load since it last started
        self._group: Group | None = None

    def provide(self, paths: Iterable[str | Path]) -> None:
        """Names the files that the next calls read. A worker on this machine has them already."""

    def call(self, function: Callable[..., T], *args: object, timeout: float = math.inf) -> T:
        request = pickle.dumps(_Request(function, args, jobs.current().timeout))
        if not self._group:
            self._start()
        self._log.truncate(0)
        try:
            with suppress(BrokenPipeError):  # waiting for the reply will say how it died
                self._connection.send_bytes(request)
            reply = self._reply(timeout)
        except BaseException:
            self.stop()
            raise
        if isinstance(reply, _Raised):
            error = reply.rebuilt()
            if printed := self._printed():
                error.add_note(printed)
            raise error
        result: T = reply.value
        return result

    def stop(self) -> None:
        if self._group:
            self._group.kill()
            self._child.wait()
            self._connection.close()
            self._log.close()
        self._group = None
        self.loaded.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _start(self) -> None:
        # Not below this thread's group, which the worker outlives.
        group = Group(jobs.current().group)
        self._connection, theirs = Pipe()
        self._log = tempfile.TemporaryFile("ab+", buffering=0)  # noqa: SIM115
        with theirs:
            cmd = [sys.executable, "-c", _START, str(theirs.fileno()), *sys.path]
            self._child = group.start(
                cmd, self.cwd, self.env, stdout=self._log, stderr=self._log, pass_fds=[theirs.fileno()]
            )
        self._group = group

    def _reply(self, timeout: float) -> _Returned | _Raised:
        """Passes on the events that come before it."""
        deadline = time.monotonic() + timeout
        group = jobs.current_group()
        while not group.killed:
            exited = self._child.poll() is not None
            if self._connection.poll(_NAP):
                try:
                    message = self._connection.recv()
                except (EOFError, ConnectionError):
                    break
                if isinstance(message, _Returned | _Raised):
                    return message
                events.emit(message)
            elif exited:
                break
            if time.monotonic() > deadline:
                raise WorkerTimeout(f"it did not finish in {timeout:g} s{self._printed()}")
        if group.killed or jobs.current().group.killed:  # the second may have reached the worker first
            raise Stopped
        raise WorkerDied(f"the worker {self._ending()} and gave no result{self._printed()}")

    def _ending(self) -> str:
        try:
            return ending(self._child.wait(_TIME_TO_EXIT))
        except subprocess.TimeoutExpired:
            return "closed its connection"

    def _printed(self) -> str:
        log = self._log.fileno()
        start = max(os.fstat(log).st_size - _LOG_TAIL, 0)
        tail = os.pread(log, _LOG_TAIL, start).decode(errors="replace")
        return f"; it printed:\n{tail.rstrip()}" if tail.strip() else ""


class ThisProcess(Worker):
    """For code that drives a worker, when it runs within one."""

    def call(self, function: Callable[..., T], *args: object, timeout: float = math.inf) -> T:
        return function(*args)


class Pool:
    def __init__(self, workers: Sequence[Worker]) -> None:
        self.size = len(workers)
        # Last in, first out, so that no more workers start than are needed.
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for worker in workers:
            self._idle.put(worker)

    @contextmanager
    def lease(self, urgency: float = 0) -> Iterator[Worker]:
        """A worker, and the job slot that it runs in."""
        with self._taken() as worker, ExitStack() as held:
            if worker.is_local:
                held.enter_context(jobs.current().slots.take(urgency))
            yield worker

    @contextmanager
    def reserve(self) -> Iterator["Pool"]:
        """A pool of one of its workers, which nobody else gets meanwhile."""
        with self._taken() as worker:
            yield Pool([worker])

    @contextmanager
    def _taken(self) -> Iterator[Worker]:
        worker = self._idle.get()
        try:
            yield worker
        finally:
            self._idle.put(worker)


def serve(descriptor: int) -> None:
    """The worker's side."""
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    lock = Lock()

    def send(message: object) -> None:
        with lock:
            connection.send(message)

    with events.listening(send):
        while True:
            try:
                request = connection.recv_bytes()
            except (EOFError, ConnectionError):
                return
            try:
                send(_answer(pickle.loads(request)))
            except Exception as error:
                send(_describe(error))


def _answer(request: _Request) -> _Returned:
    # The one slot is the one that the parent holds for us.
    with jobs.Jobs(1, request.command_timeout):
        return _Returned(request.function(*request.args))


def _describe(error: Exception) -> _Raised:
    pickled = b""
    with suppress(Exception):
        pickled = pickle.dumps(error)
    return _Raised(pickled, clip("".join(traceback.format_exception(error))))
