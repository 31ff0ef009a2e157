"""Building the winners, and the table that picks among them."""

from pathlib import Path

from pipeline.devices import device
from pipeline.model.flavour import Flavour
from pipeline.model.op import Op
from pipeline.project import layout
from pipeline.steps.step import Ingredients, Result, Step, inside, write_objects
from pipeline.steps.workshop import Workshop, definition
from pipeline.system import files
from pipeline.tune import results


def step(workshop: Workshop, op: Op) -> Step:
    library = workshop.library.name
    output = layout.dispatch(op.name)

    def run(draft: Path) -> Result:
        from pipeline.tune import shipping, tables

        candidates = workshop.candidates(op)
        shipment = shipping.Shipment(candidates)
        winners = tables.winners(candidates, shipment)
        objects = inside(output / Flavour.REAL, tables.real(library, candidates, shipment, winners))
        if Flavour.EMULATED in device.flavours() and op.emulated_targets:
            objects |= inside(output / Flavour.EMULATED, tables.emulated(library, candidates, shipment, winners))
        files.write(draft / layout.shipped(op.name), shipping.encode(shipment.routes))
        written = write_objects(draft, objects)
        return Result(candidates.origins(written.inputs) | shipment.inputs, shipment.notes, written.trails)

    def ingredients() -> Ingredients:
        own = {"name": library, "group": workshop.settings.largest_group}
        tuning_files = {str(path): files.digest(path) for path in results.paths(op)}
        return workshop.compiling(op.nvcc_flags) | definition(op) | own | tuning_files

    return Step(run, ingredients, outputs=(output,))
