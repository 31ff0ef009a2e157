"""An op's candidates as files, and as objects from nvcc."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.codegen import kernel
from pipeline.compile.builder import Builder
from pipeline.errors import CompileError
from pipeline.model.archs import Target
from pipeline.model.op import Candidate, Op, Variant
from pipeline.model.space import Default, Defaults
from pipeline.nvcc import cmdline, host
from pipeline.nvcc.compiler import Built
from pipeline.nvcc.plan import Inspect
from pipeline.project import layout
from pipeline.store.inputs import FileStates, Inputs, Watch, existing, without
from pipeline.system import files

if TYPE_CHECKING:
    from pipeline.codegen.user_template import UserTemplate

# Candidates, each with the targets that it is wanted for.
Wanted = Mapping[Candidate, tuple[Target, ...]]

_STRICT = (
    "--diag-error=114",  # "referenced but not defined", which is how a missing kernel shows
    "-Xcompiler=-fno-gnu-unique",  # a unique symbol could not be made private
)


class Candidates:
    def __init__(self, builder: Builder, op: Op, defaults: Wanted, only: Target | None = None) -> None:
        """With `only`, objects are as they would ship, but may have no code for other architectures."""
        self.builder = builder
        self.op = op
        self.defaults = defaults
        self._only = only
        self._compiler = builder.compiler
        self._recipe = builder.recipe
        self._template: UserTemplate | None = None
        self._ranking = Defaults(op)
        self._watch = Watch()

    @property
    def is_relocatable(self) -> bool:
        return self._recipe.is_relocatable(self.op.nvcc_flags)

    def defaults_of(self, variant: Variant, target: Target) -> list[Default]:
        """In the order that a call tries them."""
        return self._ranking.of(variant, target.sm)

    def defaults_for(self, target: Target) -> list[Candidate]:
        return [candidate for candidate, targets in self.defaults.items() if target in targets]

    def folder(self, candidate: Candidate) -> Path:
        if candidate in self.defaults:
            return layout.generated(self.op.name) / candidate.id
        return layout.candidates(self.op.name) / candidate.id

    def source(self, candidate: Candidate) -> Path:
        if kernel.is_template(self.op):
            return self.folder(candidate) / self.op.source.stem
        return self.op.source

    def source_text(self, candidate: Candidate) -> str:
        if not kernel.is_template(self.op):
            return files.read_source(self.op.source)
        if not self._template:
            from pipeline.codegen.user_template import UserTemplate

            self._template = UserTemplate(self.op)
        return self._template.render(candidate)

    def texts(self, candidates: Iterable[Candidate]) -> dict[str, str]:
        """The files that `candidates` need, by their paths from the folder above theirs."""
        found = kernel.shared_files()
        for candidate in candidates:
            found[f"{candidate.id}/op.h"] = kernel.header(self.op, candidate)
            if kernel.is_template(self.op):
                found[f"{candidate.id}/{self.op.source.stem}"] = self.source_text(candidate)
        return found

    def template_inputs(self) -> Inputs:
        """What rendering has read so far."""
        if not self._template:
            return frozenset()
        missed = FileStates.of(dict.fromkeys(self._template.missed, files.ABSENT))
        return self._watch.inputs(self._template.read) | {missed}

    def write(self, candidate: Candidate) -> Inputs:
        """Codegen has written the defaults; any other candidate is written here."""
        if candidate not in self.defaults:
            files.write_all(self.folder(candidate).parent, self.texts([candidate]))
        return self.template_inputs()

    def origins(self, inputs: Inputs) -> Inputs:
        """`inputs`, less the files that we generate from the rest of them."""
        name = self.op.name
        return without(inputs, layout.generated(name), layout.candidates(name))

    def flags(self, candidate: Candidate) -> list[str]:
        """Those of the op and the candidate, without the library's."""
        own = [*self.op.nvcc_flags, f"-I{self.folder(candidate)}"]
        if kernel.is_template(self.op):
            own.append(f"-I{self.op.source.parent}")
        return own

    def nvcc_args(self, candidate: Candidate, targets: Sequence[Target]) -> list[str]:
        return self._args(self.source(candidate), targets, self.flags(candidate), seed=candidate.id)

    def unit_args(self, path: Path, targets: Sequence[Target], search: Sequence[str]) -> list[str]:
        return self._args(path, targets, [*self.op.nvcc_flags, *search], seed="")

    def compile(self, candidate: Candidate, targets: Sequence[Target], suffix: str = "") -> Built:
        """The candidate alone. See `privatize`."""
        inputs = self.write(candidate)
        built = self.run_nvcc(self.nvcc_args(candidate, targets), targets)
        parts = self._device_linked(built, targets) if self.is_relocatable else [built]
        data = self.privatize([part.data for part in parts], [candidate], suffix)
        code = tuple(code for part in parts for code in part.device_code)
        return Built(data, built.printed, inputs | built.inputs, built.log, device_code=code)

    def run_nvcc(self, args: Sequence[str], targets: Sequence[Target], inspect: Inspect | None = None) -> Built:
        only = self._only
        is_narrowed = only and not self.is_relocatable and any(target.dotted != only.dotted for target in targets)
        architecture = f"compute_{only.sm}{only.suffix}" if only and is_narrowed else ""
        return self._compiler.compile(args, inspect, str(self.op.source), architecture)

    def privatize(self, objects: Sequence[bytes], members: Sequence[Candidate], suffix: str = "") -> bytes:
        """One object that exports only the entry points of `members`, with `suffix` added to their names."""
        entries = [kernel.entry(self.op, member) for member in members]
        return host.privatize(self._compiler, objects, {entry: entry + suffix for entry in entries})

    def _args(self, source: Path, targets: Sequence[Target], own: Sequence[str], seed: str) -> list[str]:
        given = self._recipe.flags(own)
        has_standard = cmdline.has([*given, *cmdline.hidden(given)], "-std", "--std")
        standard = [] if has_standard else ["-std=c++17"]
        return self.builder.nvcc_args(source, targets, [*own, *standard, *_STRICT], seed)

    def _device_linked(self, own: Built, targets: Sequence[Target]) -> list[Built]:
        """Candidates' kernels share names, so each is device-linked alone, with its own copy of what it calls."""
        args = self._recipe.device_link_args(targets, self.op.nvcc_flags)
        args += self.builder.compression(self._recipe.flags(self.op.nvcc_flags))
        parts = [own]
        try:
            linked = host.device_link(self._compiler, args, [own.data])
        except CompileError:
            parts += map(self.builder.compile_source, self._recipe.relocatable_objects().values())
            linked = host.device_link(self._compiler, args, [part.data for part in parts])
        return [*parts, linked]


def project_files(inputs: Inputs) -> set[str]:
    """Those that are the project's own, including headers that only a device pass or another candidate would read."""
    return {os.path.normpath(path) for path in existing(inputs) if not os.path.isabs(path) and os.path.isfile(path)}
