"""How much memory a stage needs, and how much more after it has run out."""

import os
from collections.abc import Iterator

from pipeline.nvcc.plan import Stage
from pipeline.store.folder import Folder
from pipeline.store.paths import RUNNING
from pipeline.system import files
from pipeline.system.memory import EVERYTHING, Claim

_LEAST = 256 << 20  # smaller peaks aren't worth an entry
_PER_INPUT_BYTE = 100  # what a front end takes for plain headers. Templates take more, which shows as it runs
_FALL = 8  # a lower peak takes the figure one part in this many of the way down
_AFTER_RUNNING_OUT = 2  # times what it had by then
_ANY_SOURCE = ""


def claims(store: Folder, source: str, stage: Stage) -> Iterator[Claim]:
    """One for each attempt. Ask for the next when a run has lacked memory; the last runs alone."""
    folder = store.root / RUNNING
    known = remembered(store, source, stage.kind)
    largest_input = max(map(os.path.getsize, stage.reads), default=0)
    guess = max(_LEAST, _PER_INPUT_BYTE * largest_input, remembered(store, _ANY_SOURCE, stage.kind))
    claim = Claim(folder, stage.kind, known or guess, is_guess=not known)
    yield claim
    kills = 0
    while claim.needs < EVERYTHING:
        kills += not claim.gave_way
        more = _AFTER_RUNNING_OUT * max(claim.peak, claim.needs)
        claim = Claim(folder, stage.kind, more if claim.had_company and kills <= 1 else EVERYTHING)
        yield claim


def remembered(store: Folder, source: str, kind: str) -> int:
    entry = store.local.get(_key(source, kind))
    return int(entry["bytes"]) if entry else 0


def remember(store: Folder, source: str, kind: str, peak: int) -> None:
    """An op's batches and architectures share one figure, so it rises at once and falls slowly."""
    for name in (source, _ANY_SOURCE):
        before = remembered(store, name, kind)
        if max(peak, before) > _LEAST:
            lowered = (peak + (_FALL - 1) * before) // _FALL
            store.local.put(_key(name, kind), {"bytes": str(max(peak, lowered)).encode()})


def _key(source: str, kind: str) -> str:
    return files.key("peak", source, kind)
