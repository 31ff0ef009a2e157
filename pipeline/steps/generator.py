"""Running a user's generator."""

import os
from collections.abc import Sequence
from pathlib import Path

from pipeline.errors import PipelineError, located
from pipeline.model import archs, library
from pipeline.model.archs import Target
from pipeline.model.library import Generator
from pipeline.project import layout
from pipeline.steps.step import Ingredients, Result, Step
from pipeline.steps.workshop import Workshop, architectures
from pipeline.store.inputs import Watch
from pipeline.system import events, files, links, process


def step(workshop: Workshop, generator: Generator) -> Step:
    targets = workshop.library.targets
    output = layout.generated(generator.name)
    place = f"{library.FILE}: generator '{generator.name}'"

    def inputs() -> list[str]:
        with located(f"{place}: inputs"):
            return sorted({path for pattern in generator.inputs for path in library.matches(pattern)})

    def run(draft: Path) -> Result:
        watch = Watch()
        declared = inputs()
        with located(place):
            linked = _generate(generator, draft / output, targets)
        # It may have written what it links to, which the first watch would take for an edit by someone else.
        return Result(watch.inputs(declared) | Watch().inputs(linked))

    def ingredients() -> Ingredients:
        return {"the script": generator.run, "input": inputs()} | architectures(targets)

    return Step(run, ingredients, outputs=(output,))


def _generate(generator: Generator, out: Path, targets: Sequence[Target]) -> list[str]:
    """Returns the files that it left links to, of which `out` now has copies."""
    files.remove(out)
    out.mkdir(parents=True)
    env = {"KP_OUT": os.path.abspath(out), "KP_TARGETS": archs.names(targets)}
    events.show(process.run([*process.BASH, generator.run], cwd=library.KERNELS, env=env))
    with located("in $KP_OUT"):
        copied = links.copy_in(out)
    if not files.below(out):
        raise PipelineError(f"it wrote nothing into $KP_OUT\n  $ {generator.run}")
    return [os.path.relpath(path) for path in copied if not path.is_relative_to(layout.TEMPORARY.resolve())]
