"""A workload's arguments: those that inputs() in reference.py gives, and random ones for the rest."""

import copy
import math
import sys
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from pipeline.errors import PipelineError, located, require_known
from pipeline.model import dtypes
from pipeline.model.argument import Argument, Kind
from pipeline.model.op import Op, Variant, Workload
from pipeline.model.shapes import declared_name
from pipeline.verify import numpy_dtypes, orders
from pipeline.verify.mismatch import widened
from pipeline.verify.numpy_dtypes import Array, Dtype
from pipeline.verify.reference import Reference
from pipeline.verify.tolerance import is_integral

T = TypeVar("T")

_MOST_BYTES = 1 << 30
_MOST_KEPT = 32

_BLOCK = 65_521  # elements. It is a prime, so that the rows of a tensor which repeats it differ
_RANDOM_INTEGERS_BELOW = 100
_BYTE_VALUES = 256
_LARGEST_RANDOM_EXPONENT = 3
_WIDEST_ELEMENT = np.dtype(complex).itemsize
_NOT_NUMBERS = "OSUMm"  # NumPy's kinds for objects, text and times
_NUMBER_TYPES: dict[Kind, type] = {Kind.INT: int, Kind.FLOAT: float, Kind.BOOL: bool}
_INT64 = np.iinfo(np.int64)


class Kept(Generic[T]):
    def __init__(self, bytes_of: Callable[[T], int]) -> None:
        self._bytes_of = bytes_of
        self._values: dict[Hashable, T] = {}  # oldest first

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._values:
            while len(self._values) >= _MOST_KEPT or sum(map(self._bytes_of, self._values.values())) > _MOST_BYTES:
                del self._values[next(iter(self._values))]
            self._values[key] = make()
        return self._values[key]


def with_lists(op: Op, workload: Workload, values: Mapping[str, Any], parameters: list[Argument]) -> dict[str, Any]:
    """The value of each of `parameters` that this call has."""
    found = {}
    for parameter in parameters:
        if parameter.name in values:
            found[parameter.name] = values[parameter.name]
        elif parameter.is_tensor and parameter.is_list and parameter.name not in workload.absent:
            found[parameter.name] = [values[name] for name in op.elements(parameter, workload)]
    return found


def without_lists(op: Op, workload: Workload, parameter: Argument, value: Any) -> dict[str, Any]:
    if parameter.name in workload.absent:
        return {}
    if not (parameter.is_tensor and parameter.is_list):
        return {parameter.name: value}
    return named(parameter.name, op.elements(parameter, workload), value)


def named(tensor_list: str, names: list[str], value: Any) -> dict[str, Any]:
    if not isinstance(value, list | tuple) or len(value) != len(names):
        raise PipelineError(f"it must give {tensor_list} as a list of {len(names)} arrays")
    return dict(zip(names, value, strict=True))


def results(op: Op, workload: Workload, returned: object) -> dict[str, Any]:
    """From what a reference or a package has returned. An argument that is given back is no result."""
    returns = op.schema.returns
    if not op.schema.results:
        return {}
    values = [returned]
    if len(returns) > 1 and isinstance(returned, tuple | list):
        values = list(returned)
    if len(values) != len(returns):
        raise PipelineError(f"it must return {', '.join(item.name for item in returns)}")
    found: dict[str, Any] = {}
    for item, value in zip(returns, values, strict=True):
        if not item.is_result or item.name in workload.absent:
            continue
        if value is None and item.optional:
            cure = f'say when the op has it, as in only_if = {{ {item.name} = "ARGUMENT" }}'
            raise PipelineError(f"it gave None for {item.name}, which this call has. In op.toml, {cure}")
        if value is None:
            raise PipelineError(f"it must return {', '.join(item.name for item in returns)}")
        parts = [result.name for result in op.schema.results if result.part_of == item.name]
        found |= named(item.name, parts, value) if parts else without_lists(op, workload, item, value)
    return found


