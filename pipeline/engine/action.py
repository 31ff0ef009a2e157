"""An action that fails at once and takes the run with it, and `pipeline.shell`, which is one."""

import os
import traceback
from typing import Any

from doit.action import BaseAction
from doit.exceptions import TaskFailed

from pipeline.errors import PipelineError, Stopped, describe
from pipeline.system import bash, events, jobs


class Action(BaseAction):  # type: ignore[misc]
    """Unlike doit's Python actions, it leaves `sys.stdout` alone, which threads would swap under each other."""

    def __init__(self) -> None:
        self.task: Any = None  # doit sets it, and reads the others
        self.out = None
        self.err = None
        self.result = None
        self.values: dict[str, object] = {}

    def perform(self) -> None:
        raise NotImplementedError

    def execute(self, out: object = None, err: object = None) -> Any:
        try:
            if jobs.current_group().killed:
                raise Stopped
            with events.span("task", self.task.name if self.task else ""):
                self.perform()
        except Stopped:
            return TaskFailed("stopped", report=False)
        except Exception as error:
            jobs.current().fail()
            return TaskFailed(_message(error))
        return None


def _message(error: Exception) -> str:
    trace = "".join(traceback.format_exception(error)).rstrip()
    message = describe(error)
    if message is None:
        return f"this is a bug in kernel-pipeline:\n{trace}"
    events.emit(events.Detail(trace))
    return message


def shell(script: str) -> Action:
    """A doit action that runs a bash script. It fails if any command does, or if a target is left missing."""
    return _Script(script)


class _Script(Action):
    def __init__(self, script: str) -> None:
        super().__init__()
        self.script = script

    def __str__(self) -> str:
        return self.script

    def perform(self) -> None:
        events.show(bash.run(self.script))
        if self._is_last_action():
            for target in self.task.targets:
                if not os.path.exists(target):
                    raise PipelineError(f"the script did not make its target {target}\n  $ {self.script}")

    def _is_last_action(self) -> bool:
        """It may also be a task's teardown or clean action."""
        return bool(self.task and self.task.actions) and self.task.actions[-1] is self
