"""What ships and was never run."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from pipeline.compile.builder import Builder
from pipeline.compile.objects import Shipped
from pipeline.device.device import Emulator
from pipeline.device.outcome import Outcome
from pipeline.emulator.build import ptx_for
from pipeline.errors import CompileError
from pipeline.model.archs import Target
from pipeline.model.findings import Finding, Found
from pipeline.model.gpus import Model
from pipeline.model.op import Op
from pipeline.nvcc.compiler import Built
from pipeline.project import layout
from pipeline.system import jobs
from pipeline.system.workers import Worker
from pipeline.unity import kernel_names
from pipeline.verify import candidate_run, counts
from pipeline.verify.trial import Setting
from pipeline.verify.trial_worker import TrialWorker

_ENTRY = rb"\.entry\s+([\w$]+)"
_MOST_NAMED = 6


def kernels_in(built: Built, target: Target) -> set[str]:
    """Their symbols."""
    texts = [ptx.text for code in built.device_code if (ptx := ptx_for(code, target))]
    return {name.decode() for text in texts for name in re.findall(_ENTRY, text)}


def is_probe(kernel: str) -> bool:
    """CUB only asks this one which architecture it was built for."""
    return bool(re.search(r"\bcub::.*EmptyKernel", kernel))


def unlaunched(op: Op, objects: Iterable[tuple[Built, Target]], outcomes: Sequence[Outcome]) -> list[Finding]:
    """Each variant and target has all of a file's kernels, so one that is never picked counts with its namesakes."""
    distinct = {(id(built), target): (built, target) for built, target in objects}
    shipped = {name for built, target in distinct.values() for name in kernels_in(built, target)}
    launched = {kernel for outcome in outcomes for kernel in outcome.launched}
    calls = {
        kernel: call for outcome in outcomes for kernel, call in outcome.unlaunched.items() if kernel not in launched
    }
    if not (shipped - launched or calls):
        return []
    mangled = sorted({*shipped, *launched, *calls})
    names = {kernel: name.text for kernel, name in zip(mangled, kernel_names.read(mangled), strict=True)}
    lines = {names[kernel]: f"add the check {call}" for kernel, call in sorted(calls.items())}
    for name in sorted({names[kernel] for kernel in shipped} - {names[kernel] for kernel in launched}):
        if not is_probe(name):
            lines.setdefault(name, "no call that was tried picks it")
    if not lines:
        return []
    listed = [f"  {kernel_names.shortened(name)}: {how}" for name, how in lines.items()]
    shown = list(dict.fromkeys(listed))[:_MOST_NAMED]
    more = [f"  and {len(listed) - len(shown)} more"] if len(listed) > len(shown) else []
    start = f"{op.name}: no check launched {len(lines)} of the {len(set(names.values()))} kernels that it ships"
    return [Finding(Found.UNLAUNCHED_KERNEL, "\n".join([start, *shown, *more]))]


def unreached(builder: Builder, op: Op, shipped: Iterable[Shipped], folder: Path) -> dict[str, set[int]]:
    """For each of the user's files that has device code of the op, the lines that no check of any candidate ran."""
    reached: set[str] = set()
    with_code: set[str] = set()
    with Worker() as process:
        for one, built in counts.with_lines(builder, op, shipped, folder):
            if isinstance(built, CompileError):
                continue
            worker = TrialWorker(
                process, op, one.candidate.variant, Model(one.target.sm), layout.COUNTING_HARNESS, read=set()
            )
            trials = candidate_run.trials_of(
                worker, Emulator(), one.target.sm, one.candidate, built.entry.apart(), one.is_winner
            )
            checks = [trial for trial in trials if trial.checked and trial.setting == Setting.PLAIN]
            ran, known = process.call(counts.reached, checks, built.entry, timeout=jobs.current().timeout)
            reached |= ran
            with_code |= known
    found: dict[str, set[int]] = {}
    for place in sorted(with_code):
        path, _, line = place.rpartition(":")
        found.setdefault(path, set()).update([] if place in reached else [int(line)])
    return found
