"""Depfiles: asking a compiler for one, reading it, and writing one as nvcc would."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from pipeline.nvcc import lexer

ALL = ("-MD", "--generate-dependencies-with-compile")
NOT_SYSTEM = ("-MMD", "--generate-nonsystem-dependencies-with-compile")


def options(path: Path) -> list[str]:
    """They have nvcc or g++ write a depfile that `prerequisites` can read."""
    return ["-MD", "-MT", "x", "-MF", str(path)]


def prerequisites(path: Path) -> list[str]:
    """The source comes first."""
    unfolded = os.fsdecode(path.read_bytes()).replace("\\\n", " ")
    first_rule = unfolded.partition("\n")[0]
    words = re.findall(r"(?:\\[ #]|[^ ])+", first_rule.partition(": ")[2])
    unescaped = [re.sub(r"\\([ #])|\$(\$)", r"\1\2", word) for word in words]
    return list(dict.fromkeys(unescaped))


def listed(preprocessed: Iterable[bytes], with_system: bool) -> list[str]:
    """nvcc makes its own depfile from the line markers of the preprocessed files."""
    is_system: dict[bytes, bool] = {}
    # But for their line numbers, most markers repeat another.
    distinct = dict.fromkeys(rest for text in preprocessed for rest in re.findall(rb'\n# \d+( ".*)', b"\n" + text))
    for name, flags in re.findall(rf"\n{lexer.LINE_MARKER}".encode(), b"\n# 1".join([b"", *distinct])):
        is_system.setdefault(name, lexer.SYSTEM.encode() in flags)
    names = [name for name in is_system if with_system or not is_system[name]]
    # The ones left out are <built-in>, <command-line> and the working folder.
    return [os.fsdecode(name) for name in names if not name.startswith(b"<") and not name.endswith(b"//")]


def text(target: str, prerequisites: Sequence[str], phony: bool) -> str:
    escaped = [path.replace(" ", "\\ ") for path in prerequisites]
    rules = f"{target} : " + " \\\n    ".join(escaped) + "\n"
    if phony:
        headers = escaped[1:]
        rules += "".join(f"\n{path}:\n" for path in headers)
    return rules
