"""A declared check, with its tensors laid out in another way that the op's interface accepts."""

import math
from collections.abc import Iterator, Sequence
from enum import Enum
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from pipeline.errors import PipelineError
from pipeline.model import shapes, sizes, workloads
from pipeline.model.dtypes import DTYPES
from pipeline.model.op import LARGE, Alias, Op, Variant, Workload
from pipeline.verify import orders
from pipeline.verify.orders import Order

# Every candidate runs every derived check, so only small ones are all used.
_FEW_ELEMENTS = 4096
_WIDEST_VECTOR = 16  # elements
_ROWS_THAT_SPLIT = 6
# Elements. At the first an int is negative. At the second an unsigned has wrapped round, in bytes of any type too.
HUGE = (LARGE * 7 // 4, LARGE * 13 // 5)


class Quirk(Enum):
    NONE = "none"  # rows may still be padded, as far as any vector allows
    TIGHT = "tight"  # no tensor has padded rows, so there is nothing after the last for an overrun to land in
    OFFSET = "offset"  # the tensor starts one element into its memory, or as little as `aligned` allows
    ODD_STRIDE = "odd stride"
    GAPS = "gaps"  # no stride is a multiple of the next, so that dimensions can't be collapsed
    SPREAD = "spread"  # its last stride is not 1
    TRANSPOSED = "transposed"  # its first stride is 1
    REORDERED = "reordered"  # all that may be are transposed together, since a kernel may have a path for that
    FAR = "far"  # its rows are so far apart that an int can't reach the last


class Layout(Struct, frozen=True):
    quirk: Quirk = Quirk.NONE
    tensor: str = ""  # the one that has the quirk. If all had it, testing one pointer would pass for testing all
    leading: dict[str, tuple[int, ...]] = {}  # for a `...name`, the dimensions that it stands for, if not just one
    same: dict[str, str] = {}  # for a tensor, the input whose very view it is
    span: int = 0  # from the first row to the last, if they are far apart
    orders: dict[str, Order] | None = None  # of the arguments' dimensions in memory, unless inputs() decides them

    @property
    def is_derived(self) -> bool:
        return self != DECLARED

    def __str__(self) -> str:
        parts = [f"...{name} as the dimensions {list(factors)}" for name, factors in self.leading.items()]
        parts += [f"{name} as the same view as {owner}" for name, owner in self.same.items()]
        if self.quirk == Quirk.REORDERED:
            each = (f"{name} as {list(order)}" for name, order in (self.orders or {}).items())
            parts.append(f"dimensions in memory from the outermost: {', '.join(each)}")
        elif self.quirk != Quirk.NONE:
            parts.append(f"{self.tensor} {_DESCRIPTIONS[self.quirk]}".lstrip())
        return " and ".join(parts)

    def is_shared(self, tensor: str) -> bool:
        return tensor in self.same or tensor in self.same.values()

    def shape(self, op: Op, tensor: str, workload: Workload) -> tuple[int, ...]:
        shape = op.shape(tensor, workload)
        name = _flattened_name(op, tensor)
        if name not in self.leading:
            return shape
        return (*self.leading[name], *shape[1:])

    def cures(self, op: Op) -> str:
        tensor = shapes.declared_name(self.tensor)
        if self.quirk == Quirk.TIGHT:
            return "Most callers bring this layout"
        if self.quirk == Quirk.REORDERED:
            rule = "take those tensors out of `any_strides` in op.toml"
        elif self.same:
            rule = "take the pair out of `may_alias` in op.toml"
        elif self.quirk in (Quirk.OFFSET, Quirk.ODD_STRIDE):
            wider = max(_WIDEST_VECTOR, 2 * op.aligned.get(tensor, 1))
            rule = f"rule it out in op.toml, as with aligned = {{ {tensor} = {wider} }}"
        elif self.quirk != Quirk.NONE:
            key = "any_strides" if tensor in op.any_strides else "strided"
            rule = f"take {tensor} out of `{key}` in op.toml, since `aligned` can't rule this out"
        else:
            rule = "take the ... out of its shape in op.toml, since `aligned` can't rule this out"
        return f"Callers can bring this layout. Handle it, refuse it with KP_CHECK, or {rule}"


DECLARED = Layout()

_DESCRIPTIONS = {
    Quirk.TIGHT: "no gaps between rows",
    Quirk.OFFSET: "as a view at an odd offset",
    Quirk.ODD_STRIDE: "with an odd row stride",
    Quirk.GAPS: "with leading strides that don't collapse",
    Quirk.SPREAD: "with a last stride of 2",
    Quirk.TRANSPOSED: "as a transposed view",
    Quirk.FAR: "with rows that span more than 2^31 elements",
}


class Check(NamedTuple):
    workload: Workload
    layout: Layout = DECLARED


def elements(op: Op, workload: Workload) -> int:
    return sum(math.prod(op.shape(name, workload)) for name in op.tensors(workload))


def checks(op: Op, variant: Variant) -> list[Check]:
    sources = _worth_deriving_from(op, op.calling(op.checks, variant))
    found = [Check(workload, layout) for workload in sources for layout in _with_any_strides(op, workload)]
    found += [Check(workload, layout) for workload in sources for layout in _misaligned(op, workload)]
    found += [Check(workload, layout) for workload in sources for layout in _with_gaps(op, workload, {})]
    found += [Check(workload, Layout(Quirk.TIGHT)) for workload in sources if _has_padded_rows(op, workload)]
    for name in _flattened_names(op):
        if name in op.per_element:
            found += _regrouped_elements(op, sources, name)
        else:
            found += _regrouped(op, variant, sources, name)
    return found + aliased(op, variant)


def odd(op: Op, workload: Workload) -> list[Layout]:
    """For a call that is not among the checks."""
    return [*_with_any_strides(op, workload), *_misaligned(op, workload), *_with_gaps(op, workload, {})]


def _has_padded_rows(op: Op, workload: Workload) -> bool:
    return any(
        op.is_strided(name) and len(op.shape(name, workload)) > 1 for name in representative_tensors(op, workload)
    )


def aliased(op: Op, variant: Variant) -> list[Check]:
    """Each pair of `may_alias` by itself, and then as many as can be at once, on every check that allows it."""
    checks = []
    for workload in op.calling(op.checks, variant):
        pairs = [_same_views(op, variant, workload, alias) for alias in op.may_alias]
        together: dict[str, str] = {}
        for written, read in (pair for same in pairs for pair in same.items()):
            if read not in (*together, *together.values()):  # or two written tensors would be one
                together |= {read: together[written]} if written in together else {written: read}
        arrangements = [*pairs, *([] if together in pairs else [together])]
        checks += [Check(workload, Layout(same=same)) for same in arrangements if same]
    return checks


def unchecked_aliases(op: Op, variant: Variant) -> list[Alias]:
    """Those that the library could accept for this variant, and that no check has the shapes for."""
    calls = op.calling(op.checks, variant)
    possible = [alias for alias in op.may_alias if len({_element_bytes(op, variant, name) for name in alias}) == 1]
    return [alias for alias in possible if not any(_same_views(op, variant, call, alias) for call in calls)]


def _same_views(op: Op, variant: Variant, workload: Workload, alias: Alias) -> dict[str, str]:
    """For `Layout.same`. They will be contiguous, since that suits both."""

    def can_be_one(*pair: str) -> bool:
        forms = {(op.shape(name, workload), _element_bytes(op, variant, name)) for name in pair}
        (*leading, width), size = (op.shape(pair[0], workload) or (1,)), _element_bytes(op, variant, pair[0])
        is_aligned = math.prod(leading) == 1 or all(
            width * size % op.alignment(name, workload, variant) == 0 for name in pair
        )
        return len(forms) == 1 and is_aligned and 0 not in (*leading, width)

    written, read = (op.elements(op.parameter(name), workload) for name in alias)
    return dict(pair for pair in zip(written, read, strict=False) if can_be_one(*pair))


def _element_bytes(op: Op, variant: Variant, tensor: str) -> int:
    return DTYPES[op.dtype(tensor, variant)].bytes


def far_apart(op: Op, workload: Workload) -> list[Layout]:
    """For `large`: one tensor's rows at a time, beyond the reach of an int and then of an unsigned."""
    strided = [name for name in representative_tensors(op, workload) if op.is_strided(name)]
    spread = [name for name in strided if op.large and math.prod(op.shape(name, workload)[:-1]) > 1]
    return [Layout(Quirk.FAR, name, span=span) for name in spread for span in HUGE]


def _worth_deriving_from(op: Op, checks: Sequence[Workload]) -> list[Workload]:
    """The small ones, and of those with the same optional tensors the one likeliest to take a path with vectors."""

    def promise(workload: Workload) -> tuple[int, bool, int]:
        tensor_shapes = [op.shape(name, workload) for name in op.tensors(workload)]
        roundness = sum(math.gcd(shape[-1], _WIDEST_VECTOR) for shape in tensor_shapes if shape and 0 not in shape)
        has_rows = any(math.prod(shape[:-1]) > 1 for shape in tensor_shapes)
        return roundness, has_rows, -elements(op, workload)

    best = {workload.absent: workload for workload in sorted(checks, key=promise)}
    return [workload for workload in checks if workload in best.values() or elements(op, workload) <= _FEW_ELEMENTS]


def _with_any_strides(op: Op, workload: Workload) -> Iterator[Layout]:
    for tensor in representative_tensors(op, workload):
        shape = op.shape(tensor, workload)
        if shapes.declared_name(tensor) not in op.any_strides or not shape:
            continue
        if shape[-1] > 1:
            yield Layout(Quirk.SPREAD, tensor)
        if min(shape[0], math.prod(shape[1:])) > 1:
            yield Layout(Quirk.TRANSPOSED, tensor)
    yield from _reordered(op, workload)


def _reordered(op: Op, workload: Workload) -> list[Layout]:
    """With each dimension innermost in turn, as in channel-last, and then with the last two swapped."""
    free = [name for name in op.tensors(workload) if shapes.declared_name(name) in op.any_strides]
    shape_of = {name: shape for name in free if len(shape := op.shape(name, workload)) > 1}
    longest = max(map(len, shape_of.values()), default=0)
    choices = [dict.fromkeys(shape_of, axis) for axis in range(longest)]
    choices += [{name: len(shape) - 2 for name, shape in shape_of.items()}] if shape_of else []
    found: list[dict[str, Order]] = []
    for innermost in choices:
        chosen = {
            name: orders.for_shape(orders.with_innermost(innermost[name], len(shape)), shape)
            for name, shape in shape_of.items()
        }
        found += [chosen] if chosen not in found else []
    return [Layout(Quirk.REORDERED, orders=chosen) for chosen in found]


def _misaligned(op: Op, workload: Workload) -> Iterator[Layout]:
    for tensor in representative_tensors(op, workload):
        shape = op.shape(tensor, workload)
        yield Layout(Quirk.OFFSET, tensor)
        if op.is_strided(tensor) and math.prod(shape[:-1]) > 1:
            yield Layout(Quirk.ODD_STRIDE, tensor)


def _with_gaps(op: Op, workload: Workload, leading: dict[str, tuple[int, ...]]) -> Iterator[Layout]:
    for tensor in representative_tensors(op, workload):
        layout = Layout(Quirk.GAPS, tensor, leading)
        shape = layout.shape(op, tensor, workload)
        long_leading = [size for size in shape[:-1] if size > 1]
        if op.is_strided(tensor) and len(long_leading) > 1:
            yield layout


def _regrouped(op: Op, variant: Variant, sources: Sequence[Workload], name: str) -> Iterator[Check]:
    """With several dimensions for `...name`, and then with none, which is rarer and fails less clearly."""
    having = [workload for workload in sources if name in workload.values]
    if not having:
        return
    splitting = [workload for workload in having if min(_factors(workload, name)) > 1]
    for workload in splitting[-1:] or _resized(op, variant, having[-1], name, _ROWS_THAT_SPLIT) or having[-1:]:
        leading = {name: _factors(workload, name)}
        if _has_too_many_dimensions(op, workload, leading):
            continue
        yield Check(workload, Layout(leading=leading))
        for layout in _with_gaps(op, workload, leading):
            yield Check(workload, layout)

    single = [workload for workload in having if workload.values[name] == 1]
    for workload in single[-1:] or _resized(op, variant, having[-1], name, 1):
        yield Check(workload, Layout(leading={name: ()}))


def _regrouped_elements(op: Op, sources: Sequence[Workload], name: str) -> Iterator[Check]:
    """Each tensor of a list gets two dimensions for `...name`, or none if it is 1."""
    for workload in sources[-1:]:
        values = op.values(workload)
        length = op.family(name).length(workload.values) if name in values else 0
        leading = {}
        for element in range(length):
            size = sizes.evaluate(name, values, element)
            leading[shapes.element_name(name, element)] = () if size == 1 else _split(size)
        if leading and not _has_too_many_dimensions(op, workload, leading):
            yield Check(workload, Layout(leading=leading))


def _has_too_many_dimensions(op: Op, workload: Workload, leading: dict[str, tuple[int, ...]]) -> bool:
    layout = Layout(leading=leading)
    return any(len(layout.shape(op, tensor, workload)) > shapes.MAX_RANK for tensor in op.tensors(workload))


def _factors(workload: Workload, name: str) -> tuple[int, ...]:
    return _split(sizes.evaluate(name, workload.values))


def _split(size: int) -> tuple[int, ...]:
    first = next((factor for factor in range(2, math.isqrt(size) + 1) if size % factor == 0), 1)
    return first, size // first


def _resized(op: Op, variant: Variant, workload: Workload, name: str, size: int) -> list[Workload]:
    """None, if the library would not call the kernel at that size."""
    resized = replace(workload, values=workload.values | {name: size})
    try:
        workloads.require_accepted(op, resized, variant)
    except PipelineError:
        return []
    return [resized] if op.fits(resized, variant) and not op.writes_nothing(resized) else []


def _flattened_names(op: Op) -> list[str]:
    """A result has the leading dimensions of the input that has its name."""
    flattened = [op.shapes[tensor.name] for tensor in op.schema.inputs if op.shapes[tensor.name].flattened]
    return list(dict.fromkeys(str(shape.sizes[0]) for shape in flattened))


def _flattened_name(op: Op, tensor: str) -> str:
    """Its key in `Layout.leading`."""
    shape = op.shapes.get(shapes.declared_name(tensor))
    if not (shape and shape.flattened):
        return ""
    name = str(shape.sizes[0])
    return shapes.element_name(name, shapes.index_in_list(tensor)) if name in op.per_element else name


def representative_tensors(op: Op, workload: Workload) -> list[str]:
    """Those that are not empty. A list's last stands for it, since code that tests only one tests the first."""
    filled = [name for name in op.tensors(workload) if 0 not in op.shape(name, workload)]
    return list({shapes.declared_name(name): name for name in filled}.values())
