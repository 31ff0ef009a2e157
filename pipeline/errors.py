"""The errors that users see."""

import shlex
import signal
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

HUNG = -1000  # in place of an exit status
SIGNALLED = 128  # a shell adds this to the number of the signal that killed a command

_LONGEST_OUTPUT = 40_000
_KILLED_IN_SHELL = SIGNALLED + signal.SIGKILL
_PTXAS_REJECTED = 255
# In the words of gcc, the front end, the optimiser and ptxas.
_OUT_OF_MEMORY = (
    *("virtual memory exhausted", ": out of memory allocating", "atastrophic error: out of memory"),
    *("LLVM ERROR: out of memory", "instance of 'std::bad_alloc'", ": Memory allocation failure"),
)
_SIMILAR = 0.5  # how alike a word must be to a known one to be suggested
_MOST_LISTED = 20


class PipelineError(Exception):
    """A failure whose message is all that the user needs."""

    def __reduce__(self) -> tuple[object, ...]:
        # The default calls __init__ with `args`, which breaks any subclass with its own signature.
        return Exception.__new__, (type(self), *self.args), self.__dict__


class CommandError(PipelineError):
    """A command that failed."""

    def __init__(self, cmd: Sequence[str], output: str, status: int = 1) -> None:
        self.cmd = list(cmd)
        self.output = output
        self.status = status
        # gcc outlives the compiler proper, and reports its death as an ordinary error.
        if "fatal error: Killed signal terminated program" in output:
            self.status = -signal.SIGKILL
        super().__init__(f"command {ending(self.status)}\n  $ {shlex.join(cmd)}\n{clip(output)}".rstrip())


class CompileError(CommandError):
    """A compiler or a linker rejected its input."""

    transcript: str | None = None  # all that nvcc would have printed by then, if we ran its stages and know

    @property
    def lacked_memory(self) -> bool:
        is_killed = self.status in (-signal.SIGKILL, _KILLED_IN_SHELL)
        return is_killed or any(words in self.output for words in _OUT_OF_MEMORY)

    @property
    def is_verdict(self) -> bool:
        """False if the compiler was killed or could not work, which says nothing about the code."""
        rejected = 0 < self.status < _KILLED_IN_SHELL or self.status == _PTXAS_REJECTED
        return rejected and not self.lacked_memory and "No space left on device" not in self.output


class Rejected(PipelineError):
    """A candidate that ships has failed a check."""


class Stopped(Exception):
    """Work was cut short by a failure elsewhere, which is the one to report."""


def describe(error: Exception) -> str | None:
    """The message for an error that users can do something about. Any other is a bug of ours."""
    if isinstance(error, PipelineError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename or 'a file in build/'}: {error.strerror}"
    if isinstance(error, OSError):  # such as a library that can't be loaded
        return str(error)
    if isinstance(error, MemoryError):
        return "there is not enough memory (try a lower -n)"
    return None


def ending(status: int) -> str:
    if status == HUNG:
        return "was killed for running longer than the command_timeout setting allows"
    if status in (-signal.SIGKILL, _KILLED_IN_SHELL):
        return "was killed by signal 9, probably for running out of memory (try a lower -n or group)"
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"


def clip(output: str) -> str:
    """Keeps both ends of a flood: compilers put the cause first, and scripts last."""
    if len(output) <= _LONGEST_OUTPUT:
        return output
    half = _LONGEST_OUTPUT // 2
    return f"{output[:half]}\n[{len(output) - 2 * half} characters left out]\n{output[-half:]}"


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word."""
    from difflib import get_close_matches

    known = list(known)
    if close := get_close_matches(word, known, n=1, cutoff=_SIMILAR):
        return f"; did you mean '{close[0]}'?"
    if 0 < len(known) <= _MOST_LISTED:
        return f"; expected one of: {', '.join(known)}"
    return ""


def require_known(what: str, words: Iterable[str], known: Collection[str]) -> None:
    for word in words:
        if word not in known:
            raise PipelineError(f"unknown {what} '{word}'{suggestion(word, known)}")


@contextmanager
def located(place: object) -> Iterator[None]:
    """Puts a file, key or candidate in front of any error's message, keeping the error itself."""
    try:
        yield
    except PipelineError as error:
        error.args = (f"{place}: {error}",)
        raise


class CannotEmulate(PipelineError):
    """nvcc accepts this code, but the emulator has no way to run it. That says nothing of whether it is right."""

    def __init__(self, what: str) -> None:
        self.what = what
        super().__init__(f"the emulator can't run {what}")
