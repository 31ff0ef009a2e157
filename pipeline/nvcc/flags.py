"""Reading options out of an nvcc command line."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

# The next word is another tool's option, whatever it looks like.
_FORWARDING = {
    *("-Xcompiler", "-Xptxas", "-Xlinker", "-Xnvlink", "-Xcudafe", "-Xcicc", "-Xfatbin"),
    *("--compiler-options", "--ptxas-options", "--linker-options", "--nvlink-options"),
}
_JOINED = {"-D", "-U", "-I"}


def own(args: Sequence[str]) -> Iterator[tuple[int, str]]:
    """The words that nvcc itself reads, with their positions."""
    return ((i, arg) for i, arg in enumerate(args) if i == 0 or args[i - 1] not in _FORWARDING)


def split(args: Sequence[str], *names: str) -> tuple[list[str], list[str]]:
    """The values of an option that has any of `names`, and the command line without it."""
    if not any(arg.startswith(names) for arg in args):
        return [], list(args)
    found, taken = [], set()
    for index, arg in own(args):
        name, equals, value = arg.partition("=")
        if arg in names and index + 1 < len(args):
            found.append(args[index + 1])
            taken |= {index, index + 1}
        elif equals and name in names:
            found.append(value)
            taken.add(index)
        elif arg[:2] in names and (arg[:2] in _JOINED or re.fullmatch(r"-t\d+", arg)):
            found.append(arg[2:])
            taken.add(index)
    return found, [arg for index, arg in enumerate(args) if index not in taken]


def values(args: Sequence[str], *names: str) -> list[str]:
    return split(args, *names)[0]


def has(args: Sequence[str], *names: str) -> bool:
    return any(arg.partition("=")[0] in names for _, arg in own(args))


def options_files(args: Sequence[str]) -> list[str]:
    named = [path for paths in values(args, "-optf", "--options-file") for path in paths.split(",")]
    return [found for path in named for found in (path, *options_files(_read(path)))]


def hidden(args: Sequence[str]) -> list[str]:
    """The options that nvcc gets besides `args`: from the environment, and from options files."""
    text = f"{os.environ.get('NVCC_PREPEND_FLAGS', '')} {os.environ.get('NVCC_APPEND_FLAGS', '')}"
    extra = shlex.split(text) if text.strip() else []
    return extra + [word for path in options_files([*args, *extra]) for word in _read(path)]


def is_relocatable(args: Sequence[str]) -> bool:
    every = [*args, *hidden(args)]
    wanted = values(every, "-rdc", "--relocatable-device-code")[-1:] == ["true"]
    return wanted or has(every, "-dc", "--device-c", "-dlto", "--dlink-time-opt")


def _read(path: str) -> list[str]:
    return shlex.split(os.fsdecode(Path(path).read_bytes())) if os.path.isfile(path) else []


def named_files(args: Sequence[str]) -> list[str]:
    """Files that options for other tools may stand for, such as `-Xlinker --version-script=x`."""
    return [path for arg in args for path in re.split(r"[,=@ ]", arg) if os.path.isfile(path)]


def for_preprocessor(args: Sequence[str]) -> list[str]:
    """The macros and include paths, as another compiler takes them."""

    def items(*names: str) -> list[str]:
        return [item.replace("\\,", ",") for value in values(args, *names) for item in re.split(r"(?<!\\),", value)]

    forwarded = [word for item in items("-Xcompiler", "--compiler-options") for word in item.split()]
    return [
        *(f"-D{item}" for item in items("-D", "--define-macro")),
        *(f"-U{item}" for item in items("-U", "--undefine-macro")),
        *(f"-I{item}" for item in items("-I", "--include-path", "-isystem", "--system-include")),
        *(word for item in items("-include", "--pre-include") for word in ("-include", item)),
        *(word for word in forwarded if word.startswith(("-D", "-U", "-I"))),
    ]
