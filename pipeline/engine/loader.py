"""Taking over the doit command that is importing dodo.py, and setting its run up."""

import gc
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, NoReturn

from doit.exceptions import InvalidDodoFile

from pipeline.console import terminal
from pipeline.engine import adapter, queries, selection
from pipeline.engine.adapter import Command, Task
from pipeline.engine.database import Database
from pipeline.engine.reporter import Reporter
from pipeline.engine.run import Run
from pipeline.errors import SIGNALLED, PipelineError, describe
from pipeline.project import layout, overrides
from pipeline.store import setup
from pipeline.system import files, jobs, limits

# doit's commands.
_WRITING = ("clean", "forget", "ignore", "reset-dep")  # as does `run`, unless it only looks
_TAKING_TASKS = ("run", "clean", "forget", "info", "ignore")

# The graph is many small objects that live until exit, and collecting them would be a tenth of a quick run.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


@contextmanager
def errors_in_one_line() -> Iterator[None]:
    """For what happens outside any task. doit prints a traceback for all but a few kinds of error."""
    try:
        yield
        sys.stdout.flush()  # otherwise a closed pipe is met only at exit, where Python complains of it
    except BrokenPipeError as error:
        terminal.give_up(error)
    except Exception as error:
        message = describe(error)
        if message is None:
            raise
        raise InvalidDodoFile(message) from None


def on_interrupt(announce: Callable[[], None]) -> None:
    """Nothing needs saving, and children die with us: see `groups.Group`."""

    def die(number: int, _: FrameType | None) -> NoReturn:
        announce()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        os._exit(SIGNALLED + number)  # the first process of a container survives its own signal

    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, die)


def attach() -> Run | None:
    """None if no command of doit's is importing us."""
    command = Command.find()
    if not command:
        return None
    with errors_in_one_line():
        run = Run(command.variables)
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    command.take_over(_Loader(command, run))
    return run


def require(run: Run | None) -> Run:
    if not run:
        raise InvalidDodoFile("pipeline.tasks must be imported by a dodo.py that doit is loading")
    return run


class _Loader:
    """See `adapter.Loader`."""

    def __init__(self, command: Command, run: Run) -> None:
        self._command = command
        self._options = command.options
        self._run = run
        self._graph = run.graph
        self._reporter = Reporter(run.graph, debug=run.settings.debug)
        on_interrupt(self._reporter.interrupted)

    def config(self) -> dict[str, Any]:
        """Ours, below whatever the user's own DOIT_CONFIG sets."""
        users = self._command.users_config()
        self._command.use_database(Database(self._run), users)
        with errors_in_one_line():
            return {"num_process": _default_jobs(), "par_type": "thread", "reporter": self._reporter, **users}

    def tasks(self, words: list[str]) -> list[Task]:
        try:
            with errors_in_one_line():
                return self._load(words)
        except BaseException:
            self._run.close()
            raise

    @contextmanager
    def executing(self) -> Iterator[None]:
        with errors_in_one_line():
            try:
                yield
            finally:
                self._run.close()
                gc.freeze()  # spares the collection at exit

    def _load(self, words: list[str]) -> list[Task]:
        name = self._command.name
        if name == "run":
            self._start_running(words)
        elif name in _WRITING:
            self._run.lock(to_build=False)

        tasks = self._our_tasks() + self._command.users_tasks(words)
        self._graph.connect(tasks)
        self._select(words)

        if name == "clean":
            self._prepare_to_clean(everything=not words)
        if self._run.is_building:
            self._prepare_to_build()
        return tasks

    def _start_running(self, words: list[str]) -> None:
        run = self._run
        if self._options["par_type"] != "thread":
            raise PipelineError("-P process would fork, which CUDA forbids; tasks run on threads")
        if self._options["num_process"] < 0:
            raise PipelineError("-n must not be negative")
        run.is_replaying = "replay" in words
        namespace = self._command.namespace
        needed = queries.needed_names(words, namespace)
        if needed is None:
            run.lock(to_build=True)
        else:
            for name in namespace.keys() - needed:
                del namespace[name]
        run.hold(self._reporter.listening(self._options["outfile"], quiet=not run.is_building))
        run.hold(setup.in_use(run.store))
        count = self._options["num_process"] or 1
        run.hold(jobs.Jobs(count, run.settings.command_timeout, keep_going=self._options["continue"]))

    def _our_tasks(self) -> list[Task]:
        """Takes our creators out of the namespace, so that doit makes only the user's."""
        namespace = self._command.namespace
        names = [name for name in namespace if name.startswith("task_") and queries.is_ours(namespace[name])]
        creators = [namespace.pop(name) for name in names]
        creators.sort(key=lambda creator: creator.__code__.co_firstlineno)
        return [task for creator in creators for task in adapter.create_tasks(creator)]

    def _select(self, words: list[str]) -> None:
        graph = self._graph
        name = self._command.name
        if words and name in _TAKING_TASKS:
            refused = graph.disabled if name == "run" else {}
            words[:] = selection.resolve(words, graph.tasks, graph.targets(), refused)
        top_level = [task.name for task in graph.tasks.values() if not task.subtask_of]
        graph.order(words if words and name == "run" and self._run.is_building else top_level)
        if name == "run":
            self._command.select_by_default([task for task in top_level if task not in graph.aside])
        elif name in ("clean", "forget"):
            self._command.select_by_default(top_level)

    def _prepare_to_clean(self, everything: bool) -> None:
        for name, node in self._graph.nodes.items():
            adapter.set_cleaner(self._graph.tasks[name], node.clean)
        if everything and not self._options["dryrun"]:
            self._run.sweep()
            for path in layout.UNOWNED:
                files.remove(path)

    def _prepare_to_build(self) -> None:
        run = self._run
        run.sweep()
        run.hold(self._reporter.tracing())
        if self._graph.nodes:
            self._reporter.note(overrides.notes(run.settings, run.library))
        shared = jobs.current()
        if shared.width > shared.count:
            self._options["num_process"] = shared.width


def _default_jobs() -> int:
    text = os.environ.get("MAX_JOBS", "").strip()
    if not text:
        return limits.usable_cores()
    if not text.isdecimal() or int(text) == 0:
        raise PipelineError(f"MAX_JOBS must be a positive integer, not '{text}'")
    return int(text)
