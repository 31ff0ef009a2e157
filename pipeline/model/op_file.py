"""Reading op.toml."""

import math
import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.errors import PipelineError, located, require_known, suggestion
from pipeline.model import (
    archs,
    dtypes,
    findings,
    schema,
    shape_table,
    shared_keys,
    toml,
    tune_table,
    variant_table,
    workloads,
)
from pipeline.model.archs import Target
from pipeline.model.op import ITEMSIZE, Alias, DisabledOp, Op, Tolerance
from pipeline.model.schema import Schema
from pipeline.model.shape_table import Sizing
from pipeline.model.size_rules import Requirement, parse_requirement
from pipeline.model.toml import Table
from pipeline.model.tune_table import TuneTable
from pipeline.model.variant_table import Buckets, Exclusion, Reason

_BOUNDS = Tolerance.__struct_fields__

MAX_ALIGNMENT = 256  # bytes, which is all that cudaMalloc promises


def _tolerance_of_op(table: Mapping[str, object], tensors: Sequence[str]) -> Tolerance:
    with located("tolerance"):
        return _tolerance({key: value for key, value in table.items() if not _is_by_name(key, value, tensors)})


def _tolerances_by_name(table: Mapping[str, object], tensors: Sequence[str]) -> dict[str, Tolerance]:
    """By one of the written `tensors`, or by a dtype's usual name."""
    found = {}
    for key, value in table.items():
        if not _is_by_name(key, value, tensors):
            continue
        with located(f"tolerance.{key}"):
            if not isinstance(value, dict):
                raise PipelineError(f"it must be a table, such as {{ atol = 1e-3 }}, and not {value!r}")
            name = key if key in tensors else _dtype(key, tensors)
            if name not in tensors and dtypes.DTYPES[name].is_packed:
                raise PipelineError("packed numbers are compared exactly; for anything else, define compare()")
            if name in found:
                raise PipelineError(f"{name} has a tolerance already, under another spelling")
            found[name] = _tolerance(value)
    return found


def _is_by_name(key: str, value: object, tensors: Sequence[str]) -> bool:
    """A tensor may be called atol."""
    return isinstance(value, dict) or (key not in _BOUNDS and (key in tensors or _is_dtype(key)))


def _is_dtype(key: str) -> bool:
    return key in dtypes.DTYPES or dtypes.is_other_spelling(key)


def _dtype(key: str, tensors: Sequence[str]) -> str:
    if _is_dtype(key):
        return dtypes.canonical(key)
    known = [*tensors, *dtypes.DTYPES]
    raise PipelineError(f"'{key}' is neither a dtype nor a tensor that the op writes{suggestion(key, known)}")


def _tolerance(table: Mapping[str, object]) -> Tolerance:
    bounds = {}
    for key, value in table.items():
        if key not in _BOUNDS:
            raise PipelineError(f"unknown key '{key}'{suggestion(key, _BOUNDS)}")
        if isinstance(value, bool) or not isinstance(value, int | float) or math.isnan(value) or value < 0:
            raise PipelineError(f"{key} must be a number, 0 or more, and not {value!r}")
        bounds[key] = float(value)
    return Tolerance(**bounds)


class AlignedTable(Table, frozen=True):
    bytes: int
    when: str


class OpTable(Table, frozen=True):
    schema: str
    extends: str = ""
    source: str = ""
    shapes: dict[str, list[str | int]] = {}
    dtypes: dict[str, str] = {}
    strided: tuple[str, ...] = ()
    any_strides: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    only_if: dict[str, str] = {}
    variants: variant_table.Entries = {}
    exclude: tuple[Exclusion, ...] = ()
    archs: str | list[str | int | float] | None = None
    nvcc_flags: tuple[str, ...] = ()
    checks: tuple[dict[str, Any], ...] = ()
    tolerance: dict[str, Any] = {}
    aligned: dict[str, int | AlignedTable] = {}
    strides_like: dict[str, str] = {}
    may_alias: tuple[tuple[str, ...], ...] = ()
    large: bool = False
    disabled: Reason | None = None
    waive: dict[str, str] = {}
    no_emulator: Reason | dict[str, Reason | dict[str, Reason]] = {}
    no_race_check: Reason | None = None
    tune: TuneTable = TuneTable()


_INNER: dict[str, type[Table]] = {"exclude": Exclusion, "tune": TuneTable, "variants": Buckets, "aligned": AlignedTable}


class _OpFile(NamedTuple):
    path: Path
    own: dict[str, object]
    table: OpTable
    schema: Schema


