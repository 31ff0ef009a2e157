"""The tasks of one run: ours, the user's, what joins them, and which are disabled."""

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Any, TypeVar, cast, overload

from doit.exceptions import InvalidDodoFile

from pipeline.engine import adapter, queries
from pipeline.engine.adapter import Task
from pipeline.engine.node import Node
from pipeline.errors import PipelineError

if TYPE_CHECKING:
    import networkx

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
        raise InvalidDodoFile(f"give disable its reason by name: @disable(reason={fn!r})")
    creator = fn
    skipped = skipped_task(reason or "no reason given")

    def mark(made: Any) -> Any:
        if inspect.isgenerator(made):
            return (mark(item) for item in made)
        return {**made, **skipped} if isinstance(made, dict) else made

    @functools.wraps(creator)
    def disabled(*args: Any, **keywords: Any) -> Any:
        # A creator that was set aside unfinished may return nothing.
        return mark(creator(*args, **keywords) or {"actions": None})

    adapter.undelay(disabled)  # it would make its tasks too late for them to be skipped
    return cast(F, disabled)


def skipped_task(reason: str) -> dict[str, Any]:
    return {"actions": None, "meta": {_KEY: reason}}


def apply_disabling(tasks: Mapping[str, Task]) -> dict[str, str]:
    """Empties every disabled task and every task that depends on one. Returns their reasons, by name."""
    reasons = {name: task.meta[_KEY] for name, task in tasks.items() if task.meta and _KEY in task.meta}
    newly_disabled = dict(reasons)
    while newly_disabled:
        newly_disabled = {}
        for name in tasks.keys() - reasons.keys():
            if reason := _inherited_reason(tasks[name], tasks, reasons):
                newly_disabled[name] = reason
        reasons |= newly_disabled
    for name, reason in reasons.items():
        task = tasks[name]
        task.doc = f"disabled: {reason}"
        task.task_dep = _subtasks(task, tasks)
        adapter.empty(task)
    return reasons


def _inherited_reason(task: Task, tasks: Mapping[str, Task], reasons: Mapping[str, str]) -> str | None:
    # A group goes on while any of its subtasks does.
    subtasks = _subtasks(task, tasks)
    if subtasks and all(name in reasons for name in subtasks):
        return "; ".join(dict.fromkeys(reasons[name] for name in subtasks))
    for name in adapter.waits_for(task):
        if name in reasons and tasks[name].subtask_of != task.name:
            return reasons[name]
    return None


def _subtasks(task: Task, tasks: Mapping[str, Task]) -> list[str]:
    return [name for name in task.task_dep if tasks[name].subtask_of == task.name]


class Graph:
    def __init__(self) -> None:
        self.tasks: dict[str, Task] = {}  # all of them, once they are connected
        self.nodes: dict[str, Node] = {}  # those that are steps
        self.makers: dict[str, str] = {}  # for a file or folder of ours, the task that makes it
        self.aside: set[str] = set()  # outside the default set
        self.disabled: dict[str, str] = {}  # with the reasons
        self._ours: set[str] = set()
        self._preferred: dict[str, str] = {}  # see `prefer_first`

    def add(self, node: Node) -> dict[str, Any]:
        """Returns the node as a creator has to give it to doit."""
        self.nodes[node.name] = node
        for path in (*node.published, *node.step.targets):
            self.makers[str(path)] = node.name
        return {"actions": [node], "uptodate": [node], "task_dep": [*node.needs, *node.after]}

    def prefer_first(self, first: str, second: str) -> None:
        """If both tasks are to run, they do so in this order. Asking for the second doesn't bring in the first."""
        self._preferred[second] = first

    def order(self, selected: Iterable[str]) -> None:
        """Applies those preferences, once it is known what was asked for."""
        to_run = set(selected) & self.tasks.keys()
        todo = list(to_run)
        for name in todo:
            new = (set(adapter.waits_for(self.tasks[name])) & self.tasks.keys()) - to_run
            to_run |= new
            todo += new
        for second, first in self._preferred.items():
            if first in to_run and first not in self.tasks[second].task_dep and second not in self.disabled:
                self.tasks[second].task_dep.append(first)

    def set_aside(self, name: str) -> None:
        self.aside.add(name)

    def is_ours(self, name: str) -> bool:
        return name in self._ours

    def connect(self, tasks: Sequence[Task]) -> None:
        self.tasks = {task.name: task for task in tasks}
        self.aside |= {task.name for task in tasks if task.name not in self.nodes and queries.is_looking(task)}
        groups = {self.tasks[name].subtask_of for name in self.nodes}
        self._ours = {*self.nodes, *groups, *self.aside}
        # A project with no task of its own, and nothing disabled, is spared the rest.
        if all(self.is_ours(task.name) or _is_empty_group(task) for task in tasks):
            return
        for task in tasks:
            for path in task.file_dep:
                maker = self.makers.get(os.path.normpath(path))
                if maker and maker not in task.task_dep:
                    task.task_dep.append(maker)
        adapter.expand_dependencies(tasks)
        self._reject_cycles()
        self.disabled = apply_disabling(self.tasks)

    def targets(self) -> dict[str, str]:
        """Every file that users can ask for, with the task that makes it."""
        return self.makers | {target: name for name, task in self.tasks.items() for target in task.targets}

    def digraph(self) -> "networkx.DiGraph[str]":
        """An edge leads from a task to one that waits for it."""
        import networkx  # which takes longer to import than a run with nothing to do takes

        digraph: networkx.DiGraph[str] = networkx.DiGraph()
        digraph.add_nodes_from(self.tasks)
        for name, task in self.tasks.items():
            digraph.add_edges_from((earlier, name) for earlier in adapter.waits_for(task))
        return digraph

    def _reject_cycles(self) -> None:
        """On threads, doit would hang instead. Every run checks, so networkx comes in only to name one."""
        try:
            TopologicalSorter({name: adapter.waits_for(task) for name, task in self.tasks.items()}).prepare()
        except CycleError:
            import networkx

            cycle = next(networkx.simple_cycles(self.digraph()))
            first = cycle.index(min(cycle))
            names = [*cycle[first:], *cycle[: first + 1]]
            raise PipelineError(f"tasks depend on each other in a cycle: {' -> '.join(names)}") from None


def _is_empty_group(task: Task) -> bool:
    return bool(task.has_subtask and not task.task_dep)
