"""The cluster's GPUs: as the evaluator sees them, and calling a function beside one in a Dask worker."""

import math
import pickle
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar, cast

from msgspec import Struct

from pipeline.cluster.client import Cluster, Lost
from pipeline.cluster.transfer import deflate, inflate, until_cancelled
from pipeline.device.pools import Place
from pipeline.errors import PipelineError
from pipeline.system import files
from pipeline.system.workers import Worker

_IDLE = 60  # seconds after which a finished run's process and files are given up
_LOOKS_WHILE_IDLE = 4

T = TypeVar("T")


class Call(Struct, frozen=True):
    run: str  # tells one doit from the next
    env: dict[str, str]  # which picks the GPU
    needed: dict[str, str]  # each file's stamp
    sent: dict[str, bytes]  # those that the last reply asked for, deflated
    restart: bool
    request: bytes  # the function and its arguments, pickled
    timeout: float


class Reply(Struct, frozen=True):
    missing: list[str] = []  # if there are any, nothing was called
    result: object = None
    error: Exception | None = None


class _Station:
    """One GPU: the process that drives it, and a copy of the files that the current run has sent."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._lock = threading.Lock()
        self._folder = Path(tempfile.gettempdir()) / files.unique_name()
        self._worker = Worker(env, self._folder)
        self._run = ""
        self._stamps: dict[str, str] = {}
        self._last_used = 0.0
        threading.Thread(target=self._clear_when_idle, daemon=True).start()

    def serve(self, call: Call) -> Reply:
        with self._lock, until_cancelled():
            try:
                return self._serve(call)
            finally:
                self._last_used = time.monotonic()

    def _serve(self, call: Call) -> Reply:
        if call.run != self._run:
            self._clear()
            self._run = call.run
        if call.restart:
            self._worker.stop()
        for path, data in inflate(call.sent).items():
            files.write(self._folder / path, data)
            self._stamps[path] = call.needed[path]
        if missing := [path for path, stamp in call.needed.items() if self._stamps.get(path) != stamp]:
            return Reply(missing=missing)
        function, args = pickle.loads(call.request)
        try:
            return Reply(result=self._worker.call(function, *args, timeout=call.timeout))
        except Exception as error:
            return Reply(error=error)

    def _clear(self) -> None:
        self._worker.stop()
        self._stamps.clear()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _clear_when_idle(self) -> None:
        while True:
            time.sleep(_IDLE / _LOOKS_WHILE_IDLE)
            with self._lock:
                if time.monotonic() - self._last_used > _IDLE:
                    self._clear()


# They last as long as the Dask worker, which serves one run after another.
_stations: dict[str, _Station] = {}
_stations_lock = threading.Lock()


def serve(pickled: bytes) -> bytes:
    """From a `Call` to its `Reply`. We pickle both, so that Dask doesn't look inside."""
    call: Call = pickle.loads(pickled)
    gpu = str(call.env)
    with _stations_lock:
        if gpu not in _stations:
            _stations[gpu] = _Station(call.env)
    return pickle.dumps(_stations[gpu].serve(call))


class ClusterGpus:
    """See `pools.RemoteGpus`."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._run = files.unique_name()

    def counts(self) -> dict[str, int]:
        workers = sorted(self._cluster.workers().items())
        return {address: capacity.gpus for address, capacity in workers if capacity.gpus}

    def worker(self, places: Sequence[Place]) -> Worker:
        return _RemoteWorker(self._cluster, self._run, places)


class _RemoteWorker(Worker):
    is_local = False

    def __init__(self, cluster: Cluster, run: str, places: Sequence[Place]) -> None:
        super().__init__()
        self._cluster = cluster
        self._run = run
        self._places = list(places)
        self._needed: dict[str, str] = {}
        self._restart = False

    def provide(self, paths: Iterable[str | Path]) -> None:
        self._needed = {file: files.stamp(file) for path in paths for file in files.below(path)}

    def call(self, function: Callable[..., T], *args: object, timeout: float = math.inf) -> T:
        request = pickle.dumps((function, args))
        reply = self._send(request, timeout, [])
        while reply.missing:
            reply = self._send(request, timeout, reply.missing)
        if reply.error:
            raise reply.error
        return cast(T, reply.result)

    def stop(self) -> None:
        self._restart = True
        self.loaded.clear()

    def _send(self, request: bytes, timeout: float, paths: Sequence[str]) -> Reply:
        sent = deflate({path: Path(path).read_bytes() for path in paths})
        while self._places:
            place = self._places[0]
            call = Call(self._run, place.env, self._needed, sent, self._restart, request, timeout)
            try:
                pickled = self._cluster.call([place.address], serve, pickle.dumps(call), gpu=True)
            except Lost:
                del self._places[0]
                continue
            self._restart = False
            reply: Reply = pickle.loads(pickled)
            return reply
        raise PipelineError("the cluster has lost every worker with this model of GPU")
