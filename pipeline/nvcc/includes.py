"""What a run of the preprocessor depended on: the files it read, and those it would have read had they existed.

Leaving out the second kind is how other caches miss a new header that shadows an old one.
"""

import os
import re
import threading
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from pipeline.nvcc.lexer import HEADER_NAME, blank_comments
from pipeline.nvcc.plan import QUERY_URGENCY
from pipeline.store.inputs import ASSEMBLERS_FILE, CLOCK, COMPUTED_HEADER, Checker, FileStates, Inputs, Watch
from pipeline.store.states import CHANGING, FOLDER, PRESENT, mtime
from pipeline.system import process
from pipeline.system.files import ABSENT

# Thousands of headers are searched, so each pattern starts with fixed text, to which `re` can skip.
_HEADER = HEADER_NAME.encode()
_TEST_WORDS = (b"has_include", b"HAS_INCLUDE")
# These match in comments and dead branches too, which costs only a needless look.
_INCLUDES = [re.compile(word + rb"\w*[ \t(]*(?:" + _HEADER + rb")") for word in (b"include", b"INCLUDE")]
_COMPUTED_INCLUDE = re.compile(rb"#[ \t]*include(?:_next)?[ \t]+\w")
_DEFINITION = re.compile(rb"#[ \t]*define[ \t]+(\w+)[ \t]+(.*)")
# The test itself, or a library's macro for it, with a macro as its argument.
_COMPUTED_TESTS = [re.compile(word + rb"\w*[ \t]*\([ \t]*(\w[^)\n]*)") for word in _TEST_WORDS]
_WRAPPER = rb"(?m)^[ \t]*#[ \t]*define[ \t]+(\w+)\(([^)]*)\).*"

_ONCE = re.compile(rb'ragma[ \t("]+once')  # also as _Pragma

_CLOCK_WORDS = re.compile(rb"__(?:DATE|TIME|TIMESTAMP)__")
READ_BY_ASSEMBLER = re.compile(rb'\.(?i:incbin|include[\s\\"])')
_UNREPEATABLE = {_CLOCK_WORDS: CLOCK, READ_BY_ASSEMBLER: ASSEMBLERS_FILE}

_FOLDER_OPTIONS = ("-I", "-isystem")  # nvcc's own. The compiler is asked what any other option does to its search
_OTHER_OPTIONS = ("-i", "--include-", "--sysroot", "-nostdinc", "--no-standard-includes", "-stdlib", "--gcc-toolchain")
_FORWARDED = ("-Wp,", "-Xpreprocessor")
_WITH_SEPARATE_VALUE = {
    *("-iquote", "-idirafter", "-iprefix", "-iwithprefix", "-iwithprefixbefore", "-isysroot", "-imultilib"),
    *("--include-directory", "--include-directory-after", "--include-prefix", "--include-with-prefix"),
    *("--include-with-prefix-after", "--include-with-prefix-before", "--sysroot", "-Xpreprocessor"),
}
_FORCING = re.compile(r"(?:--?include|--?imacros)(?:=(?P<name>.+))?")
_PATH_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH")
_ROOT = "/."  # "/" itself would give "//name"

# The state of each path, as in a `Snapshot`.
_States = dict[str, str]
# Names by their first part, and so on down. None is where one ends.
_Tree = dict[str | None, "_Tree"]


class Mentions(Struct, frozen=True):
    names: frozenset[str]  # of headers
    quoted: frozenset[str]  # those of `names` that are looked for beside the file too
    has_computed_include: bool
    tested: frozenset[bytes] = frozenset()  # what __has_include is asked of, where that is not a header's name
    unrepeatable: Inputs = frozenset()


