"""Running one command to its end."""

import os
import resource
import select
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple, NoReturn

from pipeline.errors import HUNG, CommandError, Stopped
from pipeline.system import events, jobs
from pipeline.system.jobs import Group
from pipeline.system.memory import Claim

_CHUNK_BYTES = 1 << 16
_MOST_CHUNKS = 1 << 14  # a command that prints without end loses the middle
_LONGEST_NAP = 0.1  # seconds between looks at the clock, the group and the memory
_SHORTEST_NAP = 0.0001


class Title(NamedTuple):
    """How a command is shown in the trace."""

    name: str
    detail: str = ""


class Timing(NamedTuple):
    start: float  # these two by the wall clock
    end: float
    seconds: float  # of the CPU's


def run(
    cmd: Sequence[str | Path],
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] = {},
    error: type[CommandError] = CommandError,
    urgency: float = 0,
    claim: Claim | None = None,
    on_end: Callable[[Timing], None] | None = None,
    title: Title | None = None,
    timeout: float | None = None,
) -> str:
    """Runs `cmd` in a job slot, with the memory of `claim`, and returns all that it printed.

    A failure raises `error`.
    """
    words = [str(word) for word in cmd]
    shared = jobs.current()
    group = jobs.current_group()
    title = title or Title(os.path.basename(words[0]))
    memory = claim.held(lambda: group.killed) if claim else nullcontext()
    with shared.slots.take(urgency), memory, events.span("stage", title.name, title.detail):
        start = time.time()
        child = group.start(words, cwd, env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        running = _Running(child, group, timeout or shared.timeout, claim)
        output = running.read()
        usage = running.wait()
    if child.returncode and group.killed:
        raise Stopped
    if running.was_cut_short:
        raise error(words, output, HUNG)
    if claim:
        claim.end(usage)
    if on_end:
        on_end(Timing(start, time.time(), usage.ru_utime + usage.ru_stime))
    if child.returncode:
        raise error(words, output, child.returncode)
    return output


def become(cmd: Sequence[str]) -> NoReturn:
    """Replaces this process with `cmd`."""
    jobs.current().group.kill()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and `cmd` would inherit that
    os.execvp(cmd[0], list(cmd))


class _Running:
    """A command has ended once its output has closed and it has exited. Either may come first, and both are timed."""

    def __init__(self, child: "subprocess.Popen[bytes]", group: Group, timeout: float, claim: Claim | None) -> None:
        self.was_cut_short = False
        self._claim = claim
        self._child = child
        self._group = group
        self._deadline = time.monotonic() + timeout

    def read(self) -> str:
        pipe = self._child.stdout
        assert pipe
        chunks: list[bytes] = []
        poll = select.poll()
        poll.register(pipe)
        with pipe:
            # A descendant that has left the group may hold the pipe open for ever.
            while self._may_go_on():
                if not poll.poll(_LONGEST_NAP * 1000):
                    self._watch()
                    continue
                chunk = os.read(pipe.fileno(), _CHUNK_BYTES)
                if not chunk:
                    break
                chunks.append(chunk)
                if len(chunks) > _MOST_CHUNKS:
                    del chunks[_MOST_CHUNKS // 2]
        return os.fsdecode(b"".join(chunks))

    def wait(self) -> resource.struct_rusage:
        nap = _SHORTEST_NAP
        while True:
            pid, status, usage = os.wait4(self._child.pid, os.WNOHANG if self._may_go_on() else 0)
            if pid:
                self._child.returncode = os.waitstatus_to_exitcode(status)
                return usage
            time.sleep(nap)
            nap = min(2 * nap, _LONGEST_NAP)
            if nap == _LONGEST_NAP:
                self._watch()

    def _watch(self) -> None:
        if self._claim:
            self._claim.watch(self._child.pid)

    def _may_go_on(self) -> bool:
        """Kills the command if it may not."""
        if time.monotonic() > self._deadline or self._group.killed:
            os.kill(self._child.pid, signal.SIGKILL)
            self.was_cut_short = True
        return not self.was_cut_short
