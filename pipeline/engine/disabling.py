"""Skipping tasks, with a reason."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar, cast, overload

F = TypeVar("F", bound=Callable[..., Any])

_KEY = "disabled"


@overload
def disable(fn: F, *, reason: str | None = None) -> F: ...
@overload
def disable(fn: None = None, *, reason: str | None = None) -> Callable[[F], F]: ...
def disable(fn: F | None = None, *, reason: str | None = None) -> F | Callable[[F], F]:
    """Decorates a task creator, so that its tasks and all that depend on them are skipped."""
    if fn is None:
        return lambda later: disable(later, reason=reason)
    if not callable(fn):
        from doit.exceptions import InvalidDodoFile

        raise InvalidDodoFile(f"give disable its reason by name: @disable(reason={fn!r})")
    creator, why = fn, reason or "no reason given"

    def mark(made: Any) -> Any:
        if inspect.isgenerator(made):
            return (mark(item) for item in made)
        return {**made, **skipped_task(why)} if isinstance(made, dict) else made

    @functools.wraps(creator)
    def disabled(*args: Any, **keywords: Any) -> Any:
        # A creator that was set aside unfinished may return nothing.
        return mark(creator(*args, **keywords) or {"actions": None})

    # A delayed creator would make its tasks too late for them to be skipped.
    vars(disabled).pop("doit_create_after", None)
    return cast(F, disabled)


def skipped_task(reason: str) -> dict[str, Any]:
    return {"actions": None, "meta": {_KEY: reason}}


def apply(tasks: Mapping[str, Any]) -> dict[str, str]:
    """Empties every disabled task and every task that depends on one. Returns their reasons, by name."""
    reasons = {name: task.meta[_KEY] for name, task in tasks.items() if _KEY in (task.meta or {})}
    while reasons and (more := dict(_dependents(tasks, reasons))):
        reasons |= more
    for name, reason in reasons.items():
        task = tasks[name]
        task.doc = f"disabled: {reason}"
        task.actions.clear()
        task.file_dep, task.calc_dep, task.getargs, task.setup_tasks, task.teardown = set(), set(), {}, [], []
        task.targets, task.wild_dep, task.loader = [], [], None
        task.task_dep = [dep for dep in task.task_dep if tasks[dep].subtask_of == name]
        task.uptodate = [(False, None, None)]
    return reasons


def _dependents(tasks: Mapping[str, Any], reasons: dict[str, str]) -> Iterator[tuple[str, str]]:
    for name, task in tasks.items():
        if name in reasons:
            continue
        needed = [*task.task_dep, *task.setup_tasks, *task.calc_dep]
        # A group goes on while any of its subtasks does.
        own = {dep for dep in needed if task.has_subtask and tasks[dep].subtask_of == name}
        if own and own <= reasons.keys():
            yield name, "; ".join(dict.fromkeys(reasons[dep] for dep in needed if dep in own))
        elif blocked := [dep for dep in needed if dep in reasons and dep not in own]:
            yield name, reasons[blocked[0]]
