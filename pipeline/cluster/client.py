"""Our side of the cluster: which workers to use, and waiting for one without outliving a failure."""

import logging
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from pipeline.cluster import stages
from pipeline.cluster.stages import Identity
from pipeline.errors import PipelineError, Stopped
from pipeline.nvcc.plan import Finished, Job
from pipeline.nvcc.toolchain import Toolchain
from pipeline.system import events, jobs

T = TypeVar("T")

# In seconds.
_TIME_TO_CONNECT = 5
_SURVEY_EVERY = 1.0
_NAP = 0.05
_TIME_TO_HAND_OVER = 0.5


class Lost(Exception):
    """None of the workers that a job may run on is there any more."""


class Capacity(NamedTuple):
    threads: int
    gpus: int


class Cluster:
    def __init__(self, address: str, toolchain: Toolchain) -> None:
        self.address = address
        self._toolchain = toolchain
        self._client = _connect(address)
        self._usable: dict[str, bool] = {}
        self._workers: dict[str, Capacity] = {}
        self._surveyed = 0.0
        self._lock = threading.Lock()

    def close(self) -> None:
        self._client.close()

    def workers(self) -> dict[str, Capacity]:
        """The live workers that have our toolchain, by address."""
        with self._lock:
            if time.monotonic() - self._surveyed > _SURVEY_EVERY:
                try:
                    self._workers = self._survey()
                except (OSError, AttributeError, RuntimeError):
                    raise PipelineError(f"lost the Dask scheduler at {self.address}") from None
                self._surveyed = time.monotonic()
            return self._workers

    def run_stage(self, job: Job) -> Finished | None:
        """None if it has to run here."""
        packed = stages.pack(job, self._toolchain.root)
        while workers := list(self.workers()):
            with suppress(Lost):
                return stages.unpack(self.call(workers, stages.run, packed))
        events.emit(events.Warn(f"the cluster at {self.address} has no usable worker, so stages run here"))
        return None

    def call(self, workers: Sequence[str], function: Callable[..., T], *args: object, gpu: bool = False) -> T:
        """Dask itself moves the job among `workers` when one is lost."""
        from distributed import KilledWorker

        resources = {"GPU": 1} if gpu else None
        future = self._client.submit(function, *args, workers=workers, resources=resources, pure=False)
        try:
            self._wait(future, workers)
            result: T = self._fetch(future, workers)
            return result
        except KilledWorker:
            raise PipelineError("a job killed every Dask worker that tried it, probably for memory") from None
        finally:
            future.release()  # a job that nobody wants is cancelled, which kills its process

    def _wait(self, future: Any, workers: Sequence[str]) -> None:
        done = threading.Event()
        future.add_done_callback(lambda _: done.set())
        while not done.wait(_NAP):
            self._require_hope(workers)

    def _fetch(self, future: Any, workers: Sequence[str]) -> Any:
        """A worker may die between finishing and handing over, and Dask would then wait for ever."""
        patience = _TIME_TO_HAND_OVER
        while future.status != "cancelled":
            try:
                return future.result(patience)
            except TimeoutError:
                if future.status == "error":
                    raise  # the job's own
            patience *= 2  # the result may only be large
            self._require_hope(workers)
        raise Lost

    def _require_hope(self, workers: Sequence[str]) -> None:
        if jobs.current_group().killed:
            raise Stopped
        if self.workers().keys().isdisjoint(workers):
            raise Lost

    def _survey(self) -> dict[str, Capacity]:
        live = self._client.sync(self._client.scheduler.identity, n_workers=-1)["workers"]
        if new := [address for address in live if address not in self._usable]:
            for address, answer in self._client.run(stages.identify, workers=new, on_error="return").items():
                objection = self._objection(answer)
                self._usable[address] = objection is None
                if objection:
                    name = live[address]["name"]
                    events.emit(events.Warn(f"the worker '{name}' at {address} is not used: {objection}"))
        return {
            address: Capacity(facts["nthreads"], int(facts["resources"].get("GPU", 0)))
            for address, facts in live.items()
            if self._usable.get(address)
        }

    def _objection(self, answer: object) -> str | None:
        """To a worker that gave `answer` when it was asked what it has."""
        if not isinstance(answer, str):
            return f"it has no toolchain, or no kernel-pipeline like ours ({answer})"
        ours = Identity.of(self._toolchain)
        theirs = Identity(*answer.split())
        if theirs.device_tools != ours.device_tools:
            return f"its toolchain (nvcc {theirs.nvcc}) differs from ours (nvcc {ours.nvcc})"
        if theirs != ours:
            return "its kernel-pipeline differs from ours"
        return None


def _connect(address: str) -> Any:
    try:
        import distributed
    except ImportError:
        raise PipelineError("scheduler= needs the `cluster` extra: pip install 'dask[distributed]'") from None
    # We report what matters ourselves. Its advice on large arguments is meant for data frames.
    for name in ("distributed", "asyncio"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", module="distributed")
    try:
        return distributed.Client(address, timeout=_TIME_TO_CONNECT, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise PipelineError(f"cannot reach the Dask scheduler at {address}: {error}") from None
