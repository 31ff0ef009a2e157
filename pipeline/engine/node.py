"""A step as a doit action: it runs when what it was made from has changed, and publishes only whole outputs."""

import os
import shutil
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TextIO

from pipeline.engine import adapter
from pipeline.engine.action import Action
from pipeline.engine.records import Record, Records, Written
from pipeline.errors import PipelineError, Stopped
from pipeline.project import layout
from pipeline.steps.step import KeyInputs, Result, Step
from pipeline.store.inputs import differences
from pipeline.system import files
from pipeline.system.files import own_digest


@contextmanager
def staging_folder() -> Iterator[Path]:
    """One with no files in it. Each thread reuses its own, since making folders is most of a cache hit's time."""
    path = layout.TEMPORARY / f"staging-{threading.get_ident()}"
    try:
        yield path
    except BaseException:
        shutil.rmtree(path, ignore_errors=True)
        raise


def publish(staging: Path, root: str) -> None:
    """Makes the file or folder `root` match its draft. A file that would not change is left alone."""
    staged = {path.removeprefix(f"{staging}/"): path for path in files.below(f"{staging}/{root}")}
    if not staged:
        files.remove(Path(root))
        return
    # Otherwise we would replace and remove the files of whoever owns what a link points to.
    files.remove_all(root)
    for path in set(files.below(root)) - staged.keys():
        remove_output(path)
    for path, source in staged.items():
        _move(source, path)


def remove_output(root: str) -> None:
    """Also removes the folders that this leaves empty."""
    files.remove(Path(root))
    with suppress(OSError):
        for folder in Path(root).parents:
            if folder == layout.BUILD:
                break
            folder.rmdir()


def _move(source: str, path: str) -> None:
    if os.path.isfile(path) and files.digest(path) == files.digest(source):
        os.unlink(source)
        return
    if os.path.isdir(path):
        shutil.rmtree(path)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    os.replace(source, path)


class Surroundings(NamedTuple):
    """What all the nodes of a run share."""

    nodes: Mapping[str, "Node"]
    records: Records
    is_building: bool  # so the tasks before a node have finished by the time that it is asked anything


class Node(Action, adapter.Check):
    def __init__(self, name: str, step: Step, needs: Sequence[str], after: Sequence[str], shared: Surroundings) -> None:
        """The step depends on the outputs of the tasks that it `needs`, and only waits for those it comes `after`."""
        super().__init__()
        self.name = name
        self.step = step
        self.needs = needs
        self.after = after
        self.reason: str | None = None  # why it has to run
        self.published = [str(path) for path in (*step.outputs, *step.optional, *step.logs)]
        self.owned = self.published + [str(path) for path in step.workspace]
        self._nodes = shared.nodes
        self._records = shared.records
        self._is_building = shared.is_building

    def __call__(self) -> bool:
        """doit's `uptodate`."""
        try:
            self.reason = self._staleness()
        except (PipelineError, OSError) as error:
            self.reason = str(error)  # running it will report this properly
        return self.reason is None

    def __repr__(self) -> str:
        """What `doit info` shows as the reason."""
        return self.reason or self.name

    @cached_property
    def is_fresh(self) -> bool:
        """Worked out once, so it is for runs that build nothing."""
        return self()

    @property
    def record(self) -> Record | None:
        """Of its last run, if that finished."""
        return self._records.finished(self.name)

    def changes(self, every: bool = False) -> Iterator[str]:
        """How today differs from the record. Unless `every`, at most one changed input is named."""
        record = self.record
        if not record:
            yield "not built yet"
            return
        if record.why_again:
            yield record.why_again
        yield from differences(record.key_inputs or {}, self._key_inputs())
        yield from self._records.changed_inputs(record, every)
        if damage := self._damage(record):
            yield damage

    def perform(self) -> None:
        started = time.monotonic()
        key_inputs = self._key_inputs()
        # If we are killed, the next run must know that these files are ours, and that they are unfinished.
        if self.record or self.step.workspace:
            self._records.save(Record(self.name, self.owned))
        with staging_folder() as staging:
            result = self._run(staging)
            for root in self.published:
                publish(staging, root)
        record = Record(
            task=self.name,
            owned=self.owned,
            key_inputs=key_inputs,
            inputs=self._records.pack(result.inputs),
            outputs={path: Written(files.digest(path), files.stamp(path)) for path in self._present()},
            notes=list(result.notes),
            why_again=result.why_again,
            seconds=time.monotonic() - started,
        )
        self._records.save(record, result.logs)

    def clean(self, output: TextIO, dryrun: bool) -> None:
        for root in filter(os.path.lexists, self.owned):
            print(f"{self.name} - removing {root}", file=output)
            if not dryrun:
                remove_output(root)
        if not dryrun:
            self._records.drop(self.name)

    def _run(self, staging: Path) -> Result:
        try:
            result = self.step.run(staging)
            for output in self.step.outputs:
                if not files.below(staging / output):
                    raise PipelineError(f"it did not make {output}")
            return result
        except Stopped:
            raise
        except Exception:
            # Nothing old may be left to pass for the result.
            for output in (*self.step.outputs, *self.step.optional):
                files.remove(Path(output))
            for log in self.step.logs:
                publish(staging, str(log))
            raise

    def _staleness(self) -> str | None:
        # For `doit info` and `doit list`, the tasks before this one may be out of date themselves.
        if not self._is_building:
            for name in (*self.needs, *self.after):
                if not self._nodes[name].is_fresh:
                    return f"it waits for {name}, which has to run"
        return next(self.changes(), None)

    def _key_inputs(self) -> KeyInputs:
        found = {"kernel-pipeline": own_digest(), **self.step.key_inputs()}
        for name in self.needs:
            if record := self._records.finished(name):
                digests = {path: written.digest for path, written in record.outputs.items()}
                found[f"the output of {name}"] = files.key(digests)
            elif self._is_building:
                raise PipelineError(f"it needs {name}, which has not been built")
        return found

    def _present(self) -> list[str]:
        return [path for root in self.published for path in files.below(root)]

    def _damage(self, record: Record) -> str | None:
        if odd := record.outputs.keys() ^ self._present():
            path = min(odd)
            return f"{path} is gone" if path in record.outputs else f"{path} appeared"
        for path, written in record.outputs.items():
            if files.stamp(path) != written.stamp and files.digest(path) != written.digest:
                return f"{path} was changed"
        return None
