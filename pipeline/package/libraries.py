"""Where the shared libraries in `link_flags` are to come from, once the package is on another machine."""

import os
import re
import shutil
import sysconfig
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from auditwheel.lddtree import parse_ld_paths

from pipeline.system import elf, files, process

_COMPILERS = re.compile(r"lib(c|m|dl|rt|pthread|stdc\+\+|gcc_s|gomp|atomic)\.so|ld-linux")
_DRIVERS = re.compile(r"libcuda\.so|libnvidia-")
# What the name of the wheel that holds each has in it, where that is not the start of the library's own.
_WHEELS = {"cudart": "cuda-runtime", "nvToolsExt": "nvtx"}
_NVIDIAS = re.compile(
    "lib(cublas|cudart|cudnn|cufft|cufile|cupti|curand|cusolver|cusparse|cutensor"
    "|nccl|npp|nvfatbin|nvJitLink|nvjpeg|nvrtc|nvshmem|nvToolsExt)"
)
_NVIDIAS_FOLDERS = "nvidia/*/lib"
_OWN_FOLDERS = {"cutensor": "cutensor/lib"}
_SYSTEM_FOLDERS = ("/lib", "/lib64", "/usr/lib", "/usr/lib64")
_SITE_FOLDERS = ("site-packages", "dist-packages")
_SUFFIX_DIGITS = 8


class Needs(NamedTuple):
    """By the libraries' names."""

    bundled: dict[str, Path]  # the user's own, which are copied into the package
    installed: dict[str, str]  # those of other Python packages, each with a pattern for its folder below sys.path


def needs(library: bytes, linked_files: Iterable[str]) -> Needs:
    """What is in neither is left to the system's loader. `linked_files` are those that the linker has read."""
    found = Needs(bundled={}, installed={})
    todo = [(library, folders_of(linked_files))]
    while todo:
        data, folders = todo.pop()
        for name in elf.needed(data):
            if name in found.bundled or _COMPILERS.match(name) or is_drivers(name):
                continue
            path = _located(name, folders)
            if nvidias := _NVIDIAS.match(name):
                found.installed[name] = _OWN_FOLDERS.get(nvidias[1], _NVIDIAS_FOLDERS)
            elif "/" in name:  # it has no name of its own, and was linked by its path
                found.bundled[name] = Path(name)
                todo.append((Path(name).read_bytes(), [*_run_path(Path(name)), Path(name).parent, *folders]))
            elif path and (folder := _below_site(path)):
                found.installed[name] = folder
            elif path and not is_systems(path):
                found.bundled[name] = path
                todo.append((path.read_bytes(), [*_run_path(path), path.parent, *folders]))
    return found


def bundle(library: Path, bundled: Mapping[str, Path]) -> None:
    """Copies libraries beside `library`. A process has one of each name, so they get names from their contents."""
    suffix = files.key([files.digest(path) for path in bundled.values()])[:_SUFFIX_DIGITS]
    parts = {name: os.path.basename(name).partition(".so") for name in bundled}
    renamed = {name: f"{stem}-{suffix}.so{version}" for name, (stem, _, version) in parts.items()}
    for name, path in bundled.items():
        copy = library.with_name(renamed[name])
        files.write(copy, elf.without_unique_symbols(path.read_bytes()))
        _patch(copy, "--set-soname", copy.name)
        _patch(copy, "--set-rpath", "$ORIGIN")
    for path in [library, *map(library.with_name, renamed.values())]:
        for name in sorted(renamed.keys() & set(elf.needed(path.read_bytes()))):
            _patch(path, "--replace-needed", name, renamed[name])


def for_other_machines(library: Path, copy: Path) -> Path:
    """Itself, or a `copy` that names no folder of this machine and asks for no executable stack."""
    data = library.read_bytes()
    folders = list(filter(None, elf.run_path(data).split(":")))
    relative = [folder for folder in folders if folder.startswith(("$ORIGIN", "${ORIGIN}"))]
    changed = elf.without_executable_stack(data)
    if changed is data and relative == folders:
        return library
    files.write(copy, changed)
    shutil.copymode(library, copy)
    if relative != folders:
        # Unlike --remove-rpath, this overwrites the old text.
        _patch(copy, "--force-rpath", "--set-rpath", ":".join(relative) or "$ORIGIN")
    return copy


def _patch(library: Path, *options: str) -> None:
    """pip puts patchelf beside Python, which need not be on PATH."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    process.run(["patchelf", *options, library], env={"PATH": path})


def _run_path(library: Path) -> list[Path]:
    return [Path(folder) for folder in parse_ld_paths(elf.run_path(library.read_bytes()), str(library.absolute()))]


def folders_of(linked_files: Iterable[str]) -> list[Path]:
    """Those that hold shared libraries."""
    return sorted({path.parent for path in map(Path, linked_files) if ".so" in path.suffixes})


def is_drivers(name: str) -> bool:
    """Every machine with a GPU has these, and no package may bring its own."""
    return bool(_DRIVERS.match(name))


def is_systems(path: Path) -> bool:
    return any(path.resolve().is_relative_to(folder) for folder in _SYSTEM_FOLDERS)


def provider(name: str, folder: str) -> str:
    """A word in the name of the Python package that holds one of `Needs.installed`."""
    nvidias = _NVIDIAS.match(name)
    word = _WHEELS.get(nvidias[1], nvidias[1]) if nvidias else Path(folder).parts[0]
    return word.lower()


def _located(name: str, folders: Sequence[Path]) -> Path | None:
    """A library libx.so may call itself libx.so.1, with no link of that name beside it."""
    stem, _, _ = name.partition(".so")
    paths = [folder / file for file in (name, f"{stem}.so") for folder in folders]
    return next((path for path in paths if path.is_file()), None)


def _below_site(path: Path) -> str | None:
    for parent in path.parents:
        if parent.name in _SITE_FOLDERS:
            return str(path.parent.relative_to(parent))
    return None
