"""An nvcc command line as a build system writes it: what it compiles, and where the results go."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from pipeline.nvcc import cmdline, depfile
from pipeline.nvcc.plan import Uncacheable

_DEPFILE = ("-MF", "--dependency-output")
_TARGET = ("-MT", "--dependency-target-name")
_PHONY = ("-MP", "--generate-dependency-targets")
_WANTS_DEPFILE = (*depfile.ALL, *depfile.NOT_SYSTEM)
# Options whose value is a path that nvcc opens.
_PATHS = ("-I", "--include-path", "-isystem", "--system-include", "-include", "--pre-include", *cmdline.OPTIONS_FILE)
_SOURCE_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx")


class Call(Struct, frozen=True):
    args: list[str]  # without the options that the fields below stand for
    output: Path
    depfile: Path | None
    target: str  # of the depfile's rule
    phony: bool  # whether the depfile has an empty rule for each header

    @property
    def makes_object(self) -> bool:
        return cmdline.has(self.args, *cmdline.OBJECT)


def parse(args: Sequence[str]) -> Call:
    """Raises `Uncacheable`, unless the call compiles one source to one file."""
    suffix = _suffix(args)
    _require_no_hidden_output(args)
    outputs, rest = cmdline.split(args, *cmdline.OUTPUT)
    depfiles, rest = cmdline.split(rest, *_DEPFILE)
    targets, rest = cmdline.split(rest, *_TARGET)
    sources = _sources(rest)
    if len(sources) != 1 or len(outputs) > 1 or len(depfiles) > 1 or len(targets) > 1:
        raise Uncacheable("not one source and one output")

    output = outputs[0] if outputs else Path(sources[0]).stem + suffix
    _require_file(Path(output))
    rules = None
    if cmdline.has(rest, *_WANTS_DEPFILE):
        rules = Path(depfiles[0] if depfiles else os.path.splitext(output)[0] + ".d")
        _require_file(rules)

    phony = {index for index, arg in cmdline.own(rest).items() if arg in _PHONY}
    kept = [arg for index, arg in enumerate(rest) if index not in phony]
    target = targets[0] if targets else output
    return Call(kept, Path(output), rules, target, bool(phony))


def relative(args: Sequence[str], base: str) -> list[str]:
    """Makes paths below `base` relative, but only those that nvcc opens. One in a -D is part of the program."""
    result = list(args)
    for index, opened in _opened(args).items():
        result[index] = opened.option + ",".join(_shorten(path, base) for path in opened.paths)
    return result


def folders(args: Sequence[str]) -> list[str]:
    """Those whose links `relative` follows."""
    return [os.path.dirname(path) for opened in _opened(args).values() for path in opened.paths if os.path.isabs(path)]


class _Opened(NamedTuple):
    option: str  # what comes before the paths, in the same word
    paths: list[str]


def _opened(args: Sequence[str]) -> dict[int, _Opened]:
    """By position."""
    sources = _sources(args)
    found = {}
    for index, arg in cmdline.own(args).items():
        joined = re.fullmatch(rf"(?P<option>-I|(?:{'|'.join(_PATHS)})=)(?P<paths>/.*)", arg)
        is_value = index > 0 and args[index - 1] in _PATHS
        if joined:
            found[index] = _Opened(joined["option"], joined["paths"].split(","))
        elif is_value or arg in sources:
            found[index] = _Opened("", arg.split(","))
    return found


def _suffix(args: Sequence[str]) -> str:
    suffixes = {suffix for flag, suffix in cmdline.SUFFIXES.items() if cmdline.has(args, flag)}
    if len(suffixes) != 1 or cmdline.has(args, *cmdline.PREPROCESS, *cmdline.DEVICE_LINK):
        raise Uncacheable("link or other phase")
    return suffixes.pop()


def _require_no_hidden_output(args: Sequence[str]) -> None:
    try:
        hidden = cmdline.hidden(args)
    except cmdline.UnreadableOptions:
        raise Uncacheable("unreadable options") from None
    outputs = (*cmdline.OUTPUT, *_DEPFILE, *_TARGET, *_PHONY, *_WANTS_DEPFILE)
    if cmdline.has(hidden, *cmdline.SUFFIXES, *cmdline.PREPROCESS, *outputs):
        raise Uncacheable("output named in an options file")


def _require_file(path: Path) -> None:
    """We write by replacing, which would be wrong for /dev/null or a pipe."""
    is_special = path.exists() and not path.is_file()
    if is_special or str(path) == "-" or not path.parent.is_dir():
        raise Uncacheable("output is not a file")


def _sources(args: Sequence[str]) -> list[str]:
    words = cmdline.own(cmdline.split(args, *_PATHS, "-D").rest).values()
    return [word for word in words if not word.startswith("-") and word.endswith(_SOURCE_SUFFIXES)]


def _shorten(path: str, base: str) -> str:
    if not os.path.isabs(path):
        return path
    # A link in the last part stays: headers are looked for beside the link, not beside its target.
    folder, name = os.path.split(path)
    real = os.path.join(os.path.realpath(folder), name)
    return os.path.relpath(real) if f"{real}/".startswith(f"{base}/") else path
