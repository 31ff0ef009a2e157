"""One invocation of doit in a project, which has build/ to itself."""

import fcntl
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from pipeline.compile.builder import Builder, Tools
from pipeline.device import discovery
from pipeline.engine.graph import Graph
from pipeline.engine.node import Node, Surroundings, remove_output
from pipeline.engine.records import Record, Records
from pipeline.model.library import KERNELS, Library
from pipeline.project import layout, overrides, settings
from pipeline.project.recipe import Recipe
from pipeline.steps.build_context import BuildContext
from pipeline.steps.step import Step
from pipeline.store import setup
from pipeline.store.folder import Folder
from pipeline.system import files, jobs
from pipeline.system.files import Scratch

T = TypeVar("T")

_REMOTE_LOOK_UPS = 16  # how many threads may wait for the shared cache at once


@contextmanager
def locked() -> Iterator[None]:
    """The kernel lets go of the lock however we end."""
    layout.STATE.mkdir(parents=True, exist_ok=True)
    with open(layout.STATE / "lock", "ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print("waiting for another doit in this project to finish", file=sys.stderr, flush=True)
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


@contextmanager
def temporary_folder(store: Folder, keep: bool) -> Iterator[None]:
    """Finding it there already means that a run was killed, and may have left half-written files."""
    if layout.TEMPORARY.exists():
        shutil.rmtree(layout.TEMPORARY, ignore_errors=True)
        store.sweep()
        for folder in (layout.BUILD, *KERNELS.glob("*/tuning")):
            for path in filter(files.is_partial, files.below(folder)):
                os.unlink(path)
    layout.TEMPORARY.mkdir(exist_ok=True)
    try:
        yield
    finally:
        if not keep:
            shutil.rmtree(layout.TEMPORARY, ignore_errors=True)


def remove_orphans(records: Records, nodes: Mapping[str, Node]) -> None:
    """The outputs of tasks that no longer exist, or that no longer make them."""
    for name, record in list(records.by_task.items()):
        owned = nodes[name].owned if name in nodes else None
        if owned == record.owned:
            continue
        for root in set(record.owned).difference(owned or ()):
            if root.startswith(f"{layout.BUILD}/"):
                remove_output(root)
        if owned is None:
            records.drop(name)
        else:
            records.save(Record(name, owned))


class Run:
    """Owns all that lasts until the command ends. Its parts are made when first used, so that `doctor` needs none."""

    def __init__(self, command_line: Mapping[str, str]) -> None:
        self.command_line = command_line
        self.settings = settings.read(command_line)
        self.store = setup.open_store(self.settings.cache)
        self.graph = Graph()
        self.is_locked = False
        self.is_building = False
        self.is_replaying = False
        self._held = ExitStack()

    def hold(self, resource: AbstractContextManager[T]) -> T:
        """Until the run is closed. What was taken last is given up first."""
        return self._held.enter_context(resource)

    def close(self) -> None:
        self._held.close()

    def lock(self, to_build: bool) -> None:
        """Comes before any task is made, since the records may change until we have the lock."""
        self.hold(locked())
        self.is_locked = True
        self.is_building = to_build

    def sweep(self) -> None:
        """Removes what killed runs left behind, and the outputs of tasks that no longer exist."""
        self.hold(temporary_folder(self.store, keep=self.settings.debug))
        # With `only`, tasks sit out that still exist, and the last whole library stays.
        if not self.settings.only:
            remove_orphans(self.records, self.graph.nodes)

    def task(self, name: str, step: Step, needs: Sequence[str] = (), after: Sequence[str] = ()) -> dict[str, Any]:
        """The doit task for a step. See `Node` for `needs` and `after`."""
        return self.graph.add(Node(name, step, needs, after, self._surroundings))

    @cached_property
    def records(self) -> Records:
        return Records()

    @cached_property
    def tools(self) -> Tools:
        # Without the lock, temporary files have to stay out of build/.
        root = layout.TEMPORARY if self.is_locked else Path(tempfile.gettempdir())
        scratch = Scratch(root, keep=self.settings.debug)
        return Tools(self.settings.nvcc, self.store, scratch, self.settings.largest_group, self.settings.reuse)

    @cached_property
    def library(self) -> Library:
        def native() -> list[int]:
            return discovery.native(self.tools.compiler())

        def supported() -> list[int]:
            return [int(code.removeprefix("sm_")) for code in self.tools.compiler().toolchain().codes]

        return overrides.read(self.settings, native, self.is_replaying, supported)

    @cached_property
    def context(self) -> BuildContext:
        builder = Builder(self.tools, Recipe.of(self.library))
        if self.is_building and self.settings.cache.remote:
            self.store.retry()
            jobs.current().widen(_REMOTE_LOOK_UPS)
        if self.is_building and self.settings.scheduler:
            return self._context_with_cluster(self.settings.scheduler, builder)
        return BuildContext(self.settings, self.library, builder, remote=None)

    @cached_property
    def _surroundings(self) -> Surroundings:
        return Surroundings(self.graph.nodes, self.records, self.is_building)

    def _context_with_cluster(self, scheduler: str, local: Builder) -> BuildContext:
        """The layers below know the cluster only as a runner of stages and a maker of workers."""
        from pipeline.cluster.client import Cluster
        from pipeline.cluster.gpus import ClusterGpus

        cluster = Cluster(scheduler, local.toolchain())
        self._held.callback(cluster.close)
        jobs.current().widen(sum(capacity.threads for capacity in cluster.workers().values()))
        builder = Builder(local.tools, local.recipe, elsewhere=cluster.run_stage)
        return BuildContext(self.settings, self.library, builder, ClusterGpus(cluster))
