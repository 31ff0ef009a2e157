"""What the text of a source or a header says that its compile may depend on."""

import os
import re
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from pipeline.cxx.lexer import blank_comments
from pipeline.store.inputs import ASSEMBLERS_FILE, CLOCK, Inputs

_HEADER = rb'<([^>\n]+)>|"([^"\n]+)"'
# These three match in comments and dead branches too, which costs only a needless look.
_INCLUDE = rb"(?:include|INCLUDE)\w*[ \t(]*(?:" + _HEADER + rb")"
_COMPUTED_INCLUDE = rb"(?m)^[ \t]*#[ \t]*include(?:_next)?[ \t]+\w"
_DEFINITION = rb"(?m)^[ \t]*#[ \t]*define[ \t]+(\w+)[ \t]+(.*)"
# The test itself, or a library's macro for it, with a macro as its argument.
_COMPUTED_TEST = rb"(?:has_include|HAS_INCLUDE)\w*[ \t]*\([ \t]*(\w[^)\n]*)"
_WRAPPER = rb"(?m)^[ \t]*#[ \t]*define[ \t]+(\w+)\(([^)]*)\).*"
_KNOWN_WRAPPERS = (b"has_include", b"HAS_INCLUDE")

_ONCE = rb'ragma[ \t("]+once'  # also as _Pragma

_CLOCK_WORDS = rb"__(?:DATE|TIME|TIMESTAMP)__"
READ_BY_ASSEMBLER = rb'\.(?i:incbin|include[\s\\"])'
_UNREPEATABLE = {_CLOCK_WORDS: CLOCK, READ_BY_ASSEMBLER: ASSEMBLERS_FILE}


class Mentions(Struct, frozen=True):
    names: frozenset[str]  # of headers
    quoted: frozenset[str]  # those of `names` that are looked for beside the file too
    has_computed_include: bool
    has_pragma_once: bool
    tested: frozenset[bytes] = frozenset()  # what __has_include is asked of, where that is not a header's name
    unrepeatable: Inputs = frozenset()


@cache
def in_file(path: str, _digest: str) -> Mentions:
    """The digest is there for `cache`, so that a file is read again once it has changed."""
    text = Path(path).read_bytes()
    found = re.findall(_INCLUDE, text)
    angled = frozenset(os.fsdecode(name) for name, _ in found if name)
    quoted = frozenset(os.fsdecode(name) for _, name in found if name)
    has_computed_include = bool(re.search(_COMPUTED_INCLUDE, text))
    plain = Mentions(angled | quoted, quoted, has_computed_include, bool(re.search(_ONCE, text)))
    # Few files have any of the rest, so only those are worth ridding of their comments.
    if not any(re.search(pattern, text) for pattern in (_COMPUTED_TEST, *_UNREPEATABLE)):
        return plain
    code = os.fsencode(blank_comments(os.fsdecode(text))).replace(b"\\\n", b"")
    return replace(plain, tested=_tested(code), unrepeatable=unrepeatable(code))


def only_includes(path: str) -> bool:
    """Whether a header is directives alone, with no macro of its own and nothing that depends on its folder."""
    lines = blank_comments(os.fsdecode(Path(path).read_bytes())).splitlines()
    return all(re.match(r"\s*(#\s*(pragma|if|el|endif|include\s*<)|$)", line) for line in lines)


def unrepeatable(code: bytes) -> Inputs:
    return frozenset(snapshot for pattern, snapshot in _UNREPEATABLE.items() if re.search(pattern, code))


def _tested(code: bytes) -> frozenset[bytes]:
    """The uses of a wrapper are found by its name, if that is a usual one. Otherwise they can't be told."""

    def without_known(wrapper: re.Match[bytes]) -> bytes:
        line, name, parameters = wrapper[0], wrapper[1], wrapper[2]
        if any(known in name for known in _KNOWN_WRAPPERS):
            return b""
        passes_on = set(re.findall(_COMPUTED_TEST, line)) & set(re.findall(rb"\w+", parameters))
        return b"has_include(any header)" if passes_on else line

    arguments = re.findall(_COMPUTED_TEST, re.sub(_WRAPPER, without_known, code))
    return frozenset(argument.strip() for argument in arguments)


def definitions(paths: Iterable[str], cmd: Iterable[str]) -> dict[bytes, set[bytes]]:
    """Every text that each macro with no parameters is given, in whichever branch."""
    pairs = [pair for path in paths for pair in re.findall(_DEFINITION, Path(path).read_bytes())]
    pairs += re.findall(rb"(?m)^(?:-D)?(\w+)=(.*)", os.fsencode("\n".join(cmd)))
    found: dict[bytes, set[bytes]] = {}
    for name, text in pairs:
        found.setdefault(name, set()).add(re.split(rb"\s+/[/*]", text)[0].strip())
    return found


def headers_named(arguments: Iterable[bytes], macros: Mapping[bytes, set[bytes]]) -> set[str] | None:
    """All that `arguments` could expand to. None if that takes more than putting one macro for another."""
    names = set()
    todo = set(arguments)
    seen = set(todo)
    while todo:
        text = todo.pop()
        header = re.fullmatch(_HEADER, text)
        if header:
            name = header[1] or header[2]
            if header[1] and set(re.findall(rb"\w+", name)) & macros.keys():
                return None  # between angle brackets, macros are expanded too
            names.add(os.fsdecode(name))
        elif re.fullmatch(rb"\w*", text):
            todo |= macros.get(text, set()) - seen
            seen |= todo
        else:
            return None
    return names
