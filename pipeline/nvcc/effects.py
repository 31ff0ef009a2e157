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
from pipeline.nvcc import cmdline, environment, includes
from pipeline.nvcc.plan import CICC, CUDAFE, FATBINARY, PTXAS, QUERY_URGENCY, Listing
from pipeline.system import files, process

_PROBE = "kp_probe"  # a dry run needs no such file
_STANDARD = "-std=c++17"  # in both plans, since nvcc's default follows the host compiler's
_HOST = "the host compiler"

_FOLDER_OPTIONS = ("-iquote", "-I", "-isystem", "-idirafter")
_PATH_OPTIONS = (*_FOLDER_OPTIONS, "-include", "-imacros", "--sysroot", "-isysroot", "--gcc-toolchain", "-B", "-L")
# Messages, nvcc's own temporary files, and leave to use another host compiler.
_NO_EFFECT = re.compile(
    rf"-v|--verbose|-w|-W(?![ap],).*|-f(file|debug|macro)-prefix-map=.*|.*({_PROBE}|tmpxft_).*|>|2>&1"
    r"|-D__NV_NO_HOST_COMPILER_CHECK=1"
)


class Effects(NamedTuple):
    options: list[str]  # the same on every machine, so without those that say where headers are
    foreign_folders: tuple[str, ...]  # the toolkit's and the system's
    read: list[str]  # files of options


class _Options:
    """Those of a dry run, with the ones that name paths set apart."""

    def __init__(self, cmd: Sequence[str], env: dict[str, str]) -> None:
        self.options: defaultdict[str, list[str]] = defaultdict(list)  # by tool
        self.paths: defaultdict[str, list[str]] = defaultdict(list)  # by option
        self.read: list[str] = []
        self.host = ""
        text = process.run([*cmd, "--dryrun"], env=env, error=CompileError, urgency=QUERY_URGENCY)
        self.variables, commands, _ = Listing.of(text)
        for command in commands:
            self._add_command(*_split(command))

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
    given = _Options([nvcc, *common, *standard, *cmdline.split(args, *cmdline.THREADS).rest], env={})
    unwrapped = f"{given.variables['_HERE_']}/nvcc"
    blanked = dict.fromkeys(environment.PLAN, "")
    bare = _Options([unwrapped, *common, _STANDARD, f"-ccbin={given.host}"], env=blanked)

    options = _differences(given, bare)
    options += [f"{name}={os.environ[name]}" for name in environment.DEVICE if os.environ.get(name)]
    toolkit = [folder for option in _FOLDER_OPTIONS for folder in bare.paths[option]]
    system = includes.system_folders([given.host, *(f"--sysroot={root}" for root in given.paths["--sysroot"])])
    read = [*cmdline.options_files(cmdline.with_hidden(args)), *given.read]
    return Effects([option.replace(os.getcwd(), ".") for option in options], (*toolkit, *system), read)


def _differences(given: _Options, bare: _Options) -> list[str]:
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
