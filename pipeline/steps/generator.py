"""Running a user's generator."""

import os
import re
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
from pipeline.system import bash, events, files, links

_WORD = re.compile(r"""(["'])([\w./ +-]+)\1|([\w./+-]+)""")
_VARIABLE = re.compile(r"\$\{?(\w+)")
_WRITTEN = re.compile(r"""(?:>|\s-o|\btee(?: -a)?)\s*["']?([\w./+-]+)""")


def step(workshop: Workshop, generator: Generator) -> Step:
    targets = workshop.library.targets
    output = layout.generated(generator.name)
    place = f"{library.FILE}: generator '{generator.name}'"

    def inputs() -> list[str]:
        with located(f"{place}: inputs"):
            declared = {path for pattern in generator.inputs for path in library.matches(pattern)}
        return sorted(declared | _named_files(generator.run))

    def run(draft: Path) -> Result:
        watch = Watch()
        declared = inputs()
        with located(place):
            linked = _generate(generator, draft / output, targets)
        # It may have written what it links to, which the first watch would take for an edit by someone else.
        read = watch.inputs(declared) | Watch().inputs(linked)
        return Result(read, why_again="" if generator.inputs else "it has no `inputs`, so it always runs")

    def ingredients() -> Ingredients:
        # As digests, since a record is no place for a secret.
        named = set(_VARIABLE.findall(generator.run)) & os.environ.keys() - {"PWD"}
        variables = {f"the variable {name}": files.key(os.environ[name]) for name in sorted(named)}
        return {"the script": generator.run, "input": inputs()} | variables | architectures(targets)

    return Step(run, ingredients, outputs=(output,))


def _named_files(script: str) -> set[str]:
    """Such as the gen.py of `python gen.py` or `python -m gen`, but not a log or a program that the script writes."""
    words = {quoted or word for _, quoted, word in _WORD.findall(_WRITTEN.sub("", script))}
    written = set(_WRITTEN.findall(script))
    names = {name for word in words - written for name in (word, f"{word.replace('.', '/')}.py")}
    paths = {os.path.normpath(library.KERNELS / name) for name in names}
    return set(filter(os.path.isfile, paths))


def _generate(generator: Generator, out: Path, targets: Sequence[Target]) -> list[str]:
    """Returns the files that it left links to, of which `out` now has copies."""
    files.remove(out)
    out.mkdir(parents=True)
    env = {"KP_OUT": os.path.abspath(out), "KP_TARGETS": archs.names(targets)}
    events.show(bash.run(generator.run, cwd=library.KERNELS, env=env))
    with located("in $KP_OUT"):
        copied = links.copy_in(out)
    if not files.below(out):
        raise PipelineError(f"it wrote nothing into $KP_OUT\n  $ {generator.run}")
    return [os.path.relpath(path) for path in copied if not path.is_relative_to(layout.TEMPORARY.resolve())]
