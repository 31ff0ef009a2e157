"""The finished packages. Each op is called through one before they are published."""

from pathlib import Path

from pipeline.devices import device
from pipeline.model.flavour import Flavour
from pipeline.model.op import Op
from pipeline.project import layout
from pipeline.publishing import own_python, withdrawal
from pipeline.steps.step import Ingredients, Result, Step
from pipeline.steps.workshop import Workshop
from pipeline.store.inputs import Inputs, merged, without
from pipeline.system import files, jobs


def step(workshop: Workshop) -> Step:
    library = workshop.library
    name = library.name

    def run(draft: Path) -> Result:
        from pipeline.publishing import package

        # A library of plain sources has chosen no device.
        wanted = device.flavours() if library.ops or library.disabled_ops else {Flavour.REAL}
        flavours = [flavour for flavour in Flavour if flavour in wanted]
        written = package.write_all(workshop.builder, library, flavours, draft)
        read = jobs.parallel(lambda op: _call(workshop, op, draft), library.ops)
        withdrawal.note_linked(library, draft)
        return Result(merged([without(written.inputs, layout.LINK_WORKSPACE), *read]), written.notes)

    def ingredients() -> Ingredients:
        found = workshop.compiling() | {"link flag": list(library.link_flags)}
        found["the set of ops"] = files.key(library.ops, library.disabled_ops)
        found["Python file"] = list(own_python.sources(library).values())
        return found

    named_files = (f"lib{name}.so", f"{name}.h", "__init__.py")
    return Step(
        run,
        ingredients,
        outputs=(layout.package(name, Flavour.REAL), layout.NEEDS, layout.LINKED),
        optional=(layout.package(name, Flavour.EMULATED),),
        workspace=(layout.LINK_WORKSPACE,),
        targets=tuple(layout.package(name, flavour) / file for flavour in Flavour for file in named_files),
    )


def _call(workshop: Workshop, op: Op, draft: Path) -> Inputs:
    from pipeline.tune import verifying

    able = [
        one for one in device.chosen() if one.targets_for(op) and (one.flavour == Flavour.REAL or op.emulated_targets)
    ]
    name = workshop.library.name
    return merged(
        verifying.call_package(op, one, workshop.pools, draft / layout.package(name, one.flavour)) for one in able
    )
