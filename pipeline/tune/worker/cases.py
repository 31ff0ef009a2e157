"""A workload's arguments, and the right answer for them."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec import Struct

from pipeline.errors import located
from pipeline.model.argument import Kind
from pipeline.model.op import Op, Variant, Workload
from pipeline.system import limits
from pipeline.tune.worker import given, lists, numpy_dtypes
from pipeline.tune.worker.bounds import Array
from pipeline.tune.worker.comparing import widened
from pipeline.tune.worker.reference import Reference

_GIB = 2**30
_ALWAYS_AFFORDABLE = _GIB // 16  # bytes
# On the device, in float64 for the reference and the comparison, and in the emulator's history of accesses.
_BYTES_PER_ELEMENT = 64


class Case(Struct, frozen=True):
    """Each tensor of a list has a name of its own."""

    arguments: dict[str, Any]  # arrays have their real dtypes
    expected: dict[str, Array]  # for all that is written; floating ones are float64

    @property
    def bytes(self) -> int:
        return given.bytes_in([*self.arguments.values(), *self.expected.values()])

    def wide_arguments(self) -> dict[str, Any]:
        """A copy, with numbers as wide as reference.py gets them."""
        return {name: _wide_copy(value) for name, value in self.arguments.items()}


def checked(reference: Reference, op: Op, variant: Variant, workload: Workload, same: Mapping[str, str] = {}) -> Case:
    """`same` is as in `Layout`. The reference gets equal values there, in arrays of their own."""
    needed = _BYTES_PER_ELEMENT * sum(math.prod(given.shape(op, name, workload)) for name in op.tensors(workload))
    if needed > _ALWAYS_AFFORDABLE and needed > (room := limits.room_in_process()):
        raise MemoryError(f"checking it takes about {needed / _GIB:,.1f} GiB, and {room / _GIB:.1f} GiB are free")
    asked = Case(given.arguments(reference, op, variant, workload), expected={})
    for name in same.keys() & asked.arguments.keys():
        asked.arguments[name] = asked.arguments[same[name]].view(asked.arguments[name].dtype)
    return Case(asked.arguments, answers(reference, op, workload, asked.wide_arguments()))


def answers(reference: Reference, op: Op, workload: Workload, wide: dict[str, Any]) -> dict[str, Array]:
    """For all that is written. The reference changes the arrays of `wide` in place."""
    declared = op.schema.arguments
    values = for_reference(op, workload, wide)
    positional = [values[argument.name] for argument in declared if not argument.keyword_only]
    keywords = {argument.name: values[argument.name] for argument in declared if argument.keyword_only}
    returned = reference.call("reference", *positional, **keywords)

    with located(f"{op.reference}: reference()"):
        found: dict[str, Any] = {}
        for argument in declared:
            if argument.is_written:
                found |= lists.split(op, workload, argument, values[argument.name])
        found |= lists.results(op, workload, returned)
        return {
            name: widened(given.tensor(value, name, given.shape(op, name, workload))) for name, value in found.items()
        }


def for_reference(op: Op, workload: Workload, wide: dict[str, Any]) -> dict[str, Any]:
    """With lists of tensors whole, and NumPy's dtypes."""
    values = lists.joined(op, workload, wide, list(op.schema.arguments))
    for argument in op.schema.arguments:
        value = values[argument.name]
        if argument.kind == Kind.DTYPE and value is not None:
            values[argument.name] = list(map(_dtype, value)) if argument.is_list else _dtype(value)
    return values


def unchecked(reference: Reference, op: Op, variant: Variant, workload: Workload) -> Case:
    """For a glimpse. What it expects has the results' shapes, and takes no memory."""
    names = [name for result in op.schema.results for name in op.elements(result, workload)]
    shapes = {name: np.broadcast_to(0, given.shape(op, name, workload)) for name in names}
    return Case(given.arguments(reference, op, variant, workload), shapes)


def _dtype(name: str) -> object:
    """One that NumPy lacks stays a name. NumPy's own compare equal to theirs."""
    dtype = numpy_dtypes.named(name)
    return name if numpy_dtypes.is_packed(dtype) else dtype


def _wide_copy(value: object) -> object:
    return widened(value) if isinstance(value, np.ndarray) else copy.copy(value)
