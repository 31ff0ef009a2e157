"""Taking an earlier run's PTX when a file has changed and its device code has not.

A hash of the device code tells. It costs what cicc's front end does, so none is made for a file that has not been
compiled here before, or whose cicc was mostly that, or after an edit that seems to be to device code.
"""

import os
import re
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from pipeline.errors import CompileError
from pipeline.nvcc import edits
from pipeline.nvcc.executor import Executor
from pipeline.nvcc.lexer import LINE_MARKER, raw_strings
from pipeline.nvcc.plan import DEVICE_CODE_HASH, Reuse, Stage, named
from pipeline.store.folder import Entry, Folder
from pipeline.system import events, files

_SOURCE = ".ii"
_MODULE_ID = ".module_id"
_PTX = ".ptx"
_STUB = ".stub.c"
_USED = ".gpu"

_ANY_MODULE_ID = "_00000000_4_k_cu_00000000"
_OPTIONS = ("--Ofast-compile=max", "-lto")
# With any of these, the real stage does more than turn that same code into PTX.
_OTHER_MODES = ("--Ofast-compile", "-lto", "-olto", "--emit-optix-ir", "--gen_module_id_file")

_MARKER = re.compile(LINE_MARKER.encode())
_FIRST_LINE = b"# 1"
# A lambda records its line in this very text. So each line that may hold one starts a new page.
_MAY_HAVE_LAMBDA = re.compile(rb"(?<![\w\]\[)])\[(?:\s*[=&\w][^\]\[]*)?\]\s*(?:[({<]|__attribute__|mutable|->|$)")
_PAGE_LINES = 2048

_BETWEEN_STATEMENTS = re.compile(rb"[;{}]")
_MEMORY_SPACES = (b"device", b"constant", b"managed", b"shared")

_LEAST_RATIO = 3  # of cicc's time to its front end's
_LEAST_SECONDS = 1.0


# A device-code hash is made with the options that nvcc gives cicc for `-ltoir -dlto -Ofc=max`, added to the stage's
# own, so that it gets the stage's own errors. What those write still records some positions, so cicc is given a text in
# which a host edit moves none of them.


class DeviceCodeHash(NamedTuple):
    digest: str  # empty if cicc had anything to say, since only a real run says that as nvcc would
    seconds: float


def can_reuse(stage: Stage) -> bool:
    is_plain = not any(word.startswith(_OTHER_MODES) for word in stage.cmd)
    return is_plain and sorted(Path(path).suffix for path in stage.reads) == [_SOURCE, _MODULE_ID]


def module_id_of(stage: Stage) -> bytes:
    """It names what has internal linkage. It changes with a file's first external function, or else with each run."""
    (path,) = named(stage.reads, _MODULE_ID)
    return Path(path).read_bytes()


def uses_module_id(stage: Stage) -> bool:
    """Whether the outputs that the stage has just written do."""
    first_part = module_id_of(stage)[: len("_00000000_")]  # every name that is made from it has this
    paths = [*named(stage.writes, _PTX), *named(stage.writes, _STUB)]
    return any(first_part in Path(path).read_bytes() for path in paths)


def source_of(stage: Stage) -> bytes:
    (path,) = named(stage.reads, _SOURCE)
    return Path(path).read_bytes()


def hash_device_code(stage: Stage, source: bytes, executor: Executor) -> DeviceCodeHash:
    """Of `source`, as the cicc `stage` would read it."""
    (original,) = named(stage.reads, _SOURCE)
    (module_id,) = named(stage.reads, _MODULE_ID)
    folder = Path(f"{original}.hashed")
    moved = {path: str(folder / os.path.basename(path)) for path in stage.files}
    cmd = [moved.get(word, word) for word in stage.cmd]
    writes = tuple(moved[path] for path in stage.writes)
    hashing = Stage(DEVICE_CODE_HASH, (*cmd, *_OPTIONS), (moved[original], moved[module_id]), writes)
    try:
        files.write(Path(moved[original]), without_positions(source))
        files.write(Path(moved[module_id]), _ANY_MODULE_ID)
        ran = executor.run_here(hashing, hashing.cmd)
        if ran.printed:
            return DeviceCodeHash("", ran.seconds)
        # The stub is the other output that reaches the object. It names temporary files.
        stubs = [Path(path).read_bytes().replace(os.fsencode(folder), b"") for path in named(writes, _STUB)]
        code = [files.digest(path) for path in named(writes, _PTX)]
        return DeviceCodeHash(files.key(code, stubs, _unseen(source)), ran.seconds)
    except CompileError:
        return DeviceCodeHash("", 0)
    finally:
        files.remove(folder)


def without_positions(source: bytes) -> bytes:
    """Every line is line 1 of its file. Columns stay, and so does which file includes which."""
    lines: list[bytes] = []
    for line in source.split(b"\n"):
        found = _MARKER.fullmatch(line)
        if found:
            lines.append(b'%b "%b"%b' % (_FIRST_LINE, found["path"], found["flags"]))
        elif line.strip():
            if b"[" in line and _MAY_HAVE_LAMBDA.search(line):
                lines += [b""] * (-len(lines) % _PAGE_LINES)
            lines += [_FIRST_LINE, line]
    return b"\n".join([*lines, b""])


