"""The package as a wheel, which needs neither this tool nor nvcc, and the project as an sdist."""

import os
import platform
import re
import shutil
import subprocess
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

from auditwheel.wheel_abi import analyze_wheel_abi
from hatchling.builders.plugin.interface import IncludedFile
from hatchling.builders.sdist import SdistBuilder, SdistBuilderConfig
from hatchling.builders.wheel import WheelBuilder

from pipeline.model.library import Library
from pipeline.package import libraries, metadata, sizes
from pipeline.package.metadata import Pyproject
from pipeline.project import layout
from pipeline.system import elf, files

_PYPIS_LIMIT = 100 << 20
_MOST_NAMED = 3


class Wheel(NamedTuple):
    path: Path
    warnings: list[str]


def pack_wheel(pyproject: Pyproject, contents: Mapping[str, str], installed: Mapping[str, str], folder: Path) -> Wheel:
    """`contents` maps a path in the wheel to its file. `installed` is `libraries.Needs`'s."""
    # auditwheel judges a finished wheel, so that is packed once with no claim.
    draft = _build(pyproject, contents, f"linux_{platform.machine()}", folder)
    drivers = [name for name in _needed_by(contents) if libraries.is_drivers(name)]
    expected = frozenset([*drivers, *installed])
    verdict = analyze_wheel_abi(None, None, draft, expected, disable_isa_ext_check=False, allow_graft=False)
    draft.unlink()

    unshipped = verdict.external_refs[verdict.policies.highest.name].libs
    warnings = [_unshipped(name) for name in sorted(unshipped)]
    warnings += _undeclared(installed, metadata.summary(pyproject).dependencies)
    return Wheel(_build(pyproject, contents, verdict.overall_policy.name, folder), warnings)


def portable(contents: Mapping[str, str], folder: Path) -> dict[str, str]:
    """`contents`, where a library that would not work elsewhere is replaced by a mended copy in `folder`."""
    shared = {inside: Path(path) for inside, path in contents.items() if _is_shared_library(path)}
    return {**contents} | {
        inside: str(libraries.for_other_machines(path, folder / inside)) for inside, path in shared.items()
    }


def size_warnings(wheel: Path, library: Library) -> list[str]:
    if wheel.stat().st_size <= _PYPIS_LIMIT:
        return []
    with zipfile.ZipFile(wheel) as archive:
        packed = Counter({entry.filename: entry.compress_size for entry in archive.infolist()})
    owners = sizes.by_owner(library)
    parts = {
        "files": packed,
        "ops and sources": Counter({owner: own.total() for owner, own in owners.items()}),
        "architectures": sum(owners.values(), Counter[str]()),
    }
    lines = [
        f"warning: the wheel has {sizes.spelled(wheel.stat().st_size)}, and PyPI takes 100 MB unless you ask for more"
    ]
    for kind, own in parts.items():
        largest = ", ".join(f"{name} ({sizes.spelled(size)})" for name, size in own.most_common(_MOST_NAMED))
        lines.append(f"  The largest {kind}: {largest}")
    return ["\n".join([*lines, "  `doit sizes` shows more"])]


def pack_editable(pyproject: Pyproject, name: str, folder: Path) -> Path:
    """It only puts build/lib on Python's path."""
    with tempfile.TemporaryDirectory() as scratch:
        files.write(pointer := Path(scratch, f"{name}.pth"), f"{layout.package(name).parent.resolve()}\n")
        return _build(pyproject, {pointer.name: str(pointer)}, f"linux_{platform.machine()}", folder)


def excluded(pyproject: Pyproject, sources: Mapping[str, str]) -> set[str]:
    """Those of the user's own files that hatch's `exclude` names. `sources` is `own_python`'s."""
    build = pyproject.get("tool", {}).get("hatch", {}).get("build", {})
    patterns = build.get("targets", {}).get("wheel", {}).get("exclude", build.get("exclude", []))
    wheel = {"exclude": patterns, "ignore-vcs": True, "include": ["*"]}
    config = {**pyproject, "tool": {"hatch": {"build": {"targets": {"wheel": wheel}}}}}
    with metadata.reading():
        is_excluded = WheelBuilder(os.getcwd(), config=config).config.path_is_excluded
        return {inside for inside, path in sources.items() if patterns and is_excluded(os.path.normpath(path))}


