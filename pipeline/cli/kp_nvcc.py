"""`kp-nvcc NVCC ARGS...`: the stage cache as a compiler launcher, like ccache.

A build calls this for every file, so it does what it can before it imports the cache.
"""

import gc
import os
import sys

from pipeline.nvcc import environment
from pipeline.store import direct_hit

# The compilers that are running above this process. One that leads here again is a wrapper around us.
_ENTERED = "KP_NVCC_ENTERED"
_NOT_FOUND_STATUS = 1


def main() -> int:
    words = sys.argv[1:]
    if os.path.basename(sys.argv[0]) == "nvcc":  # through a link
        words = ["nvcc", *words]
    user_cache = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "kernel-pipeline")
    if not words or words[0].startswith("-"):
        from pipeline.cli import launcher

        return launcher.manage(words, user_cache)

    entered = [path for path in os.environ.get(_ENTERED, "").split(os.pathsep) if path]
    key = direct_hit.key_of(words, _variables())
    root = os.path.expanduser(os.environ.get("KP_CACHE_DIR", "").strip() or user_cache)
    if not entered and direct_hit.replay(root, key):
        return 0

    named, *args = words
    found = environment.programs(named)
    if not found and named != "nvcc":
        return _fail(f"the compiler '{named}' is not a program")
    if found and not environment.is_nvcc(found[0]):
        _become([found[0], *args])
    nvcc = environment.real_nvcc(named, entered)
    if not nvcc:
        return _fail("there is no nvcc on PATH, but for those that lead back to kp-nvcc")
    os.environ[_ENTERED] = os.pathsep.join([*entered, os.path.abspath(nvcc)])
    if entered:
        _become([nvcc, *args])

    gc.disable()  # one compile makes little garbage, and very many objects to search for it
    from pipeline.cli import launcher

    return launcher.launch(launcher.Launch(named, nvcc, args, key), user_cache)


def _variables() -> dict[str, str]:
    """All that can change what the rest of the cache would do."""
    names = {"PATH", "PWD", *environment.KEYED, *environment.TOOLS}
    return {name: value for name, value in os.environ.items() if name in names or name.startswith("KP_")}


def _fail(message: str) -> int:
    print(f"kp-nvcc: error: {message}", file=sys.stderr)
    return _NOT_FOUND_STATUS


def _become(cmd: list[str]) -> None:
    from pipeline.system import process

    process.become(cmd)
