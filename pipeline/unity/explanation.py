"""What compiling would do, stage by stage, given the trails of the last compiles by object."""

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
    units = UnityBuild(candidates)

    def path(unit: Batch) -> str:
        return f"{layout.objects(units.op.name)}/{unit.id}.o"

    for planned in units.plan(candidates.defaults):
        # A unit that had to be split last time will most likely be split again.
        was_split = all(path(part) in old for part in planned.apart())
        expected = planned.apart() if was_split else [planned]
        for unit in expected:
            yield "; ".join(map(str, unit.members))
            yield from _object(units.compiler, path(unit), units.args(unit), old)


def _object(compiler: Compiler, path: str, args: Sequence[str], old: Mapping[str, CompileLog]) -> Iterator[str]:
    yield f"{path}:"
    for line in compiler.explain(args, old.get(path, CompileLog())):
        yield f"  {line}"
