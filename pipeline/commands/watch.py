"""`doit watch [TASK...]`: builds again after every save."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress

import watchfiles

from pipeline.errors import PipelineError
from pipeline.model.library import KERNELS, read_library
from pipeline.system import events, files, jobs
from pipeline.system.jobs import Group

_POLL_MS = 200
_DEBOUNCE_MS = 400
_USUAL_FILTER = watchfiles.DefaultFilter()


def watch(words: list[str], command_line: Mapping[str, str]) -> str:
    settings = dict(command_line)
    if "remote" in settings:  # it may hold a password, and commands are shown
        os.environ["KP_REMOTE"] = settings.pop("remote")
    cmd = _build_command(words, settings)
    # The first build starts only once the watch has, so that no save can fall between them.
    changes = watchfiles.watch(
        *_folders(), watch_filter=_matters, yield_on_timeout=True, rust_timeout=_POLL_MS, debounce=_DEBOUNCE_MS
    )
    built_from = None
    for saved in changes:
        # Editors replace a file when they save it, which would end a watch on that file alone.
        dodo = files.stamp("dodo.py")
        if saved or dodo != built_from:
            built_from = dodo
            group = Group(jobs.current_group())
            group.start(cmd).wait()
            group.kill()
            events.show("watching for changes; Ctrl-C stops")
    return ""


def _build_command(words: list[str], settings: Mapping[str, str]) -> list[str]:
    shared = jobs.current()
    cmd = [sys.executable, "-m", "doit", "-n", str(shared.count)]
    if shared.keep_going:
        cmd.append("--continue")
    return [*cmd, *words, *(f"{name}={value}" for name, value in settings.items())]


def _folders() -> set[str]:
    folders = {os.path.realpath(KERNELS)}
    with suppress(PipelineError):  # the build will say what is wrong
        folders.update(map(os.path.realpath, read_library().include_dirs))
    return folders


def _matters(change: watchfiles.Change, path: str) -> bool:
    is_tuning_file = os.path.basename(os.path.dirname(path)) == "tuning"  # the build writes those itself
    return _USUAL_FILTER(change, path) and not is_tuning_file
