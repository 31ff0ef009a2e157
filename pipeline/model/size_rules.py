"""Conditions on a call's sizes: `requires`, and the restrictions and `when`s that name sizes.

They are Python, but the library has to test them. So for each candidate, all that names no size is worked out here,
and what is left must be a condition like those of `requires`.
"""

import ast
from collections.abc import Callable, Collection, Mapping
from typing import Any

from msgspec import Struct

from pipeline.errors import PipelineError
from pipeline.model import sizes
from pipeline.model.sizes import Operation, Size

_COMPARISONS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}


class Requirement(Struct, frozen=True):
    text: str
    test: Size  # 0 for a call that breaks it

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(sizes.all_names(self.test)))

    def is_broken(self, values: Mapping[str, Any]) -> bool:
        """It says nothing of a call that lacks one of its names, and holds for each element of a list."""
        if any(name not in values for name in self.names):
            return False
        lengths = [len(values[name]) for name in sizes.names(self.test) if isinstance(values[name], tuple)]
        elements = range(min(lengths, default=1))
        return not all(sizes.value_of(self.test, values, element) for element in elements)


def parse_requirement(text: str) -> Requirement:
    on_one_line = " ".join(text.split())
    try:
        return Requirement(on_one_line, _test(ast.parse(on_one_line, mode="eval").body))
    except (SyntaxError, ValueError):
        raise PipelineError(
            f"'{text}' is not a condition: join comparisons of sizes by and, or and not. A size has {sizes.ALLOWED}"
        ) from None


def _test(node: ast.expr) -> Size:
    """Raises SyntaxError for any Python that is not a condition."""
    match node:
        case ast.Name(id=name):
            return Operation("!=", name, 0)
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return Operation("==", _test(operand), 0)
        case ast.BoolOp(op=op, values=values):
            return sizes.joined("and" if isinstance(op, ast.And) else "or", [_test(value) for value in values])
        case ast.Compare(left=first, ops=ops, comparators=others):
            links = zip([first, *others], ops, others, strict=False)
            return sizes.joined("and", [_comparison(left, op, right) for left, op, right in links])
    raise SyntaxError


def _comparison(left: ast.expr, op: ast.cmpop, right: ast.expr) -> Size:
    size = sizes.of_node(left)
    if type(op) in _COMPARISONS:
        return Operation(_COMPARISONS[type(op)], size, sizes.of_node(right))
    is_listed = isinstance(op, ast.In | ast.NotIn)
    if not (is_listed and isinstance(right, ast.Tuple | ast.List | ast.Set) and right.elts):
        raise SyntaxError
    is_among = sizes.joined("or", [Operation("==", size, sizes.of_node(item)) for item in right.elts])
    return is_among if isinstance(op, ast.In) else Operation("==", is_among, 0)


class SizeRule(Struct, frozen=True):
    """The sizes at which one candidate may be called."""

    parts: tuple[Requirement, ...] = ()

    def __str__(self) -> str:
        if len(self.parts) == 1:
            return self.parts[0].text
        return " and ".join(f"({part.text})" for part in self.parts)

    def __and__(self, other: "SizeRule") -> "SizeRule":
        return SizeRule((*self.parts, *other.parts))

    def allows(self, values: Mapping[str, Any]) -> bool:
        return not any(part.is_broken(values) for part in self.parts)


ANY_SIZE = SizeRule()


def _settled(text: str, size_names: Collection[str], scope: dict[str, object]) -> SizeRule | None:
    """What `text` asks of the sizes, given the values in `scope`. None if no size would do."""

    def value_of(node: ast.expr) -> object:
        return eval(ast.unparse(node), scope)

    left = _Folder(size_names, value_of).visit(ast.parse(text, mode="eval").body)
    if isinstance(left, ast.Constant):
        return ANY_SIZE if left.value else None
    return SizeRule((parse_requirement(ast.unparse(left)),))


def outlines(text: str, size_names: Collection[str]) -> list[str]:
    """The comparisons of sizes in `text`, with 1 for whatever else they name. These can be validated at once."""

    def split(node: ast.expr) -> list[ast.expr]:
        if isinstance(node, ast.BoolOp):
            return [part for value in node.values for part in split(value)]
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return split(node.operand)
        return [node]

    def any_value(node: ast.expr) -> object:
        return (1,) if isinstance(node, ast.Tuple | ast.List | ast.Set) else 1

    folder = _Folder(size_names, any_value)
    parts = [folder.visit(part) for part in split(ast.parse(text, mode="eval").body)]
    found = [ast.unparse(part) for part in parts if not isinstance(part, ast.Constant)]
    try:
        for outline in found:
            parse_requirement(outline)
    except PipelineError:
        raise PipelineError(
            f"'{text}' names a size, so the library has to test it at each call. "
            f"Join comparisons by and, or and not. A size has {sizes.ALLOWED}"
        ) from None
    return found


class _Folder(ast.NodeTransformer):
    """Replaces each part of an expression that names no size with its value."""

    def __init__(self, size_names: Collection[str], value_of: Callable[[ast.expr], object]) -> None:
        self._size_names = size_names
        self._value_of = value_of

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.expr) and not self._names_a_size(node):
            return _literal(self._value_of(node))
        return super().visit(node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        return ast.Call(node.func, [self.visit(argument) for argument in node.args], node.keywords)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        """From left to right, as Python goes, since one operand may guard the next."""
        deciding = isinstance(node.op, ast.Or)
        undecided = []
        for value in node.values:
            folded = self.visit(value)
            if not isinstance(folded, ast.Constant):
                undecided.append(folded)
            elif bool(folded.value) == deciding:
                return ast.Constant(int(deciding))
        if not undecided:
            return ast.Constant(int(not deciding))
        return ast.BoolOp(node.op, undecided) if len(undecided) > 1 else undecided[0]

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        operand = self.visit(node.operand)
        if isinstance(node.op, ast.Not) and isinstance(operand, ast.Constant):
            return ast.Constant(int(not operand.value))
        return ast.UnaryOp(node.op, operand)

    def _names_a_size(self, node: ast.expr) -> bool:
        return any(isinstance(inner, ast.Name) and inner.id in self._size_names for inner in ast.walk(node))


def _literal(value: Any) -> ast.expr:
    if isinstance(value, tuple | list | set):
        return ast.Tuple([_literal(item) for item in value])
    return ast.Constant(int(value) if isinstance(value, bool) else value)
