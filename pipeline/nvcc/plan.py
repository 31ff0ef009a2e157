"""The stages that nvcc would run for one call, and which waits for which. `dryrun` reads a plan from nvcc."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from enum import StrEnum
from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct

PREPROCESS = "preprocess"
CUDAFE = "cudafe++"
CICC = "cicc"
PTXAS = "ptxas"
VERIFY = "ptxas verify"
FATBINARY = "fatbinary"
HOST = "host compile"
ASSEMBLE = "assemble"  # see `host_split`
DEVICE_CODE_HASH = "device hash"  # ours, and in no plan
KINDS = (PREPROCESS, CUDAFE, CICC, PTXAS, VERIFY, FATBINARY, HOST, ASSEMBLE)

# Is shown each stage's kind and output, and raises to stop the compile.
Inspect = Callable[[str, bytes], None]

# Asking a tool a question is quick and all else waits for the answer, so it goes before any stage.
QUERY_URGENCY = 100


class Listing(NamedTuple):
    """What `nvcc --dryrun` prints."""

    variables: dict[str, str]
    commands: list[str]  # as text for sh
    warnings: str

    @staticmethod
    def of(text: str) -> "Listing":
        variables = dict(re.findall(r"(?m)^#\$ (\w+)=(.*?) *$", text))
        commands = re.findall(r"(?m)^#\$ (?!\w+=|rm |-- Filter Dependencies --)(.*?) *$", text)
        return Listing(variables, commands, re.sub(r"(?m)^#\$ .*\n?", "", text))


class Reuse(StrEnum):
    """When to look for PTX that was made from the same device code."""

    AUTO = "auto"
    ALWAYS = "always"
    OFF = "off"


class Uncacheable(Exception):
    """We don't understand this call, so plain nvcc must run it. The argument names the reason."""


class Stage(Struct, frozen=True):
    kind: str
    cmd: tuple[str, ...]
    reads: tuple[str, ...]  # files that earlier stages write
    writes: tuple[str, ...]

    @property
    def files(self) -> tuple[str, ...]:
        return self.reads + self.writes

    @property
    def reads_source(self) -> bool:
        return not self.reads

    @property
    def name(self) -> str:
        """Its kind and its architecture. It stays the same when another architecture is added."""
        if self.kind in (HOST, ASSEMBLE):
            return self.kind
        arch = re.search(r"(?:-arch[= ]|__CUDA_ARCH__=)(\w+)", " ".join(self.cmd))
        return f"{self.kind} {arch[1]}" if arch else self.kind

    def has_as_output(self, path: str) -> bool:
        """Whether `path` is the file that it is run for, and not one on the side."""
        return ("-o", path) in pairwise(self.cmd)


class Plan(Struct, frozen=True):
    stages: tuple[Stage, ...]  # each after those that it waits for
    env: dict[str, str]
    warnings: str  # nvcc's own
    records_positions: bool  # whether the object records where its code came from

    def before(self, stage: Stage) -> list[Stage]:
        """The stages that `stage` waits for."""
        return [other for other in self.stages if _waits_for(stage, other)]

    @property
    def is_host_split(self) -> bool:
        return self.stages[-1].kind == ASSEMBLE

    def writer(self, path: str) -> Stage:
        return next(stage for stage in self.stages if path in stage.writes)

    def needs(self, path: str) -> bool:
        """Whether the compile has failed if this file is not written."""
        return any(stage.has_as_output(path) or path in stage.reads for stage in self.stages)

    def labels(self) -> dict[Stage, str]:
        """The stages' names, told apart: compute_90 and compute_90a are both preprocessed as 900."""
        names = distinct(stage.name for stage in self.stages)
        return dict(zip(self.stages, names, strict=True))


def named(paths: Iterable[str], suffix: str) -> list[str]:
    return [path for path in paths if path.endswith(suffix)]


def distinct(names: Iterable[str]) -> list[str]:
    """Numbers each name that has come before."""
    seen: Counter[str] = Counter()
    found = []
    for name in names:
        seen[name] += 1
        found.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return found


def _waits_for(stage: Stage, other: Stage) -> bool:
    # Nothing is put together from PTX that has not been verified.
    if stage.kind == FATBINARY and other.kind == VERIFY:
        return True
    return any(path in other.writes for path in stage.reads)


class Job(Struct, frozen=True):
    """A stage with all that another machine needs to run it. Its paths are relative to `folder`."""

    cmd: list[str]
    env: dict[str, str]
    reads: dict[str, bytes]
    writes: tuple[str, ...]
    folder: str
    timeout: float


class Finished(Struct, frozen=True):
    status: int
    printed: bytes
    written: dict[str, bytes] = {}


# Gives None to leave the job to this machine.
Elsewhere = Callable[[Job], Finished | None]
