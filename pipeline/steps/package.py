"""The steps that verify what ships, link it into a package, and pack that as a wheel."""

import os
from pathlib import Path

from pipeline.device import device
from pipeline.model.archs import Backend
from pipeline.model.op import Op
from pipeline.package import own_python, withdrawal
from pipeline.project import layout
from pipeline.steps.context import BuildContext, definition
from pipeline.steps.step import Ingredients, Result, Step
from pipeline.store.inputs import Inputs, merged, without
from pipeline.system import files, jobs


def link_step(workshop: BuildContext) -> Step:
    library = workshop.library
    name = library.name

    def run(draft: Path) -> Result:
        from pipeline.package import package

        # A library of plain sources has chosen no device.
        wanted = device.flavours() if library.ops or library.disabled_ops else {Backend.REAL}
        flavours = [flavour for flavour in Backend if flavour in wanted]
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
        outputs=(layout.package(name, Backend.REAL), layout.NEEDS, layout.LINKED),
        optional=(layout.package(name, Backend.EMULATED),),
        workspace=(layout.LINK_WORKSPACE,),
        targets=tuple(layout.package(name, flavour) / file for flavour in Backend for file in named_files),
    )


def _call(workshop: BuildContext, op: Op, draft: Path) -> Inputs:
    from pipeline.verify import shipped

    able = [
        one for one in device.chosen() if one.targets_for(op) and (one.flavour == Backend.REAL or op.emulated_targets)
    ]
    name = workshop.library.name
    return merged(
        shipped.call_package(op, one, workshop.pools, draft / layout.package(name, one.flavour)) for one in able
    )


def verify_step(workshop: BuildContext, op: Op) -> Step:
    def run(draft: Path) -> Result:
        from pipeline.verify import shipped

        with withdrawal.on_rejection(workshop.library, op), workshop.scratch.folder() as folder:
            verdict = shipped.verify(workshop.candidates(op), device.chosen(), workshop.pools, folder)
        return Result(verdict.inputs, verdict.notes)

    def ingredients() -> Ingredients:
        return workshop.compiling(op.nvcc_flags) | definition(op) | {"link flag": list(workshop.library.link_flags)}

    return Step(run, ingredients)


def wheel_step(workshop: BuildContext) -> Step:
    library = workshop.library
    name = library.name
    package = layout.package(name)

    def run(draft: Path) -> Result:
        from pipeline.codegen.package import version_files
        from pipeline.package import metadata, own_python, wheel

        pyproject = metadata.read(name, library.version)
        summary = metadata.summary(pyproject)
        contents = {os.path.relpath(path, package.parent): path for path in files.below(package)}
        for inside in wheel.excluded(pyproject, own_python.sources(library)):
            del contents[f"{name}/{inside}"]
        installed = files.unpack(layout.NEEDS.read_bytes(), dict[str, str])
        with workshop.scratch.folder() as folder:
            for inside, text in version_files(name, summary.version).items():
                files.write(folder / inside, text)
                contents[f"{name}/{inside}"] = str(folder / inside)
            packed = wheel.pack_wheel(pyproject, contents, installed, draft / layout.WHEELS)
        notes = [*metadata.version_notes(library.version, summary), *packed.warnings]
        return Result(notes=[*notes, f"wheel: {layout.WHEELS / packed.path.name}"])

    def ingredients() -> Ingredients:
        from pipeline.package import metadata

        summary = metadata.summary(metadata.read(name, library.version))
        return {"version": library.version, "the project's metadata": summary.digest}

    return Step(run, ingredients, outputs=(layout.WHEELS,))
