"""Rendering an op's default candidates."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from pipeline.model import archs, findings, workloads
from pipeline.model.archs import Target
from pipeline.model.op import Op
from pipeline.project import layout
from pipeline.steps.step import Ingredients, Result, Step
from pipeline.steps.workshop import Workshop, architectures, definition
from pipeline.system import files


def op_step(workshop: Workshop, op: Op) -> Step:
    targets = workshop.library.targets
    output = layout.generated(op.name)

    def run(draft: Path) -> Result:
        candidates = workshop.candidates(op)
        files.write_all(draft / output, candidates.texts(candidates.defaults))
        findings.report(op, workloads.unfitting(op))
        return Result(candidates.template_inputs(), [*_left_out(op, targets), *_waived(op)])

    def ingredients() -> Ingredients:
        return definition(op) | architectures(targets)

    return Step(run, ingredients, outputs=(output,), workspace=(layout.candidates(op.name),))


def _waived(op: Op) -> Iterator[str]:
    for name, reason in op.waive.items():
        yield f"waived: {name} in {op.name}: {reason}"
    if op.no_race_check:
        yield f"waived: the race check of {op.name}: {op.no_race_check}"


def _left_out(op: Op, library_targets: Sequence[Target]) -> Iterator[str]:
    # An op may add a suffix to one of the library's targets, as in 9.0a.
    built = {Target(target.sm, ptx=target.ptx) for target in op.targets}
    if skipped := [target for target in library_targets if Target(target.sm, ptx=target.ptx) not in built]:
        yield f"skipped: {op.name} for {archs.names(skipped)}, which its archs leave out"
    for reason, count in Counter(reason for _, reason in op.excluded).items():
        noun = "variant" if count == 1 else "variants"
        yield f"excluded: {count} {noun} of {op.name}: {reason}"
