"""One check or timed workload of a variant: its arguments, and the right answer for them."""

import copy
import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from enum import Enum
from functools import cache, partial
from typing import Any

import numpy as np
from msgspec import Struct

from pipeline.device import harness
from pipeline.device.harness import Harness
from pipeline.errors import PipelineError, located
from pipeline.model.argument import Kind
from pipeline.model.findings import Values
from pipeline.model.gpus import Model
from pipeline.model.op import Op, Variant, Workload
from pipeline.system import files, limits
from pipeline.verify import inputs, numpy_dtypes, orders, sums, tolerance
from pipeline.verify.inputs import Kept
from pipeline.verify.layouts import DECLARED, Layout
from pipeline.verify.mismatch import widened
from pipeline.verify.numpy_dtypes import Array, Dtype
from pipeline.verify.orders import Order
from pipeline.verify.reference import Reference
from pipeline.verify.values import BUSY, STAND_INS, Change

_GIB = 2**30
_ALWAYS_AFFORDABLE = _GIB // 16  # bytes
# On the device, in float64 for the reference and the comparison, and in the emulator's history of accesses.
_BYTES_PER_ELEMENT = 64

_FRUGAL_BYTES = _GIB // 4
_ALWAYS_FRUGAL = 1024  # in each dimension

reference_at = cache(Reference)


class Setting(Enum):
    """What is around a call, as a message says it."""

    PLAIN = ""
    GRAPH = "in a CUDA graph"
    SECOND_DEVICE = "on a second device"


class Case(Struct, frozen=True):
    """Each tensor of a list has a name of its own."""

    arguments: dict[str, Any]  # arrays have their real dtypes
    expected: dict[str, Array]  # for all that is written; floating ones are float64

    @property
    def bytes(self) -> int:
        return inputs.bytes_in([*self.arguments.values(), *self.expected.values()])

    def wide_arguments(self) -> dict[str, Any]:
        """A copy, with numbers as wide as reference.py gets them."""
        return {name: _wide_copy(value) for name, value in self.arguments.items()}


def checked_case(
    reference: Reference, op: Op, variant: Variant, workload: Workload, same: Mapping[str, str] = {}
) -> Case:
    """`same` is as in `Layout`. The reference gets equal values there, in arrays of their own."""
    needed = _BYTES_PER_ELEMENT * sum(math.prod(inputs.shape(op, name, workload)) for name in op.tensors(workload))
    if needed > _ALWAYS_AFFORDABLE and needed > (room := limits.room_in_process()):
        raise MemoryError(f"checking it takes about {needed / _GIB:,.1f} GiB, and {room / _GIB:.1f} GiB are free")
    asked = Case(inputs.arguments(reference, op, variant, workload), expected={})
    for name in same.keys() & asked.arguments.keys():
        asked.arguments[name] = asked.arguments[same[name]].view(asked.arguments[name].dtype)
    return Case(asked.arguments, answers(reference, op, workload, asked.wide_arguments()))


def _changed_case(reference: Reference, op: Op, variant: Variant, workload: Workload, change: Change) -> Case:
    name = change.argument
    if change.kind == Values.SCALARS:
        return _case_with_busy(reference, op, variant, workload, name)
    if name in inputs.arguments(reference, op, variant, workload, fills_in=False):
        raise PipelineError(f"inputs() has chosen {name}")
    ordinary = checked_case(reference, op, variant, workload)

    def is_the_same_with(number: float, elements: slice) -> bool:
        wide = ordinary.wide_arguments()
        wide[name].flat[elements] = number
        return _has_results_of(ordinary, answers(reference, op, workload, wide))

    def is_unused(elements: slice) -> bool:
        """NaN alone can't tell, since a comparison or a cast may turn it into just what was there."""
        return all(is_the_same_with(number, elements) for number in (math.nan, *STAND_INS))

    changed = change.applied(ordinary.arguments[name], is_unused)
    if changed is None:
        raise PipelineError(f"the reference uses all of {name}")
    asked = Case(ordinary.arguments | {name: changed}, expected={})
    return Case(asked.arguments, answers(reference, op, workload, asked.wide_arguments()))


def _case_with_busy(reference: Reference, op: Op, variant: Variant, workload: Workload, scalar: str) -> Case:
    ordinary = checked_case(reference, op, variant, workload)
    if ordinary.arguments[scalar] != workload.values[scalar]:
        raise PipelineError(f"inputs() has chosen {scalar}")
    busy = checked_case(reference, op, variant, Workload(workload.values | {scalar: BUSY}, workload.absent))
    if _has_results_of(ordinary, busy.expected):  # as a reference does with the rate of a dropout
        raise PipelineError(f"the reference ignores {scalar}")
    return busy


def _has_results_of(case: Case, results: Mapping[str, Array]) -> bool:
    return all(np.array_equal(results[name], want, equal_nan=True) for name, want in case.expected.items())


def quietly() -> AbstractContextManager[object]:
    """For calls that the reference was not written for. What NumPy says of them would only mislead."""
    return warnings.catch_warnings(action="ignore")


@contextmanager
def frugally() -> Iterator[None]:
    """A reference may build a mask that is the square of a size, or worse."""
    with quietly(), limits.at_most(_FRUGAL_BYTES):
        yield


