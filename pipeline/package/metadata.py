"""What a wheel says of itself. hatchling reads it from pyproject.toml, if that names our backend."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

from hatchling.metadata.core import ProjectMetadata
from hatchling.metadata.spec import get_core_metadata_constructors
from hatchling.plugin.manager import PluginManager

from pipeline.errors import PipelineError, located
from pipeline.model import library as libraries
from pipeline.model import toml
from pipeline.system import files

PYPROJECT = Path("pyproject.toml")
BACKEND = "pipeline.backend"

Pyproject = dict[str, Any]


class Summary(NamedTuple):
    version: str
    dependencies: list[str]
    digest: str  # of all that the wheel takes from outside the package


def read(name: str, version: str) -> Pyproject:
    """`name` and `version` are library.toml's. Any other pyproject.toml may be that of a larger project."""
    if not PYPROJECT.is_file() or BACKEND not in files.read_source(PYPROJECT):
        return _stand_in(name, version)
    with located(PYPROJECT):
        pyproject: Pyproject = toml.document(PYPROJECT)
    with reading():
        if pyproject.get("build-system", {}).get("build-backend") != BACKEND:
            return _stand_in(name, version)
        if "project" not in pyproject:
            pyproject |= _stand_in(name, version)
        project = pyproject["project"]
        has_source = "version" in pyproject.get("tool", {}).get("hatch", {})
        if "version" in project.get("dynamic", []) and "version" not in project and not has_source:
            project["dynamic"].remove("version")
            project["version"] = version
    return pyproject


def _stand_in(name: str, version: str) -> Pyproject:
    readme = {"text": f"The CUDA kernels of {name}.", "content-type": "text/plain"}
    project = {"name": name.rstrip("_"), "version": version, "requires-python": ">=3.9", "readme": readme}
    return {"project": project}


def summary(pyproject: Pyproject) -> Summary:
    with reading():
        metadata = ProjectMetadata(os.getcwd(), PluginManager(), deepcopy(pyproject))
        metadata.validate_fields()
        *_, construct_newest = get_core_metadata_constructors().values()
        licences = [files.digest(path) for path in metadata.core.license_files]
        digest = files.key(repr(pyproject), construct_newest(metadata), licences)
        return Summary(metadata.version, metadata.core.dependencies, digest)


def version_notes(version: str, summary: Summary) -> list[str]:
    """`version` is library.toml's."""
    if version in (summary.version, libraries.NO_VERSION):
        return []
    return [
        f"warning: the wheel's version is {summary.version}, from {PYPROJECT}, and not {libraries.FILE}'s {version}"
    ]


@contextmanager
def reading() -> Iterator[None]:
    """hatchling reports a mistake in the file with any of these."""
    try:
        yield
    except (ValueError, TypeError, AttributeError, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise PipelineError(f"{PYPROJECT}: {error}") from None