class _Chosen(NamedTuple):
    arguments: Any  # what inputs() has returned
    rng: np.random.Generator  # as it has left it
    converted: dict[tuple[str, Dtype], Array]  # its tensors in the dtypes that variants have asked for

    def as_dtype(self, name: str, array: Array, dtype: Dtype) -> Array:
        if (name, dtype) not in self.converted:
            self.converted[name, dtype] = orders.copied(array, dtype)  # the reference may change what it has given
        return self.converted[name, dtype]


# Variants that differ only in their dtypes share what inputs() gives for a timed workload.
_kept = Kept[_Chosen](lambda chosen: bytes_in([chosen.arguments, chosen.converted]))


def arguments(
    reference: Reference, op: Op, variant: Variant, workload: Workload, is_timed: bool = False, fills_in: bool = True
) -> dict[str, Any]:
    """If it `is_timed`, a large random tensor is given as a flat block, which is to be repeated.

    Unless it `fills_in`, the tensors that inputs() doesn't give are left out.
    """
    values = {name: value for name, value in workload.table.items() if name != "absent"}
    for name in op.per_element:
        if isinstance(sizes := op.values(workload).get(name), tuple):
            values[name] = list(sizes)
    chosen = _chosen(reference, values, may_share=is_timed)
    given = chosen.arguments
    found: dict[str, Any] = {}
    with located(f"{op.reference}: inputs()"):
        if not isinstance(given, dict):
            raise PipelineError("it must return a dict of arguments")
        require_known("argument", map(str, given), [argument.name for argument in op.schema.arguments])
        for argument in op.schema.arguments:
            name = argument.name
            if name in workload.absent:
                found[name] = None
            elif argument.is_tensor:
                own = without_lists(op, workload, argument, given[name]) if name in given else {}
                for element in op.elements(argument, workload):
                    wanted = shape(op, element, workload)
                    dtype = numpy_dtypes.named(op.dtype(element, variant))
                    if own:
                        found[element] = chosen.as_dtype(element, tensor(own[element], element, wanted), dtype)
                        _require_accepted_order(op, element, found[element])
                    elif fills_in:
                        is_tiled = is_timed and math.prod(wanted) > _BLOCK
                        random = _random(chosen.rng, (_BLOCK,) if is_tiled else wanted, dtype)
                        found[element] = np.asarray(random, dtype).view(dtype)
            elif name in given:
                found[name] = _scalars(given[name], argument)
                if _decides_the_call(op, name) and found[name] != values.get(name):
                    raise PipelineError(f"it can't change '{name}', which is a size or an axis, or decides a result")
            else:
                found[name] = values.get(name)
    return found


def bytes_in(value: object) -> int:
    """Of the arrays in it, at any depth."""
    if isinstance(value, dict):
        return bytes_in(list(value.values()))
    if isinstance(value, list | tuple):
        return sum(map(bytes_in, value))
    return value.nbytes if isinstance(value, np.ndarray) else 0


def _require_accepted_order(op: Op, name: str, array: Array) -> None:
    order, natural = orders.of(array.shape, array.strides), orders.natural(array.ndim)
    if order == natural or declared_name(name) in op.any_strides or (op.is_strided(name) and order[-1] == natural[-1]):
        return
    raise PipelineError(
        f"it gave {name} with its dimensions in the order {list(order)} in memory, a layout that the op refuses. "
        f"Add {declared_name(name)} to `any_strides` in op.toml, or give np.ascontiguousarray of it"
    )


def _chosen(reference: Reference, values: dict[str, Any], may_share: bool) -> _Chosen:
    """A check never shares, since reference() may count on inputs() having just run."""
    rng = np.random.default_rng(0)
    if not reference.defines("inputs"):
        return _Chosen({}, rng, {})
    keywords = reference.accepted("inputs", values)

    def call() -> _Chosen:
        return _Chosen(reference.call("inputs", rng, **keywords), rng, {})

    if not may_share:
        return call()
    kept = _kept.get((reference, repr(keywords)), call)
    return kept._replace(rng=copy.deepcopy(kept.rng))


