"""A call's arguments on the device, and running candidates on them."""

import ctypes
import math
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.codegen.cpp import dtype_number
from pipeline.device import harness
from pipeline.device.harness import Harness, Restore, Status, Value
from pipeline.device.outcome import Failure
from pipeline.model.argument import Argument, Kind
from pipeline.model.findings import Found
from pipeline.verify import mismatch, placement
from pipeline.verify.builds import Entry
from pipeline.verify.device_array import DeviceArray
from pipeline.verify.numpy_dtypes import Array
from pipeline.verify.trial import Trial

_ITEM_TYPES: dict[Kind, Any] = {
    Kind.TENSOR: Value,
    Kind.INT: ctypes.c_int64,
    Kind.FLOAT: ctypes.c_double,
    Kind.BOOL: ctypes.c_bool,
    Kind.STR: ctypes.c_char_p,
    Kind.DTYPE: ctypes.c_uint32,
}


class Bound:
    """It keeps alive all that `values` point to."""

    def __init__(
        self, device: Harness, trial: Trial, arrays: Mapping[str, DeviceArray], scalars: Mapping[str, Any]
    ) -> None:
        op = trial.op
        for name, array in arrays.items():
            device.label(
                array.memory, name, read_only=not (op.parameter(name).is_written or trial.layout.is_shared(name))
            )
        # The results that are no tensors, which the method writes on the host.
        self.numbers: dict[str, Array] = {
            number.name: np.zeros(1, op.dtype(number.name, trial.variant)) for number in op.schema.numbers
        }
        self._trial = trial
        self._arrays = arrays
        self._scalars = scalars
        self._held: list[object] = []
        values = [self._value(parameter) for parameter in op.kernel_parameters]
        self.values = (Value * len(values))(*values)

    def _value(self, parameter: Argument) -> Value:
        name = parameter.name
        if name in self._trial.workload.absent:
            return Value(present=False)
        if name in self.numbers:
            return Value(data=self.numbers[name].ctypes.data, present=True)
        if parameter.is_tensor:
            names = self._trial.op.elements(parameter, self._trial.workload)
            tensors = [self._arrays[element].value() for element in names]
            return self._list(parameter, tensors) if parameter.is_list else tensors[0]
        given = self._scalars.get(name)
        if given is None:
            return Value(present=False)
        if parameter.is_list:
            return self._list(parameter, [_item(parameter, item) for item in given])
        if parameter.kind == Kind.STR:
            return Value(data=self._address(ctypes.create_string_buffer(given.encode())), present=True)
        if parameter.kind == Kind.FLOAT:
            return Value(real=float(given), present=True)
        return Value(integer=int(_item(parameter, given)), present=True)

    def _list(self, parameter: Argument, items: Sequence[object]) -> Value:
        array_type = _ITEM_TYPES[parameter.kind] * len(items)
        return Value(data=self._address(array_type(*items)), count=len(items), present=True)

    def _address(self, memory: Any) -> int:
        self._held.append(memory)
        return ctypes.addressof(memory)


def _item(parameter: Argument, given: Any) -> Any:
    if parameter.kind == Kind.STR:
        return given.encode()
    return dtype_number(given) if parameter.kind == Kind.DTYPE else given


class Launch:
    """Its tensors hold nothing at first."""

    def __init__(self, trial: Trial, scalars: Mapping[str, Any], check_races: bool = False) -> None:
        self.harness = trial.device(check_races)
        self.arrays = {
            name: DeviceArray(self.harness, placement.dtype_of(trial, name), placement_of(trial, name))
            for name in trial.op.tensors(trial.workload)
            if name not in trial.layout.same
        }
        for name, owner in trial.layout.same.items():
            self.arrays[name] = self.arrays[owner].as_dtype(placement.dtype_of(trial, name))
        self.originals: dict[str, DeviceArray] = {}  # of the arguments that are written in place
        self._op = trial.op
        self._bound = Bound(self.harness, trial, self.arrays, scalars)

    def upload(self, contents: Mapping[str, Array], numbers: bool = True) -> None:
        """`contents` are as `memories` gives them."""
        for name, array in self.arrays.items():
            array.upload(contents[name])
        for name, number in self._bound.numbers.items() if numbers else ():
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
        call(self.harness, self.harness.c.kp_run, function_at(entry), self._bound.values)

    @contextmanager
    def captured(self, entry: Entry) -> Iterator[Callable[[], None]]:
        """Gives what replays the call from a graph."""
        graph = ctypes.c_void_p()
        call(self.harness, self.harness.c.kp_capture, function_at(entry), self._bound.values, ctypes.byref(graph))
        try:
            yield lambda: call(self.harness, self.harness.c.kp_replay, graph)
        finally:
            self.harness.c.kp_destroy_graph(graph)

    def sample(self, entry: Entry) -> float:
        """The milliseconds of one call."""
        restores = [
            Restore(to=self.arrays[name].memory, source=original.memory, bytes=original.bytes)
            for name, original in self.originals.items()
        ]
        ms = ctypes.c_float()
        listed = (Restore * len(restores))(*restores)
        call(
            self.harness,
            self.harness.c.kp_sample,
            function_at(entry),
            self._bound.values,
            listed,
            len(listed),
            ctypes.byref(ms),
        )
        if not 0 < ms.value < math.inf:
            raise Failure(Found.REFUSED_LAUNCH, f"the device gave it a time of {ms.value} ms")
        return ms.value


def placement_of(trial: Trial, name: str) -> placement.Placement:
    return placement.of_check(trial, name) if trial.checked else placement.of_call(trial, name)


def memories(trial: Trial) -> dict[str, Array]:
    """What each tensor's memory holds before the call, and each number that is a result."""
    case = trial.case()
    op = trial.op
    found = {}
    for name in [*op.tensors(trial.workload), *(number.name for number in op.schema.numbers)]:
        if name in trial.layout.same:
            host = case.arguments[trial.layout.same[name]].view(placement.dtype_of(trial, name))
        elif op.parameter(name).is_result:
            host = mismatch.poison(case.expected[name], placement.dtype_of(trial, name))
        else:
            host = case.arguments[name]
        found[name] = placement_of(trial, name).memory_for(host)
    return found


@cache
def function_at(entry: Entry) -> Any:
    if not entry.copy:
        return ctypes.CDLL(entry.library)[entry.symbol]
    path = Path(shutil.copy(entry.library, f"{entry.library}{harness.COPY}{entry.copy}-{os.getpid()}"))
    try:
        return ctypes.CDLL(str(path))[entry.symbol]
    finally:
        path.unlink()


def call(device: Harness, runner: Any, *arguments: object) -> None:
    """`runner` is the harness's function that calls the candidate."""
    status = Status()
    runner(*arguments, ctypes.byref(status))
    if status.code:
        raise device.explain(status.code, status.message.decode(errors="replace"))
