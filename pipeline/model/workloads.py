"""Reading the workloads in `checks` and `tune.workloads`."""

import math
from typing import Annotated, Any

import msgspec

from pipeline.errors import PipelineError, located, require_known
from pipeline.model import dtypes, variant_table
from pipeline.model.argument import Argument, Kind, Value
from pipeline.model.findings import Finding, Found
from pipeline.model.op import LARGE, Axes, Op, Variant, Workload, dtype_axes, label
from pipeline.model.schema import Schema
from pipeline.model.shape_table import Sizing
from pipeline.model.shapes import ANY

_LONGEST_LIST = 10_000  # of tensors

_Length = Annotated[int, msgspec.Meta(ge=0, le=_LONGEST_LIST)]
_Text = Annotated[str, msgspec.Meta(pattern=r"^[^\x00]*$")]  # C would end it at a NUL
_TYPES: dict[Kind, Any] = {Kind.INT: int, Kind.FLOAT: float, Kind.BOOL: bool, Kind.STR: _Text, Kind.DTYPE: str}


class Reader:
    def __init__(self, schema: Schema, sizing: Sizing, axes: Axes) -> None:
        self._schema = schema
        self._dtype_axes = dtype_axes(axes, schema)
        optional = [parameter.name for parameter in schema.parameters if parameter.optional]
        self._may_be_absent = [name for name in optional if name not in axes and name not in sizing.only_if]

        # The keys that a workload may have, and the type of each.
        self._types: dict[str, Any] = dict.fromkeys(sorted(sizing.dimensions), int)
        self._types |= dict.fromkeys(sorted(sizing.per_element), int | tuple[int, ...])
        if any(ANY in shape.sizes for shape in sizing.shapes.values()):
            self._types[ANY] = int
        self._types["absent"] = tuple[str, ...]
        for argument in schema.arguments:
            if argument.is_list or not argument.is_tensor:
                self._types[argument.name] = _type(argument)
        self._types |= dict.fromkeys(self._dtype_axes, str)

    def read(self, key: str, tables: tuple[dict[str, Any], ...]) -> tuple[Workload, ...]:
        """`key` is where op.toml has the tables, for messages."""
        found = []
        for number, table in enumerate(tables):
            with located(f"{key}[{number}]"):
                found.append(self._workload(table))
        return tuple(found)

    def _workload(self, table: dict[str, Any]) -> Workload:
        require_known("dimension or argument", table, self._types)
        values = {name: self._value(name, given) for name, given in table.items()}

        absent = values.pop("absent", ())
        require_known("optional argument", absent, self._may_be_absent)
        contradicted = values.keys() & absent
        if contradicted:
            raise PipelineError(f"'{min(contradicted)}' has a value, but is listed as absent")

        chosen_dtypes = {}
        for axis in self._dtype_axes:
            if axis in values:
                chosen_dtypes[axis] = dtypes.canonical(values.pop(axis))
        return Workload(values, absent, chosen_dtypes)

    def _value(self, name: str, given: object) -> Any:
        argument = self._schema.find(name)
        with located(name):
            try:
                value = msgspec.convert(given, self._types[name])
            except msgspec.ValidationError as error:
                raise PipelineError(str(error)) from None
            return _normalized(argument, value) if argument and not argument.is_tensor else value


def _type(argument: Argument) -> Any:
    if argument.is_tensor:
        return _Length
    item = _TYPES[argument.kind]
    if not argument.is_list:
        return item
    items = tuple[item, ...]  # type: ignore[valid-type]
    return item | items if argument.length else items


def _normalized(argument: Argument, value: Any) -> Value:
    items = value if isinstance(value, tuple) else (value,) * (argument.length or 1)
    if argument.kind == Kind.DTYPE:
        items = tuple(map(dtypes.canonical, items))
    if argument.length not in (None, len(items)) and items != argument.default:
        raise PipelineError(f"it must have {argument.length} items, and not {len(items)}")
    return items if argument.is_list else items[0]


def validate(op: Op) -> None:
    """Holds every workload against every variant that it fits."""
    for variant in op.variants:
        if not any(op.fits(workload, variant) for workload in op.checks):
            name = label(variant) or "the op"
            raise PipelineError(f"checks: no workload fits {name}, so it can't be verified")
        _validate_each("checks", op.checks, op, variant)
        _validate_each("tune.workloads", op.tuning.workloads, op, variant)


def require_accepted(op: Op, workload: Workload, variant: Variant) -> None:
    """Raises if the library would refuse this call."""
    values = op.values(workload)
    for requirement in op.requires:
        if requirement.is_broken(values):
            raise PipelineError(f"{workload} breaks `requires`, so the library would refuse it: {requirement.text}")
    for tensor in op.tensors(workload):
        shape = op.shape(tensor, workload)  # raises for a size that is negative or can't be worked out
        if not op.large and math.prod(shape) * dtypes.DTYPES[op.dtype(tensor, variant)].lanes >= LARGE:
            raise PipelineError(
                f"with {workload}, {tensor} has 2^31 elements or more, so the library would refuse this call."
                " If the kernel indexes in 64 bits, set large = true"
            )
        if _is_misaligned(op, tensor, workload, variant):
            raise PipelineError(
                f"the rows of a contiguous {op.dtype(tensor, variant)} {tensor} of shape {list(shape)}"
                f" are not aligned to {op.alignment(tensor, workload, variant)} bytes,"
                " so the library would refuse this call"
            )


def unfitting(op: Op) -> list[Finding]:
    """One for each check that fits no variant, and so never runs."""
    # Not op.variants, which `only` narrows.
    excluded = {label(item.variant) for item in op.excluded}
    built = [variant for variant in variant_table.every_variant(op.axes) if label(variant) not in excluded]
    why = "can tell nothing, since it fits no variant. Remove it, or add its variant"
    return [
        Finding(Found.USELESS_CHECK, f"{op.file}: checks[{number}] {why}")
        for number, check in enumerate(op.checks)
        if not any(op.fits(check, variant) for variant in built)
    ]


def _is_misaligned(op: Op, tensor: str, workload: Workload, variant: Variant) -> bool:
    """Whether its strides would break `aligned`. An argument that is strided can be padded instead."""
    can_be_padded = op.is_strided(tensor) and not op.parameter(tensor).is_result
    shape = op.shape(tensor, workload)
    if can_be_padded or tensor in op.strides_like or not shape or 0 in shape:
        return False
    *leading, width = shape
    row_bytes = width * dtypes.DTYPES[op.dtype(tensor, variant)].bytes
    # The stride of a dimension with one element means nothing.
    return math.prod(leading) > 1 and row_bytes % op.alignment(tensor, workload, variant) != 0


def _validate_each(key: str, workloads: tuple[Workload, ...], op: Op, variant: Variant) -> None:
    for number, given in enumerate(workloads):
        for workload in op.fitting((given,), variant):
            with located(f"{key}[{number}]"):
                _require_complete(op, workload)
                require_accepted(op, workload, variant)


def _require_complete(op: Op, workload: Workload) -> None:
    tensors = [tensor.name for tensor in op.schema.tensors if tensor.name not in workload.absent]
    needed = [name for tensor in tensors for name in op.shapes[tensor].names]
    for argument in op.schema.arguments:
        if not argument.is_tensor and not argument.has_default and argument.name not in workload.absent:
            needed.append(argument.name)
    for name in needed:
        if name not in workload.values:
            raise PipelineError(f"the workload lacks '{name}'")
