"""A tensor's shape, and how a call's sizes give its dimensions their values."""

from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct

from pipeline.errors import PipelineError
from pipeline.model import sizes
from pipeline.model.argument import Value
from pipeline.model.schema import Schema
from pipeline.model.sizes import OfList, Operation, Size

MAX_RANK = 8  # kp::max_rank in runtime/kp_abi.h
ANY = "_"  # a size that may be anything, and is matched with no other
UNFILLED = "?"  # what kp-init leaves to the user

_FLATTENED = "..."

USUAL_LENGTH = 3  # in a workload that doesn't say


class Shape(Struct, frozen=True):
    sizes: tuple[Size, ...]
    flattened: bool = False  # the first size is `...name`: the product of any number of dimensions

    def __str__(self) -> str:
        listed = ", ".join(map(sizes.text, self.sizes))
        prefix = _FLATTENED if self.flattened else ""
        return f"[{prefix}{listed}]"

    @property
    def bare(self) -> list[str]:
        """The sizes that are just a name, whose value a tensor of this shape therefore gives."""
        return [size for size in self.sizes if isinstance(size, str) and size != ANY]

    @property
    def names(self) -> list[str]:
        """Every name that its sizes use for one number."""
        return [name for size in self.sizes for name in sizes.names(size) if name != ANY]

    @property
    def lists(self) -> list[OfList]:
        return [use for size in self.sizes for use in sizes.lists(size)]


def parse(entries: Sequence[str | int]) -> Shape:
    words = [str(entry).strip() for entry in entries]
    if UNFILLED in words:
        raise PipelineError('fill in its sizes, as in ["...rows", "cols"]')
    if len(words) > MAX_RANK:
        raise PipelineError(f"a tensor has at most {MAX_RANK} dimensions")
    flattened = bool(words) and words[0].startswith(_FLATTENED)
    if flattened:
        words[0] = words[0].removeprefix(_FLATTENED).strip()
    is_misplaced = any(_FLATTENED in word for word in words)
    lacks_name = flattened and not words[0].isidentifier()
    if is_misplaced or lacks_name:
        raise PipelineError("'...' comes first, followed by a name, as in \"...rows\"")
    parsed = tuple(map(sizes.parse, words))
    if any(size != ANY and ANY in sizes.all_names(size) for size in parsed):
        raise PipelineError(f"'{ANY}' is any size, so it can't be part of an expression")
    return Shape(parsed, flattened)


class Family(Struct, frozen=True):
    """Lists that are matched element by element, and so have one length."""

    lists: tuple[str, ...]
    dimensions: tuple[str, ...]
    fixed: dict[str, int]  # the lengths of those lists that the schema gives one, as in Tensor[2]

    def length(self, values: Mapping[str, Value]) -> int:
        """A workload gives it by a dimension's sizes, or as a number under a list's name."""
        given = {name: len(sizes) for name in self.dimensions if isinstance(sizes := values.get(name), tuple)}
        given |= {name: count for name in self.lists if isinstance(count := values.get(name), int)}
        given |= {f"the type of {name}": count for name, count in self.fixed.items()}
        if len(set(given.values())) > 1:
            lengths = " and ".join(f"{count} for {name}" for name, count in given.items())
            raise PipelineError(f"these are matched element by element, but the lengths are {lengths}")
        return next(iter(given.values()), USUAL_LENGTH)


def find_families(schema: Schema, shapes: Mapping[str, Shape], axes: Collection[str]) -> tuple[Family, ...]:
    """A dimension that is also an argument, an axis or a size of a single tensor is the same in every element."""
    common = {*axes, *(parameter.name for parameter in schema.parameters)}
    for tensor in schema.tensors:
        if not tensor.is_list:
            common.update(shapes[tensor.name].names)

    families: list[Family] = []
    for tensor in schema.tensors:
        if not tensor.is_list:
            continue
        own = [name for name in shapes[tensor.name].names if name not in common]
        related = [family for family in families if set(family.dimensions) & set(own)]
        lists = [*(name for family in related for name in family.lists), tensor.name]
        fixed = {one.name: one.length for one in schema.tensors if one.name in lists and one.length}
        dimensions = [name for family in related for name in family.dimensions]
        families = [family for family in families if family not in related]
        families.append(Family(tuple(lists), tuple(dict.fromkeys([*dimensions, *own])), fixed))
    return tuple(families)


def element_name(tensor_list: str, index: int) -> str:
    """What a worker and a message call one tensor of a list."""
    return f"{tensor_list}[{index}]"


def declared_name(tensor: str) -> str:
    return tensor.partition("[")[0]


def index_in_list(tensor: str) -> int:
    """0 for a tensor that is in none."""
    return int(tensor.partition("[")[2].removesuffix("]") or 0)


class Solution(Struct, frozen=True):
    tensor: str
    index: int  # of a size in its shape
    dimension: str
    value: Size  # in which ANY stands for that size. A division may round, so the size must still be checked


def solve(shapes: Mapping[str, Shape], tensors: Sequence[str], known: set[str]) -> list[Solution]:
    """In an order in which each needs only those before it. It adds to `known` all that `tensors` give."""
    for tensor in tensors:
        known.update(shapes[tensor].bare)
    found = []
    while solution := _next_solution(shapes, tensors, known):
        known.add(solution.dimension)
        found.append(solution)
    return found


def _next_solution(shapes: Mapping[str, Shape], tensors: Sequence[str], known: set[str]) -> Solution | None:
    for tensor in tensors:
        for index, size in enumerate(shapes[tensor].sizes):
            unknown = [name for name in sizes.all_names(size) if name not in known]
            if size == ANY or len(unknown) != 1:
                continue
            (dimension,) = unknown
            value = _isolated(dimension, size, ANY)
            if value is not None:
                return Solution(tensor, index, dimension, value)
    return None


def _isolated(dimension: str, size: Size, equals: Size) -> Size | None:
    """Solves `size == equals`. None if several values could give the same size, as for `k // 2`."""
    if size == dimension:
        return equals
    if not isinstance(size, Operation):
        return None
    is_on_left = dimension in sizes.all_names(size.left)
    inner, other = (size.left, size.right) if is_on_left else (size.right, size.left)
    match size.operator:
        case "+":
            return _isolated(dimension, inner, Operation("-", equals, other))
        case "-" if is_on_left:
            return _isolated(dimension, inner, Operation("+", equals, other))
        case "-":
            return _isolated(dimension, inner, Operation("-", other, equals))
        case "*":
            return _isolated(dimension, inner, Operation("//", equals, other))
    return None
