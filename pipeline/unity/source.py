"""Cutting a kernel file at its `#include "op.h"`, and joining several candidates' bodies into one file."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from pipeline.codegen import cpp, kernel
from pipeline.codegen.renderer import render
from pipeline.model.op import ID_LENGTH, Candidate, Op
from pipeline.nvcc import lexer
from pipeline.nvcc.lexer import Directive

NAMESPACE = "kp_candidate_"
HARMLESS_PRAGMAS = ("unroll", "nv_exec_check_disable", "hd_warning_disable")

_OP_H = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]op\.h[">].*\n?', re.M)
# A directive, with at most a comment that starts and ends on its line.
_SELF_CONTAINED_LINE = re.compile(r"\s*#[^/]*(/\*.*\*/\s*|//.*[^\\\n]\s*)?")
_LINE_DIRECTIVE = re.compile(r"^#line .*$", re.M)
_CANDIDATE_ID = re.compile(rf"{NAMESPACE}([0-9a-f]{{{ID_LENGTH}}})")
_STATEFUL = re.compile(r"\b(__BASE_FILE__|__INCLUDE_LEVEL__|__TIMESTAMP__|__has_include\w*)\b")
_MACRO_STACK = re.compile(r"\b(?:push|pop)_macro\b")
# Whether these end a line, continue one or start a directive depends on the compiler and its flags.
_DOUBTFUL_SPELLING = re.compile(r"\?\?[=/']|\r(?!\n)")

# What a body may have: each of these ends with the body, or is undone after it.
_MACRO_DIRECTIVES = ("define", "undef")
_CONDITIONALS = ("if", "ifdef", "ifndef", "elif", "elifdef", "elifndef", "else", "endif")
_HARMLESS_DIRECTIVES = (*_MACRO_DIRECTIVES, *_CONDITIONALS, "line", "error", "warning")
_PLAIN_MACRO = re.compile(r"\s*[A-Za-z_]\w*(?![\w$\\]|[^\0-\x7f])", re.ASCII)


class Inseparable(Exception):
    """`culprits` can't share a unity build, for `reason`. None stands for every member."""

    def __init__(self, reason: str, culprits: Sequence[str] | None = None) -> None:
        super().__init__(reason, culprits)
        self.reason = reason
        self.culprits = culprits


class Parts(Struct, frozen=True):
    """A kernel file above and below the line that includes "op.h"."""

    preamble: str
    body: str
    body_line: int
    macros: tuple[str, ...]  # that the body defines or undefines


def split(source: str, path: Path) -> Parts:
    """Looks only at the file as written. What its macros and headers add is for `safety` to find."""
    if _DOUBTFUL_SPELLING.search(source):
        raise Inseparable("it has a trigraph, or a line that ends in a carriage return alone")
    code = lexer.blank_comments(source)
    includes = list(_OP_H.finditer(code))
    if len(includes) != 1:
        raise Inseparable('it does not include "op.h" exactly once')
    start, end = includes[0].span()
    if not _SELF_CONTAINED_LINE.fullmatch(source[start:end]):
        raise Inseparable('a comment runs into or out of the line that includes "op.h"')
    preamble = source[:start]
    body = source[end:]
    if stateful := _STATEFUL.search(lexer.plainly_spelled(source)):
        raise Inseparable(f"it uses {stateful[0]}")
    _check_above(preamble, path)
    _check_below(body)
    return Parts(preamble=preamble, body=body, body_line=lexer.line_at(code, end), macros=_macros(body))


def join(op: Op, members: Mapping[Candidate, Parts], tagged: bool = False) -> str:
    """The members share one preamble. With `tagged`, diagnostics name the candidate instead of the user's file."""
    first = next(iter(members.values()))
    return render(
        "unity.cu",
        headers=kernel.headers(op),
        own_header=kernel.own_header(op),
        source=cpp.literal(str(op.source)),
        preamble=first.preamble,
        members=[_member_variables(op, candidate, parts, tagged) for candidate, parts in members.items()],
    )


def named_in(text: str) -> list[str]:
    """The ids of the candidates whose namespaces a message or a symbol mentions."""
    return sorted(set(_CANDIDATE_ID.findall(text)))


def _check_above(preamble: str, path: Path) -> None:
    found = lexer.find_directives(lexer.plainly_spelled(preamble))
    depth = 0
    is_line_known = True
    for directive in found:
        if directive.name.startswith("if"):
            depth += 1
        elif directive.name == "endif":
            depth -= 1
        elif _sets_the_line(directive):
            is_line_known = depth == 0
    if depth:
        raise Inseparable('it includes "op.h" under an #if')
    # A unity build restates the body's file and line, so `line_at` must have read each #line as the compiler does.
    meant = [directive.rest for directive in found if _sets_the_line(directive)]
    as_written = lexer.find_directives(lexer.blank_comments(preamble))
    read = [directive.rest for directive in as_written if directive.name == "line"]
    plain = re.compile(rf"\s+\d+\s*(?:{re.escape(cpp.literal(str(path)))}\s*)?")
    if not is_line_known or len(meant) != len(read) or not all(map(plain.fullmatch, meant + read)):
        raise Inseparable('a #line above "op.h" leaves its file or its line in doubt')


def _sets_the_line(directive: Directive) -> bool:
    return directive.name == "line" or directive.name.isdigit()


def _check_below(body: str) -> None:
    code = lexer.plainly_spelled(body)
    for directive in lexer.find_directives(code):
        is_harmless_pragma = directive.name == "pragma" and directive.first_word in HARMLESS_PRAGMAS
        if directive.name not in _HARMLESS_DIRECTIVES and not is_harmless_pragma:
            raise Inseparable(f'it has a #{directive.name} below "op.h"')
        if directive.name in _MACRO_DIRECTIVES and not _PLAIN_MACRO.match(directive.rest):
            raise Inseparable('it has a macro with an unusual name below "op.h"')
    if stack := _MACRO_STACK.search(code):
        raise Inseparable(f'it has a {stack[0]} below "op.h"')


def _macros(body: str) -> tuple[str, ...]:
    """Restoring one too many does no harm, so even what we take for a comment is searched."""
    found = lexer.find_directives(lexer.plainly_spelled(body)) + lexer.find_directives(lexer.spliced(body))
    names = [directive.first_word for directive in found if directive.name in _MACRO_DIRECTIVES]
    return tuple(dict.fromkeys(filter(None, names)))


def _member_variables(op: Op, candidate: Candidate, parts: Parts, tagged: bool) -> dict[str, object]:
    namespace = NAMESPACE + candidate.id
    source = str(op.source)
    body = parts.body
    if tagged:
        source = namespace
        # A template's own #line directives would name the user's file again.
        body = _LINE_DIRECTIVE.sub("", body)
    return {
        **kernel.variables(op, candidate),
        "namespace": namespace,
        "parts": parts,
        "source": cpp.literal(source),
        "body": body,
    }
