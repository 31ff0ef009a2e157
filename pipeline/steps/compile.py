"""The steps that hold an op against its schema, and compile sources and default candidates."""

from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from pipeline.model.archs import Target
from pipeline.model.library import Generator, Source
from pipeline.model.op import Op
from pipeline.nvcc.compile_log import CompileLog
from pipeline.project import layout
from pipeline.steps.context import BuildContext, architectures
from pipeline.steps.step import Ingredients, Result, Step, inside, write_objects
from pipeline.system import jobs


def source_step(workshop: BuildContext, source: Source) -> Step:
    output = layout.source_object(source.name)
    step = _plain_step(workshop, lambda: {output: source}, source.nvcc_flags, source.targets)
    return replace(step, outputs=(output,))


def generator_step(workshop: BuildContext, generator: Generator) -> Step:
    recipe = workshop.recipe
    step = _plain_step(workshop, lambda: recipe.generated_objects(generator.name), (), recipe.targets)
    return replace(step, optional=(layout.objects(generator.name),))  # it may write headers only


def op_step(workshop: BuildContext, op: Op) -> Step:
    output = layout.objects(op.name)

    def run(draft: Path) -> Result:
        from pipeline.compile.objects import with_device_code
        from pipeline.unity import splitter

        candidates = workshop.candidates(op)
        objects = splitter.compile_all(candidates, candidates.defaults)
        return write_objects(draft, inside(output, with_device_code(objects)))

    def explain(old: dict[str, CompileLog]) -> Iterator[str]:
        from pipeline.unity import explanation

        return explanation.defaults(workshop.candidates(op), old)

    return Step(run, lambda: workshop.compiling_op(op), outputs=(output,), explain=explain)


def _plain_step(
    workshop: BuildContext,
    objects: Callable[[], dict[str, Source]],
    flags: tuple[str, ...],
    targets: tuple[Target, ...],
) -> Step:
    """`objects` gives the sources by the paths of their objects, once the tasks before this one have run."""
    builder = workshop.builder

    def run(draft: Path) -> Result:
        sources = objects()
        built = jobs.parallel(builder.compile_source, sources.values())
        return write_objects(draft, dict(zip(sources, built, strict=True)))

    def ingredients() -> Ingredients:
        return workshop.compiling(flags) | architectures(targets)

    def explain(old: dict[str, CompileLog]) -> Iterator[str]:
        from pipeline.unity import explanation

        return explanation.sources(builder, objects(), old)

    return Step(run, ingredients, explain=explain)


def check_step(workshop: BuildContext, op: Op) -> Step:
    def run(draft: Path) -> Result:
        from pipeline.verify import schema_check

        return Result(schema_check.check(workshop.candidates(op)))

    return Step(run, lambda: workshop.compiling_op(op))