@cache
def mentions_in(path: str, _digest: str) -> Mentions:
    """The digest is there for `cache`, so that a file is read again once it has changed."""
    text = Path(path).read_bytes()
    found = [names for pattern in _INCLUDES for names in pattern.findall(text)]
    angled = frozenset(os.fsdecode(name) for name, _ in found if name)
    quoted = frozenset(os.fsdecode(name) for _, name in found if name)
    plain = Mentions(angled | quoted, quoted, bool(_COMPUTED_INCLUDE.search(text)))
    # Few files have any of the rest, so only those are worth ridding of their comments.
    if not _computed_tests(text) and not unrepeatable(text):
        return plain
    code = os.fsencode(blank_comments(os.fsdecode(text))).replace(b"\\\n", b"")
    return replace(plain, tested=_tested(code), unrepeatable=unrepeatable(code))


def only_includes(path: str) -> bool:
    """Whether a header is directives alone, with no macro of its own and nothing that depends on its folder."""
    lines = blank_comments(os.fsdecode(Path(path).read_bytes())).splitlines()
    return all(re.match(r"\s*(#\s*(pragma|if|el|endif|include\s*<)|$)", line) for line in lines)


def unrepeatable(code: bytes) -> Inputs:
    return frozenset(snapshot for pattern, snapshot in _UNREPEATABLE.items() if pattern.search(code))


def _computed_tests(text: bytes) -> list[bytes]:
    return [argument for pattern in _COMPUTED_TESTS for argument in pattern.findall(text)]


def _tested(code: bytes) -> frozenset[bytes]:
    """The uses of a wrapper are found by its name, if that is a usual one. Otherwise they can't be told."""

    def without_known(wrapper: re.Match[bytes]) -> bytes:
        line, name, parameters = wrapper[0], wrapper[1], wrapper[2]
        if any(known in name for known in _TEST_WORDS):
            return b""
        passes_on = set(_computed_tests(line)) & set(re.findall(rb"\w+", parameters))
        return b"has_include(any header)" if passes_on else line

    arguments = _computed_tests(re.sub(_WRAPPER, without_known, code))
    return frozenset(argument.strip() for argument in arguments)


@cache
def _definitions_in(path: str, _digest: str) -> list[tuple[bytes, bytes]]:
    return _DEFINITION.findall(Path(path).read_bytes())


def definitions(states: _States, cmd: Iterable[str]) -> dict[bytes, set[bytes]]:
    """Every text that each macro with no parameters is given, in whichever branch."""
    pairs = [pair for path, state in states.items() for pair in _definitions_in(path, state)]
    pairs += re.findall(rb"(?m)^(?:-D)?(\w+)=(.*)", os.fsencode("\n".join(cmd)))
    found: dict[bytes, set[bytes]] = {}
    for name, text in pairs:
        found.setdefault(name, set()).add(text)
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
            todo |= {re.split(rb"\s+/[/*]", value)[0].strip() for value in macros.get(text, ())} - seen
            seen |= todo
        else:
            return None
    return names


class _Read(Struct, frozen=True):
    """Files that the preprocessor read."""

    states: _States
    scans: dict[str, Mentions]  # of those that have not changed meanwhile

    @staticmethod
    def of(paths: Iterable[str], watch: Watch) -> "_Read":
        states = {path: watch.state(path) for path in paths}
        return _Read(states, {path: mentions_in(path, state) for path, state in states.items() if state != CHANGING})


