"""nvcc's own depfile, which it makes from the line markers of the preprocessed files."""

import os
import re
from collections.abc import Iterable, Sequence

ALL = ("-MD", "--generate-dependencies-with-compile")
NOT_SYSTEM = ("-MMD", "--generate-nonsystem-dependencies-with-compile")

_MARKER = re.compile(rb'\n# \d+ "((?:[^"\\\n]|\\.)*)"([ \d]*)')


def listed(preprocessed: Iterable[bytes], with_system: bool) -> list[str]:
    found: dict[bytes, bool] = {}
    for text in preprocessed:
        for name, flags in _MARKER.findall(b"\n" + text):
            found.setdefault(name, b"3" in flags)
    # The ones left out are <built-in>, <command-line> and the working folder.
    return [
        os.fsdecode(name)
        for name, is_system in found.items()
        if (with_system or not is_system) and not name.startswith(b"<") and not name.endswith(b"//")
    ]


def text(target: str, prerequisites: Sequence[str], phony: bool) -> str:
    escaped = [path.replace(" ", "\\ ") for path in prerequisites]
    rule = f"{target} : " + " \\\n    ".join(escaped) + "\n"
    return rule + "".join(f"\n{path}:\n" for path in escaped[1:] if phony)
