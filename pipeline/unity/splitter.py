"""Working through batches, and splitting those that turn out not to be safe to compile together."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec import Struct

from pipeline.compile.builder import Builder
from pipeline.compile.candidates import Candidates, Wanted
from pipeline.errors import CompileError, located
from pipeline.model.library import Source
from pipeline.model.op import Candidate
from pipeline.nvcc.compile_log import CompileLog
from pipeline.nvcc.compiler import Built, Compiler
from pipeline.nvcc.plan import Uncacheable
from pipeline.project import layout
from pipeline.store.inputs import merged
from pipeline.system import files, jobs
from pipeline.unity.batch import Batch
from pipeline.unity.source import Inseparable
from pipeline.unity.unity_build import UnityBuild


class _Split(Struct, frozen=True):
    """Why a batch can't be shared. It is cached, so that the next build doesn't find out the slow way."""

    reason: str
    culprits: list[str]  # candidates' ids; none stands for all


class Splitter:
    """Does `work` on each batch. A unity build that fails is split, and its parts are tried in turn."""

    def __init__(
        self, unity: UnityBuild, purpose: str, work: Callable[[Batch], Built], may_reject: bool = False
    ) -> None:
        """A candidate that fails alone raises its error, or with `may_reject` is only listed in `rejected`."""
        compiler = unity.compiler
        self.rejected: dict[Candidate, CompileError] = {}
        self._unity = unity
        self._cache = compiler.cache
        self._purpose = purpose
        self._work = work
        self._may_reject = may_reject

    def run(self, planned: Sequence[Batch]) -> dict[Batch, Built]:
        results: dict[Batch, Built] = {}
        for found in jobs.parallel(self._run_one, planned):
            results |= found
        return results

    def _run_one(self, batch: Batch) -> dict[Batch, Built]:
        return self._run_shared(batch) if batch.is_shared else self._run_alone(batch)

    def _run_alone(self, batch: Batch) -> dict[Batch, Built]:
        try:
            return {batch: self._work(batch)}
        except CompileError as error:
            if not (self._may_reject and error.is_verdict):
                raise
            self.rejected[batch.members[0]] = error
            return {}

    def _run_shared(self, batch: Batch) -> dict[Batch, Built]:
        key = self._unity.key(batch, self._purpose)
        if known := self._cache.recall(key):
            return self._run_parts(batch, files.unpack(known.entry["split"], _Split))
        attempt = self._attempt(batch)
        if isinstance(attempt, Built):
            return {batch: attempt}
        results = self._run_parts(batch, attempt)
        # A rejected member's inputs are unknown, so nothing could tell when it has been mended.
        if self.rejected.keys().isdisjoint(batch.members):
            inputs = merged(built.inputs for built in results.values())
            self._cache.remember(key, {"split": files.pack(attempt)}, inputs)
        return results

    def _attempt(self, batch: Batch) -> Built | _Split:
        try:
            return self._work(batch)
        except Inseparable as inseparable:
            return _Split(inseparable.reason, list(inseparable.culprits or ()))
        except Uncacheable as reason:
            return _Split(f"its flags make nvcc uncacheable ({reason}), so a unity build can't be inspected", [])
        except CompileError as error:
            if not error.is_verdict:
                raise
            return _Split("it does not compile in a unity build", self._unity.blame(batch, error))

    def _run_parts(self, batch: Batch, split: _Split) -> dict[Batch, Built]:
        named = tuple(member for member in batch.members if member.id in split.culprits)
        culprits = named or batch.members
        self._unity.explain_alone(culprits, split.reason)
        parts = Batch(culprits, batch.targets).apart()
        if rest := tuple(member for member in batch.members if member not in culprits):
            parts.append(Batch(rest, batch.targets))
        return self.run(parts)


def compile_all(candidates: Candidates, wanted: Wanted, suffix: str = "") -> dict[str, Built]:
    """Objects by their file names. `suffix` is added to the names of the entry points."""
    unity = UnityBuild(candidates)

    def work(batch: Batch) -> Built:
        with located(f"{unity.op.source} (for {batch.members[0]})"):
            return unity.compile(batch, suffix)

    results = Splitter(unity, "compile", work).run(unity.plan(wanted))
    return {f"{batch.id}.o": built for batch, built in results.items()}


def explain_sources(builder: Builder, objects: Mapping[str, Source], old: Mapping[str, CompileLog]) -> Iterator[str]:
    for path, source in objects.items():
        yield from _object(builder.compiler, path, builder.source_args(source), old)


def explain_defaults(candidates: Candidates, old: Mapping[str, CompileLog]) -> Iterator[str]:
    unity = UnityBuild(candidates)

    def path(batch: Batch) -> str:
        return f"{layout.objects(unity.op.name)}/{batch.id}.o"

    for planned in unity.plan(candidates.defaults):
        # A batch that had to be split last time will most likely be split again.
        was_split = all(path(part) in old for part in planned.apart())
        expected = planned.apart() if was_split else [planned]
        for batch in expected:
            yield "; ".join(map(str, batch.members))
            yield from _object(unity.compiler, path(batch), unity.args(batch), old)


def _object(compiler: Compiler, path: str, args: Sequence[str], old: Mapping[str, CompileLog]) -> Iterator[str]:
    yield f"{path}:"
    for line in compiler.explain(args, old.get(path, CompileLog())):
        yield f"  {line}"
