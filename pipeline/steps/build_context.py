"""What the steps of one run share."""

import threading
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from pipeline.compile.builder import Builder
from pipeline.device import discovery
from pipeline.model.archs import Target
from pipeline.model.library import Library
from pipeline.model.op import Op
from pipeline.nvcc import cmdline
from pipeline.nvcc.plan import Reuse
from pipeline.project.settings import Settings, WantedDevice
from pipeline.steps.step import KeyInputs
from pipeline.system import files

if TYPE_CHECKING:
    from pipeline.compile.candidates import Candidates, Wanted
    from pipeline.device.pools import Pools, RemoteGpus


class BuildContext:
    def __init__(self, settings: Settings, library: Library, builder: Builder, remote: "RemoteGpus | None") -> None:
        self.settings = settings
        self.library = library
        self.builder = builder
        self.recipe = builder.recipe
        self.compiler = builder.compiler
        self.scratch = self.compiler.scratch
        self.remote_gpus = remote
        self._defaults: dict[str, Wanted] = {}
        self._compiling: dict[tuple[str, ...], KeyInputs] = {}
        self._pools: Pools | None = None
        self._lock = threading.Lock()

    @property
    def pools(self) -> "Pools":
        from pipeline.device.pools import Pools

        with self._lock:
            if not self._pools:
                self._pools = Pools(self.remote_gpus)
            return self._pools

    @cached_property
    def may_find_gpus(self) -> bool:
        """It is asked before `_device` has run."""
        wanted = self.settings.device
        return wanted == WantedDevice.GPU or (
            wanted == WantedDevice.AUTO and bool(self.settings.scheduler or discovery.signs())
        )

    def candidates(self, op: Op) -> "Candidates":
        """Finding an op's defaults may take a search of its space, so that is done once."""
        from pipeline.compile.candidates import Candidates
        from pipeline.model.space import Defaults

        if op.name not in self._defaults:
            self._defaults[op.name] = Defaults(op).with_targets()
        return Candidates(self.builder, op, self._defaults[op.name])

    def compiling(self, own_flags: tuple[str, ...] = ()) -> KeyInputs:
        """What any step that runs a compiler depends on."""
        if own_flags not in self._compiling:
            args = self.recipe.flags(own_flags)
            self._compiling[own_flags] = {
                "toolchain": self.compiler.toolchain(args).id,
                "flag": [*args, *cmdline.hidden(args)],
                "environment": self.compiler.environment,
                "reuse_ptx": self.settings.reuse != Reuse.OFF,
            }
        return self._compiling[own_flags]

    def compiling_op(self, op: Op) -> KeyInputs:
        own = {"source": str(op.source), "group": self.settings.largest_group}
        return self.compiling(op.nvcc_flags) | own | architectures(op.targets)


def architectures(targets: Iterable[Target]) -> KeyInputs:
    return {"architecture": [str(target) for target in targets]}


def definition(op: Op) -> KeyInputs:
    return {str(op.file): files.key(op)}
