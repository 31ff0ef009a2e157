"""From batches of candidates to libraries that the harness can load."""

import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from pipeline.codegen import kernel
from pipeline.compile.builder import Builder, Tools
from pipeline.compile.candidates import Candidates, Wanted
from pipeline.errors import CompileError
from pipeline.model.archs import Target
from pipeline.model.op import Candidate, Op
from pipeline.model.sizes import cdiv
from pipeline.nvcc.compiler import Built
from pipeline.project.recipe import Recipe
from pipeline.store.inputs import Inputs
from pipeline.system import files, jobs
from pipeline.system.workers import Pool
from pipeline.unity.batch import Batch
from pipeline.unity.splitter import Splitter
from pipeline.unity.unity_build import UnityBuild

Link = Callable[[Builder, Built, Target], Built]  # see `Linker.loadable`
_FEWEST_WORTH_A_JOB = 6  # candidates


class Order(Struct, frozen=True):
    """All that a worker needs to build a batch."""

    tools: Tools
    recipe: Recipe
    op: Op
    defaults: Wanted  # those of the batch that codegen has written
    batch: Batch
    link: Link
    folder: Path


class Entry(NamedTuple):
    """Where a candidate's function is."""

    library: str
    symbol: str
    copy: str = ""

    def apart(self) -> "Entry":
        """In a new copy of the library, which has seen no calls."""
        return self._replace(copy=uuid.uuid4().hex)


class Loadable(Struct, frozen=True):
    entry: Entry
    inputs: Inputs

    @property
    def code(self) -> str:
        """The library's digest; see `place`."""
        return Path(self.entry.library).stem


def fulfil(order: Order) -> dict[Candidate, Loadable | CompileError]:
    candidates = Candidates(Builder(order.tools, order.recipe), order.op, order.defaults)
    return _build_batch(candidates, order.batch, order.link, order.folder)


def _build_batch(
    candidates: Candidates, batch: Batch, loadable: Link, folder: Path
) -> dict[Candidate, Loadable | CompileError]:
    unity = UnityBuild(candidates)
    (target,) = batch.targets

    def link(batch: Batch) -> Built:
        return loadable(candidates.builder, unity.compile(batch), target)

    splitter = Splitter(unity, "tune", link, may_reject=True)
    results: dict[Candidate, Loadable | CompileError] = {}
    for part, library in splitter.run(unity.plan_whole(dict.fromkeys(batch.members, batch.targets))).items():
        path, inputs = place(library.data, folder), candidates.origins(library.inputs)
        for member in part.members:
            results[member] = Loadable(Entry(path, kernel.entry(candidates.op, member)), inputs)
    return results | splitter.rejected


def place(library: bytes, folder: Path) -> str:
    """Writes it under its digest, and returns the path."""
    path = folder / f"{files.key(library)}.so"
    files.write(path, library)
    return str(path)


class Shipping(NamedTuple):
    """Where a candidate is in the real library."""

    object: Built
    symbol: str
    is_winner: bool = False  # then it is given calls beyond those that it may be the default for


def with_flags(candidates: Candidates, flags: Sequence[str]) -> Candidates:
    """The same ones, built with more `flags`."""
    builder = candidates.builder
    recipe = replace(builder.recipe, nvcc_flags=(*builder.recipe.nvcc_flags, *flags))
    return Candidates(Builder(builder.tools, recipe), candidates.op, candidates.defaults)


class Builds:
    """Builds each candidate at most once, into a library in `folder`."""

    def __init__(
        self,
        candidates: Candidates,
        target: Target,
        link: Link,
        folder: Path,
        workers: Pool | None = None,
        shipping: Mapping[Candidate, Shipping] = {},
    ) -> None:
        """Those that are `shipping` are only linked."""
        self.results: dict[Candidate, Loadable | CompileError] = {}
        self.shipping = shipping
        self._candidates = candidates
        self._builder = candidates.builder
        self._target = target
        self._link = link
        self._folder = folder
        self._workers = workers
        self._batches: dict[Candidate, Sequence[Candidate]] = {}
        self._linked: dict[bytes, tuple[str, Inputs]] = {}  # a library's path and inputs, by the shipping object
        self._lock = threading.Lock()

    def build(self, wanted: Sequence[Candidate], width: int = 1) -> None:
        """In few batches, since each pays for parsing the headers, but in enough for `width` jobs if there is work."""
        new = [candidate for candidate in wanted if candidate not in self.results]
        for candidate in filter(self.shipping.__contains__, new):
            self.results[candidate] = self._link_shipping(self.shipping[candidate])
        rest = tuple(candidate for candidate in new if candidate not in self.shipping)
        count = max(min(width, len(rest) // _FEWEST_WORTH_A_JOB), cdiv(len(rest), self._builder.largest_group))
        jobs.parallel(self._build, [Batch(rest[first::count], (self._target,)) for first in range(count)])

    def loadable(self, candidate: Candidate) -> Loadable:
        self.build([candidate])
        built = self.results[candidate]
        if isinstance(built, CompileError):
            raise built
        return built

    def built_with(self, candidate: Candidate) -> Sequence[Candidate]:
        """It is one of them."""
        return self._batches.get(candidate, [candidate])

    def _build(self, batch: Batch) -> None:
        self._batches |= dict.fromkeys(batch.members, batch.members)
        if not self._workers:
            self.results.update(_build_batch(self._candidates, batch, self._link, self._folder))
            return
        with self._workers.lease() as worker:
            self.results.update(worker.call(fulfil, self._order(batch)))

    def _link_shipping(self, shipping: Shipping) -> Loadable:
        data = shipping.object.data
        with self._lock:
            if data not in self._linked:
                library = self._link(self._builder, shipping.object, self._target)
                self._linked[data] = place(library.data, self._folder), library.inputs
        path, inputs = self._linked[data]
        return Loadable(Entry(path, shipping.symbol), inputs)

    def _order(self, batch: Batch) -> Order:
        known = self._candidates.defaults
        defaults = {member: known[member] for member in batch.members if member in known}
        tools, recipe = self._builder.tools, self._builder.recipe
        return Order(tools, recipe, self._candidates.op, defaults, batch, self._link, self._folder)
