"""The steps that find a device, search each op's space on it, and build the winners."""

import os
from pathlib import Path

from pipeline.device import device, discovery
from pipeline.device.device import describe, encode
from pipeline.model.archs import Backend
from pipeline.model.op import Op
from pipeline.package import withdrawal
from pipeline.project import layout
from pipeline.steps.context import BuildContext, definition
from pipeline.steps.step import Ingredients, Result, Step, inside, write_objects
from pipeline.store.inputs import without
from pipeline.system import files
from pipeline.tune import tuning_file


def tune_step(workshop: BuildContext, op: Op) -> Step:
    is_on = workshop.settings.tune
    log = layout.tuning(op.name)

    def run(draft: Path) -> Result:
        if not is_on:
            return Result()
        from pipeline.tune.op_tuner import OpTuner

        with withdrawal.on_rejection(workshop.library, op), workshop.scratch.folder() as folder:
            campaign = OpTuner(workshop.candidates(op), device.chosen(), workshop.pools, folder)
            campaign.run(draft / log)
        why_again = "some candidates ran out of memory" if campaign.lacked_memory() else ""
        return Result(campaign.inputs(), campaign.notes(), why_again=why_again)

    def ingredients() -> Ingredients:
        return workshop.compiling(op.nvcc_flags) | definition(op) | {"tune": is_on}

    return Step(run, ingredients, logs=(log,))


def device_step(workshop: BuildContext) -> Step:
    recipe = workshop.recipe
    wanted = workshop.settings.device
    remote = workshop.remote_gpus

    def run(draft: Path) -> Result:
        setup = discovery.set_up(workshop.compiler, recipe.host_compiler_args(), wanted, remote)
        for path, data in setup.contents.items():
            files.write(draft / path, data)
        files.write(draft / layout.DEVICES, encode(setup.devices))
        return Result(without(setup.inputs, layout.HARNESS_SOURCE), [f"device: {describe(setup.devices)}"])

    def ingredients() -> Ingredients:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpus = files.key(discovery.signs(), visible, remote.counts() if remote else {})
        return {"toolchain": workshop.compiling()["toolchain"], "device": str(wanted), "the set of GPUs": gpus}

    return Step(run, ingredients, outputs=(layout.DEVICE, layout.EMULATOR), workspace=(layout.HARNESS_SOURCE,))


def dispatch_step(workshop: BuildContext, op: Op) -> Step:
    library = workshop.library.name
    output = layout.dispatch(op.name)

    def run(draft: Path) -> Result:
        from pipeline.compile.objects import encode_shipped
        from pipeline.dispatch import table
        from pipeline.dispatch.shipment import Shipment

        candidates = workshop.candidates(op)
        shipment = Shipment(candidates)
        winners = table.winners(candidates, shipment)
        objects = inside(output / Backend.REAL, table.real(library, candidates, shipment, winners))
        if Backend.EMULATED in device.flavours() and op.emulated_targets:
            objects |= inside(output / Backend.EMULATED, table.emulated(library, candidates, shipment, winners))
        files.write(draft / layout.shipped(op.name), encode_shipped(shipment.routes))
        written = write_objects(draft, objects)
        return Result(candidates.origins(written.inputs) | shipment.inputs, shipment.notes, written.trails)

    def ingredients() -> Ingredients:
        own = {"name": library, "group": workshop.settings.largest_group}
        tuning_files = {str(path): files.digest(path) for path in tuning_file.paths(op)}
        return workshop.compiling(op.nvcc_flags) | definition(op) | own | tuning_files

    return Step(run, ingredients, outputs=(output,))
