"""The build backend, through which pip, build and cibuildwheel make a project's wheel.

Each of the front end's config settings is one of doit's settings, as in `pip wheel . -C archs=9.0`.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import requires
from pathlib import Path

from packaging.requirements import Requirement

from pipeline.errors import PipelineError
from pipeline.model import library
from pipeline.nvcc.toolchain import find_nvcc
from pipeline.package import metadata, wheel
from pipeline.project import layout

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_wheel",
]

_Settings = Mapping[str, str | list[str]] | None


def get_requires_for_build_wheel(config_settings: _Settings = None) -> list[str]:
    """NVIDIA's compiler wheels, unless the machine has a toolkit. An isolated build can't see the user's own wheels."""
    if "nvcc" in (config_settings or {}):
        return []
    try:
        find_nvcc(os.environ.get("KP_NVCC"))
    except PipelineError:
        return _cuda_extra()
    return []


get_requires_for_build_editable = get_requires_for_build_wheel


def build_wheel(wheel_directory: str, config_settings: _Settings = None, metadata_directory: str | None = None) -> str:
    _doit("wheel", config_settings)
    (wheel,) = layout.WHEELS.glob("*.whl")
    os.makedirs(wheel_directory, exist_ok=True)
    if not layout.WHEELS.samefile(wheel_directory):
        shutil.copy(wheel, wheel_directory)
    return wheel.name


def build_editable(
    wheel_directory: str, config_settings: _Settings = None, metadata_directory: str | None = None
) -> str:
    _doit("link", config_settings)
    with _exit_on_mistake():
        name, version = library.name_and_version()
        return wheel.pack_editable(metadata.read(name, version), name, Path(wheel_directory)).name


def build_sdist(sdist_directory: str, config_settings: _Settings = None) -> str:
    with _exit_on_mistake():
        return wheel.pack_sdist(metadata.read(*library.name_and_version()), sdist_directory).name


def _doit(task: str, settings: _Settings) -> None:
    words = []
    for name, value in (settings or {}).items():
        words += [f"{name}={item}" for item in ([value] if isinstance(value, str) else value)]
    status = subprocess.call([sys.executable, "-m", "doit", task, *words])
    if status:
        sys.exit(status)  # doit has said why


def _cuda_extra() -> list[str]:
    found = []
    for requirement in map(Requirement, requires("kernel-pipeline") or []):
        if requirement.marker and requirement.marker.evaluate({"extra": "cuda"}):
            requirement.marker = None
            found.append(str(requirement))
    return found


@contextmanager
def _exit_on_mistake() -> Iterator[None]:
    try:
        yield
    except PipelineError as error:
        sys.exit(f"error: {error}")