def read_ops(paths: Sequence[Path], library_targets: tuple[Target, ...]) -> list[Op | DisabledOp]:
    op_files = list(map(_parsed, paths))
    every_tensor = {tensor.name for file in op_files for tensor in file.schema.tensors}
    return [_op(file, library_targets, every_tensor) for file in op_files]


def _parsed(path: Path) -> _OpFile:
    with located(path):
        own = toml.document(path)
        table = toml.convert(own, OpTable, _INNER)
        with located("schema"):
            return _OpFile(path, own, table, schema.parse(table.schema))


def _op(file: _OpFile, library_targets: tuple[Target, ...], every_tensor: Collection[str]) -> Op | DisabledOp:
    path, own, table, parsed = file
    with located(path):
        if table.extends:
            shared = _shared(Path(os.path.normpath(path.parent / table.extends)), every_tensor)
            tensors = [tensor.name for tensor in parsed.tensors]
            table = toml.convert(shared_keys.merged(shared, own, tensors), OpTable, _INNER)
        if table.disabled:
            return DisabledOp(parsed, path.parent, table.disabled)
        targets = library_targets
        if table.archs is not None:
            with located("archs"):
                targets = archs.narrow(library_targets, table.archs)
        if not targets:
            return DisabledOp(parsed, path.parent, no_targets(table.archs, library_targets))
        _check_files(table, path.parent)
        op = build(table, parsed, path.parent, targets)
        workloads.validate(op)
    if op.tuning.size_names:
        from pipeline.model import space  # most runs with nothing to do can spare it

        space.validate_defaults(op)
    return op


def _shared(path: Path, every_tensor: Collection[str]) -> dict[str, object]:
    with located(f"extends: {path}"):
        shared = toml.document(path)
        for key in shared.keys() & shared_keys.OWN:
            raise PipelineError(f"'{key}' belongs in each op's own op.toml")
        toml.convert({"schema": ""} | shared, OpTable, _INNER)
        shared_keys.require_tensors(shared, every_tensor)
    return shared


def no_targets(wanted: object, library_targets: tuple[Target, ...]) -> str:
    """Why an op or a source whose `archs` are `wanted` is disabled."""
    return f"it needs archs = {wanted!r}, and the library is built for {archs.names(library_targets)}"


def build(table: OpTable, parsed: Schema, folder: Path, targets: tuple[Target, ...]) -> Op:
    """It looks at no file, and leaves the workloads to be held against the variants."""
    parsed = shape_table.with_fixed_lists(parsed, table.shapes)
    _check_tensor_names(table, parsed)
    sizing = Sizing(parsed, table.shapes, table.variants, table.only_if)
    with located("requires"):
        requires = tuple(map(sizing.requirement, table.requires))
    axes = variant_table.axes(table.variants, parsed, sizing.known)
    tensor_dtypes = variant_table.tensor_dtypes(table.dtypes, parsed, axes)
    variants = variant_table.every_variant(axes)
    excluded = variant_table.excluded(variants, axes, parsed, table.exclude)
    written = [parameter.name for parameter in parsed.parameters if parameter.is_written]
    tolerance = _tolerance_of_op(table.tolerance, written)
    reader = workloads.Reader(parsed, sizing, axes)
    return Op(
        schema=parsed,
        folder=folder,
        source=folder / table.source,
        shapes=sizing.shapes,
        solutions=tuple(sizing.solutions),
        families=sizing.families,
        only_if=sizing.only_if,
        requires=requires,
        dtypes=tensor_dtypes,
        strided=(*table.strided, *table.any_strides),
        any_strides=table.any_strides,
        axes=axes,
        buckets=variant_table.buckets(table.variants),
        variants=tuple(variant for index, variant in enumerate(variants) if index not in excluded),
        excluded=tuple(excluded[index] for index in sorted(excluded)),
        targets=targets,
        nvcc_flags=table.nvcc_flags,
        checks=reader.read("checks", table.checks),
        rtol=tolerance.rtol,
        atol=tolerance.atol,
        tolerances=_tolerances_by_name(table.tolerance, written),
        aligned=_aligned(table),
        aligned_when=_aligned_when(table, sizing),
        strides_like=_strides_like(table, parsed, sizing),
        may_alias=_aliases(table.may_alias, parsed),
        large=table.large,
        waive=findings.waivers(table.waive),
        no_emulator=_not_emulated(table.no_emulator, targets),
        no_race_check=table.no_race_check,
        tuning=tune_table.read(table.tune, parsed, axes, sizing, reader.read("tune.workloads", table.tune.workloads)),
    )


