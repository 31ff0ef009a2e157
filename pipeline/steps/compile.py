"""The steps that hold an op against its schema, and compile sources and default candidates."""

from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from pipeline.model.archs import Target
from pipeline.model.library import Generator, Source
from pipeline.model.op import Op
from pipeline.nvcc.compile_log import CompileLog
from pipeline.project import layout
from pipeline.steps.build_context import BuildContext, architectures
from pipeline.steps.step import KeyInputs, Result, Step, inside, write_objects
from pipeline.system import jobs


def source_step(context: BuildContext, source: Source) -> Step:
    output = layout.source_object(source.name)
    step = _plain_step(context, lambda: {output: source}, source.nvcc_flags, source.targets)
    return replace(step, outputs=(output,))


def generator_step(context: BuildContext, generator: Generator) -> Step:
    recipe = context.recipe
    step = _plain_step(context, lambda: recipe.generated_objects(generator.name), (), recipe.targets)
    return replace(step, optional=(layout.objects(generator.name),))  # it may write headers only


def op_step(context: BuildContext, op: Op) -> Step:
    output = layout.objects(op.name)

    def run(staging: Path) -> Result:
        from pipeline.compile.objects import with_device_code
        from pipeline.unity import splitter

        candidates = context.candidates(op)
        objects = splitter.compile_all(candidates, candidates.defaults)
        return write_objects(staging, inside(output, with_device_code(objects)))

    def explain(old: dict[str, CompileLog]) -> Iterator[str]:
        from pipeline.unity import splitter

        return splitter.explain_defaults(context.candidates(op), old)

    return Step(run, lambda: context.compiling_op(op), outputs=(output,), explain=explain)


def _plain_step(
    context: BuildContext, objects: Callable[[], dict[str, Source]], flags: tuple[str, ...], targets: tuple[Target, ...]
) -> Step:
    """`objects` gives the sources by the paths of their objects, once the tasks before this one have run."""
    builder = context.builder

    def run(staging: Path) -> Result:
        sources = objects()
        built = jobs.parallel(builder.compile_source, sources.values())
        return write_objects(staging, dict(zip(sources, built, strict=True)))

    def key_inputs() -> KeyInputs:
        return context.compiling(flags) | architectures(targets)

    def explain(old: dict[str, CompileLog]) -> Iterator[str]:
        from pipeline.unity import splitter

        return splitter.explain_sources(builder, objects(), old)

    return Step(run, key_inputs, explain=explain)


def check_step(context: BuildContext, op: Op) -> Step:
    def run(staging: Path) -> Result:
        from pipeline.verify import schema_check

        return Result(schema_check.check(context.candidates(op)))

    return Step(run, lambda: context.compiling_op(op))
