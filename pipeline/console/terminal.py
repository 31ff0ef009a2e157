"""Live progress on a terminal, and plain lines anywhere else."""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, NoReturn, TextIO

from pipeline.errors import SIGNALLED

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

_MOST_ROWS = 12
_BAR_WIDTH = 24
REPORT_EVERY = 30.0  # seconds, where there is no terminal
_STDERR = 2
_SHOW_CURSOR = b"\x1b[?25h\n"


class _Running(NamedTuple):
    reason: str
    since: float
    report_at: float


class Terminal:
    """rich is imported only once a task runs on a terminal, so that a run with nothing to do stays quick."""

    def __init__(self, out: TextIO, err: TextIO, status: Callable[[], str]) -> None:
        """`status` gives the text beside the progress bar."""
        self._out = out
        self._err = err
        self._status = status
        self._total = 0
        self._done = 0
        self._interactive = out.isatty() and os.environ.get("TERM") != "dumb" and not os.environ.get("CI")
        self._running: dict[str, _Running] = {}
        self._live: Live | None = None
        self._lock = threading.RLock()
        self._reporter: threading.Thread | None = None
        self._closed = threading.Event()

    def expect(self, tasks: int) -> None:
        self._total = tasks

    def start(self, task: str, reason: str | None) -> None:
        with self._lock:
            now = time.monotonic()
            self._running[task] = _Running(reason or "", now, now + REPORT_EVERY)
            if not self._interactive:
                self.line(f"run   {task}{_bracketed(reason)}")
                if not self._reporter:
                    self._reporter = threading.Thread(target=self._report_long_tasks, daemon=True)
                    self._reporter.start()
            elif not self._live:
                self._go_live()

    def finish(self, task: str, seconds: float | None) -> None:
        """`seconds` is None for a task that failed, or did not have to run."""
        with self._lock:
            running = self._running.pop(task, None)
            self._done += 1
        if running and seconds is not None:
            # Anywhere else, the line for its start has given the reason.
            reason = running.reason if self._interactive else None
            self.line(f"done  {task}  {seconds:.1f} s{_bracketed(reason)}")

    def line(self, text: str, style: str = "") -> None:
        self._write(self._out, text, style)

    def problem(self, text: str, style: str) -> None:
        first, newline, rest = text.partition("\n")
        with self._lock:
            self._write(self._err, first, style)
            if newline:
                self._write(self._err, rest, "")

    def interrupted(self) -> None:
        """A signal handler must take no lock, so this goes straight to the descriptor."""
        with suppress(OSError):
            if self._live:
                os.write(_STDERR, _SHOW_CURSOR)
            os.write(_STDERR, b"error: interrupted\n")

    def close(self) -> None:
        self._closed.set()
        if self._live:
            self._live.stop()

    def _write(self, stream: TextIO, text: str, style: str) -> None:
        text = _showable(text, stream)
        try:
            with self._lock:
                if self._live and stream.isatty():
                    self._live.console.out(text, style=style or None, highlight=False)
                else:
                    print(text, file=stream, flush=True)
        except OSError as error:
            give_up(error)

    def _report_long_tasks(self) -> None:
        """Each time that one has run for another period."""
        while True:
            with self._lock:
                now = time.monotonic()
                for task, running in list(self._running.items()):
                    if now >= running.report_at:
                        self._running[task] = running._replace(report_at=now + REPORT_EVERY)
                        self.line(f"still {task}  {now - running.since:.0f} s  ({self._status()})")
                due = min((running.report_at for running in self._running.values()), default=now + REPORT_EVERY)
            if self._closed.wait(due - now):
                return

    def _go_live(self) -> None:
        from rich.console import Console
        from rich.live import Live

        self._live = Live(console=Console(file=self._out), get_renderable=self._progress, transient=True)
        self._live.start()

    def _progress(self) -> "RenderableType":
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        header = Table.grid(padding=(0, 1))
        bar = ProgressBar(self._total, self._done, width=_BAR_WIDTH)
        header.add_row(bar, Text(f"{self._done}/{self._total}  {self._status()}"))
        rows = []
        for task, running in list(self._running.items())[:_MOST_ROWS]:
            row = Text(_showable(f"  {task}  ", self._out), no_wrap=True, overflow="ellipsis")
            seconds = time.monotonic() - running.since
            row.append(_showable(f"{seconds:.0f} s  {running.reason}", self._out), style="dim")
            rows.append(row)
        return Group(header, *rows)


def give_up(error: OSError) -> NoReturn:
    """Ends the process, from any thread, because its output can't be written. A kill at any moment is safe."""
    if isinstance(error, BrokenPipeError):
        os._exit(SIGNALLED + signal.SIGPIPE)  # silently, as any program does in `... | head`
    with suppress(OSError):
        os.write(_STDERR, f"error: cannot write the output: {error.strerror}\n".encode())
    os._exit(1)


def _bracketed(reason: str | None) -> str:
    return f"  ({reason})" if reason else ""


def _showable(text: str, stream: TextIO) -> str:
    """A compiler may print any bytes, and the terminal may be unable to show any character."""
    encoding = stream.encoding or "utf-8"
    return text.encode(encoding, "replace").decode(encoding)
