"""Tasks that only look. They are outside the default set, take no lock, and leave the last run's records alone."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from pipeline.engine import adapter
from pipeline.engine.action import Action
from pipeline.engine.adapter import Creator, Task
from pipeline.system import events

_MARK = "kp_needs"  # the attribute that `only_looks` gives a creator


class _Needs(NamedTuple):
    graph: bool  # a task that doesn't use the graph works even when a TOML file is broken
    words: bool  # those after its name on the command line


def only_looks(*, uses_graph: bool = False, takes_words: bool = False) -> Callable[[Creator], Creator]:
    """Marks a task creator, so that the loader knows what it needs before any task is made."""

    def mark(creator: Creator) -> Creator:
        setattr(creator, _MARK, _Needs(uses_graph, takes_words))
        return creator

    return mark


def task(name: str, look: Callable[[], str]) -> dict[str, Any]:
    """`look` returns what to show."""
    return task_with_words(name, lambda _: look()) | {"pos_arg": None}


def task_with_words(name: str, look: Callable[[list[str]], str]) -> dict[str, Any]:
    return {"basename": name, "actions": [_Look(look)], "uptodate": [False], "pos_arg": "words"}


def is_looking(task: Task) -> bool:
    return any(isinstance(action, _Look) for action in task.actions)


def is_ours(creator: object) -> bool:
    """Users may replace any of our creators with their own, or wrap one."""
    return getattr(creator, "__globals__", {}).get("__name__") == "pipeline.tasks"


def needed_names(words: Sequence[str], namespace: Mapping[str, Any]) -> set[str] | None:
    """If `words` ask only for tasks that look, the names in dodo.py that those need."""
    asked: dict[str, _Needs] = {}
    for word in words:
        name = f"task_{word.replace('-', '_')}"
        creator = namespace.get(name)
        needs = getattr(creator, _MARK, None)
        if not (needs and is_ours(creator)):
            return None
        asked[name] = needs
        if needs.words:
            break
    if not asked:
        return None
    return set(namespace) if any(needs.graph for needs in asked.values()) else set(asked)


class _Look(Action):
    def __init__(self, look: Callable[[list[str]], str]) -> None:
        super().__init__()
        self._look = look

    def perform(self) -> None:
        events.show(self._look(adapter.words_after(self.task)))
