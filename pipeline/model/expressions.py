"""The Python expressions of op.toml: restrictions, and the `when` of defaults and exclusions."""

import ast
from collections import defaultdict
from collections.abc import Collection, Mapping
from itertools import product

from pipeline.errors import PipelineError, located, require_known
from pipeline.model import dtypes
from pipeline.model.op import Axes
from pipeline.model.sizes import cdiv

FUNCTIONS = {function.__name__: function for function in (cdiv, abs, all, any, bool, int, len, max, min, pow, sum)}


def _respell_dtypes(tree: ast.AST, dtype_axes: Collection[str], values: Mapping[str, Collection[object]]) -> None:
    """An axis holds a dtype's usual name, so `dtype == "fp16"`, or a misspelling, would otherwise be silently false.

    Where an expression names such an axis, each string is a dtype unless something else has it. `values` are those of
    the axes and params.
    """
    names = {name.id for name in _name_nodes(tree)}
    if names.isdisjoint(dtype_axes):
        return
    taken = {value for name in names.difference(dtype_axes) for value in values.get(name, ())}
    beside: defaultdict[ast.AST, set[str]] = defaultdict(set)  # the names that a constant is plainly compared with
    fragments: set[ast.AST] = set()  # constants that are only part of a name
    for node in ast.walk(tree):
        match node:
            case ast.Compare(left=left, ops=operators, comparators=others):
                for one, operator, other in zip([left, *others], operators, others, strict=False):
                    if isinstance(operator, ast.In | ast.NotIn) and getattr(other, "id", None) in dtype_axes:
                        _require_part_of_a_name(one)
                        fragments.add(one)
                    elif not (hasattr(one, "elts") and hasattr(other, "elts")):
                        for first, second in product(getattr(one, "elts", [one]), getattr(other, "elts", [other])):
                            beside[first].add(getattr(second, "id", ""))
                            beside[second].add(getattr(first, "id", ""))
            case ast.JoinedStr(values=parts) | ast.Call(func=ast.Attribute(value=ast.Name()), args=parts):
                fragments.update(inner for part in parts for inner in ast.walk(part))

    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in fragments:
            with_dtype = beside[node].intersection(dtype_axes)
            with_other = beside[node].intersection(values) - with_dtype
            if with_dtype and with_other and dtypes.is_other_spelling(node.value):
                # Either spelling would make one of its two comparisons false.
                raise PipelineError(
                    f"{node.value!r} is compared with a dtype and with something else; "
                    f"write '{dtypes.canonical(node.value)}', or compare them one at a time"
                )
            if not with_other and (with_dtype or node.value not in taken):
                node.value = dtypes.canonical(node.value)


def _require_part_of_a_name(item: ast.expr) -> None:
    """`"float" in dtype` looks for a substring, where respelling "fp16" would match bfloat16 too."""
    if isinstance(item, ast.Constant) and not any(str(item.value) in name for name in dtypes.DTYPES):
        raise PipelineError(f"{item.value!r} is not part of any dtype's usual name; compare with ==")


def expression(
    text: str, axes: Axes, dtype_axes: Collection[str], others: Mapping[str, Collection[object]] = {}
) -> str:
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
        _respell_dtypes(tree, dtype_axes, {**axes, **others})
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
