"""The temporary folder of an isolated Python build, which has the same headers under a new name each time.

Its name is kept out of the object, where it would only point at a folder that is gone.
"""

import os
import re
from collections.abc import Sequence

from pipeline.nvcc import cmdline
from pipeline.nvcc.plan import Uncacheable

STAND_IN = "/python-build-env"

# Those of pip and `python -m build`, and of uv.
_FOLDER = re.compile(r"(?:.*/)?(?:(?:pip-)?build-env-\w{8}|builds-v\d+/\.tmp\w{6})(?=/)")


def find(nvcc: str, args: Sequence[str]) -> str | None:
    values = cmdline.values(cmdline.with_hidden(args), "-I", "--include-path", "-isystem", "--system-include")
    paths = [path for value in values for path in value.split(",")]
    return next((found[0] for found in map(_FOLDER.match, [*paths, nvcc]) if found), None)


def hidden(preprocessed: bytes, folder: str) -> bytes:
    """With the stand-in in its line markers. The preprocessor has put it in `__FILE__`."""
    name = os.fsencode(folder)
    marker = rb'(\n# \d+ ")%b/' % re.escape(name)
    text = re.sub(marker, rb"\1%b/" % STAND_IN.encode(), b"\n" + preprocessed)[1:]
    if name in text:  # then it is part of the program
        raise Uncacheable("hidden input")
    return text
