"""The integer expressions of op.toml that are worked out at every call, in C++ as well as in Python."""

import ast
import operator
from collections.abc import Callable, Iterator, Mapping
from functools import partial, reduce
from typing import Any

from msgspec import Struct

from pipeline.errors import PipelineError
from pipeline.model import toml

_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "//", ast.Mod: "%", ast.BitAnd: "&"}
CALLED = ("cdiv", "max", "min")
ALLOWED = "names, integers, + - * // % &, cdiv, max, min, and a list's len, sum or [i]"


def cdiv(a: int, b: int) -> int:
    """Division that rounds up."""
    return -(-a // b)


_FUNCTIONS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "&": operator.and_,
    "cdiv": cdiv,
    "max": max,
    "min": min,
    # Only conditions have these.
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


class Operation(Struct, frozen=True):
    operator: str  # a key of _FUNCTIONS, or "and" or "or"
    left: "Size"
    right: "Size"


class OfList(Struct, frozen=True):
    name: str
    what: str | int  # "len", "sum", or an item's index


Size = int | str | Operation | OfList


def parse(word: str) -> Size:
    try:
        return of_node(ast.parse(word, mode="eval").body)
    except (SyntaxError, ValueError):
        raise PipelineError(f"'{word}' is not a size: use {ALLOWED}") from None


def of_node(node: ast.expr) -> Size:
    """Raises SyntaxError for any Python that is not a size."""
    match node:
        case ast.Constant(value=int(value)) if not isinstance(value, bool):
            return toml.require_64_bits(value)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            negated = of_node(operand)
            return -negated if isinstance(negated, int) else Operation("-", 0, negated)
        case ast.Name(id=name):
            return name
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return Operation(_OPERATORS[type(op)], of_node(left), of_node(right))
        case ast.Call(func=ast.Name(id="cdiv"), args=[left, right], keywords=[]):
            return Operation("cdiv", of_node(left), of_node(right))
        case ast.Call(func=ast.Name(id="max" | "min" as function), args=[_, _, *_] as args, keywords=[]):
            return joined(function, [of_node(arg) for arg in args])
        case ast.Call(func=ast.Name(id="len" | "sum" as function), args=[ast.Name(id=name)], keywords=[]):
            return OfList(name, function)
        case ast.Subscript(value=ast.Name(id=name), slice=item) if isinstance(index := of_node(item), int):
            return OfList(name, index)
    raise SyntaxError


def joined(by: str, operands: list[Size]) -> Size:
    return reduce(partial(Operation, by), operands)


def names(size: Size) -> list[str]:
    """Those that stand for one number, as often as they appear."""
    return [leaf for leaf in _leaves(size) if isinstance(leaf, str)]


def lists(size: Size) -> list[OfList]:
    return [leaf for leaf in _leaves(size) if isinstance(leaf, OfList)]


def all_names(size: Size) -> list[str]:
    return [*names(size), *(use.name for use in lists(size))]


def _leaves(size: Size) -> Iterator[Size]:
    if isinstance(size, Operation):
        yield from _leaves(size.left)
        yield from _leaves(size.right)
    else:
        yield size


def text(size: Size, spell_name: Callable[[str], str] = str, module: str = "") -> str:
    """The size as a Python expression. `module` goes before each function's name."""

    def operand(inner: Size) -> str:
        spelled = text(inner, spell_name, module)
        return f"({spelled})" if isinstance(inner, Operation) else spelled

    match size:
        case str(name):
            return spell_name(name)
        case OfList(name, int(index)):
            return f"{name}[{index}]"
        case OfList(name, function):
            return f"{module}{function}({name})"
        case Operation(function, left, right) if function in CALLED:
            return f"{module}{function}({text(left, spell_name, module)}, {text(right, spell_name, module)})"
        case Operation(sign, left, right):
            return f"{operand(left)} {sign} {operand(right)}"
    return str(size)


def evaluate(size: Size, values: Mapping[str, Any], element: int = 0) -> int:
    """A tensor's size, which can't be negative."""
    result = value_of(size, values, element)
    if result < 0:
        raise PipelineError(f"the size {text(size)} is {result}")
    return result


def value_of(size: Size, values: Mapping[str, Any], element: int = 0) -> int:
    """A dimension of a list of tensors has a tuple in `values`, of which `element` picks one."""
    try:
        return _value(size, values, element)
    except ZeroDivisionError:
        raise PipelineError(f"the size {text(size)} divides by zero") from None
    except IndexError:
        raise PipelineError(f"the size {text(size)} reads past the end of a list") from None


def _value(size: Size, values: Mapping[str, Any], element: int) -> int:
    if isinstance(size, int):
        return size
    if isinstance(size, str):
        given = values[size]
        return int(given[element] if isinstance(given, tuple) else given)
    if isinstance(size, OfList):
        result = _of_list(size.what, values[size.name])
    else:
        left = _value(size.left, values, element)
        if size.operator == "and":
            return left and _value(size.right, values, element)
        if size.operator == "or":
            return left or _value(size.right, values, element)
        result = _FUNCTIONS[size.operator](left, _value(size.right, values, element))
    # Generated code takes the same steps in an int64_t.
    return toml.require_64_bits(result, f"the size {text(size)}")


def _of_list(what: str | int, items: tuple[int, ...]) -> int:
    if isinstance(what, int):
        return items[what]
    return len(items) if what == "len" else sum(items)
