"""What each step was last made from, in one file for each, so that a kill loses only unfinished work."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from pipeline.nvcc import compile_log
from pipeline.nvcc.compile_log import CompileLog
from pipeline.project import layout
from pipeline.store.cache import Cache, Packed
from pipeline.store.folder import Entry, Folder, seal, unseal
from pipeline.store.inputs import CLOCK, Inputs
from pipeline.system import files

_FOLDER = layout.STATE / "records-v1"
_RECORD = "record"  # its name in the entry, where every other name is the path of an object with a compile log
_SNAPSHOT_BYTES = 1 << 30


class Written(NamedTuple):
    """An output as its step left it."""

    digest: str
    stamp: str


class Record(msgspec.Struct, frozen=True):
    """One with no key inputs only says which files are the step's: it has not finished, or was forgotten."""

    task: str
    owned: list[str]
    key_inputs: dict[str, object] | None = msgspec.field(default=None, name="ingredients")
    inputs: Packed = []
    outputs: dict[str, Written] = {}
    notes: list[str] = []
    seconds: float = 0
    why_again: str = ""


class Records:
    def __init__(self) -> None:
        self.by_task: dict[str, Record] = {}
        self._snapshots = Cache(Folder(layout.STATE / "inputs", _SNAPSHOT_BYTES))
        self._checker = self._snapshots.checker
        if not _FOLDER.is_dir():
            return
        for name in os.listdir(_FOLDER):
            # A damaged record is no record, and its step runs again.
            with suppress(msgspec.DecodeError):
                if entry := _read(name):
                    record = files.unpack(entry[_RECORD], Record)
                    self.by_task[record.task] = record

    def finished(self, task: str) -> Record | None:
        record = self.by_task.get(task)
        return record if record and record.key_inputs is not None else None

    def save(self, record: Record, logs: Mapping[str, bytes] = {}) -> None:
        path = _path(record.task)
        entry = {files.printable(name): data for name, data in logs.items()}
        files.write(path, seal(path.name, entry | {_RECORD: files.pack(record)}))
        self.by_task[record.task] = record

    def logs(self, task: str) -> dict[str, CompileLog]:
        """Decoded only on demand, since they are much larger than the record."""
        entry = _read(_path(task).name) or {}
        return {path: compile_log.decode(data) for path, data in entry.items() if path != _RECORD}

    def forget(self, task: str) -> None:
        if record := self.finished(task):
            self.save(Record(task, record.owned))

    def drop(self, task: str) -> None:
        _path(task).unlink(missing_ok=True)
        self.by_task.pop(task, None)

    def pack(self, inputs: Inputs) -> Packed:
        """The clock alone doesn't make a finished task run again."""
        return self._snapshots.pack(inputs - {CLOCK})

    def changed_inputs(self, record: Record, every: bool) -> list[str]:
        """Unless `every`, at most one is named."""
        inputs = self._snapshots.unpack(record.inputs)
        if inputs is None:
            return ["its record is damaged"]
        if every:
            return self._checker.changes(inputs)
        first = self._checker.change(inputs)
        return [first] if first else []


def _path(task: str) -> Path:
    return _FOLDER / files.key(task)


def _read(name: str) -> Entry | None:
    try:
        with open(f"{_FOLDER}/{name}", "rb", buffering=0) as file:
            return unseal(name, file.readall())
    except OSError:
        return None
