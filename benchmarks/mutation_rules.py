"""The bugs that can be planted in a project's kernels, and a seeded order to try them in.

The rules are patterns, and count on clang-format: a binary operator has a space on each side, and a template's angle
brackets have none.
"""

import hashlib
import re
from collections import Counter
from itertools import zip_longest
from typing import NamedTuple

from pipeline.nvcc import lexer

SOURCES = ("*/*.cu", "*/*.cu.j2", "include/*")

NOT_CODE = r"#(?:include|pragma|undef).*|static_assert\([^;]*;|\{%.*?%\}"
JINJA_VALUE = r"\{\{ .*? \}\}"

NAME = r"[A-Za-z_][\w.]*"
INTEGER = r"(?<![\w.])\d+(?![\w.])"
BRACKETED = r"(?:[^()]|\((?:[^()]|\([^()]*\))*\))*?"  # text whose brackets pair up
# In a `for`, the condition and the step.
LOOP_BOUND = r"; \w+ < (?P<old>[^;\n]+); "
LOOP_STEP = r"; \w+ \+= (?P<old>[^;\n]+?)\) "


def call_of(words):
    """A statement that calls something with one of `words` in its name."""
    return rf"(?:^ +|[{{)] )(?P<old>(?:[\w.]|\[[^\]\n]*\])*(?:{words})\w*(?:<[^>\n]*>)?\({BRACKETED}\));"


class Rule(NamedTuple):
    """Replaces the pattern's group `old`."""

    pattern: str
    new: str  # may name the pattern's groups


def operator(old, new):
    return Rule(rf"(?<= )(?P<old>{re.escape(old)})(?=\s)", new)


NOTHING = "(void)0"
RULES = {
    "off by one": [
        operator("<", "<="),
        operator("<=", "<"),
        operator(">", ">="),
        operator(">=", ">"),
        Rule(r"(?P<old> [-+] 1)(?![\w.])", ""),
        Rule(r"for \(\w+ \w+ = (?P<old>[^;]+);", r"(\g<old> + 1)"),
        Rule(r"\b(?P<old>(?:thread|block)Idx\.[xy])", r"(\g<old> + 1)"),
    ],
    "dropped tail": [
        Rule(rf"(?P<old>ceil_div\((?!int)(?P<a>{BRACKETED}), (?P<b>{BRACKETED})\))(?=[;,]| \*)", r"(\g<a> / (\g<b>))"),
        Rule(LOOP_BOUND, r"\g<old> - 1"),
        Rule(r"\bif \((?:[^;\n]*; )?(?P<old>[^;()\n]* < [^;()\n]*)\)", "false"),
        Rule(r"(?:if \(|= |&& )(?P<old>\w+(?: [-+] \w+)? < \w+)(?=\)|;| &&| \?)", "true"),
    ],
    "dropped barrier": [Rule(call_of("__sync|fence|barrier"), NOTHING)],
    "dropped wait": [Rule(call_of("wait|commit|arrive"), NOTHING)],
    "wrong stride": [
        Rule(r"\.(?P<old>stride\(0\))", "size(1)"),
        Rule(r"\.(?P<old>size\(0\))", "size(1)"),
        Rule(r"\.(?P<old>size\(-?1\))", "size(0)"),
        Rule(rf"(?P<old> \* {NAME})(?![\w.(])", ""),
        Rule(rf" \* (?P<old>{NAME})(?![\w.(])", r"(\g<old> + 1)"),
        Rule(LOOP_STEP, r"2 * \g<old>"),
    ],
    "wrong constant": [
        Rule(rf"(?P<old>{INTEGER})", r"(\g<old> + 1)"),
        Rule(rf"(?![01]\b)(?P<old>{INTEGER})", r"(\g<old> * 2)"),
        Rule(r"(?P<old>\b\d+\.\d+f)", r"(\g<old> + 1)"),
        Rule(r"(?P<old>-?\b[A-Z\d]+_MAX\b)", "0"),
        Rule(r"(?P<old>\btrue\b)", "false"),
        Rule(r"(?P<old>\bfalse\b)", "true"),
    ],
    "wrong operator": [
        operator("+", "-"),
        operator("-", "+"),
        operator("*", "+"),
        operator("/", "%"),
        operator("/", "*"),
        operator("%", "/"),
        operator("+=", "="),
        operator("*=", "+="),
        operator("&&", "||"),
        operator("==", "!="),
        operator("<<", ">>"),
        operator("|", "&"),
        Rule(r"(?P<old>fmaxf)", "fminf"),
        Rule(r"[( ](?P<old>-)[A-Za-z]", ""),
    ],
}


class Edit(NamedTuple):
    start: int
    end: int
    new: str

    def applied_to(self, source):
        return source[: self.start] + self.new + source[self.end :]

    def marked_in(self, source):
        """Its line, as `git diff --word-diff` would show it."""
        text = lexer.blank_comments(source)
        before = text[: self.start].rpartition("\n")[2]
        old = text[self.start : self.end]
        after = text[self.end :].partition("\n")[0]
        return " ".join(f"{before}[-{old}-]{{+{self.new}+}}{after}".split())


class Mutant(NamedTuple):
    kind: str
    file: str  # below kernels/
    change: str
    text: str  # of the whole file, with the bug

    @property
    def name(self):
        """Has no line number, so it outlives edits elsewhere in the file."""
        return f"{self.file}: {self.change}"


def blank(text):
    return re.sub(r"[^\n]", " ", text)


def code_of(source):
    """With all that must not be mutated made blank. Every character keeps its place."""
    code = lexer.replace_comments_and_literals(source, blank)
    code = re.sub(NOT_CODE, lambda match: blank(match[0]), code)
    code = re.sub(JINJA_VALUE, lambda match: "_" * len(match[0]), code)
    return name_asm_statements(code, source)


def name_asm_statements(code, source):
    """Makes `asm volatile("fence...")` read as a call of `fence`, for the rules that drop calls."""

    def renamed(match):
        instruction = re.match(r'\("[\w.]*?(fence|wait|commit|arrive)', source[match.end() :])
        return instruction[1].ljust(len(match[0]), "_") if instruction else match[0]

    return re.sub("asm volatile", renamed, code)


def edits_of(source):
    """Each with its kind. If two rules make the same edit, such as to a loop's start, the first has it."""
    code = code_of(source)
    kinds = {}
    for kind, rules in RULES.items():
        for rule in rules:
            for match in re.finditer(rule.pattern, code, re.MULTILINE):
                kinds.setdefault(Edit(*match.span("old"), match.expand(rule.new)), kind)
    return kinds


def mutants_of(file, source):
    seen = Counter()
    for edit, kind in edits_of(source).items():
        change = edit.marked_in(source)
        seen[change] += 1
        if seen[change] > 1:  # the file has this line more than once
            change += f" #{seen[change]}"
        yield Mutant(kind, file, change, edit.applied_to(source))


def every_mutant(kernels):
    paths = sorted(path for pattern in SOURCES for path in kernels.glob(pattern))
    return [mutant for path in paths for mutant in mutants_of(str(path.relative_to(kernels)), path.read_text())]


def drawn(mutants, seed):
    """All of them, shuffled, with the kinds taking turns. So the first few are a sample that has every kind.

    Each is placed by a hash of its name, so an edit to one kernel leaves the rest of a sample as it was.
    """
    shuffled = sorted(mutants, key=lambda mutant: hashlib.sha256(f"{seed} {mutant.name}".encode()).digest())
    by_kind = [[mutant for mutant in shuffled if mutant.kind == kind] for kind in RULES]
    return [mutant for turn in zip_longest(*by_kind) for mutant in turn if mutant]
