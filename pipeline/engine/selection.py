"""Checking what the user asked for. doit alone would build nothing and exit 0 for a pattern with no match."""

import fnmatch
import glob
import os
from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

from pipeline.errors import PipelineError, suggestion


def resolve(
    words: Sequence[str], tasks: Mapping[str, Any], targets: Mapping[str, str], disabled: Mapping[str, str]
) -> list[str]:
    """Expands patterns, and turns files into the tasks that make them. Tasks' own options pass through."""
    resolved: list[str] = []
    lenient = False  # after a task with options, a word may be one of them
    for index, word in enumerate(words):
        name = word if word in tasks else targets.get(word) or targets.get(os.path.relpath(word))
        if name:
            if name in disabled:
                raise PipelineError(f"{name} is disabled: {disabled[name]}")
            if tasks[name].pos_arg:
                return [*resolved, name, *words[index + 1 :]]
            lenient = bool(tasks[name].params or tasks[name].creator_params)
            resolved.append(name)
        elif lenient or any(task.loader for task in tasks.values()):
            resolved.append(word)
        elif word.startswith("-"):
            raise PipelineError(f"doit's own options go first, as in: doit {word} ... {words[0]}")
        elif "*" in word or "?" in word:
            # Brackets are part of a file's name, not a set of characters.
            pattern = word.replace("[", glob.escape("["))
            if not (matches := [name for name in tasks if fnmatch.fnmatchcase(name, pattern)]):
                raise PipelineError(f"'{word}' matches no task; `doit list --all` shows them")
            resolved += matches
        else:
            raise PipelineError(f"'{word}' is not a task or a target{suggestion(word, [*tasks, *targets])}")
    return resolved


def reject_cycles(tasks: Mapping[str, Any]) -> None:
    """On threads, doit would hang instead."""
    try:
        TopologicalSorter({name: [*task.task_dep, *task.setup_tasks] for name, task in tasks.items()}).prepare()
    except CycleError as error:
        raise PipelineError(f"tasks depend on each other in a cycle: {' -> '.join(error.args[1])}") from None
