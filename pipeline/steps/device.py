"""Choosing between GPUs and the emulator, and building what runs candidates there."""

import os
from pathlib import Path

from pipeline.devices.device import describe, encode
from pipeline.project import layout
from pipeline.steps.step import Ingredients, Result, Step
from pipeline.steps.workshop import Workshop
from pipeline.store.inputs import without
from pipeline.system import files
from pipeline.tune import device


def step(workshop: Workshop) -> Step:
    recipe = workshop.recipe
    wanted = workshop.settings.device
    remote = workshop.remote_gpus

    def run(draft: Path) -> Result:
        setup = device.set_up(workshop.compiler, recipe.host_compiler_args(), wanted, remote)
        for path, data in setup.contents.items():
            files.write(draft / path, data)
        files.write(draft / layout.DEVICES, encode(setup.devices))
        return Result(without(setup.inputs, layout.HARNESS_SOURCE), [f"device: {describe(setup.devices)}"])

    def ingredients() -> Ingredients:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpus = files.key(device.signs(), visible, remote.counts() if remote else {})
        return {"toolchain": workshop.compiling()["toolchain"], "device": str(wanted), "the set of GPUs": gpus}

    return Step(run, ingredients, outputs=(layout.DEVICE, layout.EMULATOR), workspace=(layout.HARNESS_SOURCE,))
