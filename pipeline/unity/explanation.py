"""What compiling would do, stage by stage, given the compile logs of the last compiles by object."""

from collections.abc import Iterator, Mapping, Sequence

from pipeline.compile.builder import Builder
from pipeline.compile.candidates import Candidates
from pipeline.model.library import Source
from pipeline.nvcc.compile_log import CompileLog
from pipeline.nvcc.compiler import Compiler
from pipeline.project import layout
from pipeline.unity.batch import Batch
from pipeline.unity.unity_build import UnityBuild


def sources(builder: Builder, objects: Mapping[str, Source], old: Mapping[str, CompileLog]) -> Iterator[str]:
    for path, source in objects.items():
        yield from _object(builder.compiler, path, builder.source_args(source), old)


def defaults(candidates: Candidates, old: Mapping[str, CompileLog]) -> Iterator[str]:
    unity = UnityBuild(candidates)

    def path(batch: Batch) -> str:
        return f"{layout.objects(unity.op.name)}/{batch.id}.o"

    for planned in unity.plan(candidates.defaults):
        # A unit that had to be split last time will most likely be split again.
        was_split = all(path(part) in old for part in planned.apart())
        expected = planned.apart() if was_split else [planned]
        for batch in expected:
            yield "; ".join(map(str, batch.members))
            yield from _object(unity.compiler, path(batch), unity.args(batch), old)


def _object(compiler: Compiler, path: str, args: Sequence[str], old: Mapping[str, CompileLog]) -> Iterator[str]:
    yield f"{path}:"
    for line in compiler.explain(args, old.get(path, CompileLog())):
        yield f"  {line}"
