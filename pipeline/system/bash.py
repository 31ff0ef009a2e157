"""Running a user's script, so that any failure in it is its failure."""

import re
import shlex
import tempfile
from collections.abc import Mapping
from pathlib import Path

from pipeline.errors import CommandError
from pipeline.system import process

_BASH = ("bash", "-euo", "pipefail", "-O", "inherit_errexit")
_BACKGROUND = re.compile(r"(?<![&|<>])&(?![&>])")
_STRICT_WAIT = Path(__file__).with_name("wait.bash")


def run(script: str, cwd: Path | None = None, env: Mapping[str, str] = {}) -> str:
    """Returns what it printed."""
    cmd = [*_BASH, "-c", script]
    if not _BACKGROUND.search(script):
        return process.run(cmd, cwd=cwd, env=env)
    with tempfile.TemporaryDirectory() as folder:
        # Under -c, bash forgets the jobs that have ended. One line for both keeps the script's line numbers.
        path = Path(folder, "script")
        path.write_text(f"{shlex.join(['source', str(_STRICT_WAIT), folder])}; {script}")
        try:
            return process.run([*_BASH, path], cwd=cwd, env=env)
        except CommandError as error:
            raise CommandError(cmd, error.output.replace(str(path), "bash"), error.status) from None