def answers(reference: Reference, op: Op, workload: Workload, wide: dict[str, Any]) -> dict[str, Array]:
    """For all that is written. The reference changes the arrays of `wide` in place."""
    declared = op.schema.arguments
    values = for_reference(op, workload, wide)
    positional = [values[argument.name] for argument in declared if not argument.keyword_only]
    keywords = {argument.name: values[argument.name] for argument in declared if argument.keyword_only}
    if reference.takes_schema:
        returned = reference.call("reference", op.schema, values)
    else:
        returned = reference.call("reference", *positional, **keywords)

    with located(f"{op.reference}: reference()"):
        found: dict[str, Any] = {}
        for argument in declared:
            if argument.is_written:
                found |= inputs.without_lists(op, workload, argument, values[argument.name])
        found |= inputs.results(op, workload, returned)
        return {
            name: widened(inputs.tensor(value, name, inputs.shape(op, name, workload))) for name, value in found.items()
        }


def for_reference(op: Op, workload: Workload, wide: dict[str, Any]) -> dict[str, Any]:
    """With lists of tensors whole, and NumPy's dtypes."""
    values = inputs.with_lists(op, workload, wide, list(op.schema.arguments))
    for argument in op.schema.arguments:
        value = values[argument.name]
        if argument.kind == Kind.DTYPE and value is not None:
            values[argument.name] = list(map(_dtype, value)) if argument.is_list else _dtype(value)
    return values


def unchecked_case(reference: Reference, op: Op, variant: Variant, workload: Workload) -> Case:
    """For counting. What it expects has the results' shapes, and takes no memory."""
    names = [name for result in op.schema.results for name in op.elements(result, workload)]
    shapes = {name: np.broadcast_to(0, inputs.shape(op, name, workload)) for name in names}
    return Case(inputs.arguments(reference, op, variant, workload), shapes)


def _dtype(name: str) -> object:
    """One that NumPy lacks stays a name. NumPy's own compare equal to theirs."""
    dtype = numpy_dtypes.named(name)
    return name if numpy_dtypes.is_packed(dtype) else dtype


def _wide_copy(value: object) -> object:
    return widened(value) if isinstance(value, np.ndarray) else copy.copy(value)


_kept = Kept[Case](lambda case: case.bytes)
_kept_orders = Kept[dict[str, Order]](lambda _: 0)


class Trial(Struct, frozen=True):
    op: Op
    variant: Variant
    workload: Workload
    harness: str
    gpu: Model  # that the emulator is to be
    checked: bool  # against the reference; otherwise the workload is only timed
    layout: Layout = DECLARED
    is_declared: bool = True  # its sizes and scalars are the user's
    change: Change | None = None
    setting: Setting = Setting.PLAIN

    @property
    def is_lenient(self) -> bool:
        """Whether it is a call that the user's tolerances were not chosen for."""
        return not self.is_declared or self.change is not None

    def bounds(self, result: str, dtype: Dtype, want: Array) -> tolerance.Bounds:
        return tolerance.scaled(self.op, result, dtype, want, sums.of(self.op, self.variant, self.workload, result))

    def device(self, check_races: bool = False) -> Harness:
        """Ready for its call."""
        device = harness.load(self.harness)
        device.configure(self.op.name, self.gpu, check_races)
        return device

    def case(self) -> Case:
        reference = reference_at(self.op.reference)
        key = reference, files.key(self.variant, self.workload, self.checked, self.layout.same, self.change)
        return _kept.get(key, lambda: self._new_case(reference))

    def orders(self) -> Mapping[str, Order]:
        """Of the arguments. Where no inputs are made, they are those of the declared check that is most like it."""
        if self.layout.orders is not None:
            return self.layout.orders
        reference = reference_at(self.op.reference)
        if not (self.op.strided and reference.defines("inputs")):
            return {}
        if self.checked:
            return orders.of_arguments(self.case().arguments)
        checks = self.op.fitting(self.op.checks, self.variant)
        like = max(checks, key=lambda check: (check == self.workload, set(check.absent) == set(self.workload.absent)))
        chosen = partial(inputs.arguments, reference, self.op, self.variant, like, fills_in=False)
        return _kept_orders.get((reference, repr(self.variant), repr(like)), lambda: orders.of_arguments(chosen()))

    def _new_case(self, reference: Reference) -> Case:
        call = reference, self.op, self.variant, self.workload
        if not self.is_lenient:
            return checked_case(*call, self.layout.same) if self.checked else unchecked_case(*call)
        sizes = [size for name in self.op.tensors(self.workload) for size in self.op.shape(name, self.workload)]
        with frugally() if max(sizes, default=0) > _ALWAYS_FRUGAL else quietly():
            return _changed_case(*call, self.change) if self.change else checked_case(*call)

    @property
    def context(self) -> str:
        """How a message about it begins."""
        parts = [self.workload, self.layout if self.layout.is_derived else None, self.change]
        return f"with {' and '.join(str(part) for part in parts if part)} {self.setting.value}".rstrip()

    def too_large(self, error: MemoryError) -> PipelineError:
        key = "checks" if self.checked else "tune.workloads"
        return PipelineError(f"{self.op.file}: {key}: {self.workload} needs more memory than there is: {error}")
