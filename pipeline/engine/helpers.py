"""Tasks outside the default set, which take no lock and leave the last run's records alone."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from pipeline import events
from pipeline.engine.failing import Action

F = TypeVar("F", bound=Callable[..., Any])

_uses_graph: dict[str, bool] = {}


def helper(*, uses_graph: bool = False) -> Callable[[F], F]:
    """Marks a task creator. One that doesn't use the graph works even when a TOML file is broken."""

    def mark(creator: F) -> F:
        _uses_graph[creator.__name__] = uses_graph
        return creator

    return mark


def task(name: str, work: Callable[[list[str]], str], takes_words: bool = False) -> dict[str, Any]:
    """`work` gets the words after the task's name, and returns what to show."""
    made = {"basename": name, "actions": [_Helper(work)], "uptodate": [False]}
    return made | ({"pos_arg": "words"} if takes_words else {})


def is_helper(task: Any) -> bool:
    return any(isinstance(action, _Helper) for action in task.actions)


def is_ours(creator: object) -> bool:
    """Users may replace any of our creators with their own."""
    return getattr(creator, "__globals__", {}).get("__name__") == "pipeline.tasks"


def asked_for(words: Sequence[str], namespace: Mapping[str, Any]) -> dict[str, Any] | None:
    """If `words` name only helpers, the part of dodo.py's namespace that they need."""
    creators = [f"task_{word.replace('-', '_')}" for word in words]
    ours = [name for name in creators if name in _uses_graph and is_ours(namespace.get(name))]
    if ours and ours[0] == creators[0] and _uses_graph[ours[0]]:
        return dict(namespace)
    return {name: namespace[name] for name in ours} if ours and ours == creators else None


class _Helper(Action):
    def __init__(self, work: Callable[[list[str]], str]) -> None:
        super().__init__()
        self.work = work

    def perform(self) -> None:
        events.show(self.work(self.task.pos_arg_val or []))
