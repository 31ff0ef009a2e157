"""The arguments of a candidate's function, as kp_abi.h has them."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pipeline.codegen.cpp import dtype_number
from pipeline.model.argument import Argument, Kind
from pipeline.tune.worker.arrays import DeviceArray
from pipeline.tune.worker.comparing import Array
from pipeline.tune.worker.harness import Harness, Value
from pipeline.tune.worker.problem import Trial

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
