"""`doit gpus`: what each real GPU gets of each op."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from pipeline.commands.table import aligned
from pipeline.model.library import Library
from pipeline.project import layout
from pipeline.verify.served import Served


class Row(NamedTuple):
    op: str
    gpus: str
    code: str
    verified: str
    winners: str


def rows(library: Library) -> Iterator[Row]:
    """Of the ops that have been verified. GPUs of one capability share a row, if they get the same."""
    for op in library.ops:
        if not layout.verified(op.name).exists():
            continue
        names: defaultdict[tuple[int, str, str, str], list[str]] = defaultdict(list)
        for one in msgspec.json.decode(layout.verified(op.name).read_bytes(), type=list[Served]):
            winners = ", ".join(one.winners) or ("defaults" if one.code else "")
            names[one.gpu.sm, one.code or "none", one.verified, winners].append(one.gpu.name)
        for (sm, *facts), alike in names.items():
            yield Row(op.name, f"{', '.join(alike)} (sm_{sm})", *facts)


def describe(library: Library) -> str:
    found = [Row("op", "GPUs", "code", "verified on the emulator", "winners of"), *rows(library)]
    return aligned(found) if found[1:] else "the library has no ops"
