"""Running what ships for one op, on every architecture."""

from pathlib import Path

from pipeline.devices import device
from pipeline.model.op import Op
from pipeline.publishing import withdrawal
from pipeline.steps.step import Ingredients, Result, Step
from pipeline.steps.workshop import Workshop, definition


def step(workshop: Workshop, op: Op) -> Step:
    def run(draft: Path) -> Result:
        from pipeline.tune import verifying

        with withdrawal.on_rejection(workshop.library, op), workshop.scratch.folder() as folder:
            verdict = verifying.verify(workshop.candidates(op), device.chosen(), workshop.pools, folder)
        return Result(verdict.inputs, verdict.notes)

    def ingredients() -> Ingredients:
        return workshop.compiling(op.nvcc_flags) | definition(op) | {"link flag": list(workshop.library.link_flags)}

    return Step(run, ingredients)
