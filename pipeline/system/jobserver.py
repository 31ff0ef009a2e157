"""Borrowing idle cores from the jobserver of make or Ninja: a pipe that holds one byte for each."""

import os
import re
import stat
from contextlib import suppress

_NAMED = r"--jobserver-(?:auth|fds)=(?:fifo:(?P<path>(?:\\.|\S)+)|(?P<reader>-?\d+),(?P<writer>-?\d+))"


class Jobserver:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._tokens: list[bytes] = []  # make wants back the very bytes that it gave

    @property
    def borrowed(self) -> int:
        return len(self._tokens)

    def borrow(self) -> bool:
        """Never waits."""
        with suppress(BlockingIOError):
            self._tokens.append(os.read(self._descriptor, 1))
            return True
        return False

    def give_back(self, keep: int = 0) -> None:
        while len(self._tokens) > keep:
            os.write(self._descriptor, self._tokens.pop())


def inherited() -> Jobserver | None:
    """Ask before opening any pipe: make names its descriptors even to a command that it has closed them for."""
    mentions = list(re.finditer(_NAMED, os.environ.get("MAKEFLAGS", "")))
    if not mentions:
        return None
    named = mentions[-1]
    if named["path"]:
        ends = [re.sub(r"\\(.)", r"\1", named["path"])]
    else:
        ends = [f"/proc/self/fd/{named[end]}" for end in ("reader", "writer")]
    with suppress(OSError):
        if stat.S_ISFIFO(os.stat(ends[0]).st_mode) and os.path.samefile(ends[0], ends[-1]):
            # Opened anew, so that make's own end still blocks.
            return Jobserver(os.open(ends[0], os.O_RDWR | os.O_NONBLOCK))
    return None