class Includes:
    """Lives for one run: see `Checker`."""

    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        self._lock = threading.Lock()
        self._found: _States = {}
        self._searches: dict[tuple[tuple[str, ...], frozenset[str]], _States] = {}

    def inputs(self, cmd: Sequence[str], read: Sequence[str], watch: Watch) -> Inputs:
        """`read` starts with the source. Its headers are kept apart from it, so that sources can share them."""
        folders = _search_path(cmd)
        own = [path for path in read[1:] if not path.startswith("/")]
        system = [path for path in read[1:] if path.startswith("/")]
        # One at a time, so that the next architecture finds the same files scanned.
        with self._lock:
            source, *headers = parts = [_Read.of(paths, watch) for paths in (read[:1], own, system)]
            names = [_names_below(folders, part.states) for part in headers]
            snapshots = set(unrepeatable(os.fsencode(" ".join(cmd))))
            snapshots |= self._computed(cmd, parts, set().union(*names), folders, watch)
            if forced := _forced(cmd):
                snapshots.add(FileStates.of(self._look(["."], forced, watch)))
            for part, below in zip([source, *headers], [set(), *names], strict=True):
                snapshots |= self._snapshots(part, folders, below, watch) if part.states else set()
            return frozenset(snapshots | _copies(snapshots, watch))

    def places(self, folders: Iterable[str], names: Iterable[str], watch: Watch) -> FileStates:
        """Which of `names` each folder has."""
        with self._lock:
            return FileStates.of(self._look(sorted(folders), names, watch))

    def _computed(
        self, cmd: Sequence[str], parts: Sequence[_Read], below: set[str], folders: tuple[str, ...], watch: Watch
    ) -> Inputs:
        """The places that a header whose name comes from a macro was looked for, besides those of `_snapshots`."""
        found = {path: scan for part in parts for path, scan in part.scans.items()}
        # Any header that was read may be the one that a macro named.
        includers = sorted({_beside(path) for path in found if found[path].has_computed_include})
        places = dict(self._look(includers, below, watch))

        testers = [path for path in found if found[path].tested]
        if testers:
            arguments = [argument for path in testers for argument in found[path].tested]
            states = {path: part.states[path] for part in parts for path in part.scans}
            names = headers_named(arguments, definitions(states, cmd))
            if names is None:
                return frozenset({COMPUTED_HEADER})
            places |= self._look([*folders, *map(_beside, testers)], names, watch)
        return frozenset({FileStates.of(places)} if places else ())

    def _snapshots(self, read: _Read, folders: tuple[str, ...], names: set[str], watch: Watch) -> set[FileStates]:
        """Of some files that were read, and of the places where `names` and those that they mention are looked for."""
        places = dict(self._look(folders, names.union(*(scan.names for scan in read.scans.values())), watch))
        snapshots = {FileStates.of(read.states)}
        for path, scan in read.scans.items():
            if scan.quoted:
                places |= self._look([_beside(path)], scan.quoted, watch)
            snapshots |= scan.unrepeatable
        snapshots.add(FileStates.of(places))
        return snapshots

    def _look(self, folders: Iterable[str], names: Iterable[str], watch: Watch) -> _States:
        search = (tuple(folders), frozenset(names))
        if search not in self._searches:
            states: _States = {}
            for folder in search[0]:
                relative, absolute = _trees(search[1])
                self._walk(folder, relative, states, watch)
                self._walk(_ROOT, absolute, states, watch)
            self._searches[search] = states
        return self._searches[search]

    def _walk(self, folder: str, names: _Tree, states: _States, watch: Watch) -> None:
        """It stops at a missing folder: if `bits` is absent, so is everything in it."""
        for part, below in names.items():
            if part is None:
                states[folder] = self._state_of(folder, watch)
            elif part in ("", ".", "..") or self._checker.has(folder, part):
                self._walk(f"{folder}/{part}", below, states, watch)
            else:
                states[f"{folder}/{part}"] = ABSENT

    def _state_of(self, found: str, watch: Watch) -> str:
        if self._found.get(found, CHANGING) == CHANGING:
            self._found[found] = watch.state(found, PRESENT) if os.path.isfile(found) else FOLDER
        return self._found[found]


@lru_cache(maxsize=1)
def _trees(names: frozenset[str]) -> tuple[_Tree, _Tree]:
    """Of the relative names, and of the absolute ones."""
    relative: _Tree = {}
    absolute: _Tree = {}
    for name in names:
        node = absolute if name.startswith("/") else relative
        for part in name.split("/"):
            node = node.setdefault(part, {})
        node[None] = {}
    return relative, absolute


