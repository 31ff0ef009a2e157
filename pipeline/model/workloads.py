"""Reading the workloads in `checks` and `tune.workloads`."""

from collections.abc import Mapping
from typing import Any

import msgspec

from pipeline.errors import PipelineError, located, require_known
from pipeline.model import dtypes, shapes
from pipeline.model.op import Choice, Op, Workload, label
from pipeline.model.schema import Schema

_TYPES: dict[str, Any] = {"int": int, "float": float, "bool": bool, "int[]": tuple[int, ...]}


def read(
    key: str,
    tables: tuple[dict[str, Any], ...],
    schema: Schema,
    dimensions: set[str],
    axes: Mapping[str, tuple[Choice, ...]],
) -> tuple[Workload, ...]:
    types: dict[str, Any] = dict.fromkeys(sorted(dimensions), int) | {"absent": tuple[str, ...]}
    types |= {a.name: _TYPES[a.type] for a in schema.arguments if not a.is_tensor}
    dtype_axes = [axis for axis, values in axes.items() if isinstance(values[0], str)]
    types |= dict.fromkeys(dtype_axes, str)
    found = []
    for number, table in enumerate(tables):
        with located(f"{key}[{number}]"):
            require_known("dimension or argument", table, types)
            values = {name: _convert(name, value, types[name]) for name, value in table.items()}
            absent = values.pop("absent", ())
            require_known("optional argument", absent, [a.name for a in schema.arguments if a.optional])
            if both := values.keys() & absent:
                raise PipelineError(f"'{min(both)}' has a value, but is listed as absent")
            chosen = {axis: dtypes.canonical(values.pop(axis)) for axis in dtype_axes if axis in values}
            found.append(Workload(values, absent, chosen))
    return tuple(found)


def validate(op: Op) -> None:
    """Holds every workload against every variant that it fits."""
    for variant in op.variants:
        if not op.fitting(op.checks, variant):
            raise PipelineError(f"checks: no workload fits {label(variant) or 'the op'}, so it can't be verified")
        for key, workloads in (("checks", op.checks), ("tune.workloads", op.tuning.workloads)):
            for number, given in enumerate(workloads):
                with located(f"{key}[{number}]"):
                    for workload in op.fitting((given,), variant):
                        _require_complete(op, workload)


def _require_complete(op: Op, workload: Workload) -> None:
    tensors = [tensor.name for tensor in op.schema.tensors if tensor.name not in workload.absent]
    needed = [name for tensor in tensors for size in op.shapes[tensor].sizes for name in shapes.names(size)]
    needed += [a.name for a in op.schema.arguments if not (a.is_tensor or a.has_default or a.name in workload.absent)]
    for name in needed:
        if name not in workload.values:
            raise PipelineError(f"the workload lacks '{name}'")
    for tensor in tensors:
        op.shape(tensor, workload)


def _convert(name: str, value: object, kind: Any) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise PipelineError(f"{name}: {error}") from None
