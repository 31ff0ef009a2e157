"""What the lower layers tell the terminal without knowing of it. Workers forward these to their parent."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct


class Detail(Struct, frozen=True):
    """A line for `debug=1`, such as a command that is about to run."""

    text: str


class Output(Struct, frozen=True):
    """What a successful command printed, such as a compiler's warnings."""

    text: str


class Warn(Struct, frozen=True):
    text: str


class Stage(Struct, frozen=True):
    kind: str
    outcome: Literal["run", "cached", "uncacheable"]
    reason: str = ""  # why it was not a hit


class Tried(Struct, frozen=True):
    """A tuning candidate has an outcome."""

    op: str
    device: str
    status: str
    reused: bool


Event = Detail | Output | Warn | Stage | Tried

listeners: list[Callable[[Event], None]] = []


def emit(event: Event) -> None:
    for listener in listeners:
        listener(event)


def show(output: str) -> None:
    if output.strip():
        emit(Output(output.rstrip()))
