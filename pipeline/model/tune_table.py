"""Reading the [tune] table of op.toml."""

import math
from collections.abc import Callable
from typing import Annotated, Any, Literal

from msgspec import Meta

from pipeline.errors import PipelineError, located, require_known
from pipeline.model import size_rules
from pipeline.model.expressions import FUNCTIONS, expression, free_names_in
from pipeline.model.names import check_name
from pipeline.model.op import Axes, Choice, DefaultEntry, Params, Tuning, Workload, dtype_axes
from pipeline.model.schema import Schema
from pipeline.model.shape_table import Sizing
from pipeline.model.toml import Table

MAX_COMBINATIONS = 5_000_000
_LONGEST_TIMEOUT = 1e6  # seconds
_WHEN = "when"


class TuneTable(Table, frozen=True):
    params: dict[str, tuple[Choice, ...]] = {}
    restrictions: tuple[str, ...] = ()
    default: Params | list[Params] = []
    workloads: tuple[dict[str, Any], ...] = ()
    budget: Annotated[int, Meta(ge=1)] = 100
    timeout: Annotated[float, Meta(gt=0, le=_LONGEST_TIMEOUT)] = 60.0
    tolerate: tuple[Literal["wrong", "crash", "timeout", "hazard"], ...] = ()


# For an op that is only an outline.
NONE = Tuning(params={}, restrictions=(), defaults=(), workloads=(), budget=1, timeout=1, tolerate=())


def read(table: TuneTable, schema: Schema, axes: Axes, sizing: Sizing, workloads: tuple[Workload, ...]) -> Tuning:
    """`workloads` are the table's own, already read."""
    _check_params(table, schema, axes)
    constants = ["sm", *table.params]
    size_names = sizing.testable - {*constants, *axes, *FUNCTIONS}

    def sizes_in(text: str) -> frozenset[str]:
        return free_names_in(text) & size_names

    def checked(given: str) -> str:
        others = dict.fromkeys(sorted({*constants, *size_names}), ()) | table.params
        text = expression(given, axes, dtype_axes(axes, schema), others)
        if sizes_in(text):
            for outline in size_rules.outlines(text, sizes_in(text)):
                sizing.requirement(outline)
        return text

    with located("tune.restrictions"):
        restrictions = [checked(text) for text in table.restrictions]
    with located("tune.default"):
        tables = table.default if isinstance(table.default, list) else [table.default]
        defaults = tuple(_default(given, table, checked) for given in tables)
    texts = [*restrictions, *(default.when for default in defaults if default.when)]
    return Tuning(
        params=table.params,
        restrictions=tuple(text for text in restrictions if not sizes_in(text)),
        size_restrictions=tuple(text for text in restrictions if sizes_in(text)),
        size_names=tuple(sorted({name for text in texts for name in sizes_in(text)})),
        defaults=defaults,
        workloads=workloads,
        budget=table.budget,
        timeout=table.timeout,
        tolerate=table.tolerate,
    )


def check_choices(values: tuple[Choice, ...]) -> None:
    """The rules for the values of a param or an axis."""
    if not values:
        raise PipelineError("the list of values is empty")
    if len(set(values)) < len(values):
        raise PipelineError(f"a value is listed twice in {list(values)}")
    if any(isinstance(value, float) and not math.isfinite(value) for value in values):
        raise PipelineError("values must be finite")


def _check_params(table: TuneTable, schema: Schema, axes: Axes) -> None:
    taken = {"sm", *axes, *(parameter.name for parameter in schema.parameters)}
    for name, values in table.params.items():
        with located(f"tune.params.{name}"):
            check_name(name)
            if name in taken:
                raise PipelineError("a param can't share its name with an argument, an axis or 'sm'")
            check_choices(values)
    count = math.prod(len(values) for values in table.params.values())
    if count > MAX_COMBINATIONS:
        raise PipelineError(f"tune.params: {count:,} combinations are over the limit of {MAX_COMBINATIONS:,}")


def _default(given: Params, table: TuneTable, checked: Callable[[str], str]) -> DefaultEntry:
    params = dict(given)
    has_when = _WHEN in given and _WHEN not in table.params  # a param may have that name
    when = params.pop(_WHEN) if has_when else ""
    if not isinstance(when, str):
        raise PipelineError(f"{_WHEN} must be a condition in quotes, such as 'rows < 256'")
    require_known("param", params, table.params)
    for name, value in params.items():
        if value not in table.params[name]:
            raise PipelineError(f"{name} = {value!r} is not among {list(table.params[name])}")
    return DefaultEntry(params, checked(when) if has_when else "")
