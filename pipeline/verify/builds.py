"""From batches of candidates to libraries that the harness can load."""

import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from pipeline.codegen import kernel
from pipeline.compile.builder import Builder, Tools
from pipeline.compile.candidates import Candidates, Wanted
from pipeline.device.linker import LINKERS
from pipeline.errors import CompileError
from pipeline.model.archs import Backend, Target
from pipeline.model.op import Candidate, Op
from pipeline.nvcc import executor, plan
from pipeline.nvcc.compiler import Built
from pipeline.project.recipe import Recipe
from pipeline.store.inputs import Inputs
from pipeline.system import files
from pipeline.system.workers import Pool
from pipeline.unity.batch import Batch
from pipeline.unity.splitter import Splitter
from pipeline.unity.unity_build import UnityBuild


class Order(Struct, frozen=True):
    """All that a worker needs to build a batch."""

    tools: Tools
    recipe: Recipe
    op: Op
    defaults: Wanted  # those of the batch that codegen has written
    batch: Batch
    backend: Backend
    folder: Path


class Entry(NamedTuple):
    """Where a candidate's function is."""

    library: str
    symbol: str


class Loadable(Struct, frozen=True):
    entry: Entry
    code: str  # the library's digest
    inputs: Inputs


def fulfil(order: Order) -> dict[Candidate, Loadable | CompileError]:
    candidates = Candidates(Builder(order.tools, order.recipe), order.op, order.defaults)
    return build_batch(candidates, order.batch, order.backend, order.folder)


def build_batch(
    candidates: Candidates, batch: Batch, backend: Backend, folder: Path
) -> dict[Candidate, Loadable | CompileError]:
    return build_with(LINKERS[backend].loadable, candidates, batch, folder)


def build_with(
    loadable: Callable[[Builder, Built, Target], Built], candidates: Candidates, batch: Batch, folder: Path
) -> dict[Candidate, Loadable | CompileError]:
    unity = UnityBuild(candidates)
    (target,) = batch.targets

    def link(batch: Batch) -> Built:
        return loadable(candidates.builder, unity.compile(batch), target)

    splitter = Splitter(unity, "tune", link, may_reject=True)
    results: dict[Candidate, Loadable | CompileError] = {}
    for part, library in splitter.run(unity.plan_whole(dict.fromkeys(batch.members, batch.targets))).items():
        inputs = candidates.origins(library.inputs)
        for member in part.members:
            results[member] = place(library.data, kernel.entry(candidates.op, member), inputs, folder)
    return results | splitter.rejected


def place(library: bytes, symbol: str, inputs: Inputs, folder: Path) -> Loadable:
    code = files.key(library)
    path = folder / f"{code}.so"
    files.write(path, library)
    return Loadable(Entry(str(path), symbol), code, inputs)


class Shipping(NamedTuple):
    """Where a candidate is in the real library."""

    object: Built
    symbol: str


class Batches:
    """Builds each candidate at most once, into a library in `folder`."""

    def __init__(
        self,
        candidates: Candidates,
        target: Target,
        backend: Backend,
        folder: Path,
        workers: Pool | None,
        shipping: Mapping[Candidate, Shipping] = {},
    ) -> None:
        """Those that are `shipping` are only linked."""
        builder = candidates.builder
        self.results: dict[Candidate, Loadable | CompileError] = {}
        self.largest = builder.largest_group  # how many are worth building together
        self.shipping = shipping
        self._candidates = candidates
        self._builder = builder
        self._target = target
        self._backend = backend
        self._folder = folder
        self._workers = workers
        self._batches: dict[Candidate, Sequence[Candidate]] = {}
        self._linked: dict[bytes, Built] = {}  # by the shipping object
        self._lock = threading.Lock()

    def build(self, wanted: Sequence[Candidate]) -> None:
        new = [candidate for candidate in wanted if candidate not in self.results]
        for candidate in filter(self.shipping.__contains__, new):
            self.results[candidate] = self._link(self.shipping[candidate])
        members = tuple(candidate for candidate in new if candidate not in self.shipping)
        if not members:
            return
        self._batches |= dict.fromkeys(members, members)
        batch = Batch(members, (self._target,))
        if not self._workers:
            self.results.update(build_batch(self._candidates, batch, self._backend, self._folder))
            return
        with self._workers.lease(needs=self._memory_needed()) as worker:
            self.results.update(worker.call(fulfil, self._order(batch)))

    def built_with(self, candidate: Candidate) -> Sequence[Candidate]:
        """It is one of them."""
        return self._batches.get(candidate, [candidate])

    def _link(self, shipping: Shipping) -> Loadable:
        data = shipping.object.data
        with self._lock:
            if data not in self._linked:
                self._linked[data] = LINKERS[self._backend].loadable(self._builder, shipping.object, self._target)
        library = self._linked[data]
        return place(library.data, shipping.symbol, library.inputs, self._folder)

    def _order(self, batch: Batch) -> Order:
        known = self._candidates.defaults
        defaults = {member: known[member] for member in batch.members if member in known}
        tools, recipe = self._builder.tools, self._builder.recipe
        return Order(tools, recipe, self._candidates.op, defaults, batch, self._backend, self._folder)

    def _memory_needed(self) -> int:
        """A worker runs one stage at a time."""
        store = self._builder.tools.store
        source = str(self._candidates.op.source)
        return max(executor.expected_peak(store, source, kind) for kind in plan.KINDS)
