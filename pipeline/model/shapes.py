"""Tensor shapes, and the integer expressions in them."""

import ast
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from pipeline.errors import PipelineError

MAX_RANK = 8

_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "//", ast.Mod: "%"}


class Operation(Struct, frozen=True):
    operator: str  # one of _OPERATORS, or cdiv
    left: "Size"
    right: "Size"


Size = int | str | Operation


class Shape(Struct, frozen=True):
    sizes: tuple[Size, ...]
    flattened: bool = False  # the first size is `...name`: the product of any number of dimensions

    def __str__(self) -> str:
        return f"[{'...' * self.flattened}{', '.join(map(text, self.sizes))}]"

    @property
    def bare(self) -> list[str]:
        return [size for size in self.sizes if isinstance(size, str)]


def parse(entries: Sequence[str | int]) -> Shape:
    words = [str(entry).strip() for entry in entries]
    if len(words) > MAX_RANK:
        raise PipelineError(f"a tensor has at most {MAX_RANK} dimensions")
    flattened = bool(words) and words[0].startswith("...")
    if flattened:
        words[0] = words[0][3:].strip()
    if any("..." in word for word in words) or (flattened and not words[0].isidentifier()):
        raise PipelineError("'...' comes first, followed by a name, as in \"...rows\"")
    return Shape(tuple(map(_parse_size, words)), flattened)


def names(size: Size) -> list[str]:
    if isinstance(size, Operation):
        return names(size.left) + names(size.right)
    return [size] if isinstance(size, str) else []


def text(size: Size) -> str:
    """The size as a Python expression."""
    if not isinstance(size, Operation):
        return str(size)
    if size.operator == "cdiv":
        return f"cdiv({text(size.left)}, {text(size.right)})"
    sides = [f"({text(s)})" if isinstance(s, Operation) else text(s) for s in (size.left, size.right)]
    return f" {size.operator} ".join(sides)


def evaluate(size: Size, values: Mapping[str, Any]) -> int:
    try:
        result: int = values[size] if isinstance(size, str) else eval(text(size), {"cdiv": cdiv}, values)
    except ZeroDivisionError:
        raise PipelineError(f"the size {text(size)} divides by zero") from None
    if result < 0:
        raise PipelineError(f"the size {text(size)} is {result}")
    return result


def cdiv(a: int, b: int) -> int:
    return -(-a // b)


def _parse_size(word: str) -> Size:
    def convert(node: ast.expr) -> Size:
        match node:
            case ast.Constant(value=int(value)) if not isinstance(value, bool):
                return value
            case ast.Name(id=name):
                return name
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return Operation(_OPERATORS[type(op)], convert(left), convert(right))
            case ast.Call(ast.Name(id="cdiv"), [left, right], []):
                return Operation("cdiv", convert(left), convert(right))
        raise SyntaxError

    try:
        return convert(ast.parse(word, mode="eval").body)
    except SyntaxError:
        raise PipelineError(f"'{word}' is not a size: use names, integers, + - * // % and cdiv(a, b)") from None
