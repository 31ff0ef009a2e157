"""Checking what the user asked for. doit alone would build nothing and exit 0 for a pattern with no match."""

import fnmatch
import glob
import os
from collections.abc import Mapping, Sequence

from pipeline.engine import adapter
from pipeline.engine.adapter import Task
from pipeline.errors import PipelineError, suggestion


def resolve(
    words: Sequence[str], tasks: Mapping[str, Task], targets: Mapping[str, str], disabled: Mapping[str, str]
) -> list[str]:
    """Expands patterns, and turns files into the tasks that make them. Tasks' own options pass through."""
    resolved: list[str] = []
    may_be_option = False  # of the task before it
    for index, word in enumerate(words):
        if name := _task_for(word, tasks, targets):
            if name in disabled:
                raise PipelineError(f"{name} is disabled: {disabled[name]}")
            resolved.append(name)
            if tasks[name].pos_arg:
                return [*resolved, *words[index + 1 :]]
            may_be_option = adapter.has_options(tasks[name])
        elif may_be_option or any(map(adapter.is_delayed, tasks.values())):
            resolved.append(word)
        elif word.startswith("-"):
            raise PipelineError(f"doit's own options go first, as in: doit {word} ... {words[0]}")
        elif "*" in word or "?" in word:
            resolved += _matching(word, tasks)
        else:
            raise PipelineError(f"'{word}' is not a task or a target{suggestion(word, [*tasks, *targets])}")
    return resolved


def _task_for(word: str, tasks: Mapping[str, Task], targets: Mapping[str, str]) -> str | None:
    if word in tasks:
        return word
    return targets.get(word) or targets.get(os.path.relpath(word))


def _matching(pattern: str, tasks: Mapping[str, Task]) -> list[str]:
    # Brackets are part of a file's name, not a set of characters.
    escaped = pattern.replace("[", glob.escape("["))
    matches = [name for name in tasks if fnmatch.fnmatchcase(name, escaped)]
    if not matches:
        raise PipelineError(f"'{pattern}' matches no task; `doit list --all` shows them")
    return matches