def _copies(snapshots: Iterable[FileStates], watch: Watch) -> set[FileStates]:
    """gcc skips a header that has the text and the time of one with `#pragma once`, and doesn't list it as read."""
    paths = {path for snapshot in snapshots for path, state in snapshot.states.items() if state not in (ABSENT, FOLDER)}
    by_size: dict[int, dict[str, int]] = {}
    for path in paths:
        with suppress(OSError):  # such as "the clock"
            status = os.stat(path)
            by_size.setdefault(status.st_size, {})[path] = status.st_ino
    by_text: dict[str, dict[str, int]] = {}
    for inodes in by_size.values():
        if len(set(inodes.values())) > 1:
            for path, inode in inodes.items():
                by_text.setdefault(watch.state(path), {})[path] = inode

    found = set()
    for state, inodes in by_text.items():
        first = min(inodes)
        if len(set(inodes.values())) > 1 and _ONCE.search(Path(first).read_bytes()):
            found.add(FileStates.of(dict.fromkeys(inodes, state)))
            # Thrust has dozens of the harmless kind, whose times differ from machine to machine.
            if not only_includes(first):
                found.add(FileStates.of({path: mtime(path) for path in inodes}))
    return found


def _beside(path: str) -> str:
    return os.path.dirname(path) or "."


def _names_below(folders: Sequence[str], headers: Collection[str]) -> set[str]:
    """A name that comes from a macro shows only in the path where it was found."""
    # A depfile leaves out a leading "./".
    prefixes = [re.sub(r"^(\./+)+", "", f"{folder}/") for folder in folders]
    found = {path.removeprefix(prefix) for prefix in prefixes for path in headers if path.startswith(prefix)}
    return {name for name in found if not name.startswith("/")}


def system_folders(cmd: Sequence[str]) -> list[str]:
    """Those that a host compiler searches of its own accord."""
    return _built_in_folders(cmd[0], _system_options(cmd), ("",) * len(_PATH_VARIABLES))


def _search_path(cmd: Sequence[str]) -> tuple[str, ...]:
    """Every folder that is searched, including those that don't exist yet. The order doesn't matter."""
    environment = tuple(os.environ.get(name, "") for name in _PATH_VARIABLES)
    folders = _named_folders(cmd) + _built_in_folders(cmd[0], _system_options(cmd), environment)
    # The preprocessor may report a header by its real path.
    real = [os.path.realpath(folder) for folder in folders if folder.startswith("/")]
    return tuple(dict.fromkeys(folder.rstrip("/") or _ROOT for folder in folders + real))


def _forced(cmd: Sequence[str]) -> frozenset[str]:
    """The headers that are read before the source."""
    names = [
        found["name"] or following for word, following in pairwise([*cmd, ""]) if (found := _FORCING.fullmatch(word))
    ]
    return frozenset(names)


def _named_folders(cmd: Sequence[str]) -> list[str]:
    folders = []
    for word, following in pairwise([*cmd, ""]):
        for option in _FOLDER_OPTIONS:
            if word.startswith(option):
                folders.append(word.removeprefix(option) or following)
    return folders


def _system_options(cmd: Sequence[str]) -> tuple[str, ...]:
    """Those that may change the search in other ways. Most commands have the same, so they share one answer."""
    options = []
    for word, following in pairwise([*cmd, ""]):
        is_below_sysroot = word.startswith(("-I=", "-I$SYSROOT"))
        is_ours = word.startswith(_FOLDER_OPTIONS) or _FORCING.fullmatch(word)
        if is_below_sysroot or (word.startswith(_OTHER_OPTIONS + _FORWARDED) and not is_ours):
            has_value = word in _WITH_SEPARATE_VALUE
            options += [word, following] if has_value else [word]
    return tuple(options)


@cache
def _built_in_folders(compiler: str, options: tuple[str, ...], environment: tuple[str, ...]) -> list[str]:
    variables = dict(zip(_PATH_VARIABLES, environment, strict=True))
    cmd = [compiler, *options, "-E", "-Wp,-v", "-x", "c++", os.devnull, "-o", os.devnull]
    listing = process.run(cmd, env=variables | {"LC_ALL": "C"}, urgency=QUERY_URGENCY)
    found = re.findall(r'^ (.+)$|^ignoring nonexistent directory "(.+)"$', listing, re.M)
    return [existing or missing for existing, missing in found]
