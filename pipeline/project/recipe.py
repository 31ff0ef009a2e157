"""What library.toml says about compiling and linking."""

import os
from collections.abc import Iterable, Sequence

from msgspec import Struct

from pipeline.model.archs import Target
from pipeline.model.library import Library, Source
from pipeline.nvcc import cmdline
from pipeline.project import layout
from pipeline.system import files


def with_targets(args: Sequence[str], targets: Iterable[Target]) -> list[str]:
    """For a compile. nvcc refuses -dlto beside a -gencode, so that is spelled out."""
    if not cmdline.is_link_time_optimised(args):
        return [*(target.gencode for target in targets), *args]
    rest = [arg for arg in args if arg not in cmdline.LINK_TIME_OPTIMISATION]
    relocatable = [] if cmdline.is_relocatable(rest) else ["-rdc=true"]
    return [*dict.fromkeys(target.lto_gencode for target in targets), *relocatable, *rest]


class Recipe(Struct, frozen=True):
    """The library without its ops, which is all that a worker needs to know of it."""

    targets: tuple[Target, ...]
    nvcc_flags: tuple[str, ...]
    include_dirs: tuple[str, ...]
    link_flags: tuple[str, ...]
    sources: tuple[Source, ...]  # those that are not disabled
    generators: tuple[str, ...]

    @staticmethod
    def of(library: Library) -> "Recipe":
        return Recipe(
            targets=library.targets,
            nvcc_flags=library.nvcc_flags,
            include_dirs=library.include_dirs,
            link_flags=library.link_flags,
            sources=tuple(source for source in library.sources if not source.disabled),
            generators=tuple(generator.name for generator in library.generators),
        )

    def flags(self, own: Sequence[str] = ()) -> list[str]:
        """nvcc's flags for a source or an op that has `own`."""
        folders = [*self.include_dirs, *map(layout.generated, self.generators)]
        return [*self.nvcc_flags, *own, *(f"-I{folder}" for folder in folders)]

    def is_relocatable(self, own: Sequence[str]) -> bool:
        return cmdline.is_relocatable(self.flags(own))

    def host_compiler_args(self, own: Sequence[str] = ()) -> list[str]:
        """Linking must use the host compiler that compiling did."""
        return [f"-ccbin={name}" for name in cmdline.values(self.flags(own), "-ccbin", "--compiler-bindir")]

    def device_link_args(self, targets: Iterable[Target], own: Sequence[str]) -> list[str]:
        args = [target.gencode for target in sorted(set(targets))]
        if cmdline.is_link_time_optimised(self.flags(own)):
            args.append("-dlto")
        return args + self.host_compiler_args(own)

    def generated_objects(self, generator: str) -> dict[str, Source]:
        """The sources that a generator has written, by the path of their objects."""
        folder = layout.generated(generator)
        found = {}
        for path in files.below(folder):
            if path.endswith(".cu") and not files.is_hidden(path):
                name = os.path.relpath(path, folder)
                found[f"{layout.objects(generator)}/{name}.o"] = Source(path, self.targets)
        return found

    def plain_objects(self) -> dict[str, Source]:
        """Plain and generated sources, by the path of their objects. Ask only once the generators have run."""
        found = {layout.source_object(source.name): source for source in self.sources}
        for generator in self.generators:
            found |= self.generated_objects(generator)
        return found

    def relocatable_objects(self) -> dict[str, Source]:
        return {
            path: source
            for path, source in self.plain_objects().items()
            if source.path.endswith(".cu") and self.is_relocatable(source.nvcc_flags)
        }
