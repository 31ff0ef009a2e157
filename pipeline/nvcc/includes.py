"""What a run of the preprocessor depended on: the files it read, and those it would have read had they existed.

Leaving out the second kind is how other caches miss a new header that shadows an old one.
"""

import os
import re
import threading
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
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

_HEADER = HEADER_NAME.encode()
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


class Mentions(Struct, frozen=True):
    names: frozenset[str]  # of headers
    quoted: frozenset[str]  # those of `names` that are looked for beside the file too
    has_computed_include: bool
    has_pragma_once: bool
    tested: frozenset[bytes] = frozenset()  # what __has_include is asked of, where that is not a header's name
    unrepeatable: Inputs = frozenset()


@cache
def mentions_in(path: str, _digest: str) -> Mentions:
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


class _Search(Struct, frozen=True):
    folders: tuple[str, ...]
    names: frozenset[str]


class Includes:
    """Lives for one run: see `Checker`."""

    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        self._lock = threading.Lock()
        self._searches: dict[_Search, _States] = {}

    def inputs(self, cmd: Sequence[str], read: Sequence[str], watch: Watch) -> Inputs:
        """`read` starts with the source. Its headers are kept apart from it, so that sources can share them."""
        folders = _search_path(cmd)
        snapshots = set(unrepeatable(os.fsencode(" ".join(cmd))))
        snapshots |= self._computed(cmd, read, folders, watch)
        forced = _forced(cmd)
        if forced:
            snapshots.add(self.places(["."], forced, watch))
        source = read[:1]
        if source:
            snapshots |= self._snapshots(source, folders, set(), watch)
        own_headers = [path for path in read[1:] if not path.startswith("/")]
        system_headers = [path for path in read[1:] if path.startswith("/")]
        for headers in (own_headers, system_headers):
            if headers:
                snapshots |= self._snapshots(headers, folders, _names_below(folders, headers), watch)
        return frozenset(snapshots | _copies(snapshots, watch))

    def places(self, folders: Iterable[str], names: Iterable[str], watch: Watch) -> FileStates:
        """Which of `names` each folder has."""
        return FileStates.of(self._look(_Search(tuple(sorted(folders)), frozenset(names)), watch))

    def _computed(self, cmd: Sequence[str], read: Sequence[str], folders: tuple[str, ...], watch: Watch) -> Inputs:
        """The places that a header whose name comes from a macro was looked for, besides those of `_snapshots`."""
        states = {path: watch.state(path) for path in read}
        found = {path: mentions_in(path, state) for path, state in states.items() if state != CHANGING}
        places: _States = {}
        # Any header that was read may be the one that a macro named.
        includers = tuple(sorted({_beside(path) for path in found if found[path].has_computed_include}))
        if includers:
            places |= self._look(_Search(includers, frozenset(_names_below(folders, read[1:]))), watch)

        testers = [path for path in found if found[path].tested]
        if testers:
            arguments = [argument for path in testers for argument in found[path].tested]
            names = headers_named(arguments, definitions(found, cmd))
            if names is None:
                return frozenset({COMPUTED_HEADER})
            places |= self._look(_Search((*folders, *map(_beside, testers)), frozenset(names)), watch)
        return frozenset({FileStates.of(places)} if places else ())

    def _snapshots(
        self, paths: Sequence[str], folders: tuple[str, ...], names: set[str], watch: Watch
    ) -> set[FileStates]:
        """Of some files that were read, and of the places where `names` and those that they mention are looked for."""
        states = {path: watch.state(path) for path in paths}
        scans = {path: mentions_in(path, state) for path, state in states.items() if state != CHANGING}
        mentioned = names.union(*(scan.names for scan in scans.values()))
        places = dict(self._look(_Search(folders, frozenset(mentioned)), watch))
        snapshots = {FileStates.of(states)}
        for path, scan in scans.items():
            if scan.quoted:
                places |= self._look(_Search((_beside(path),), scan.quoted), watch)
            snapshots |= scan.unrepeatable
        snapshots.add(FileStates.of(places))
        return snapshots

    def _look(self, search: _Search, watch: Watch) -> _States:
        with self._lock:
            if search not in self._searches:
                self._searches[search] = self._look_afresh(search, watch)
            return self._searches[search]

    def _look_afresh(self, search: _Search, watch: Watch) -> _States:
        states = {}
        for folder in search.folders:
            for name in search.names:
                missing = self._first_missing(folder, name)
                path = _joined(folder, name)
                if missing:
                    states[missing] = ABSENT
                elif os.path.isfile(path):
                    states[path] = watch.state(path, PRESENT)
                else:
                    states[path] = FOLDER
        return states

    def _first_missing(self, folder: str, name: str) -> str | None:
        """None if the name is there. It stops at a missing folder: if `bits` is absent, so is everything in it."""
        path = _ROOT if name.startswith("/") else folder
        for part in name.split("/"):
            if part not in ("", ".", "..") and not self._checker.has(path, part):
                return f"{path}/{part}"
            path = f"{path}/{part}"
        return None


def _copies(snapshots: Iterable[FileStates], watch: Watch) -> set[FileStates]:
    """gcc skips a header that has the text and the time of one with `#pragma once`, and doesn't list it as read."""
    paths = {path for snapshot in snapshots for path, state in snapshot.states.items() if state not in (ABSENT, FOLDER)}
    by_size: dict[int, dict[str, int]] = {}
    for path in filter(os.path.isfile, paths):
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
        if len(set(inodes.values())) > 1 and mentions_in(first, state).has_pragma_once:
            found.add(FileStates.of(dict.fromkeys(inodes, state)))
            # Thrust has dozens of the harmless kind, whose times differ from machine to machine.
            if not only_includes(first):
                found.add(FileStates.of({path: mtime(path) for path in inodes}))
    return found


def _beside(path: str) -> str:
    return os.path.dirname(path) or "."


def _joined(folder: str, name: str) -> str:
    return f"{_ROOT}/{name}" if name.startswith("/") else f"{folder}/{name}"


def _names_below(folders: Sequence[str], headers: Iterable[str]) -> set[str]:
    """A name that comes from a macro shows only in the path where it was found."""
    # A depfile leaves out a leading "./".
    prefixes = [re.sub(r"^(\./+)+", "", f"{folder}/") for folder in folders]
    return {path.removeprefix(prefix) for path in headers for prefix in prefixes if _is_below(path, prefix)}


def _is_below(path: str, prefix: str) -> bool:
    return path.startswith(prefix) if prefix else not os.path.isabs(path)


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
