"""Which names preprocessed C++ declares in the global scope. It errs towards finding too many."""

import re
from collections.abc import Collection, Iterator

_BRACE = re.compile(
    r"""[{}]|\n\#.*|R"([^\s()\\"]{0,16})\((?s:.*?)\)\1"|"[^"\\\n]*(?:\\.[^"\\\n]*)*"|'(?:\\.[^'\n]*|[^'\\\n])'"""
)
_OPENS_SCOPE = re.compile(
    r'(?:\bextern\s*"C\+*"|\benum(?!\s+(?:class|struct)\b)[\w\s:]*'
    r"|(\binline\s+)?\bnamespace\b\s*([\w:]*)\s*(?:__attribute__\s*\(\(.*\)\))?)\s*$"
)
_USED_NAMESPACE = re.compile(r"\busing\s+namespace\s+([\w:\s]+);|\bnamespace\s+\w+\s*=([\w:\s]+);")
_WRAPPED_NAME = re.compile(r"\(\s*[*&]*\s*(\w+)\s*\)(?=\s*[(\[])")
_TOKEN = re.compile(r"\w+|::|->|\S")
_NOT_NAMES = {
    *("__attribute__", "alignas", "decltype", "noexcept", "throw", "static_assert", "asm", "__asm__", "__asm"),
    *("const", "final", "struct", "class", "union", "enum", "namespace", "extern", "try", "requires", "__typeof__"),
}


def outline(text: str, opened: Collection[str] = ()) -> tuple[str, set[str]]:
    """The text whose names are visible globally, without what is in other braces; and the namespaces that it uses."""
    pieces: list[str] = []
    position, hidden = 0, 0
    for match in _BRACE.finditer(text):
        token = match[0]
        if hidden:
            hidden += (token == "{") - (token == "}")
        else:
            pieces.append(text[position : match.start()])
            if token == "{":
                scope = _OPENS_SCOPE.search("".join(pieces[-6:])[-300:].rpartition(";")[2])
                hidden = not scope or bool(scope[2] and not scope[1] and scope[2].partition(":")[0] not in opened)
            pieces.append("{}" if hidden else ";" if token in "{}" else token if token.startswith('"C') else " ")
        position = match.end()
    found = "".join(pieces) + text[position:]
    return found, {name for use in _USED_NAMESPACE.findall(found) for name in re.findall(r"\w+", "".join(use))}


def declared(outlined: str) -> Iterator[tuple[str, list[str]]]:
    """Each name, with the tokens of its declaration up to the next one."""
    tokens = _TOKEN.findall(_WRAPPED_NAME.sub(r" \1 ", outlined))
    start = parens = angles = 0
    names: list[str] = []
    skipping = ""  # the token that began an initializer, a base list or a trailing return type
    for i, token in enumerate(tokens):
        if not parens and token in (";", "}"):
            yield from ((name, tokens[start:i]) for name in names)
            start, angles, names, skipping = i + 1, 0, [], ""
        elif token in "()[]":
            parens += 1 if token in "([" else -1
        elif parens:
            continue
        elif skipping:
            skipping = "" if (skipping, token) == ("=", ",") else skipping
        elif token == "operator":
            names.append(token)
            skipping = token
        elif token in "<>":
            angles += 1 if token == "<" else -1
        elif angles > 0:
            continue
        elif token in ("=", ":", "->"):
            skipping = token
        elif token.isidentifier() and token not in _NOT_NAMES and tokens[start : start + 2] != ["using", "namespace"]:
            ends_declarator = tokens[i + 1 : i + 2] and tokens[i + 1] in ("(", "[", "=", ";", ",", "{", ":")
            is_attributed = tokens[i + 1 : i + 2] == ["__attribute__"] and tokens[i + 3 : i + 5] == ["(", "aligned"]
            if (ends_declarator or is_attributed) and (tokens[i - 1] != "::" or tokens[start] == "using"):
                names.append(token)