class _WheelBuilder(WheelBuilder):
    platform_tag: str

    def get_default_build_data(self) -> dict[str, Any]:
        # It has no extension module, so any Python 3 will do.
        return super().get_default_build_data() | {"tag": f"py3-none-{self.platform_tag}", "pure_python": False}


def _build(pyproject: Pyproject, contents: Mapping[str, str], platform_tag: str, folder: Path) -> Path:
    config = deepcopy(pyproject)
    files_only = {"bypass-selection": True, "force-include": {path: inside for inside, path in contents.items()}}
    config.setdefault("tool", {}).setdefault("hatch", {})["build"] = {"targets": {"wheel": files_only}}
    builder = _WheelBuilder(os.getcwd(), config=config)
    builder.platform_tag = platform_tag
    with metadata.reading():
        (path,) = builder.build(directory=str(folder.resolve()), versions=["standard"])
    return Path(path)


def _needed_by(contents: Mapping[str, str]) -> list[str]:
    return [
        name for path in filter(_is_shared_library, contents.values()) for name in elf.needed(Path(path).read_bytes())
    ]


def _is_shared_library(path: str) -> bool:
    return ".so" in Path(path).suffixes


def _unshipped(name: str) -> str:
    return (
        f"warning: the wheel needs {name}, and will import only where the system's loader finds that. So it has no "
        "manylinux tag; `auditwheel repair` can copy the library in"
    )


def _undeclared(installed: Mapping[str, str], dependencies: Sequence[str]) -> list[str]:
    declared = " ".join(dependencies).lower()
    warnings = []
    for name, folder in installed.items():
        word = libraries.provider(name, folder)
        if word not in declared:
            warnings.append(
                f"warning: the wheel needs {name}, but no dependency in {metadata.PYPROJECT} has '{word}' in its name. "
                "It will import only where that library is installed"
            )
    return warnings


def pack_sdist(pyproject: Pyproject, folder: str) -> Path:
    with metadata.reading():
        (path,) = _SdistBuilder(os.getcwd(), config=pyproject).build(directory=folder, versions=["standard"])
    return Path(path)


class _SdistConfig(SdistBuilderConfig):
    def default_global_exclude(self) -> list[str]:
        """The user's own `exclude` comes after these. Hidden files, such as .env, are where secrets are kept."""
        included = self.target_config.get("include", self.build_config.get("include", []))
        asked_for = [f"!{pattern}" for pattern in included if re.search(r"(^|/)\.", str(pattern))]
        ignored = [] if self.ignore_vcs else _ignored_by_git()
        return [*super().default_global_exclude(), ".*", *asked_for, *ignored, f"/{layout.BUILD}", "/cache"]


class _SdistBuilder(SdistBuilder):
    @classmethod
    def get_config_class(cls) -> type[SdistBuilderConfig]:
        return _SdistConfig

    def recurse_project_files(self) -> Iterator[IncludedFile]:
        """hatchling's own visits a folder by only one of its paths, and keeps links to files, which may then dangle."""
        config = self.config
        for root, folders, names in os.walk(self.root, followlinks=True):
            inside = "" if root == self.root else os.path.relpath(root, self.root)
            above = {path.resolve() for path in (Path(root), *Path(root).parents)}
            wanted = (name for name in folders if not config.directory_is_excluded(name, inside))
            folders[:] = sorted(name for name in wanted if Path(root, name).resolve() not in above)
            for path in (os.path.join(inside, name) for name in sorted(names)):
                place = config.get_distribution_path(path)
                is_wanted = config.include_path(
                    path, is_package="__init__.py" in names
                ) and not config.path_is_reserved(place)
                if is_wanted and Path(self.root, path).is_file():
                    yield IncludedFile(str(Path(self.root, path).resolve()), path, place)


def _ignored_by_git() -> list[str]:
    """As patterns. hatchling reads only one .gitignore, and none of the user's own lists."""
    if not shutil.which("git"):
        return []
    # Outside a repository it lists nothing, and in an ignored folder only "./".
    cmd = ["git", "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"]
    paths = os.fsdecode(subprocess.run(cmd, capture_output=True).stdout).split("\0")
    return ["/" + re.sub(r"[][*?\\ ]", r"\\\g<0>", path) for path in paths if path not in ("", "./")]