def _check_files(table: OpTable, folder: Path) -> None:
    if not table.source:
        raise PipelineError("the key 'source' is missing")
    source = folder / table.source
    if not source.is_file():
        raise PipelineError(f"source: {source} does not exist")
    reference = folder / "reference.py"
    if not reference.is_file():
        raise PipelineError(f"{reference} does not exist; every op is verified against one")


def _check_tensor_names(table: OpTable, parsed: Schema) -> None:
    tensors = [tensor.name for tensor in parsed.tensors]
    with located("shapes"):
        require_known("tensor", table.shapes, tensors)
    with located("dtypes"):
        require_known("tensor", table.dtypes, tensors)
    with located("strided"):
        require_known("tensor", table.strided, tensors)
    with located("any_strides"):
        require_known("tensor", table.any_strides, tensors)
    with located("aligned"):
        require_known("tensor", table.aligned, tensors)


def _aligned(table: OpTable) -> dict[str, int]:
    found = {tensor: given if isinstance(given, int) else given.bytes for tensor, given in table.aligned.items()}
    for tensor, alignment in found.items():
        if not 0 < alignment <= MAX_ALIGNMENT or alignment.bit_count() != 1:
            raise PipelineError(f"aligned.{tensor}: {alignment} is not a power of two from 1 to {MAX_ALIGNMENT} bytes")
    return found


def _aligned_when(table: OpTable, sizing: Sizing) -> dict[str, Requirement]:
    found = {}
    for tensor, given in table.aligned.items():
        if isinstance(given, int):
            continue
        with located(f"aligned.{tensor}.when"):
            found[tensor] = parse_requirement(given.when)
            if ITEMSIZE in sizing.testable:
                raise PipelineError(f"'{ITEMSIZE}' is the bytes of an element here, so rename the op's own")
            names = sizing.requirement(re.sub(rf"\b{ITEMSIZE}\b", "1", given.when)).names
            if sizing.per_element.intersection(names):
                raise PipelineError("it can't name a dimension that differs among the tensors of a list")
    return found


def _strides_like(table: OpTable, parsed: Schema, sizing: Sizing) -> dict[str, str]:
    with located("strides_like"):
        single = [tensor for tensor in parsed.tensors if not tensor.is_list]
        require_known("result", table.strides_like, [one.name for one in single if one.is_result])
        require_known("argument", table.strides_like.values(), [one.name for one in single if not one.is_allocated])
        for result, argument in table.strides_like.items():
            own, other = sizing.shapes[result], sizing.shapes[argument]
            leading = [shape.sizes[:1] if shape.flattened else () for shape in (own, other)]
            if len(own.sizes) != len(other.sizes) or leading[0] != leading[1]:
                raise PipelineError(f"{result} and {argument} must have as many dimensions")
            if argument not in (*table.strided, *table.any_strides):
                raise PipelineError(f"{argument} is always contiguous; add it to `any_strides`")
            if result in table.strided and argument in table.any_strides:
                raise PipelineError(f"the last stride of {result} need not be 1, so take it out of `strided`")
    return table.strides_like


def _not_emulated(given: str | dict[str, str | dict[str, str]], targets: tuple[Target, ...]) -> dict[str, str]:
    """It may name an architecture that this build leaves out."""
    if isinstance(given, str):
        return {str(target): given for target in targets}
    reasons: dict[str, str] = {}
    for key, value in given.items():
        # Without quotes, TOML reads 9.0 as the key 0 in a table 9.
        reasons |= {key: value} if isinstance(value, str) else {f"{key}.{minor}": value[minor] for minor in value}
    with located("no_emulator"):
        return {str(target): reason for words, reason in reasons.items() for target in archs.among(targets, words)}


def _aliases(groups: tuple[tuple[str, ...], ...], parsed: Schema) -> tuple[Alias, ...]:
    tensors = {tensor.name: tensor for tensor in parsed.tensors}
    found = []
    for index, group in enumerate(groups):
        with located(f"may_alias[{index}]"):
            require_known("tensor", group, tensors)
            written = [name for name in group if tensors[name].is_written]
            read = [name for name in group if not tensors[name].is_written]
            if len(written) != 1 or not read:
                raise PipelineError("name one tensor that the op writes, and one or more that it only reads")
            if len({tensors[name].is_list for name in group}) > 1:
                raise PipelineError("a list of tensors can only be the same as another list, element by element")
            found += [Alias(written[0], name) for name in read]
    return tuple(dict.fromkeys(found))
