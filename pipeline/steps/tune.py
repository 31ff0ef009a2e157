"""Searching each variant's space, on every model of GPU or on the emulator."""

from pathlib import Path

from pipeline.devices import device
from pipeline.model.op import Op
from pipeline.project import layout
from pipeline.publishing import withdrawal
from pipeline.steps.step import Ingredients, Result, Step
from pipeline.steps.workshop import Workshop, definition


def step(workshop: Workshop, op: Op) -> Step:
    is_on = workshop.settings.tune
    log = layout.tuning(op.name)

    def run(draft: Path) -> Result:
        if not is_on:
            return Result()
        from pipeline.tune.campaign import Campaign

        with withdrawal.on_rejection(workshop.library, op), workshop.scratch.folder() as folder:
            campaign = Campaign(workshop.candidates(op), device.chosen(), workshop.pools, folder)
            campaign.run(draft / log)
        why_again = "some candidates ran out of memory" if campaign.lacked_memory() else ""
        return Result(campaign.inputs(), campaign.notes(), why_again=why_again)

    def ingredients() -> Ingredients:
        return workshop.compiling(op.nvcc_flags) | definition(op) | {"tune": is_on}

    return Step(run, ingredients, logs=(log,))
