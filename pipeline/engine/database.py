"""doit's database. Our own tasks keep records instead, so it holds only users' tasks and `doit ignore`."""

import json
from contextlib import suppress
from functools import cached_property
from typing import Any

from pipeline.engine.adapter import IGNORE_KEY, LAST_KEY
from pipeline.engine.run import Run
from pipeline.project import layout
from pipeline.system import files

_FILE = layout.STATE / "doit-v1.json"


class Database:
    """Saved whole and atomically after each task, where doit's own are saved at exit, if at all."""

    name = str(_FILE)

    def __init__(self, run: Run) -> None:
        self._run = run

    @cached_property
    def _tasks(self) -> dict[str, dict[str, Any]]:
        try:
            found = json.loads(_FILE.read_bytes())
        except (OSError, ValueError):
            return {}
        return found if isinstance(found, dict) else {}

    def get(self, task: str, key: str) -> Any:
        return self._tasks.get(task, {}).get(key)

    def in_(self, task: str) -> bool:
        return task in self._tasks

    def set(self, task: str, key: str, value: Any) -> None:
        if key != IGNORE_KEY and self._run.graph.is_ours(task):
            return
        self._tasks.setdefault(task, {})[key] = value
        if key in (IGNORE_KEY, LAST_KEY):
            self.dump()

    def remove(self, task: str) -> None:
        if not self._run.is_locked:
            return
        with suppress(OSError):  # doit calls this for a failed task, which may have failed for a full disk
            self._run.records.forget(task)
        if task in self._tasks:
            del self._tasks[task]
            self.dump()

    def remove_all(self) -> None:
        records = self._run.records
        for task in [*self._tasks, *records.by_task]:
            self.remove(task)

    def dump(self) -> None:
        if self._run.is_locked and (self._tasks or _FILE.exists()):
            files.write(_FILE, json.dumps(self._tasks))
