"""Objects from plain sources, generated sources and default candidates."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pipeline import events, files, process
from pipeline.errors import located
from pipeline.model.archs import Target
from pipeline.model.library import Generator, Source
from pipeline.model.op import Candidate, Op
from pipeline.nvcc.compiler import Built
from pipeline.project import layout
from pipeline.project.candidates import Candidates
from pipeline.project.project import Project, generated_object
from pipeline.steps.step import Result, Step, compiling
from pipeline.store.inputs import merged


def source_step(project: Project, source: Source) -> Step:
    output = layout.source_object(source.name)
    return Step(
        lambda stage: keep(stage, {output: _compile(project, source)}),
        lambda: compiling(project, source.nvcc_flags) | {"architecture": list(map(str, source.targets))},
        outputs=(output,),
    )


def generator_step(project: Project, generator: Generator) -> Step:
    def run(stage: Path) -> Result:
        sources = project.generated_sources(generator.name)
        built = process.parallel(lambda source: _compile(project, source), sources)
        return keep(stage, {generated_object(generator.name, s): b for s, b in zip(sources, built, strict=True)})

    return Step(
        run,
        lambda: compiling(project) | {"architecture": list(map(str, project.library.targets))},
        optional=(layout.objects(generator.name),),  # it may write headers only
    )


def op_step(project: Project, op: Op) -> Step:
    def run(stage: Path) -> Result:
        candidates = Candidates(project, op)
        built = compile_candidates(candidates, candidates.defaults)
        return keep(stage, {f"{layout.objects(op.name)}/{name}": item for name, item in built.items()})

    return Step(
        run,
        lambda: (
            compiling(project, op.nvcc_flags)
            | {
                "source": str(op.source),
                "group": project.settings.largest_group,
                "architecture": list(map(str, op.targets)),
            }
        ),
        outputs=(layout.objects(op.name),),
    )


def compile_candidates(
    candidates: Candidates, wanted: Mapping[Candidate, Sequence[Target]], suffix: str = ""
) -> dict[str, Built]:
    """Objects by their file names. `suffix` is added to the names of the entry points."""
    from pipeline.grouping.units import Unit, Units

    def build(unit: Unit) -> Built:
        with located(f"{candidates.op.source} (for {unit.members[0]})"):
            return units.compile(unit, suffix)

    units = Units(candidates)
    return {f"{unit.id}.o": built for unit, built in units.run("compile", units.plan(wanted), build).items()}


def keep(stage: Path, built: dict[str, Built]) -> Result:
    for path, item in built.items():
        files.write(stage / path, item.data)
    # Variants tend to share their warnings.
    for printed in dict.fromkeys(item.printed for item in built.values()):
        events.show(printed)
    return Result(merged(item.inputs for item in built.values()))


def _compile(project: Project, source: Source) -> Built:
    with located(source.path):
        return project.compiler.compile(project.nvcc_args(source.path, source.targets, source.nvcc_flags))
