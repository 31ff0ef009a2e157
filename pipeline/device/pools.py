"""The workers of one run."""

import threading
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from pipeline.device.device import Device
from pipeline.system import jobs
from pipeline.system.workers import Pool, Worker

# Or glibc gives each launch's registers back to the system, and the next launch takes their pages one by one.
_KEEP_FREED_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(64 << 20), "MALLOC_MMAP_THRESHOLD_": str(4 << 20)}


class Place(NamedTuple):
    """Where a cluster can start a worker."""

    address: str
    env: dict[str, str]


class RemoteGpus(Protocol):
    """What tuning needs of a cluster."""

    def counts(self) -> dict[str, int]:
        """How many GPUs each of its workers declares, by address. Those with none are left out."""

    def worker(self, places: Sequence[Place]) -> Worker:
        """One that runs at the first of `places`, and moves to the next whenever that is lost."""


class Pools:
    """A worker starts when it is first called, and ends when the run's jobs are closed."""

    def __init__(self, remote: RemoteGpus | None = None) -> None:
        self._remote = remote
        self._runners: dict[str, Pool] = {}
        self._lock = threading.Lock()
        # With a cluster, stages go to its workers, and far more threads can wait for them than we have slots.
        self.builders = None if remote else _one_for_each_job()

    def runners(self, device: Device) -> Pool:
        """Those that load candidates: one for each GPU of a model, or for the emulator one for each job."""
        with self._lock:
            if device.name not in self._runners:
                self._runners[device.name] = self._for_gpus(device) if device.seats else _one_for_each_job()
            return self._runners[device.name]

    def _for_gpus(self, device: Device) -> Pool:
        gpus = device.seats_by_gpu
        if not (self._remote and device.seats[0].address):
            return Pool([Worker(seats[0].environment) for seats in gpus])
        # Each starts at a GPU of its own. All try a GPU's seats in one order, so that only one of them is ever in use.
        workers = []
        for first in range(len(gpus)):
            seats = [seat for own in gpus[first:] + gpus[:first] for seat in own]
            workers.append(self._remote.worker([Place(seat.address, seat.environment) for seat in seats]))
        return Pool(workers)


def _one_for_each_job() -> Pool:
    return Pool([Worker(_KEEP_FREED_MEMORY) for _ in range(jobs.current().count)])
