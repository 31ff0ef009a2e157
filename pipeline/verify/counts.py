"""Running a candidate on the emulator to count what it asks of the hardware."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from pipeline.device import device
from pipeline.device.device import Counts, LaunchCounts
from pipeline.project import layout
from pipeline.verify import launch
from pipeline.verify.builds import Entry
from pipeline.verify.launch import Launch
from pipeline.verify.trial import Trial

_SEPARATOR = "\x1f"  # as in counts.cpp


def count(trial: Trial, entry: Entry) -> list[LaunchCounts]:
    """For each launch that the call makes, in order. It names lines only if the candidate was built with them."""
    arguments = Launch(trial, trial.case().arguments)
    arguments.upload(launch.memories(trial))
    arguments.harness.start_counting()
    arguments.run(entry)
    kernels: dict[str, str] = {}
    found: defaultdict[str, defaultdict[str, list[Counts]]] = defaultdict(lambda: defaultdict(list))
    for text in arguments.harness.counted():
        number, kernel, numbers, *places = text.split(_SEPARATOR)
        kernels[number] = kernel
        found[number][_users_line(places, trial.op.folder)].append(Counts(*map(int, numbers.split())))
    return [
        LaunchCounts(kernels[number], {line: device.total(parts) for line, parts in lines.items()})
        for number, lines in found.items()
    ]


def work(trial: Trial, entry: Entry) -> int:
    """What ranks candidates with no GPU. It is the same on every machine, and at least 1."""
    return max(1, device.total(one.total for one in count(trial, entry)).work)


def _users_line(places: Sequence[str], folder: Path) -> str:
    """The innermost in the op's `folder`, so that what a shared helper does is charged to the line that called it."""
    own = [place for place in map(os.path.normpath, places) if _is_users(place)]
    in_folder = [place for place in own if Path(place).is_relative_to(folder)]
    return next(iter(in_folder or own), "")


def _is_users(place: str) -> bool:
    is_ours = place.startswith(f"{layout.BUILD}/") and os.path.basename(place).startswith(("kp_", "op.h:"))
    return not (os.path.isabs(place) or is_ours or place.endswith(":0"))