def _unseen(source: bytes) -> list[object]:
    """What may change the real stage's result, and not show in the code of a device-code hash."""
    # Code that is not relocatable defines every variable that it declares.
    externs = [part for part in _BETWEEN_STATEMENTS.split(source) if b"extern" in part]
    on_device = [part for part in externs if any(space in part for space in _MEMORY_SPACES)]
    declarations = [_MARKER.sub(b"", part).split() for part in on_device]
    # `without_positions` has changed these.
    with_lines = [string for string in raw_strings(source) if b"\n" in string]
    return [declarations, with_lines]


class History(Struct, frozen=True):
    """Of the last time that the optimiser ran on a file. Seconds are the CPU's."""

    key: str  # of its outputs
    seconds: float
    hash_seconds: float  # its front end's, until a hash has been made
    module_id: bytes  # empty if its outputs would be the same with any
    source: bytes  # these two are empty if no device-code hash would pay
    used: bytes  # see `edits`
    is_hashed: bool


class PtxReuse:
    """For one cicc stage that has missed."""

    def __init__(
        self, stage: Stage, file_key: str, text_key: str, when: Reuse, store: Folder, executor: Executor
    ) -> None:
        """`file_key` has all of the stage's key inputs but its input files. `text_key` has its source too."""
        self._stage = stage
        self._file_key = file_key
        self._history_key = files.key("history of", file_key)
        self._memo_key = files.key("device-code hash of", text_key)
        self._when = when
        self._store = store
        self._executor = executor
        self._history = self._read_history()
        self._module_id = module_id_of(stage)
        self._hash_key = ""

    def find(self) -> Entry | None:
        """The outputs of a run on the same device code."""
        history = self._history
        if not history or not self._pays(history) or history.module_id not in (b"", self._module_id):
            return None
        if self._when == Reuse.AUTO and edits.reaches_device(history.source, source_of(self._stage), history.used):
            return None
        self._hash_key = self._key_of_new_hash()
        if not self._hash_key:
            return None
        found = self._follow(self._hash_key)
        if found or history.is_hashed or not history.source:
            return found
        old_key = self._hash(history.source)
        if old_key:
            self._add_alias(old_key, history)
        assert self._history
        self._write_history(replace(self._history, is_hashed=True))
        return self._follow(old_key) if old_key == self._hash_key else None

    def remember(self, key: str, seconds: float, front_end_seconds: float) -> None:
        """The optimiser has run, and its outputs are under `key`."""
        hash_seconds = self._history.hash_seconds if self._history and self._hash_key else front_end_seconds
        module_id = self._module_id if uses_module_id(self._stage) else b""
        history = History(key, seconds, hash_seconds, module_id, b"", b"", is_hashed=bool(self._hash_key))
        if self._hash_key:
            self._add_alias(self._hash_key, history)
        if self._pays(history):
            used = b"".join(Path(path).read_bytes() for path in named(self._stage.writes, _USED))
            self._write_history(replace(history, source=source_of(self._stage), used=used))
        elif self._history:
            self._write_history(history)

    def _pays(self, history: History) -> bool:
        is_mostly_optimising = history.seconds >= max(_LEAST_RATIO * history.hash_seconds, _LEAST_SECONDS)
        return is_mostly_optimising or self._when == Reuse.ALWAYS

    def _key_of_new_hash(self) -> str:
        memo = self._store.get(self._memo_key)
        if memo:
            events.emit(events.Lookup(DEVICE_CODE_HASH, "cached"))
            return memo["key"].decode()
        key = self._hash(source_of(self._stage))
        if key:
            self._store.put(self._memo_key, {"key": key.encode()})
        return key

    def _hash(self, source: bytes) -> str:
        """The key that leads from its device-code hash to outputs. Empty if it has none."""
        events.emit(events.Lookup(DEVICE_CODE_HASH, "run", "new input"))
        hashed = hash_device_code(self._stage, source, self._executor)
        if hashed.seconds and self._history:
            self._history = replace(self._history, hash_seconds=hashed.seconds)
        return files.key(DEVICE_CODE_HASH, self._file_key, hashed.digest) if hashed.digest else ""

    def _add_alias(self, hash_key: str, history: History) -> None:
        self._store.put(files.key(hash_key, history.module_id), {"key": history.key.encode()})

    def _follow(self, hash_key: str) -> Entry | None:
        for_any = files.key(hash_key, b"")
        alias = self._store.get(for_any) or self._store.get(files.key(hash_key, self._module_id))
        return self._store.get(alias["key"].decode()) if alias else None

    def _read_history(self) -> History | None:
        entry = self._store.local.get(self._history_key)
        return files.unpack(entry["history"], History) if entry else None

    def _write_history(self, history: History) -> None:
        self._history = history
        self._store.local.put(self._history_key, {"history": files.pack(history)})
