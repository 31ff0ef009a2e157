"""`pipeline.shell`."""

import os

from pipeline.engine.action import Action
from pipeline.errors import PipelineError
from pipeline.system import bash, events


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
