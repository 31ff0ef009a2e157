"""Counting what an op's shipped candidates ask of the hardware. It takes the emulator, even where there is a GPU."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from pipeline.compile.builder import Builder
from pipeline.compile.candidates import Candidates
from pipeline.compile.objects import Shipped
from pipeline.device import device, discovery, linker
from pipeline.device.device import Counts, LaunchCounts
from pipeline.device.outcome import Failure
from pipeline.emulator import build as emulator
from pipeline.errors import CompileError, PipelineError
from pipeline.model import space
from pipeline.model.archs import Target
from pipeline.model.op import Candidate, Op, Workload
from pipeline.project import layout
from pipeline.system import files
from pipeline.system.workers import Worker
from pipeline.unity import kernel_names
from pipeline.verify import launch, layouts
from pipeline.verify.builds import Builds, Entry, Loadable, with_flags
from pipeline.verify.launch import Launch
from pipeline.verify.trial import Trial
from pipeline.verify.trial_worker import TrialWorker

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


class Counted(Struct, frozen=True):
    """One call of a candidate."""

    target: Target
    workload: Workload
    launches: list[LaunchCounts]


# For a candidate that could not be counted, the reason.
Profiles = dict[Candidate, Counted | str]


def prepare(builder: Builder) -> None:
    """Builds the harness that `profiles` needs."""
    args = builder.recipe.host_compiler_args()
    runtime, _ = emulator.support(builder.compiler, args)
    files.write(
        layout.COUNTING_HARNESS, discovery.emulator_harness(builder.compiler, args, list(runtime.values())).data
    )


def profile_all(builder: Builder, op: Op, shipped: Iterable[Shipped], folder: Path) -> Profiles:
    """Each on its largest check, with the code of the lowest architecture that the emulator can run."""
    by_target: dict[Target, dict[Candidate, None]] = {}
    for entry in shipped:
        # op.toml may have been edited since they were built.
        if entry.candidate.variant in op.variants and space.contains(op, entry.candidate, entry.target.sm):
            by_target.setdefault(entry.target, {})[entry.candidate] = None
    twins = with_flags(Candidates(builder, op, defaults={}), ["-lineinfo"])
    found: Profiles = {
        one: why for target, own in by_target.items() if (why := op.no_emulator.get(str(target))) for one in own
    }
    worker = Worker()
    try:
        for target in sorted(by_target.keys() & op.emulated_targets):
            left = [candidate for candidate in by_target[target] if not isinstance(found.get(candidate), Counted)]
            builds = Builds(twins, target, partial(linker.emulated_loadable, harness=layout.COUNTING_HARNESS), folder)
            builds.build(left)
            found |= {candidate: _count(worker, op, candidate, target, builds.results[candidate]) for candidate in left}
    finally:
        worker.stop()
    return found


def _count(
    worker: Worker, op: Op, candidate: Candidate, target: Target, built: Loadable | CompileError
) -> Counted | str:
    if isinstance(built, CompileError):
        return "it does not compile"
    rule = space.size_rule(op, candidate, target.sm)
    checks = op.calling(op.checks, candidate.variant, rule)
    trials = TrialWorker(worker, op, candidate.variant, target, layout.COUNTING_HARNESS, read=set())
    why_not = "no check runs a kernel"
    for check in sorted(checks, key=partial(layouts.elements, op), reverse=True):
        try:
            launches = trials.call_at_once(count, trials.unchecked(check), built.entry)
        except (Failure, PipelineError) as error:
            why_not = error.cause if isinstance(error, Failure) else str(error)
            continue
        names = kernel_names.read([launch.kernel for launch in launches])
        named = [replace(launch, kernel=name.text) for launch, name in zip(launches, names, strict=True)]
        return Counted(target, check, named)
    return why_not
