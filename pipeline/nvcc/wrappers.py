"""Compilers that stand in front of others, as ccache's links and kp-nvcc itself do. It imports little."""

import os
import re
from collections.abc import Iterable

_HEAD_BYTES = 4096


def places(name: str) -> list[str]:
    """Every path at which a shell would look for a program."""
    if "/" in name:
        return [name]
    return [os.path.join(folder or ".", name) for folder in os.get_exec_path()]


def programs(name: str) -> list[str]:
    """All those of this name, in the order of PATH. A wrapper usually runs the next."""
    return [path for path in places(name) if os.path.isfile(path) and os.access(path, os.X_OK)]


def script_head(path: str) -> bytes:
    """Empty unless it is a script."""
    with open(path, "rb") as file:
        head = file.read(_HEAD_BYTES)
    return head if head.startswith(b"#!") else b""


def may_vary(path: str) -> bool:
    """Whether it is a script that does more than pass its arguments to a fixed program, so that it must be asked."""
    head = script_head(path)
    passing = re.fullmatch(rb'#!.*sh\s*\n(?:\s*#.*\n)*\s*(?:exec +)?(/[\w./+-]+) +"\$@"\s*', head)
    if not passing:
        return bool(head)
    target = os.fsdecode(passing[1])
    return not os.path.isfile(target) or bool(script_head(target))


def is_nvcc(path: str) -> bool:
    """By its name, its target's or its text, since asking would mean running any command with odd arguments."""
    names = [os.path.basename(path), os.path.basename(os.path.realpath(path))]
    return any("nvcc" in name for name in names) or b"nvcc" in script_head(path)


def real_nvcc(named: str, entered: Iterable[str]) -> str | None:
    """The first program that does not lead back to us. `entered` have been seen to."""
    looping = {os.path.realpath(path) for path in entered}
    for path in [*programs(named), *programs("nvcc")]:
        if os.path.realpath(path) not in looping and not _is_launcher(path):
            return path
    return None


def _is_launcher(path: str) -> bool:
    """kp-nvcc's own script imports kp_nvcc."""
    head = script_head(path)
    return b"import main" in head and b"kp_nvcc" in head
