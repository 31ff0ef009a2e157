"""`doit replay OP [GPU]`: a program that runs one candidate on its checks in one process, as for a debugger."""

import pickle
import stat
import sys
from collections.abc import Sequence
from pathlib import Path

from pipeline.compile.candidates import Candidates
from pipeline.device.device import Device, Emulator, chosen
from pipeline.device.linker import LINKERS
from pipeline.errors import PipelineError, suggestion
from pipeline.model import archs, gpus, space
from pipeline.model.archs import Target
from pipeline.model.gpus import Model
from pipeline.model.library import Library
from pipeline.model.op import Candidate, Op, label
from pipeline.model.space import Defaults
from pipeline.project import layout
from pipeline.project.settings import Only
from pipeline.steps.build_context import BuildContext
from pipeline.system import files, jobs
from pipeline.system.workers import Worker, WorkerDied, WorkerTimeout
from pipeline.tune import tuning_file
from pipeline.verify import candidate_run, diagnosis, replay
from pipeline.verify.builds import Builds, Entry, with_flags
from pipeline.verify.replay import Plan
from pipeline.verify.trial_worker import TrialWorker

# The shell hands its process to Python, which skips the shell's line as a string. A #! line can't hold every path.
_PROGRAM = """\
#!/bin/sh
"exec" {python} "$0" "$@"
import sys

sys.path[:] = {search_path!r}
from pipeline.verify import replay

sys.exit(replay.main(__file__))
"""


def write(context: BuildContext, words: Sequence[str]) -> str:
    op = _named_op(context.library, words)
    imitated = gpus.named(words[1]) if words[1:] else None
    device, target = (Emulator(), _serving(op, imitated)) if imitated else _place(op)
    candidate = _candidate(op, target, context.settings.only)
    folder = layout.REPLAYS / op.name
    files.remove(folder)

    alone = Candidates(context.builder, op, defaults={})
    link = LINKERS[device.backend].loadable
    built = Builds(with_flags(alone, diagnosis.WITH_LINES), target, link, folder).loadable(candidate)
    files.write(
        folder / replay.PLAN,
        pickle.dumps(_plan(op, candidate, device, target, imitated or Model(target.sm), built.entry)),
    )
    program = _write_program(folder)
    return "\n".join(
        [
            f"{op.name} {candidate}, for {target} on {device.title}" + (f" as {imitated}" if imitated else ""),
            _first_run(op, folder, device),
            f"wrote {program} and {folder / replay.ARRAYS}",
        ]
    )


def _named_op(library: Library, words: Sequence[str]) -> Op:
    if len(words) not in (1, 2):
        raise PipelineError("name one op, as in: doit replay OP [GPU] [only=dtype:float16,BLOCK:128]")
    ops = {op.name: op for op in library.ops}
    name = words[0]
    for disabled in library.disabled_ops:
        if disabled.name == name:
            raise PipelineError(f"{name} is disabled: {disabled.reason}")
    if name not in ops:
        raise PipelineError(f"there is no op '{name}'{suggestion(name, ops)}")
    return ops[name]


def _place(op: Op) -> tuple[Device, Target]:
    devices = chosen()
    for device in devices:
        is_here = not any(seat.address for seat in device.seats)
        if is_here and device.targets_for(op):
            return device, device.targets_for(op)[0]
    reasons = "; ".join(device.why_not(op) if not device.targets_for(op) else "its GPU is remote" for device in devices)
    raise PipelineError(f"{op.name} can't run on this machine: {reasons}")


def _serving(op: Op, gpu: Model) -> Target:
    target = archs.serving(op.targets, gpu.sm)
    if not target or target not in op.emulated_targets:
        raise PipelineError(f"{op.name} has no code that the emulator can run as {gpu}")
    return target


def _candidate(op: Op, target: Target, only: Only | None) -> Candidate:
    """The first variant that `only` has left. Params that it doesn't name stay as near the default as is allowed."""
    variant = op.variants[0]
    fixed = {}
    named = only.values if only else {}
    for name, spellings in named.items():
        if name in op.axes:
            continue
        if name not in op.tuning.params:
            raise PipelineError(f"only: {op.name} has no axis or param '{name}'")
        known = {str(value).lower(): value for value in op.tuning.params[name]}
        exact = {str(value): value for value in op.tuning.params[name]}
        if len(spellings) > 1 or spellings[0].lower() not in known:
            raise PipelineError(f"only: {name} must be one of {', '.join(exact)}")
        fixed[name] = exact.get(spellings[0], known[spellings[0].lower()])
    default = Defaults(op).of(variant, target.sm)[0].candidate
    for wanted in (default.params | fixed, fixed):
        for params in space.allowed(op, variant, target.sm, wanted):
            return Candidate(variant, params)
    raise PipelineError(f"only: the restrictions of {op.name} allow no candidate with {label(variant | fixed)}")


def _plan(op: Op, candidate: Candidate, device: Device, target: Target, gpu: Model, entry: Entry) -> Plan:
    """Which checks are derived depends on how the candidate behaves, so they are run here to find out."""
    variant = candidate.variant
    rule = space.size_rule(op, candidate, target.sm)
    is_winner = candidate != Defaults(op).of(variant, target.sm)[0].candidate or bool(tuning_file.paths(op))
    with _worker(device) as process:
        worker = TrialWorker(process, op, variant, gpu, layout.harness(device.backend), read=set())
        trials = candidate_run.trials_of(worker, device, target.sm, candidate, entry, is_winner)
    declared = map(worker.checked, op.calling(op.checks, variant, rule))
    # The emulator can only smoke-run these. At full size, the reference may need minutes for one.
    timed = map(
        worker.checked if device.has_clock else worker.unchecked, op.calling(op.tuning.workloads, variant, rule)
    )
    return Plan(entry, [*trials, *(check for check in declared if check not in trials)], list(timed))


def _worker(device: Device) -> Worker:
    return Worker(device.seats[0].environment if device.seats else {})


def _write_program(folder: Path) -> Path:
    program = folder / "run"
    # In double quotes, it is a string to Python too.
    python = '"' + "".join(f"\\{letter}" if letter in '"$`\\' else letter for letter in sys.executable) + '"'
    files.write(program, _PROGRAM.format(python=python, search_path=sys.path))
    program.chmod(program.stat().st_mode | stat.S_IXUSR | stat.S_IXGRP | stat.S_IXOTH)
    return program


def _first_run(op: Op, folder: Path, device: Device) -> str:
    """It leaves the arrays. A worker does it, since it may crash or hang."""
    timeout = min(jobs.current().timeout, op.tuning.timeout * (len(op.checks) + 1))
    try:
        with _worker(device) as worker:
            return worker.call(replay.transcript, folder, timeout=timeout)
    except (WorkerDied, WorkerTimeout) as error:
        return str(error)
