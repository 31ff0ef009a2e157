"""Holding each variant's kernel against its schema."""

from pathlib import Path

from pipeline.model.op import Op
from pipeline.steps.step import Result, Step
from pipeline.steps.workshop import Workshop


def step(workshop: Workshop, op: Op) -> Step:
    def run(draft: Path) -> Result:
        from pipeline.compiling import checking

        return Result(checking.check(workshop.candidates(op)))

    return Step(run, lambda: workshop.compiling_op(op))
