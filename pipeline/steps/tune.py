"""The steps that find a device, search each op's space on it, and build the winners."""

import os
from pathlib import Path

from pipeline.device import device, discovery
from pipeline.device.device import describe, encode
from pipeline.model.archs import Backend
from pipeline.model.op import Op
from pipeline.package import withdrawal
from pipeline.project import layout
from pipeline.steps.build_context import BuildContext, definition
from pipeline.steps.step import KeyInputs, Result, Step, inside, write_objects
from pipeline.store.inputs import without
from pipeline.system import files
from pipeline.tune import tuning_file


def tune_step(context: BuildContext, op: Op) -> Step:
    is_on = context.settings.tune
    log = layout.tuning(op.name)

    def run(staging: Path) -> Result:
        if not is_on:
            return Result()
        from pipeline.tune.op_tuner import OpTuner

        with withdrawal.on_rejection(context.library, op), context.scratch.folder() as folder:
            op_tuner = OpTuner(context.candidates(op), device.chosen(), context.pools, folder)
            op_tuner.run(staging / log)
            notes = op_tuner.notes()  # which runs a candidate again, to find the lines of a hazard
        why_again = "some candidates ran out of memory" if op_tuner.lacked_memory() else ""
        return Result(op_tuner.inputs(), notes, why_again=why_again)

    def key_inputs() -> KeyInputs:
        return (
            context.compiling(op.nvcc_flags) | definition(op) | {"tune": is_on, "group": context.settings.largest_group}
        )

    return Step(run, key_inputs, logs=(log,))


def device_step(context: BuildContext) -> Step:
    recipe = context.recipe
    wanted = context.settings.device
    remote = context.remote_gpus

    def run(staging: Path) -> Result:
        setup = discovery.set_up(context.compiler, recipe.host_compiler_args(), wanted, remote)
        for path, data in setup.contents.items():
            files.write(staging / path, data)
        files.write(staging / layout.DEVICES, encode(setup.devices))
        return Result(without(setup.inputs, layout.HARNESS_SOURCE), [f"device: {describe(setup.devices)}"])

    def key_inputs() -> KeyInputs:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpus = files.key(discovery.signs(), visible, remote.counts() if remote else {})
        return {"toolchain": context.compiling()["toolchain"], "device": str(wanted), "the set of GPUs": gpus}

    return Step(run, key_inputs, outputs=(layout.DEVICE, layout.EMULATOR), workspace=(layout.HARNESS_SOURCE,))


def dispatch_step(context: BuildContext, op: Op) -> Step:
    library = context.library.name
    output = layout.dispatch(op.name)

    def run(staging: Path) -> Result:
        from pipeline.compile.objects import encode_shipped
        from pipeline.dispatch import table
        from pipeline.dispatch.shipment import Shipment

        candidates = context.candidates(op)
        shipment = Shipment(candidates)
        added = table.added(candidates, shipment)
        objects = inside(output / Backend.REAL, table.real(library, candidates, shipment, added))
        if Backend.EMULATED in device.backends() and op.emulated_targets:
            objects |= inside(output / Backend.EMULATED, table.emulated(library, candidates, shipment, added))
        files.write(staging / layout.shipped(op.name), encode_shipped(shipment.entries))
        written = write_objects(staging, objects)
        return Result(candidates.origins(written.inputs) | shipment.inputs, shipment.notes, written.logs)

    def key_inputs() -> KeyInputs:
        own = {"name": library, "group": context.settings.largest_group}
        tuning_files = {str(path): files.digest(path) for path in tuning_file.paths(op)}
        return context.compiling(op.nvcc_flags) | definition(op) | own | tuning_files

    return Step(run, key_inputs, outputs=(output,))