def shape(op: Op, name: str, workload: Workload) -> tuple[int, ...]:
    """NumPy has other errors than MemoryError for a shape that no machine could hold."""
    sizes = op.shape(name, workload)
    if math.prod(size or 1 for size in sizes) * _WIDEST_ELEMENT > sys.maxsize:
        raise MemoryError(f"{name} would have the shape {list(sizes)}")
    return sizes


def tensor(value: object, name: str, sizes: tuple[int, ...]) -> Array:
    """What reference.py has given for one."""
    array = _numbers(value, name)
    if array.shape != sizes or array.dtype.kind in _NOT_NUMBERS:
        raise PipelineError(f"it gave {name} as {array.dtype} {list(array.shape)}, but its shape is {list(sizes)}")
    return array


def _decides_the_call(op: Op, name: str) -> bool:
    in_sizes = [use.name for of_tensor in op.shapes.values() for use in of_tensor.lists]
    return name in (*op.dimensions, *op.axes, *in_sizes, *op.only_if.values())


def _random(rng: np.random.Generator, sizes: tuple[int, ...], dtype: Dtype) -> Any:
    if numpy_dtypes.is_packed(dtype):
        return rng.integers(0, _BYTE_VALUES, sizes, np.uint8)
    if numpy_dtypes.is_power_of_two(dtype):
        return np.exp2(rng.integers(-_LARGEST_RANDOM_EXPONENT, _LARGEST_RANDOM_EXPONENT, sizes, np.int8, endpoint=True))
    if dtype.kind == "b":
        return rng.integers(0, 2, sizes, np.uint8)
    if is_integral(dtype):
        return rng.integers(0, _RANDOM_INTEGERS_BELOW, sizes, np.uint8)
    if dtype.kind == "c":
        return rng.standard_normal(sizes) + 1j * rng.standard_normal(sizes)
    return rng.standard_normal(sizes, np.float64 if dtype == np.float64 else np.float32)


def _numbers(value: object, name: str) -> Array:
    try:
        return np.asarray(value)
    except MemoryError:
        raise
    except Exception as error:  # converting runs the code of whichever library made the value
        raise PipelineError(f"it gave {name} as a {type(value).__name__} that is not one array: {error}") from None


def _scalars(value: object, argument: Argument) -> object:
    """As the plain Python value that the schema's type stands for."""
    if value is None and argument.optional:
        return None
    items = _items(value, argument) if argument.kind in _NUMBER_TYPES else _words(value, argument)
    if argument.length not in (None, len(items)) and tuple(items) != argument.default:
        raise PipelineError(f"it gave {len(items)} items for {argument.name}, but its type is {argument.type}")
    return items if argument.is_list else items[0]


def _items(value: object, argument: Argument) -> list[Any]:
    array = _numbers(value, argument.name)
    fits = array.ndim == 1 if argument.is_list else array.size == 1
    if not fits or array.dtype.kind in f"c{_NOT_NUMBERS}":
        raise PipelineError(
            f"it gave {argument.name} as {array.dtype} {list(array.shape)}, but its type is {argument.type}"
        )
    items = widened(array).reshape(-1).tolist()
    if argument.kind == Kind.INT:
        for item in items:
            if not (_INT64.min <= item <= _INT64.max and item == int(item)):
                raise PipelineError(f"it gave {argument.name} as {item}, which is not a 64-bit integer")
    return [_NUMBER_TYPES[argument.kind](item) for item in items]


def _words(value: Any, argument: Argument) -> list[Any]:
    is_list = isinstance(value, list | tuple)
    items = list(value) if is_list else [value]
    is_text = all(isinstance(item, str) and "\0" not in item for item in items)
    if is_list != argument.is_list or not (is_text or argument.kind == Kind.DTYPE):
        raise PipelineError(f"it gave {argument.name} as {value!r}, but its type is {argument.type}")
    if argument.kind == Kind.DTYPE:
        return [dtypes.canonical(getattr(item, "__name__", item)) for item in items]
    return items
