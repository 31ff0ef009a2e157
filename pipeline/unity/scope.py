"""Which names preprocessed C++ declares in the global scope. It errs towards finding too many.

A preamble runs to megabytes, too much to parse. So it is cut down to an outline, with nothing inside the braces that
hide their names, and only the statements that mention a name are parsed. Each pattern that scans all of it starts
with a literal, which `re` finds quickly.
"""

import re
from collections.abc import Collection, Iterator

from pipeline.nvcc import lexer
from pipeline.nvcc.lexer import NAME, NAME_CHARACTER
from pipeline.unity.declarations import Kind, declared
from pipeline.unity.tokens import NotUnderstood

_BRACE_OR_LITERAL = re.compile("|".join([r"\{", r"\}", lexer.STRING, lexer.CHARACTER]))
_END_OF_STATEMENT = re.compile(r"[;}]|\Z")

_USING = re.compile(r"using\s+namespace\b(?P<path>[^;]*);")
_ALIAS = re.compile(rf"namespace\s+(?P<alias>{NAME})\s*=(?P<path>[^;]*);")
_INLINE_NAMESPACE = re.compile(r"inline\s+namespace\b(?P<path>[^;{]*)")

# What may stand before a brace whose names are visible outside it.
_LINKAGE = r'\bextern\s*""\s*$'
_UNSCOPED_ENUM = r"\benum\b(?!\s+(?:class|struct)\b)"
_UNNAMED_UNION = r"(?<!typedef )\bunion\s*$"
_OPEN_HEAD = re.compile("|".join([_LINKAGE, _UNSCOPED_ENUM, _UNNAMED_UNION, r"\bnamespace\b"]))
_INNERMOST_PARENTHESES = re.compile(r"\([^()]*\)")
_NAMED_NAMESPACE = re.compile(
    rf"\s*namespace\s+(?P<outermost>(?!__attribute){NAME})(?:\s*::\s*{NAME})*\s*(?:__attribute__\s*\(\(.*\)\)\s*)?"
)


class Scope:
    """The part of a text whose names are visible globally: all but what is inside other braces."""

    def __init__(self, code: str, used: frozenset[str] = frozenset()) -> None:
        """`code` has no directives and no raw strings. `used` are namespaces that a using-directive elsewhere opens."""
        code = code.replace("<%", "{").replace("%>", "}")
        self._has: dict[str, bool] = {}
        # Opening one namespace can uncover a using-directive that opens another.
        while True:
            self._outline = _outline(code, used)
            now_used = used_namespaces(self._outline, used)
            if now_used == used:
                break
            used = now_used
        self._used = used

    def has(self, name: str) -> bool:
        """Whether the name may be declared in this scope."""
        if name not in self._has:
            self._has[name] = any(_may_declare(statement, name) for statement in self._statements_with(name))
        return self._has[name]

    def may_have_function(self, name: str) -> bool:
        """Of this name, declared here or brought in by a using-declaration."""
        declarator = re.compile(rf"{re.escape(name)}(?:\s*\)?\s*\(|\s*;)")
        # What comes from a namespace that is open is found there.
        is_open = re.compile(
            rf"\s*using\s+(?:::)?(?:(?:{'|'.join(self._used)})\s*::\s*)+{re.escape(name)}\s*;+"
        ).fullmatch
        statements = [one for one in self._statements_with(name) if declarator.search(one) and not is_open(one)]
        return any(_may_declare(statement, name, (Kind.FUNCTION, Kind.IMPORTED)) for statement in statements)

    def _statements_with(self, name: str) -> Iterator[str]:
        outline = self._outline
        escaped = re.escape(name)
        for match in re.finditer(rf"{escaped}(?<!{NAME_CHARACTER}{escaped})(?!{NAME_CHARACTER})", outline):
            previous_end = max(outline.rfind(end, 0, match.start()) for end in ";}")
            end = _END_OF_STATEMENT.search(outline, match.end())
            assert end
            yield outline[previous_end + 1 : end.end()] + ";"


def used_namespaces(code: str, already_used: frozenset[str] = frozenset()) -> frozenset[str]:
    """Every name on the path of a namespace that `code` opens, directly or through aliases."""
    used = set(already_used)
    for opening in [*_USING.finditer(code), *_INLINE_NAMESPACE.finditer(code)]:
        used.update(re.findall(NAME, opening["path"]))
    # Backwards, because an alias may stand for an earlier one.
    for alias in reversed(list(_ALIAS.finditer(code))):
        if alias["alias"] in used:
            used.update(re.findall(NAME, alias["path"]))
    return frozenset(used)


def _may_declare(statement: str, name: str, kinds: Collection[Kind] = tuple(Kind)) -> bool:
    try:
        return any(one.name == name and one.kind in kinds for one in declared(statement))
    except NotUnderstood:
        return True


def _outline(code: str, used: Collection[str]) -> str:
    """The code with {} for each block that hides its names, ; for every other brace, and "" for each literal."""
    pieces: list[str] = []
    head_start = 0  # the first piece after the last brace
    position = 0
    hidden_depth = 0
    for match in _BRACE_OR_LITERAL.finditer(code):
        token = match[0]
        if hidden_depth == 0:
            pieces.append(code[position : match.start()])
            if token not in ("{", "}"):
                pieces.append('""')
            elif token == "{" and _hides_names("".join(pieces[head_start:]), used):
                pieces.append("{}")
                hidden_depth = 1
                head_start = len(pieces)
            else:
                pieces.append(";")
                head_start = len(pieces)
        elif token == "{":
            hidden_depth += 1
        elif token == "}":
            hidden_depth -= 1
        position = match.end()
    if hidden_depth:
        raise NotUnderstood("a brace that is never closed")
    pieces.append(code[position:])
    return "".join(pieces)


def _hides_names(before: str, used: Collection[str]) -> bool:
    """Whether the brace that follows `before` opens a block whose names are not visible outside it."""
    _, _, head = before.rpartition(";")
    # Nearly every brace opens a function or a class, and this is much quicker than the patterns.
    if "namespace" not in head and "extern" not in head and "enum" not in head and "union" not in head:
        return True
    if namespace := _NAMED_NAMESPACE.fullmatch(head):
        return namespace["outermost"] not in used
    # A function may have `enum` among its parameters.
    while _INNERMOST_PARENTHESES.search(head):
        head = _INNERMOST_PARENTHESES.sub(" ", head)
    return not _OPEN_HEAD.search(head)
