"""What the lower layers tell the terminal without knowing of it. Workers forward these to their parent."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

from msgspec import Struct

Category = Literal["task", "stage", "candidate"]


class Detail(Struct, frozen=True):
    """A line for `debug=1`, such as a command that is about to run."""

    text: str


class Output(Struct, frozen=True):
    """What a successful command printed, such as a compiler's warnings."""

    text: str


class Warn(Struct, frozen=True):
    text: str


class Lookup(Struct, frozen=True):
    """The cache was asked for a piece of work: a stage of nvcc, a whole object, a link."""

    kind: str
    outcome: Literal["run", "cached", "uncacheable"]
    reason: str = ""  # why it was not a hit


class Tried(Struct, frozen=True):
    """A tuning candidate has an outcome."""

    op: str
    device: str
    status: str
    reused: bool


class Alone(Struct, frozen=True):
    """Some of an op's candidates can't be in a unity build."""

    op: str
    reason: str


class Span(Struct, frozen=True):
    """Something that took time. Times are the wall clock's, which workers share."""

    category: Category
    name: str
    detail: str
    start: float
    end: float


class Stored(Struct, frozen=True):
    """An entry is in the local cache, and should go to the shared one."""

    key: str


Event = Stored | Span | Detail | Output | Warn | Lookup | Tried | Alone
Listener = Callable[[Event], None]

_listeners: list[Listener] = []


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """`listener` hears the events of every thread until the block ends."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def emit(event: Event) -> None:
    for listener in tuple(_listeners):
        listener(event)


def show(output: str) -> None:
    if output.strip():
        emit(Output(output.rstrip()))


@contextmanager
def span(category: Category, name: str, detail: str = "") -> Iterator[None]:
    start = time.time()
    try:
        yield
    finally:
        emit(Span(category, name, detail, start, time.time()))
