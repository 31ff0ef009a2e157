"""Whether preprocessed C++ may use a feature, at any depth. Each function errs towards saying that it does."""

import re

from pipeline.nvcc import lexer
from pipeline.nvcc.lexer import NAME, NAME_CHARACTER
from pipeline.unity import tokens
from pipeline.unity.tokens import BUILT_IN_TYPES, CLASS_KEYS, END, Cursor, is_name

_LITERAL = re.compile(f"{lexer.STRING}|{lexer.CHARACTER}")
_USING_DIRECTIVE = re.compile(r"\busing\s+namespace\b")
_ENDS_AN_OPERAND = (")", "]")

_FRIEND = re.compile(r"friend\b[^;{]*")
_EXTERN = re.compile(r"extern\b[^;{\"]*;")
_ATTRIBUTE_OR_PARAMETERS = re.compile(r"\([^()]*\)")
_NAME_BEFORE_PARAMETERS = re.compile(rf"(?<!{NAME_CHARACTER})({NAME})\s*\(")
_NAME_OF_A_VARIABLE = re.compile(rf"(?<!{NAME_CHARACTER})({NAME})\s*[\[,;]")
_ASSEMBLY = re.compile(rf"asm(?:__)?\b[\w\s]*\((?P<strings>(?:\s*(?:{lexer.RAW_STRING}|{lexer.STRING}))+)")

SHARED = "__attribute__((shared))"  # what the preprocessor makes of __shared__

_LOOK_BACK = 200  # characters, which is enough for the token before a name
_LAST_TOKEN = re.compile(rf"(?:(?<!{NAME_CHARACTER}){NAME_CHARACTER}+|::|--?>|\S)\Z")
_AFTER_AN_OWNER = (".", "->", "::")
_USING_DECLARATION = re.compile(r"using\s(?!\s*namespace\b)([^;=]*);")
_LAST_NAME = re.compile(rf"::\s*({NAME})\s*(?:,|\Z)")


def without_literals(code: str) -> str:
    return _LITERAL.sub('""', code)


def has_using_directive(code: str) -> bool:
    return _USING_DIRECTIVE.search(code) is not None


def may_define_type(code: str) -> bool:
    """A class, an enumeration or a lambda."""
    cursor = Cursor(code)
    before = END
    while cursor.peek() != END:
        token = cursor.take()
        if token == "template" and cursor.peek() == "<":
            cursor.skip_angles(has_defaults=True)  # where `class` only names a parameter
        elif token == "enum" or token in CLASS_KEYS or _starts_lambda(before, token, cursor.peek()):
            return True
        before = token
    return False


def name_in_global_scope(code: str) -> str | None:
    """The first that is written as `::name`, with nothing more to its path."""
    tokens = [END, *Cursor(code).tokens, END]
    for before, token, name, after in zip(tokens, tokens[1:], tokens[2:], tokens[3:], strict=False):
        # After `>` it is nearly always a member of a template, and after a name it is one of that.
        if token == "::" and after != "::" and before != ">" and not is_name(before):
            return name
    return None


def may_declare_class(code: str, name: str) -> bool:
    """As `friend struct name;` and `struct name* pointer;` do, whose class lies outside the braces around them."""
    escaped = re.escape(name)
    for match in re.finditer(rf"{escaped}(?<=\s{escaped})(?!{NAME_CHARACTER})(?!\s*[{{:])", code):
        previous_end = code.rfind(";", 0, match.start())
        if code[previous_end + 1 : match.start()].rstrip().endswith(tuple(CLASS_KEYS)):
            return True
    return False


def declared_from_inside(code: str) -> set[str]:
    """Friend functions and extern variables, which also lie outside the braces around them."""
    names = set()
    for statement in _FRIEND.findall(code):
        names.update(_NAME_BEFORE_PARAMETERS.findall(statement))
    for statement in _EXTERN.findall(code):
        # All dynamic shared memory has one address, whatever it is called.
        if SHARED not in statement:
            names.update(_NAME_OF_A_VARIABLE.findall(_ATTRIBUTE_OR_PARAMETERS.sub("", statement)))
    return names


def words_in_assembly(text: str) -> set[str]:
    """Those that could name a symbol, and so not the x of %tid.x."""
    strings = " ".join(match["strings"] for match in _ASSEMBLY.finditer(text))
    without_escapes = re.sub(r"\\.", " ", strings)
    return set(re.findall(r"(?<![\w.%$])[A-Za-z_$][\w$]*", without_escapes))


def _starts_lambda(before: str, token: str, after: str) -> bool:
    if token != "[":
        return False
    is_attribute = "[" in (before, after)
    is_subscript = before in _ENDS_AN_OPERAND or before in BUILT_IN_TYPES or is_name(before)
    return not is_attribute and not is_subscript


def may_call(code: str, name: str) -> bool:
    """A kernel's launch counts as a call."""
    escaped = re.escape(name)
    # The name comes first for speed, so what stands before it is checked by looking back.
    # No argument starts with `const`, so what follows that is a list of parameters.
    call = rf"{escaped}(?<!{NAME_CHARACTER}{escaped})(?!\s*\(\s*const\s)(?=\s*(?:<[^;]*?>\s*)?\()"
    return any(_starts_an_operand(code, match.start()) for match in re.finditer(call, code))


def imported(code: str) -> list[str]:
    """A name for each of its using-declarations, including those inside functions."""
    return [name for paths in _USING_DECLARATION.findall(code) for name in _LAST_NAME.findall(paths)]


def _starts_an_operand(code: str, position: int) -> bool:
    before = code[max(0, position - _LOOK_BACK) : position].rstrip()
    match = _LAST_TOKEN.search(before)
    token = match[0] if match else ""
    # After a type, the name is being declared.
    is_type = token in tokens.BUILT_IN_TYPES or tokens.is_name(token)
    return not is_type and token not in _AFTER_AN_OWNER
