"""Each op's C function with its dispatch table, and the wrappers that see whether a call has enqueued work."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pipeline.codegen import cpp, keywords
from pipeline.codegen.renderer import render
from pipeline.model import archs, sizes
from pipeline.model.argument import Kind
from pipeline.model.op import ITEMSIZE, Choice, Op, Variant, Workload, label
from pipeline.model.size_rules import ANY_SIZE, Requirement
from pipeline.model.winner import DispatchEntry

PREFIX = "kp_watched_"

_STREAM = "cudaStream_t"
_LAUNCH = ("const void*", "dim3", "dim3", "void**", "size_t", _STREAM)

# The types of each function's parameters. These have an Async form too, which also takes a stream.
_TRANSFERS = {
    "cudaMemset": ("void*", "int", "size_t"),
    "cudaMemset2D": ("void*", "size_t", "int", "size_t", "size_t"),
    "cudaMemcpy": ("void*", "const void*", "size_t", "cudaMemcpyKind"),
    "cudaMemcpy2D": ("void*", "size_t", "const void*", "size_t", "size_t", "size_t", "cudaMemcpyKind"),
    "cudaMemcpyToSymbol": ("const void*", "const void*", "size_t", "size_t", "cudaMemcpyKind"),
    "cudaMemcpyFromSymbol": ("void*", "const void*", "size_t", "size_t", "cudaMemcpyKind"),
}
_TYPES = {
    "__cudaLaunchKernel": _LAUNCH,  # what <<<...>>> calls since CUDA 13
    "cudaLaunchKernel": _LAUNCH,
    "cudaLaunchCooperativeKernel": _LAUNCH,
    "cudaLaunchKernelExC": ("const cudaLaunchConfig_t*", "const void*", "void**"),
    **_TRANSFERS,
    **{f"{function}Async": (*types, _STREAM) for function, types in _TRANSFERS.items()},
}

# With a default stream for each thread, a function's symbol has one of the last two.
_SUFFIXES = ("", "_ptsz", "_ptds")
_TYPES_BY_SYMBOL = {function + suffix: types for function, types in _TYPES.items() for suffix in _SUFFIXES}

# The symbols that we can wrap.
FUNCTIONS = frozenset(_TYPES_BY_SYMBOL)


class _VariantRow(NamedTuple):
    label: str
    numbers: list[int]  # one for each axis
    why_excluded: str | None
    entries: Sequence[DispatchEntry]


def source(library: str, op: Op, entries: Sequence[DispatchEntry], is_watched: bool, emulated_sm: int | None) -> str:
    """`is_watched` says that the library sees all that the winners enqueue.

    In the emulated package, `emulated_sm` is the architecture whose code the dispatch entries lead to.
    """
    routes_of = defaultdict(list)
    for entry in entries:
        routes_of[label(entry.candidate.variant)].append(entry)
    variants = [_row(op, variant, None, routes_of[label(variant)]) for variant in op.variants]
    variants += [_row(op, variant, reason, ()) for variant, reason in op.excluded]
    # The library knows each rule by its place here.
    rules = list(dict.fromkeys([ANY_SIZE, *(entry.rule for entry in entries)]))
    ruled = _names_in(part for rule in rules for part in rule.parts)
    return render(
        "dispatch.cpp",
        library=library,
        op=op,
        entries=entries,
        is_watched=is_watched,
        emulated_sm=emulated_sm,
        sizes=lambda workload: _sizes(op, workload),
        variants=variants,
        by_values=sorted(range(len(variants)), key=lambda index: variants[index].numbers),
        slots=keywords.slots(op),
        result_axes=keywords.result_axes(op),
        targets=archs.by_preference({entry.target for entry in entries}),
        rules=rules,
        ruled=[name for name in ruled if name not in op.per_element],
        bindings=dict.fromkeys([*op.dimensions, *op.axes, *_names_in(op.requires), *ruled, *_deciding_alignment(op)]),
        axis_kinds={axis: _axis_kind(op, axis) for axis in op.axes},
        left_to_lists=_left_to_lists(op),
    )


def _names_in(conditions: Iterable[Requirement]) -> list[str]:
    return list(dict.fromkeys(name for condition in conditions for name in sizes.names(condition.test)))


def _deciding_alignment(op: Op) -> list[str]:
    return [name for name in _names_in(op.aligned_when.values()) if name != ITEMSIZE]


def _row(op: Op, variant: Variant, why_excluded: str | None, entries: Sequence[DispatchEntry]) -> _VariantRow:
    numbers = [_axis_number(op, axis, choice) for axis, choice in variant.items()]
    return _VariantRow(label(variant), numbers, why_excluded, entries)


def _axis_number(op: Op, axis: str, choice: Choice) -> int:
    if not isinstance(choice, str):
        return int(choice)
    return cpp.dtype_number(choice) if axis in op.dtype_axes else op.axes[axis].index(choice)


def _axis_kind(op: Op, axis: str) -> str:
    """As kp::Axis has it."""
    if axis in op.dtype_axes:
        return "dtype"
    argument = op.schema.find(axis)
    kind = argument.kind if argument else Kind.INT
    return {Kind.INT: "integer", Kind.BOOL: "boolean", Kind.STR: "text"}[kind]


def _left_to_lists(op: Op) -> list[str]:
    """The dimensions that a single tensor always needs, and that empty lists could leave undecided."""
    always_there = [tensor for tensor in op.schema.tensors if not tensor.is_list and not tensor.optional]
    needed = {name for tensor in always_there for name in op.shapes[tensor.name].names}
    in_lists = {name for tensor in op.schema.inputs if tensor.is_list for name in op.shapes[tensor.name].names}
    return sorted(needed & in_lists)


def _sizes(op: Op, workload: Workload) -> list[int]:
    """0 for a dimension that it lacks. It may come from a tuning file, which can hold anything."""
    found = []
    for name in op.dimensions:
        value = workload.values.get(name)
        items = value if isinstance(value, tuple) else [value] * _count(op, name, workload)
        found.append(sum(item for item in items if isinstance(item, int)))
    return found


def _count(op: Op, dimension: str, workload: Workload) -> int:
    return op.family(dimension).length(workload.values) if dimension in op.per_element else 1


class _Wrapper(NamedTuple):
    name: str
    function: str
    types: tuple[str, ...]


def wrappers_source(functions: Iterable[str]) -> str:
    """For just these, since no runtime has all of `FUNCTIONS`."""
    wrappers = [_Wrapper(PREFIX + function, function, _TYPES_BY_SYMBOL[function]) for function in sorted(functions)]
    return render("wrappers.cpp", wrappers=wrappers)
