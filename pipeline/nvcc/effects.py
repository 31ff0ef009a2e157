"""What flags come to, wherever they were given: how nvcc's plan with them differs from its plan without.

Asking nvcc covers its variables, options files and a script that wraps it, and gives each flag one spelling. What
belongs to the machine, such as the host compiler's version, is in both plans and cancels out.
"""

import os
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pipeline.errors import CompileError
from pipeline.nvcc import cmdline, environment, includes, toolchain
from pipeline.nvcc.plan import CICC, CUDAFE, FATBINARY, PTXAS
from pipeline.system import files, process

_PROBE = "kp_probe"  # a dry run needs no such file
_STANDARD = "-std=c++17"  # in both plans, since nvcc's default follows the host compiler's
_HOST = "the host compiler"

_FOLDER_OPTIONS = ("-iquote", "-I", "-isystem", "-idirafter")
_FORCING_OPTIONS = ("-include", "-imacros")
_MACHINE_OPTIONS = ("--sysroot", "-isysroot", "--gcc-toolchain", "-B", "-L")
_PATH_OPTIONS = _FOLDER_OPTIONS + _FORCING_OPTIONS + _MACHINE_OPTIONS
# Messages, nvcc's own temporary files, and leave to use another host compiler.
_NO_EFFECT = re.compile(
    rf"-v|--verbose|-w|-W(?![ap],).*|-f(file|debug|macro)-prefix-map=.*|.*({_PROBE}|tmpxft_).*|>|2>&1"
    r"|-D__NV_NO_HOST_COMPILER_CHECK=1"
)


class Effects(NamedTuple):
    options: list[str]  # the same on every machine, so without those that say where headers are
    quoted_folders: tuple[str, ...]  # searched first, for a header in quotes
    folders: tuple[str, ...]  # in the order of the search
    foreign_folders: tuple[str, ...]  # the toolkit's and the system's
    forced: tuple[str, ...]  # headers that are included before the source
    read: tuple[str, ...]  # files of options


class _Listing:
    """A dry run, with the options that name paths set apart."""

    def __init__(self, cmd: Sequence[str], env: dict[str, str]) -> None:
        self.options: defaultdict[str, list[str]] = defaultdict(list)  # by tool
        self.paths: defaultdict[str, list[str]] = defaultdict(list)  # by option
        self.read: list[str] = []
        self.host = ""
        text = process.run([*cmd, "--dryrun"], env=env, error=CompileError, urgency=toolchain.QUERY_URGENCY)
        self.variables: dict[str, str] = dict(re.findall(r"^#\$ (\w+)=(.*)$", text, re.M))
        for line in re.findall(r"^#\$ (?!\w+=|rm |-- )(.*)$", text, re.M):
            self._add_command(*_split(line))

    def _add_command(self, program: str, *args: str) -> None:
        tool = os.path.basename(program)
        if tool == FATBINARY:
            return  # it only repeats the others' options
        if tool not in (CUDAFE, CICC, PTXAS):
            self.host = self.host or program
            tool = _HOST
        words = self._expanded(args)
        for word in words:
            option = next(filter(word.startswith, _PATH_OPTIONS), None)
            if option and tool == _HOST:
                attached = word.removeprefix(option).removeprefix("=")
                self.paths[option].append(attached or next(words, ""))
            elif not _NO_EFFECT.fullmatch(word):
                self.options[tool].append(word)

    def _expanded(self, args: Sequence[str]) -> Iterator[str]:
        """With the words of each options file after the others."""
        named, rest = cmdline.split(args, *cmdline.OPTIONS_FILE)
        paths = [path for value in named for path in value.split(",")]
        paths += [word.removeprefix("@") for word in rest if word.startswith("@")]
        yield from (word for word in rest if not word.startswith("@"))
        for path in filter(os.path.isfile, paths):
            if path not in self.read:
                self.read.append(path)
                yield from self._expanded(_split(files.read_source(path)))


def ask(nvcc: str, args: Sequence[str], gencode: Sequence[str], suffix: str) -> Effects:
    """Of `args`, on a source with this `suffix`. The architecture in `gencode` is no part of the answer."""
    common = ["-c", _PROBE + suffix, *gencode]
    standard = [] if cmdline.has(cmdline.with_hidden(args), "-std", "--std") else [_STANDARD]
    given = _Listing([nvcc, *common, *standard, *cmdline.split(args, *cmdline.THREADS).rest], env={})
    unwrapped = f"{given.variables['_HERE_']}/nvcc"
    blanked = dict.fromkeys(environment.PLAN, "")
    bare = _Listing([unwrapped, *common, _STANDARD, f"-ccbin={given.host}"], env=blanked)

    options = _differences(given, bare)
    options += [f"{name}={os.environ[name]}" for name in environment.DEVICE if os.environ.get(name)]
    toolkit = [folder for option in _FOLDER_OPTIONS for folder in bare.paths[option]]
    system = includes.system_folders([given.host, *(f"--sysroot={root}" for root in given.paths["--sysroot"])])
    folders = [
        *given.paths["-I"],
        *_folders_in("CPATH"),
        *given.paths["-isystem"],
        *_folders_in("CPLUS_INCLUDE_PATH"),
        *system,
        *given.paths["-idirafter"],
    ]
    return Effects(
        options=[option.replace(os.getcwd(), ".") for option in options],
        quoted_folders=_distinct(given.paths["-iquote"]),
        folders=_distinct(folders),
        foreign_folders=_distinct([*toolkit, *system]),
        forced=_distinct([name for option in _FORCING_OPTIONS for name in given.paths[option]]),
        read=_distinct([*cmdline.options_files(cmdline.with_hidden(args)), *filter(os.path.isfile, given.read)]),
    )


def _differences(given: _Listing, bare: _Listing) -> list[str]:
    found = []
    for tool in sorted(given.options.keys() | bare.options.keys()):
        found += [f"{tool} with {word}" for word in _without(given.options[tool], bare.options[tool])]
        found += [f"{tool} without {word}" for word in _without(bare.options[tool], given.options[tool])]
    return found


def _without(words: Sequence[str], others: Sequence[str]) -> Iterator[str]:
    """Each of `others` cancels one of `words`. The rest keep their order, since a later flag overrides an earlier."""
    left = Counter(others)
    for word in words:
        left[word] -= 1
        if left[word] < 0:
            yield word


def _split(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:  # a quote that is never closed, which is for the compile to complain of
        return text.split()


def _folders_in(variable: str) -> list[str]:
    value = os.environ.get(variable)
    return [folder or "." for folder in value.split(os.pathsep)] if value else []


def _distinct(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))
