"""Counting what an op's shipped candidates ask of the hardware. It takes the emulator, even where there is a GPU."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from pipeline.compile.builder import Builder
from pipeline.compile.candidates import Candidates
from pipeline.compile.objects import Shipped
from pipeline.device import device, discovery, harness, linker
from pipeline.device.device import Counts, LaunchCounts
from pipeline.device.outcome import Failure
from pipeline.emulator import build as emulator
from pipeline.errors import CompileError, PipelineError
from pipeline.model import space
from pipeline.model.archs import Target
from pipeline.model.gpus import Model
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
    kernels: dict[str, str] = {}
    found: defaultdict[str, defaultdict[str, list[Counts]]] = defaultdict(lambda: defaultdict(list))
    for number, kernel, numbers, *places in _counted(trial, entry):
        kernels[number] = kernel
        found[number][_users_line(places, trial.op.folder)].append(Counts(*map(int, numbers.split())))
    return [
        LaunchCounts(kernels[number], {line: device.total(parts) for line, parts in lines.items()})
        for number, lines in found.items()
    ]


def reached(trials: Iterable[Trial], entry: Entry) -> tuple[set[str], set[str]]:
    """Each "file:line" of the user's that these calls run, and all that the library has device code for."""
    places: set[str] = set()
    for trial in trials:
        with suppress(Failure, PipelineError):  # it was declined, or the project has been edited since it was built
            places.update(place for _, _, _, *inlined in _counted(trial, entry) for place in inlined)
    with_code = harness.load(str(layout.COUNTING_HARNESS)).lines(launch.function_at(entry))
    return set(_users(places)), set(_users(with_code))


def _counted(trial: Trial, entry: Entry) -> list[list[str]]:
    arguments = Launch(trial, trial.case().arguments)
    arguments.upload(launch.memories(trial))
    arguments.harness.start_counting()
    arguments.run(entry)
    return [text.split(_SEPARATOR) for text in arguments.harness.counted()]


def work(trial: Trial, entry: Entry) -> int:
    """What ranks candidates with no GPU. It is the same on every machine, and at least 1."""
    return max(1, device.total(one.total for one in count(trial, entry)).work)


def _users_line(places: Sequence[str], folder: Path) -> str:
    """The innermost in the op's `folder`, so that what a shared helper does is charged to the line that called it."""
    own = _users(places)
    in_folder = [place for place in own if Path(place).is_relative_to(folder)]
    return next(iter(in_folder or own), "")


def _users(places: Iterable[str]) -> list[str]:
    return [place for place in map(os.path.normpath, places) if _is_users(place)]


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
    listed = _still_in_space(op, shipped)
    found: Profiles = {one.candidate: why for one in listed if (why := op.no_emulator.get(str(one.target)))}
    with Worker() as worker:
        for one, built in with_lines(builder, op, listed, folder):
            found[one.candidate] = _count(worker, op, one.candidate, one.target, built)
    return found


def with_lines(
    builder: Builder, op: Op, shipped: Iterable[Shipped], folder: Path
) -> Iterator[tuple[Shipped, Loadable | CompileError]]:
    """Each candidate once, for the lowest of its architectures that the emulator can run."""
    runnable = [one for one in _still_in_space(op, shipped) if one.target in op.emulated_targets]
    lowest: dict[Candidate, Shipped] = {}
    for one in sorted(runnable, key=lambda one: (one.target, not one.is_winner)):
        lowest.setdefault(one.candidate, one)
    twins = with_flags(Candidates(builder, op, defaults={}), ["-lineinfo"])
    for target in sorted({one.target for one in lowest.values()}):
        own = [one for one in lowest.values() if one.target == target]
        builds = Builds(twins, target, partial(linker.emulated_loadable, harness=layout.COUNTING_HARNESS), folder)
        builds.build([one.candidate for one in own])
        yield from ((one, builds.results[one.candidate]) for one in own)


def _still_in_space(op: Op, shipped: Iterable[Shipped]) -> list[Shipped]:
    """op.toml may have been edited since they were built."""
    of_variants = [one for one in shipped if one.candidate.variant in op.variants]
    return [one for one in of_variants if space.contains(op, one.candidate, one.target.sm)]


def _count(
    worker: Worker, op: Op, candidate: Candidate, target: Target, built: Loadable | CompileError
) -> Counted | str:
    if isinstance(built, CompileError):
        return "it does not compile"
    rule = space.size_rule(op, candidate, target.sm)
    checks = op.calling(op.checks, candidate.variant, rule)
    trials = TrialWorker(worker, op, candidate.variant, Model(target.sm), layout.COUNTING_HARNESS, read=set())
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
