"""A compiler, together with the recipe that it follows."""

import os
import re
import threading
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from pipeline.codegen import stand_ins
from pipeline.errors import PipelineError, located
from pipeline.model.archs import Target
from pipeline.model.library import Source
from pipeline.nvcc import cmdline
from pipeline.nvcc.compiler import Built, Compiler
from pipeline.nvcc.plan import Elsewhere, Reuse
from pipeline.nvcc.toolchain import Toolchain
from pipeline.project import layout
from pipeline.project.recipe import Recipe, with_targets
from pipeline.store.cache import Cache
from pipeline.store.folder import Folder
from pipeline.system import files
from pipeline.system.files import Scratch

# nvcc splits paths at commas, and hands them to a shell in double quotes.
_UNSAFE_IN_PATHS = frozenset('$,"`\\\n')
_SEED_DIGITS = 7  # hexadecimal, so that the seed fits an int
_FIRST_TO_COMPRESS = 13  # of CUDA's major versions
_COMPRESSING = re.compile(r"(^|[=,])--?(no-compress|compress(-mode|=))")

_stand_ins_lock = threading.Lock()


class Tools(Struct, frozen=True):
    """All that it takes to make the project's compiler, here or in a worker."""

    nvcc: str  # empty if it is to be looked for
    store: Folder
    scratch: Scratch
    largest_group: int
    reuse: Reuse = Reuse.OFF

    def compiler(self, elsewhere: Elsewhere | None = None) -> Compiler:
        return Compiler(
            self.nvcc, Cache(self.store), self.scratch, os.getcwd(), measure=True, elsewhere=elsewhere, reuse=self.reuse
        )


class Builder:
    def __init__(self, tools: Tools, recipe: Recipe, elsewhere: Elsewhere | None = None) -> None:
        self.tools = tools
        self.recipe = recipe
        self.largest_group = tools.largest_group
        self.compiler = tools.compiler(elsewhere)
        self._has_stand_ins = False

    def toolchain(self, own: Sequence[str] = ()) -> Toolchain:
        return self.compiler.toolchain(self.recipe.flags(own))

    def compile_source(self, source: Source) -> Built:
        with located(source.path):
            return self.compiler.compile(self.source_args(source))

    def source_args(self, source: Source) -> list[str]:
        return self.nvcc_args(source.path, source.targets, source.nvcc_flags)

    def nvcc_args(self, source: str | Path, targets: Sequence[Target], own: Sequence[str], seed: str = "") -> list[str]:
        args = self.recipe.flags(own)
        self._require_safe_paths([str(source), *cmdline.values(args, "-I")])
        toolchain = self.compiler.toolchain(args)
        _require_supported(targets, toolchain)
        # Without a seed, a file with no external function gets the process id in its kernels' names.
        if toolchain.has_random_seed and not cmdline.has(args, "--frandom-seed", "-frandom-seed"):
            digits = files.key(str(source), seed)[:_SEED_DIGITS]
            args.append(f"--frandom-seed={int(digits, 16)}")
        self._write_stand_ins()
        args += [f"-Xcompiler=-idirafter,{layout.STAND_INS}", *self.compression(args)]  # PyTorch's own come first
        return ["-c", str(source), *with_targets(["-Xcompiler=-fPIC", *args], targets)]

    def compression(self, args: Sequence[str]) -> list[str]:
        """Drivers before 12.4 can't read it, and CUDA 12's code runs on those too. The user's own choice stands."""
        has_choice = any(_COMPRESSING.search(arg) for arg in cmdline.with_hidden(args))
        major, _, _ = self.compiler.toolchain(args).version.partition(".")
        return ["--compress-mode=size"] if int(major) >= _FIRST_TO_COMPRESS and not has_choice else []

    def _write_stand_ins(self) -> None:
        with _stand_ins_lock:
            if not self._has_stand_ins:
                files.write_all(layout.STAND_INS, stand_ins.headers())
                self._has_stand_ins = True

    def _require_safe_paths(self, paths: Sequence[str]) -> None:
        for path in paths:
            # In a flag that the user wrote for nvcc, a comma is meant to separate folders.
            is_users_flag = f"-I{path}" in self.recipe.nvcc_flags
            if _UNSAFE_IN_PATHS.intersection(path) and not is_users_flag:
                raise PipelineError(f"nvcc can't take the path {path}: rename it without $ , \" ` \\ or a line break")


def _require_supported(targets: Sequence[Target], toolchain: Toolchain) -> None:
    for target in targets:
        if f"sm_{target.sm}" not in toolchain.codes:
            known = " ".join(sorted(toolchain.codes))
            raise PipelineError(f"archs: nvcc {toolchain.version} has no {target}; it has {known}")
