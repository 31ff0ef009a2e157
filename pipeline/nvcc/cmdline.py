"""Reading options out of an nvcc command line, and out of the places that add to it."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from pipeline.errors import PipelineError

THREADS = ("-t", "--threads")
OPTIONS_FILE = ("-optf", "--options-file")
LINK_TIME_OPTIMISATION = ("-dlto", "--dlink-time-opt")

_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
# The next word is another tool's option, whatever it looks like.
_FORWARDING = {
    *("-Xcompiler", "-Xptxas", "-Xlinker", "-Xnvlink", "-Xcudafe", "-Xcicc", "-Xfatbin"),
    *("--compiler-options", "--ptxas-options", "--linker-options", "--nvlink-options"),
}
# Options whose value may follow with nothing between.
_JOINED = re.compile(r"(?P<name>-[DUI]|-t(?=\d+\Z))(?P<value>.*)", re.S)

OBJECT = ("-c", "--compile", "-dc", "--device-c", "-dw", "--device-w")
# The phases that give one file for one source, with that file's suffix.
SUFFIXES = {
    **dict.fromkeys(OBJECT, ".o"),
    **dict.fromkeys(("-cubin", "--cubin"), ".cubin"),
    **dict.fromkeys(("-ptx", "--ptx"), ".ptx"),
    **dict.fromkeys(("-fatbin", "--fatbin"), ".fatbin"),
}
PREPROCESS = ("-E", "--preprocess", "-M", "--generate-dependencies", "-MM", "--generate-nonsystem-dependencies")
DEVICE_LINK = ("-dlink", "--device-link")
OUTPUT = ("-o", "--output-file")

_NOT_AN_OBJECT = {
    *(flag for flag in SUFFIXES if flag not in OBJECT),
    *PREPROCESS,
    *DEVICE_LINK,
    *OUTPUT,
    *("-cuda", "--cuda", "-optix-ir", "--optix-ir", "-ltoir", "--ltoir", "-lib", "--lib", "-run", "--run"),
    # With these it makes nothing.
    *("-V", "--version", "-h", "--help", "-code-ls", "--list-gpu-code", "-arch-ls", "--list-gpu-arch"),
    *("-dryrun", "--dryrun", "-clean", "--clean-targets"),
}


class UnreadableOptions(PipelineError):
    """A variable or an options file can't be split into words."""


class Split(NamedTuple):
    values: list[str]
    rest: list[str]


class Group(Struct, frozen=True):
    """Options that come from one place."""

    origin: str  # a variable or a file, as a message names it
    words: list[str]


def own(args: Sequence[str]) -> dict[int, str]:
    """The words that nvcc itself reads, by position."""
    return {index: arg for index, arg in enumerate(args) if index == 0 or args[index - 1] not in _FORWARDING}


def split(args: Sequence[str], *names: str) -> Split:
    """The values of an option that has any of `names`, and the command line without it."""
    if not any(arg.startswith(names) for arg in args):
        return Split([], list(args))
    found = []
    taken = set()
    for index, arg in own(args).items():
        if arg in names and index + 1 < len(args):
            found.append(args[index + 1])
            taken |= {index, index + 1}
            continue
        value = _attached_value(arg, names)
        if value is not None:
            found.append(value)
            taken.add(index)
    return Split(found, [arg for index, arg in enumerate(args) if index not in taken])


def _attached_value(arg: str, names: Sequence[str]) -> str | None:
    name, equals, value = arg.partition("=")
    if equals and name in names:
        return value
    joined = _JOINED.match(arg)
    if joined and joined["name"] in names:
        return joined["value"]
    return None


def values(args: Sequence[str], *names: str) -> list[str]:
    return split(args, *names).values


def last(args: Sequence[str], *names: str) -> str | None:
    """The value that counts, of an option that takes only one."""
    found = values(args, *names)
    return found[-1] if found else None


def has(args: Sequence[str], *names: str) -> bool:
    return any(arg.partition("=")[0] in names for arg in own(args).values())


