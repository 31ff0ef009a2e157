"""The Python expressions of op.toml: restrictions, and the `when` of defaults and exclusions."""

import ast
from collections.abc import Collection

from pipeline.errors import PipelineError, located, require_known
from pipeline.model import dtypes
from pipeline.model.op import Axes
from pipeline.model.sizes import cdiv

FUNCTIONS = {function.__name__: function for function in (cdiv, abs, all, any, bool, int, len, max, min, pow, sum)}


# An axis holds a dtype's usual name, so `dtype == "fp16"`, or a misspelling, would otherwise be silently false.


def respell_dtypes(tree: ast.AST, dtype_axes: Collection[str]) -> None:
    """Gives those constants their usual names, in place, and refuses any that is not a dtype."""
    if not dtype_axes:
        return
    found = _Comparisons(dtype_axes)
    found.visit(tree)
    for constant in found.with_dtype:
        if constant not in found.with_other:
            constant.value = dtypes.canonical(constant.value)
        elif dtypes.is_other_spelling(constant.value):
            # Either spelling would make one of its two comparisons false.
            raise PipelineError(
                f"{constant.value!r} is compared with a dtype and with something else; "
                f"write '{dtypes.canonical(constant.value)}', or compare them one at a time"
            )


class _Comparisons(ast.NodeVisitor):
    """Sorts constants by what they are compared with. One constant can be in both lists."""

    def __init__(self, dtype_axes: Collection[str]) -> None:
        self.with_dtype: list[ast.Constant] = []
        self.with_other: list[ast.Constant] = []
        self._dtype_axes = dtype_axes
        # What each variable of the enclosing comprehensions runs through.
        self._loop_values: dict[str, list[ast.expr]] = {}

    def visit_Compare(self, node: ast.Compare) -> None:
        left = node.left
        for operator, right in zip(node.ops, node.comparators, strict=True):
            if isinstance(operator, ast.In | ast.NotIn):
                self._look_up(left, right)
            else:
                self._compare(left, right)
            left = right
        self.generic_visit(node)

    def visit_Subscript(self, node: ast.Subscript) -> None:
        if isinstance(node.value, ast.Dict):
            self._look_up(node.slice, node.value)
        self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> None:
        match node:
            case ast.Call(func=ast.Attribute(value=ast.Dict() as table, attr="get"), args=[key, *_]):
                self._look_up(key, table)
        self.generic_visit(node)

    def _visit_comprehension(self, node: ast.GeneratorExp | ast.ListComp | ast.SetComp | ast.DictComp) -> None:
        outer = self._loop_values
        self._loop_values = dict(outer)
        for loop in node.generators:
            if isinstance(loop.target, ast.Name):
                self._loop_values[loop.target.id] = self._members(loop.iter)
        self.generic_visit(node)
        self._loop_values = outer

    visit_GeneratorExp = visit_ListComp = visit_SetComp = visit_DictComp = _visit_comprehension

    def _look_up(self, item: ast.expr, container: ast.expr) -> None:
        """Notes what `item in container` compares."""
        for outcome in self._outcomes(container):
            if self._is_dtype(outcome):
                self._require_part_of_a_name(item)
            elif isinstance(outcome, ast.Tuple | ast.List | ast.Set | ast.Dict):
                for member in self._members(outcome):
                    self._compare(item, member)
            else:
                self._compare(item, outcome)

    def _require_part_of_a_name(self, item: ast.expr) -> None:
        """`"float" in dtype` looks for a substring, where respelling "fp16" would match bfloat16 too."""
        for outcome in self._outcomes(item):
            if isinstance(outcome, ast.Constant) and not any(str(outcome.value) in name for name in dtypes.DTYPES):
                raise PipelineError(f"{outcome.value!r} is not part of any dtype's usual name; compare with ==")

    def _compare(self, left: ast.expr, right: ast.expr) -> None:
        for left_outcome in self._outcomes(left):
            for right_outcome in self._outcomes(right):
                self._compare_outcomes(left_outcome, right_outcome)

    def _compare_outcomes(self, left: ast.expr, right: ast.expr) -> None:
        if self._is_dtype(left):
            # The right side may be computed, as in `dtype in ("fp16",) + ("bf16",)`.
            self.with_dtype += [node for node in ast.walk(right) if isinstance(node, ast.Constant)]
        elif self._is_dtype(right):
            if isinstance(left, ast.Constant):
                self.with_dtype.append(left)
        elif isinstance(left, ast.Tuple | ast.List) and isinstance(right, ast.Tuple | ast.List):
            for left_item, right_item in zip(left.elts, right.elts, strict=False):
                self._compare(left_item, right_item)
        elif isinstance(left, ast.Set) and isinstance(right, ast.Set):
            for item in left.elts:
                self._look_up(item, right)
        else:
            self.with_other += [side for side in (left, right) if isinstance(side, ast.Constant)]

    def _is_dtype(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Name) and node.id in self._dtype_axes

    def _outcomes(self, node: ast.expr) -> list[ast.expr]:
        """The expressions whose value `node` may take: both branches of `a if c else b`, but not `c`."""
        match node:
            case ast.Name(id=name) if name in self._loop_values:
                return self._loop_values[name]
            case ast.IfExp():
                return self._all_outcomes([node.body, node.orelse])
            case ast.BoolOp():
                return self._all_outcomes(node.values)
            case ast.NamedExpr():
                return self._outcomes(node.value)
            case ast.Subscript(value=ast.Tuple(elts=items) | ast.List(elts=items) | ast.Dict(values=items)):
                return self._all_outcomes(items)
        return [node]

    def _all_outcomes(self, nodes: list[ast.expr]) -> list[ast.expr]:
        return [outcome for node in nodes for outcome in self._outcomes(node)]

    def _members(self, container: ast.expr) -> list[ast.expr]:
        """What iterating over a container gives, as far as it is written out."""
        members: list[ast.expr] = []
        for outcome in self._outcomes(container):
            if isinstance(outcome, ast.Tuple | ast.List | ast.Set):
                members += outcome.elts
            elif isinstance(outcome, ast.Dict):
                members += [key for key in outcome.keys if key is not None]
        return self._all_outcomes(members)


def expression(text: str, axes: Axes, dtype_axes: Collection[str], others: Collection[str] = ()) -> str:
    """Checks a Python expression over the axes and `others`, and gives dtypes in it their usual names."""
    try:
        # The parentheses let it span lines, and the line break ends any comment.
        tree = ast.parse(f"({text}\n)", mode="eval")
    except (SyntaxError, ValueError):
        raise PipelineError(f"'{text}' is not a Python expression") from None
    names = _name_nodes(tree)
    assigned = [name.id for name in names if isinstance(name.ctx, ast.Store)]
    with located(f"'{text}'"):
        require_known("name", [name.id for name in names], [*axes, *others, *assigned, *FUNCTIONS])
        respell_dtypes(tree, dtype_axes)
    return ast.unparse(tree)


def names_in(text: str) -> frozenset[str]:
    """Every name in a text that `expression` gave."""
    return frozenset(name.id for name in _name_nodes(ast.parse(text, mode="eval")))


def free_names_in(text: str) -> frozenset[str]:
    """Less those that it assigns, as a comprehension does."""
    names = _name_nodes(ast.parse(text, mode="eval"))
    return names_in(text) - {name.id for name in names if isinstance(name.ctx, ast.Store)}


def _name_nodes(tree: ast.AST) -> list[ast.Name]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
