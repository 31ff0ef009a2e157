"""Counting what an op's shipped candidates ask of the hardware. It takes the emulator, even where there is a GPU."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from pipeline.compile.builder import Builder
from pipeline.compile.candidates import Candidates
from pipeline.compile.objects import Shipped
from pipeline.device import discovery, linker
from pipeline.device.device import LaunchCounts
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
from pipeline.verify import counts, derived
from pipeline.verify.builds import Builds, Loadable, with_flags
from pipeline.verify.trial_worker import TrialWorker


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
    for check in sorted(checks, key=partial(derived.elements, op), reverse=True):
        try:
            launches = trials.call_at_once(counts.count, trials.unchecked(check), built.entry)
        except (Failure, PipelineError) as error:
            why_not = error.cause if isinstance(error, Failure) else str(error)
            continue
        names = kernel_names.read([launch.kernel for launch in launches])
        named = [replace(launch, kernel=name.text) for launch, name in zip(launches, names, strict=True)]
        return Counted(target, check, named)
    return why_not
