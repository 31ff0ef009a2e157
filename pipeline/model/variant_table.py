"""Reading op.toml's [variants], [dtypes] and [[exclude]]."""

import itertools
import math
from collections.abc import Collection, Mapping
from typing import Annotated

from msgspec import Meta

from pipeline.errors import PipelineError, located, require_known, suggestion
from pipeline.model import dtypes, tune_table
from pipeline.model.argument import Kind
from pipeline.model.expressions import FUNCTIONS, expression
from pipeline.model.names import check_name
from pipeline.model.op import Axes, Choice, Excluded, Variant, dtype_axes, label
from pipeline.model.schema import Schema
from pipeline.model.toml import Table

MAX_VARIANTS = 10_000

_TYPES = {Kind.INT: int, Kind.BOOL: bool, Kind.STR: str}

Reason = Annotated[str, Meta(min_length=1)]


class Buckets(Table, frozen=True):
    up_to: tuple[int, ...]


Entries = dict[str, tuple[Choice, ...] | Buckets]


def axes(entries: Entries, schema: Schema, known_sizes: Collection[str]) -> Axes:
    # Besides dtypes, a call can choose its variant by these.
    types: dict[str, type] = dict.fromkeys(sorted(known_sizes), int)
    for argument in schema.arguments:
        if argument.is_one(*_TYPES) and not argument.optional:
            types[argument.name] = _TYPES[argument.kind]

    found: Axes = {}
    for axis, entry in entries.items():
        with located(f"variants.{axis}"):
            if axis == "sm":
                raise PipelineError("restrictions use 'sm' for the architecture, so it can't be an axis")
            if isinstance(entry, Buckets):
                found[axis] = _bounds(axis, entry, types)
            else:
                found[axis] = _values(axis, entry, schema, types)
            tune_table.check_choices(found[axis])
    count = math.prod(len(values) for values in found.values())
    if count > MAX_VARIANTS:
        raise PipelineError(f"variants: {count:,} variants are over the limit of {MAX_VARIANTS:,}")
    return found


def buckets(entries: Entries) -> tuple[str, ...]:
    return tuple(axis for axis, entry in entries.items() if isinstance(entry, Buckets))


def every_variant(axes: Axes) -> list[Variant]:
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def tensor_dtypes(spellings: Mapping[str, str], schema: Schema, axes: Axes) -> dict[str, str]:
    """For every tensor, a dtype or an axis."""
    of_dtypes = dtype_axes(axes, schema)
    with located("dtypes"):
        found = {one.name: _dtype(one.name, spellings.get(one.name), schema, of_dtypes) for one in schema.tensors}
    for axis in of_dtypes:
        if axis not in found.values() and not schema.find(axis):
            raise PipelineError(f"variants.{axis}: no tensor has this dtype, so no call could choose by it")
    return found


def _bounds(axis: str, entry: Buckets, types: Mapping[str, type]) -> tuple[int, ...]:
    if types.get(axis) is not int:
        sizes = [name for name, kind in types.items() if kind is int]
        raise PipelineError(f"buckets are for a dimension or a required int argument{suggestion(axis, sizes)}")
    return tuple(sorted(entry.up_to))


def _values(axis: str, values: tuple[Choice, ...], schema: Schema, types: Mapping[str, type]) -> tuple[Choice, ...]:
    if axis in types:
        # Not isinstance, for which a bool is an int.
        if any(type(value) is not types[axis] for value in values):
            raise PipelineError(f"every value must be of type {types[axis].__name__}")
        if any("\0" in str(value) for value in values):
            raise PipelineError("a string ends at a NUL in C, so it can't hold one")
        return values
    parameter = schema.find(axis)
    if not parameter:
        check_name(axis)
    may_be_dtypes = not parameter or parameter.is_one(Kind.DTYPE)
    if not (may_be_dtypes and all(isinstance(value, str) for value in values)):
        raise PipelineError(
            "an axis is a list of dtypes, or names a ScalarType, a required int, bool or str argument or a dimension"
            + suggestion(axis, types)
        )
    return tuple(map(dtypes.canonical, values))


def _dtype(tensor: str, spelling: str | None, schema: Schema, of_dtypes: Collection[str]) -> str:
    if spelling is None and "dtype" not in of_dtypes:
        raise PipelineError(f"the tensor '{tensor}' has no dtype; give it one here, or add variants.dtype")
    name = spelling or "dtype"
    if name in of_dtypes:
        return name
    with located(tensor):
        argument = schema.find(name)
        if argument and argument.is_one(Kind.DTYPE):
            raise PipelineError(f"to take its dtype from '{name}', list that argument's values in [variants]")
        return dtypes.canonical(name)


class Exclusion(Table, frozen=True):
    when: str | dict[str, Choice | list[Choice]]
    reason: Reason


def excluded(
    variants: list[Variant], axes: Axes, schema: Schema, exclusions: tuple[Exclusion, ...]
) -> dict[int, Excluded]:
    """Those of `variants` that are excluded, by their index. Each has the reason of the first table that names it."""
    of_dtypes = dtype_axes(axes, schema)
    found: dict[int, Excluded] = {}
    for number, exclusion in enumerate(exclusions):
        with located(f"exclude[{number}].when"):
            if isinstance(exclusion.when, str):
                indices = _matching_expression(exclusion.when, axes, of_dtypes, variants)
            else:
                indices = _matching_table(exclusion.when, axes, of_dtypes, variants)
        for index in indices:
            found.setdefault(index, Excluded(variants[index], exclusion.reason))
    if len(found) == len(variants):
        raise PipelineError("exclude: every variant is excluded; to leave the op out, set 'disabled'")
    return found


def _matching_expression(when: str, axes: Axes, of_dtypes: list[str], variants: list[Variant]) -> list[int]:
    code = compile(expression(when, axes, of_dtypes), "<when>", "eval")
    indices = []
    for index, variant in enumerate(variants):
        try:
            if eval(code, {"__builtins__": FUNCTIONS, **variant}):
                indices.append(index)
        except Exception as error:
            raise PipelineError(f"'{when}' fails for {label(variant)}: {error}") from None
    return indices


def _matching_table(
    when: dict[str, Choice | list[Choice]], axes: Axes, of_dtypes: list[str], variants: list[Variant]
) -> list[int]:
    require_known("axis", when, axes)
    wanted = {axis: _wanted_values(axis, given, axes, of_dtypes) for axis, given in when.items()}
    indices = []
    for index, variant in enumerate(variants):
        if all(variant[axis] in values for axis, values in wanted.items()):
            indices.append(index)
    return indices


def _wanted_values(axis: str, given: Choice | list[Choice], axes: Axes, of_dtypes: list[str]) -> list[Choice]:
    values = given if isinstance(given, list) else [given]
    if axis in of_dtypes:
        values = [dtypes.canonical(value) for value in values]
    require_known(f"value of {axis}", map(str, values), [str(value) for value in axes[axis]])
    return values