def hidden(args: Sequence[str]) -> list[str]:
    """The options that nvcc gets besides `args`: from the environment, and from options files."""
    return [word for group in hidden_groups(args) for word in group.words]


def with_hidden(args: Sequence[str]) -> list[str]:
    return [*args, *hidden(args)]


def hidden_groups(args: Sequence[str]) -> list[Group]:
    groups = [_group(name, os.environ[name]) for name in _VARIABLES if name in os.environ]
    from_variables = [word for group in groups for word in group.words]
    return groups + [_read(path) for path in options_files([*args, *from_variables])]


def options_files(args: Sequence[str]) -> list[str]:
    """Those that `args` names, each followed by those that it names itself."""
    return _options_files(args, being_read=())


def _options_files(args: Sequence[str], being_read: tuple[str, ...]) -> list[str]:
    found = []
    for paths in values(args, *OPTIONS_FILE):
        for path in paths.split(","):
            if path in being_read:
                raise UnreadableOptions(f"the options file {path} names itself: {' -> '.join([*being_read, path])}")
            found.append(path)
            found += _options_files(_read(path).words, (*being_read, path))
    return found


def _read(path: str) -> Group:
    """A file that is missing is left for nvcc to complain of."""
    text = os.fsdecode(Path(path).read_bytes()) if os.path.isfile(path) else ""
    return _group(f"the options file {path}", text)


def _group(origin: str, text: str) -> Group:
    try:
        return Group(origin, shlex.split(text))
    except ValueError:
        raise UnreadableOptions(f"{origin} has a quote that is never closed, or ends in a backslash") from None


def host_compiler(args: Sequence[str]) -> str | None:
    return last(with_hidden(args), "-ccbin", "--compiler-bindir")


def is_link_time_optimised(args: Sequence[str]) -> bool:
    return has(args, *LINK_TIME_OPTIMISATION)


def is_relocatable(args: Sequence[str]) -> bool:
    every = with_hidden(args)
    if last(every, "-rdc", "--relocatable-device-code") == "true":
        return True
    return has(every, "-dc", "--device-c", *LINK_TIME_OPTIMISATION)


def named_files(args: Sequence[str]) -> list[str]:
    """Files that options for other tools may stand for, such as `-Xlinker --version-script=x`."""
    return [path for arg in args for path in re.split(r"[,=@ ]", arg) if os.path.isfile(path)]


def for_host_compiler(args: Sequence[str]) -> list[str]:
    return [word for item in _items(args, "-Xcompiler", "--compiler-options") for word in item.split()]


def for_preprocessor(args: Sequence[str]) -> list[str]:
    """The macros and include paths, as another compiler takes them."""
    words = [f"-D{item}" for item in _items(args, "-D", "--define-macro")]
    words += [f"-U{item}" for item in _items(args, "-U", "--undefine-macro")]
    words += [f"-I{item}" for item in _items(args, "-I", "--include-path", "-isystem", "--system-include")]
    for item in _items(args, "-include", "--pre-include"):
        words += ["-include", item]
    return words + [word for word in for_host_compiler(args) if word.startswith(("-D", "-U", "-I"))]


def _items(args: Sequence[str], *names: str) -> list[str]:
    """nvcc splits a value at each comma that has no backslash before it."""
    items = [item for value in values(args, *names) for item in re.split(r"(?<!\\),", value)]
    return [item.replace("\\,", ",") for item in items]


def require_plain_phase(args: Sequence[str]) -> None:
    """For a build, which chooses the phase and the output itself. kp-nvcc leaves both to its caller."""
    for group in [Group("", list(args)), *hidden_groups(args)]:
        for word in own(group.words).values():
            flag = word.partition("=")[0]
            if flag in _NOT_AN_OBJECT:
                place = f" in {group.origin}" if group.origin else ""
                raise PipelineError(
                    f"the nvcc flag {flag}{place} changes what nvcc writes, which the build has to choose; remove it"
                )
