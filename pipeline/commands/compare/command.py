"""`doit compare REV`: this tree's shipped kernels beside those of a git revision."""

import math
import os
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pipeline.commands.compare import comparison, snapshot
from pipeline.commands.compare.comparison import Comparison, Timed
from pipeline.commands.compare.snapshot import Runnable, Snapshot
from pipeline.device.device import chosen
from pipeline.device.outcome import Failure
from pipeline.errors import CommandError, PipelineError
from pipeline.model.op import label
from pipeline.project import layout
from pipeline.steps.build_context import BuildContext
from pipeline.system import files, jobs, process
from pipeline.verify import timing
from pipeline.verify.evaluator import Evaluator

_SUBMODULE_MODE = "160000"

# It imports us before doit reads the revision, which may have a `pipeline` of its own.
_DOIT = "import sys; sys.path[:] = {search_path!r}; import pipeline; from doit.__main__ import main; main()"


class Exported(NamedTuple):
    commit: str  # abbreviated
    here: Path  # what stands for the current folder


def export_revision(revision: str, folder: Path) -> Exported:
    """The whole repository goes into `folder`, since a project may read files above its own."""
    if not shutil.which("git"):
        raise PipelineError("git is not installed")
    try:
        top = Path(_git(Path(), "rev-parse", "--show-toplevel"))
    except CommandError as error:
        raise PipelineError(f"git can't read this project: {error.output.strip()}") from None
    try:
        commit = _git(top, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    except CommandError:
        raise PipelineError(f"git knows no commit '{revision}'. A shallow clone may have to fetch it") from None
    commit = commit.splitlines()[-1]  # a warning may come first
    _write_tree(top, commit, folder / "tree")
    return Exported(_git(top, "rev-parse", "--short", commit), folder / "tree" / Path.cwd().relative_to(top))


def _write_tree(repository: Path, commit: str, folder: Path) -> None:
    """Through an index of our own. `git archive` would leave out what is marked export-ignore."""
    index = Path(f"{folder}.{files.unique_name()}").absolute()
    folder.mkdir(parents=True, exist_ok=True)
    own_index = {"GIT_INDEX_FILE": str(index)}
    process.run(["git", "-c", "core.splitIndex=false", "read-tree", commit], cwd=repository, env=own_index)
    process.run(["git", "checkout-index", "--all", f"--prefix={folder.absolute()}/"], cwd=repository, env=own_index)
    index.unlink()
    for entry in _git(repository, "ls-tree", "-r", "-z", commit).split("\0"):
        facts, _, path = entry.partition("\t")
        # One that is not checked out stays empty, as it is in the work tree.
        if facts.startswith(_SUBMODULE_MODE) and os.path.exists(repository / path / ".git"):
            _mode, _kind, own_commit = facts.split()
            _write_tree(repository / path, own_commit, folder / path)


def _git(folder: Path, *words: str) -> str:
    return process.run(["git", *words], cwd=folder).removesuffix("\n")


def write(context: BuildContext, words: Sequence[str], command_line: Mapping[str, str]) -> str:
    if len(words) != 1:
        raise PipelineError("name one git revision, as in: doit compare origin/main")
    (revision,) = words
    files.remove(layout.COMPARISON)
    with context.scratch.folder() as folder:
        exported = export_revision(revision, folder)
        new = snapshot.take(context)
        old = _snapshot_in(exported.here, revision, _settings(context, command_line))
        timed = list(_timed(context, old, new))
    result = Comparison(
        revision=revision if revision.startswith(exported.commit) else f"{revision} ({exported.commit})",
        changes=comparison.changes(old.items, new.items),
        uncounted=comparison.uncounted(old.items, new.items),
        timed=timed,
        resized=comparison.resized(old.sizes, new.sizes),
    )
    files.write(layout.COMPARISON, files.printable(comparison.as_markdown(result)))
    return f"{comparison.as_text(result)}\nwrote {layout.COMPARISON}"


def _settings(context: BuildContext, command_line: Mapping[str, str]) -> list[str]:
    """Ours, with paths that hold in another folder."""
    cache = context.settings.cache
    given = {**command_line, "cache_dir": cache.root.absolute(), "nvcc": Path(context.compiler.nvcc).absolute()}
    if cache.remote and "://" not in cache.remote:
        given["remote"] = Path(cache.remote).expanduser().absolute()
    return [f"{name}={value}" for name, value in given.items()]


def _snapshot_in(project: Path, revision: str, settings: Sequence[str]) -> Snapshot:
    if not (project / "dodo.py").exists():
        return Snapshot(items=[], runnables=[])  # the project is newer than the revision
    doit = [sys.executable, "-c", _DOIT.format(search_path=sys.path), "-n", str(jobs.current().count)]
    try:
        process.run([*doit, *settings, "_snapshot"], cwd=project, timeout=math.inf)
    except CommandError as error:
        # Not the command, whose settings may hold a password.
        raise PipelineError(f"{revision} does not build:\n{error.output.rstrip()}") from None
    return snapshot.read(project)


def _timed(context: BuildContext, old: Snapshot, new: Snapshot) -> Iterator[Timed]:
    """The calls that both trees take, with code that is not the very same."""
    earlier = {files.key(runnable.call): runnable for runnable in old.runnables}
    for now in new.runnables:
        before = earlier.get(files.key(now.call))
        if before and before.code != now.code:
            yield _time_both(context, before, now)


def _time_both(context: BuildContext, before: Runnable, now: Runnable) -> Timed:
    call = now.call
    op = next(op for op in context.library.ops if op.name == call.op)
    gpu = next(device for device in chosen() if device.name == call.device)
    evaluator = Evaluator(context.candidates(op), gpu, gpu.targets_for(op)[0], context.pools, layout.SNAPSHOT)
    candidate = f"{label(call.variant)} {comparison.described_params(before.params, now.params)}".strip()
    try:
        with evaluator.worker(call.variant, [before.entry.library, now.entry.library]) as worker:
            trial = worker.unchecked(call.workload)
            old_timing, new_timing = worker.call(timing.measure_in_turns, trial, [before.entry, now.entry])
    except Failure as failure:
        raise PipelineError(f"{op.name} {candidate} can't be timed on {gpu.name}: {failure.cause}") from None
    return Timed(op.name, candidate, str(call.workload), gpu.name, old_timing, new_timing)
