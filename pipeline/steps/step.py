"""What a task does, and what decides whether it must."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

from msgspec import Struct

from pipeline.model.op import Op
from pipeline.nvcc import flags
from pipeline.nvcc.trail import Trail
from pipeline.project.project import Project
from pipeline.store.inputs import Inputs

Ingredients = dict[str, object]


class Result(Struct, frozen=True):
    inputs: Inputs = frozenset()
    notes: Sequence[str] = ()  # for the summary of this run, and of later ones that find the step up to date
    trails: dict[str, bytes] = {}  # of the compiles, by object


class Step(Struct, frozen=True):
    # Writes each output below the folder that it is given, as if that were the project's root.
    run: Callable[[Path], Result]
    # Everything, apart from files' contents, that the outputs depend on.
    ingredients: Callable[[], Ingredients] = dict
    outputs: tuple[str | Path, ...] = ()
    optional: tuple[str | Path, ...] = ()  # outputs that a run may leave out
    logs: tuple[str | Path, ...] = ()  # optional outputs that are kept when the step fails
    workspace: tuple[str | Path, ...] = ()  # written in place, and cleaned with the outputs
    targets: tuple[str | Path, ...] = ()  # files in the outputs that users can ask for by name
    # What its compiles would do, stage by stage, given the trails of the last ones.
    explain: Callable[[dict[str, Trail]], Iterator[str]] | None = None


@cache
def compiling(project: Project, own: tuple[str, ...] = ()) -> Ingredients:
    """What any step that runs a compiler depends on."""
    args = project.flags(own)
    return {
        "toolchain": project.compiler.toolchain(args).id,
        "flag": [*args, *flags.hidden(args)],
        "environment": project.compiler.environment,
    }


def compiling_op(project: Project, op: Op) -> Ingredients:
    own = {"source": str(op.source), "group": project.settings.largest_group}
    return compiling(project, op.nvcc_flags) | own | {"architecture": list(map(str, op.targets))}
