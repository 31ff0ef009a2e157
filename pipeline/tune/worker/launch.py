"""A call's arguments on the device, and running candidates on them."""

import ctypes
import math
from collections.abc import Mapping
from functools import cache
from typing import Any

from pipeline.devices.outcome import Failure
from pipeline.model.findings import Found
from pipeline.tune.worker import comparing, harness, placing
from pipeline.tune.worker.arrays import DeviceArray
from pipeline.tune.worker.binding import Bound
from pipeline.tune.worker.builds import Entry
from pipeline.tune.worker.comparing import Array
from pipeline.tune.worker.harness import Harness, Restore, Status
from pipeline.tune.worker.problem import Trial


class Launch:
    """Its tensors hold nothing at first."""

    def __init__(self, trial: Trial, scalars: Mapping[str, Any], check_races: bool = False) -> None:
        self.harness = harness.load(trial.harness)
        self.harness.configure(trial.sm, check_races)
        self.arrays = {
            name: DeviceArray(self.harness, placing.dtype_of(trial, name), placement_of(trial, name))
            for name in trial.op.tensors(trial.workload)
            if name not in trial.layout.same
        }
        for name, owner in trial.layout.same.items():
            self.arrays[name] = self.arrays[owner].as_dtype(placing.dtype_of(trial, name))
        self.originals: dict[str, DeviceArray] = {}  # of the arguments that are written in place
        self._op = trial.op
        self._bound = Bound(self.harness, trial, self.arrays, scalars)

    def upload(self, contents: Mapping[str, Array]) -> None:
        """`contents` are as `memories` gives them."""
        for name, array in self.arrays.items():
            array.upload(contents[name])
        for name, number in self._bound.numbers.items():
            number[...] = contents[name]

    def keep_originals(self) -> None:
        """From now on, each sample starts from the arguments as they are."""
        in_place = [name for name in self.arrays if self._op.parameter(name).alias]
        self.originals = {name: self.arrays[name].twin().copy_from(self.arrays[name]) for name in in_place}

    def reset(self, byte: int) -> None:
        """Puts the originals back, and fills the results with `byte`."""
        for name, array in self.arrays.items():
            if name in self.originals:
                array.copy_from(self.originals[name])
            elif self._op.parameter(name).is_written:
                array.fill(byte)
        for number in self._bound.numbers.values():
            ctypes.memset(number.ctypes.data, byte, number.nbytes)

    def numbers(self) -> dict[str, Array]:
        """The results that are no tensors, as they are now."""
        return {name: number.copy() for name, number in self._bound.numbers.items()}

    def download(self) -> dict[str, Array]:
        """All that `upload` takes, as it is now."""
        return {name: array.download() for name, array in self.arrays.items()} | self.numbers()

    def run(self, entry: Entry) -> None:
        call(self.harness, self.harness.c.kp_run, entry, self._bound.values)

    def sample(self, entry: Entry) -> float:
        """The milliseconds of one call."""
        restores = [
            Restore(to=self.arrays[name].memory, source=original.memory, bytes=original.bytes)
            for name, original in self.originals.items()
        ]
        ms = ctypes.c_float()
        listed = (Restore * len(restores))(*restores)
        call(self.harness, self.harness.c.kp_sample, entry, self._bound.values, listed, len(listed), ctypes.byref(ms))
        if not 0 < ms.value < math.inf:
            raise Failure(Found.REFUSED_LAUNCH, f"the device gave it a time of {ms.value} ms")
        return ms.value


def placement_of(trial: Trial, name: str) -> placing.Placement:
    return placing.of_check(trial, name) if trial.checked else placing.of_call(trial, name)


def memories(trial: Trial) -> dict[str, Array]:
    """What each tensor's memory holds before the call, and each number that is a result."""
    case = trial.case()
    op = trial.op
    found = {}
    for name in [*op.tensors(trial.workload), *(number.name for number in op.schema.numbers)]:
        if name in trial.layout.same:
            host = case.arguments[trial.layout.same[name]].view(placing.dtype_of(trial, name))
        elif op.parameter(name).is_result:
            host = comparing.poison(case.expected[name], placing.dtype_of(trial, name))
        else:
            host = case.arguments[name]
        found[name] = placement_of(trial, name).memory_for(host)
    return found


@cache
def function_at(entry: Entry) -> Any:
    return ctypes.CDLL(entry.library)[entry.symbol]


def call(device: Harness, runner: Any, entry: Entry, *arguments: object) -> None:
    """`runner` is the harness's function that calls the candidate."""
    status = Status()
    runner(function_at(entry), *arguments, ctypes.byref(status))
    if status.code:
        raise device.explain(status.code, status.message.decode(errors="replace"))
