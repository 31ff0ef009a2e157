"""Packing the verified package."""

import os
from pathlib import Path

from pipeline.project import layout
from pipeline.steps.step import Ingredients, Result, Step
from pipeline.steps.workshop import Workshop
from pipeline.system import files


def step(workshop: Workshop) -> Step:
    library = workshop.library
    name = library.name
    package = layout.package(name)

    def run(draft: Path) -> Result:
        from pipeline.codegen import interface
        from pipeline.publishing import metadata, own_python, wheel

        pyproject = metadata.read(name, library.version)
        summary = metadata.summary(pyproject)
        contents = {os.path.relpath(path, package.parent): path for path in files.below(package)}
        for inside in wheel.excluded(pyproject, own_python.sources(library)):
            del contents[f"{name}/{inside}"]
        installed = files.unpack(layout.NEEDS.read_bytes(), dict[str, str])
        with workshop.scratch.folder() as folder:
            for inside, text in interface.version_files(name, summary.version).items():
                files.write(folder / inside, text)
                contents[f"{name}/{inside}"] = str(folder / inside)
            packed = wheel.pack(pyproject, contents, installed, draft / layout.WHEELS)
        notes = [*metadata.version_notes(library.version, summary), *packed.warnings]
        return Result(notes=[*notes, f"wheel: {layout.WHEELS / packed.path.name}"])

    def ingredients() -> Ingredients:
        from pipeline.publishing import metadata

        summary = metadata.summary(metadata.read(name, library.version))
        return {"version": library.version, "the project's metadata": summary.digest}

    return Step(run, ingredients, outputs=(layout.WHEELS,))
