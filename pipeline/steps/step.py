"""What a task does, and what decides whether it must."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from pipeline.nvcc.compile_log import CompileLog
from pipeline.nvcc.compiler import Built
from pipeline.store.inputs import Inputs, merged
from pipeline.system import events, files

KeyInputs = dict[str, object]


class Result(Struct, frozen=True):
    inputs: Inputs = frozenset()
    notes: Sequence[str] = ()  # for the summary of this run, and of later ones that find the step up to date
    logs: dict[str, bytes] = {}  # of the compiles, by object
    why_again: str = ""  # why the next run must repeat the step, even if nothing has changed


class Step(Struct, frozen=True):
    # Writes each output below the staging folder that it is given, as if that were the project's root.
    run: Callable[[Path], Result]
    # Everything, apart from files' contents, that the outputs depend on.
    key_inputs: Callable[[], KeyInputs] = dict
    outputs: tuple[str | Path, ...] = ()
    optional: tuple[str | Path, ...] = ()  # outputs that a run may leave out
    logs: tuple[str | Path, ...] = ()  # optional outputs that are kept when the step fails
    workspace: tuple[str | Path, ...] = ()  # written in place, and cleaned with the outputs
    targets: tuple[str | Path, ...] = ()  # files in the outputs that users can ask for by name
    # What its compiles would do, stage by stage, given the compile logs of the last ones.
    explain: Callable[[dict[str, CompileLog]], Iterator[str]] | None = None


def write_objects(staging: Path, objects: Mapping[str, Built]) -> Result:
    """`objects` are by their paths. What their compilers printed is shown."""
    for path, built in objects.items():
        files.write(staging / path, built.data)
    # Variants tend to share their warnings.
    for printed in dict.fromkeys(built.printed for built in objects.values()):
        events.show(printed)
    logs = {path: built.log for path, built in objects.items() if built.log}
    return Result(merged(built.inputs for built in objects.values()), logs=logs)


def inside(folder: Path, objects: Mapping[str, Built]) -> dict[str, Built]:
    """From file names to paths."""
    return {f"{folder}/{name}": built for name, built in objects.items()}
