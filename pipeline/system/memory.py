"""Sharing the machine's memory between commands, whichever process of ours has started them.

Each running command has a file in a common folder, with what it uses and what it may yet need. Its owner holds a lock
on that file, so the file of a process that was killed counts for nothing.
"""

import fcntl
import os
import resource
import signal
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pipeline.errors import Stopped
from pipeline.system import files, limits
from pipeline.system.limits import KIB

EVERYTHING = 1 << 60  # a command that needs this runs alone

_GROWTH = 1.25  # a running command may always come to this many times what it has
_MARGIN = 32 << 20  # what one may take between two looks
_NAP = 0.1  # seconds between looks for room
_RECORD = struct.Struct("qq16s")
_LOCK = "lock"


class _Running(NamedTuple):
    needs: int
    used: int
    kind: str


class Claim:
    """The memory of one run of a command."""

    def __init__(self, folder: Path, kind: str, needs: int, is_guess: bool = False) -> None:
        """A guess is raised to what running commands of the same `kind` have turned out to need."""
        self.needs = needs
        self.peak = 0
        self.had_company = False
        self.gave_way = False
        self._folder = folder
        self._kind = kind
        self._is_guess = is_guess
        self._name = ""  # of its file. The oldest has the least
        self._file: int | None = None

    @contextmanager
    def held(self, is_stopped: Callable[[], bool]) -> Iterator[None]:
        """Waits for room. A command that is too large for the machine still gets its chance, alone."""
        with ExitStack() as stack:
            with suppress(OSError):  # a folder that can't be written is no reason to fail
                while not self._enter(stack):
                    if is_stopped():
                        raise Stopped
                    time.sleep(_NAP)
            yield

    def watch(self, pid: int) -> None:
        """When memory runs out the newest command is killed, before the kernel picks a victim that has come further."""
        tables = dict(_statuses(pid))
        used = sum(limits.field(table, "RssAnon:") for table in tables.values()) * KIB
        self.peak = max([self.peak, *(limits.field(table, "VmHWM:") * KIB for table in tables.values())])
        self.needs = max(self.needs, int(used * _GROWTH))
        if self._file is None:
            return
        with suppress(OSError):
            self._publish(used)
            names = self._names()
            self.had_company |= bool(names)
            if names and max(names) < self._name and limits.available_memory() < _MARGIN * (len(names) + 1):
                with self._locked():
                    self.gave_way = bool(self._others())
            for member in tables if self.gave_way else ():
                os.kill(member, signal.SIGKILL)

    def end(self, usage: resource.struct_rusage) -> None:
        """Linux starts a child's `ru_maxrss` at its parent's peak, so only a larger figure is the child's own."""
        if usage.ru_maxrss > limits.field(Path("/proc/self/status"), "VmHWM:"):
            self.peak = usage.ru_maxrss * KIB

    def _enter(self, stack: ExitStack) -> bool:
        self._folder.mkdir(parents=True, exist_ok=True)
        with self._locked():
            others = self._others()
            alike = [other.used for other in others if other.kind == self._kind and self._is_guess]
            self.needs = max(self.needs, int(max(alike, default=0) * _GROWTH))
            promised = sum(other.needs - other.used for other in others)
            if others and promised + self.needs > limits.available_memory():
                return False
            self.had_company = bool(others)
            self._name = f"{_machine()}-{time.monotonic_ns():020}-{files.unique_name()}"
            path = self._folder / self._name
            self._file = stack.enter_context(path.open("wb")).fileno()
            stack.callback(path.unlink, missing_ok=True)
            fcntl.flock(self._file, fcntl.LOCK_EX)
            self._publish(used=0)
        return True

    def _publish(self, used: int) -> None:
        assert self._file is not None
        os.pwrite(self._file, _RECORD.pack(self.needs, used, self._kind.encode()), 0)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with (self._folder / _LOCK).open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _names(self) -> list[str]:
        """Of the others on this machine, since the folder may be on a network. Some may have died."""
        return [name for name in os.listdir(self._folder) if name.startswith(_machine()) and name != self._name]

    def _others(self) -> list[_Running]:
        found = []
        for name in self._names():
            with suppress(OSError, struct.error), (self._folder / name).open("rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    os.unlink(file.name)
                except BlockingIOError:
                    needs, used, kind = _RECORD.unpack(file.read())
                    found.append(_Running(needs, used, kind.rstrip(b"\0").decode()))
        return found


@cache
def _machine() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def _statuses(pid: int) -> Iterator[tuple[int, str]]:
    """The kernel's tables for a process and its descendants, because g++ leaves its work to cc1plus."""
    with suppress(OSError):  # it has ended
        yield pid, Path(f"/proc/{pid}/status").read_text(errors="replace")
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            yield from _statuses(int(child))
