"""A project's sources as an sdist, without what is private or built."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from hatchling.builders.sdist import SdistBuilder, SdistBuilderConfig

from pipeline.project import layout
from pipeline.publishing import metadata
from pipeline.publishing.metadata import Pyproject


def pack(pyproject: Pyproject, folder: str) -> Path:
    with metadata.reading():
        (path,) = _Builder(os.getcwd(), config=pyproject).build(directory=folder, versions=["standard"])
    return Path(path)


class _Config(SdistBuilderConfig):
    def default_global_exclude(self) -> list[str]:
        """The user's own `exclude` comes after these. Hidden files, such as .env, are where secrets are kept."""
        included = self.target_config.get("include", self.build_config.get("include", []))
        asked_for = [f"!{pattern}" for pattern in included if re.search(r"(^|/)\.", str(pattern))]
        ignored = [] if self.ignore_vcs else _ignored_by_git()
        return [*super().default_global_exclude(), ".*", *asked_for, *ignored, f"/{layout.BUILD}", "/cache"]


class _Builder(SdistBuilder):
    @classmethod
    def get_config_class(cls) -> type[SdistBuilderConfig]:
        return _Config


def _ignored_by_git() -> list[str]:
    """As patterns. hatchling reads only one .gitignore, and none of the user's own lists."""
    if not shutil.which("git"):
        return []
    # Outside a repository it lists nothing, and in an ignored folder only "./".
    cmd = ["git", "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"]
    paths = os.fsdecode(subprocess.run(cmd, capture_output=True).stdout).split("\0")
    return ["/" + re.sub(r"[][*?\\ ]", r"\\\g<0>", path) for path in paths if path not in ("", "./")]
