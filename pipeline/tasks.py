"""The graph, for `from pipeline.tasks import *` in a dodo.py.

    codegen:X -> check:X -> compile:X -> tune:X -> dispatch:X -> verify:X -> link

A task runs again when the output of one that it `needs` has changed. It only waits for those it comes `after`:
which of their files it reads, if any, is found out by running it.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from pipeline.engine import loader, queries
from pipeline.engine.graph import skipped_task
from pipeline.engine.queries import only_looks
from pipeline.engine.run import Run
from pipeline.model.library import Source
from pipeline.steps import codegen, compile, package, tune
from pipeline.steps.codegen import generator_step as generator_step
from pipeline.steps.step import Step
from pipeline.store import counters
from pipeline.system import jobs

__all__ = [
    "task__device",
    "task__editor",
    "task__snapshot",
    "task__tested",
    "task_cache_clear",
    "task_cache_stats",
    "task_check",
    "task_codegen",
    "task_compare",
    "task_compile",
    "task_dispatch",
    "task_doctor",
    "task_gpus",
    "task_graph",
    "task_link",
    "task_replay",
    "task_report",
    "task_sizes",
    "task_tune",
    "task_verify",
    "task_watch",
    "task_wheel",
    "task_why",
]

Task = dict[str, Any]

_attached = loader.attach()


def task_codegen() -> Iterator[Task]:
    """Render each op's sources and declarations, and run the generators"""
    run = _run()
    yield {"name": None, "doc": task_codegen.__doc__, "task_dep": ["_editor"]}
    for generator in run.library.generators:
        yield _subtask("codegen", generator.name, generator_step(run.context, generator))
    for op in run.library.ops:
        yield _subtask("codegen", op.name, codegen.op_step(run.context, op))
    yield from _disabled_ops()


def task__editor() -> Task:
    """Write build/compile_commands.json"""
    run = _run()
    return run.task("_editor", codegen.editor_step(run.context), needs=_generators(), after=_for_each_op("codegen"))


def task_check() -> Iterator[Task]:
    """Hold every variant's kernel against its schema"""
    run = _run()
    for op in run.library.ops:
        step = compile.check_step(run.context, op)
        yield _subtask("check", op.name, step, needs=[f"codegen:{op.name}"], after=_generators())
    yield from _disabled_ops()


def task_compile() -> Iterator[Task]:
    """Compile the sources and each variant's default candidate"""
    run = _run()
    context = run.context
    for op in run.library.ops:
        needs = [f"codegen:{op.name}"]
        if context.recipe.is_relocatable(op.nvcc_flags):
            needs += _plain_objects()
        yield _subtask("compile", op.name, compile.op_step(context, op), needs, after=[f"check:{op.name}"])
    for generator in run.library.generators:
        step = compile.generator_step(context, generator)
        yield _subtask("compile", generator.name, step, needs=[f"codegen:{generator.name}"], after=_generators())
    for source in run.library.sources:
        if source.disabled:
            yield {"name": _name(source), **skipped_task(source.disabled)}
        else:
            yield _subtask("compile", _name(source), compile.source_step(context, source), after=_generators())
    yield from _disabled_ops()


def task__device() -> Task | None:
    """Find the GPUs, or build the emulator"""
    run = _run()
    return run.task("_device", tune.device_step(run.context)) if _device() else None


def task_tune() -> Iterator[Task]:
    """Build, verify and time candidates on a GPU or the emulator"""
    run = _run()
    for op in run.library.ops:
        needs = ["_device", f"codegen:{op.name}", *_plain_objects()]
        order = [f"compile:{op.name}", f"tune:{op.name}"]
        if run.context.may_find_gpus:
            needs.append(order[0])
        elif len({target.dotted for target in op.targets}) > jobs.current().count:
            order.reverse()  # the emulator tries the defaults on one architecture, so a wrong edit fails sooner
        run.graph.prefer_first(*order)
        yield _subtask("tune", op.name, tune.tune_step(run.context, op), needs, after=[f"check:{op.name}"])
    yield from _disabled_ops()


def task_dispatch() -> Iterator[Task]:
    """Build the winners, and the table that picks among them"""
    run = _run()
    for op in run.library.ops:
        needs = ["_device", f"compile:{op.name}", *_plain_objects()]
        # Only a GPU picks winners.
        after = [f"tune:{op.name}"] if run.context.may_find_gpus else []
        run.graph.prefer_first(f"tune:{op.name}", f"dispatch:{op.name}")
        yield _subtask("dispatch", op.name, tune.dispatch_step(run.context, op), needs, after)
    yield from _disabled_ops()


def task_verify() -> Iterator[Task]:
    """Run what ships on every architecture, and then call each op through the finished package"""
    run = _run()
    yield {"name": None, "doc": task_verify.__doc__, "task_dep": [] if run.settings.only else ["link"]}
    for op in run.library.ops:
        needs = ["_device", f"compile:{op.name}", f"dispatch:{op.name}", *_plain_objects()]
        yield _subtask("verify", op.name, package.verify_step(run.context, op), needs)
    yield from _disabled_ops()


def task_link() -> Task:
    """Write the verified library, its C header and its Python package to build/lib"""
    run = _run()
    if only := run.settings.only:
        return skipped_task(f"with {only.given}, the library would be partial")
    needs = [*_for_each_op("compile", "dispatch"), *_plain_objects(), *_device()]
    return run.task("link", package.link_step(run.context), needs, after=_for_each_op("tune", "verify"))


def task_wheel() -> Task:
    """Pack the verified library as a wheel in build/dist"""
    run = _run()
    run.graph.set_aside("wheel")
    if run.settings.only:
        return {"actions": None, "task_dep": ["link"]}
    return run.task("wheel", package.wheel_step(run.context), needs=["link"])


# These import their modules only when they are asked for, since some of those are slow to load.


def task_replay() -> Task:
    """Write a program that runs one candidate on its checks: doit replay OP [GPU] [only=...]"""

    def write(words: list[str]) -> str:
        from pipeline.commands import replay

        return replay.write(_run().context, words)

    return queries.task_with_words("replay", write) | {"task_dep": [*_device(), *_generators(), *_plain_objects()]}


def task_compare() -> Task:
    """Set the shipped kernels beside those of a git revision, in build/compare.md: doit compare REV"""

    def write(words: list[str]) -> str:
        from pipeline.commands.compare import command

        return command.write(_run().context, words, _run().command_line)

    return queries.task_with_words("compare", write) | {"task_dep": _all_compiled()}


def task_gpus() -> Task:
    """Show each op by real GPU: the code that loads there, whether it was verified, and whose winners it takes"""

    def look() -> str:
        from pipeline.commands import gpus

        return gpus.describe(_run().library)

    return queries.task("gpus", look) | {"task_dep": _for_each_op("verify")}


def task_sizes() -> Task:
    """Show the library's bytes by op, architecture and kernel"""

    def look() -> str:
        from pipeline.commands import sizes

        return sizes.describe(_run().context, _run().graph, _run().records)

    return queries.task("sizes", look) | {"task_dep": ["link"]}


def task__tested() -> Task:
    """What `pytest --emulate` runs"""

    def write(words: list[str]) -> str:
        from pipeline.commands import tested

        return tested.write(_run().context, words)

    return queries.task_with_words("_tested", write) | {"task_dep": _generators()}


def task__snapshot() -> Task:
    """What `compare` runs in the other revision"""

    def write() -> str:
        from pipeline.commands.compare import snapshot

        return snapshot.write(_run().context)

    return queries.task("_snapshot", write) | {"task_dep": _all_compiled()}


@only_looks()
def task_doctor() -> Task:
    """Show the toolchain, GPU, cache and settings, and how to mend what is missing"""

    def look() -> str:
        from pipeline.commands import doctor

        return doctor.examine(_run())

    return queries.task("doctor", look)


@only_looks(uses_graph=True, takes_words=True)
def task_why() -> Task:
    """Say what `doit TASK` would rebuild, down to each stage's key: doit why TASK"""

    def look(words: list[str]) -> str:
        from pipeline.commands import why

        return why.explain(_run().graph, _run().records, words)

    return queries.task_with_words("why", look)


@only_looks(uses_graph=True)
def task_graph() -> Task:
    """Write the task graph as Mermaid and DOT, with the critical path marked"""

    def look() -> str:
        from pipeline.commands import graph

        return graph.write(_run().graph, _run().records)

    return queries.task("graph", look)


@only_looks(uses_graph=True)
def task_report() -> Task:
    """Write build/report.html: GPU times, the kernels' counts and resources, the searches and the last build"""

    def look() -> str:
        from pipeline.commands import report

        return report.write(_run().context, _run().graph, _run().records)

    return queries.task("report", look)


@only_looks(takes_words=True)
def task_watch() -> Task:
    """Build again after every save: doit watch [TASK...]"""

    def look(words: list[str]) -> str:
        from pipeline.commands import watch

        return watch.watch(words, _run().command_line)

    return queries.task_with_words("watch", look)


@only_looks()
def task_cache_stats() -> Task:
    """Show the cache's size, and its hits and misses by stage and reason"""
    return queries.task("cache-stats", lambda: counters.describe(_run().store))


@only_looks()
def task_cache_clear() -> Task:
    """Empty the cache"""
    return queries.task("cache-clear", lambda: counters.clear(_run().store))


def _run() -> Run:
    return loader.require(_attached)


def _subtask(kind: str, name: str, step: Step, needs: Sequence[str] = (), after: Sequence[str] = ()) -> Task:
    return {"name": name, **_run().task(f"{kind}:{name}", step, needs, after)}


def _disabled_ops() -> Iterator[Task]:
    for op in _run().library.disabled_ops:
        yield {"name": op.name, **skipped_task(op.reason)}


def _for_each_op(*kinds: str) -> list[str]:
    return [f"{kind}:{op.name}" for op in _run().library.ops for kind in kinds]


def _device() -> list[str]:
    """A library of plain sources has nothing to run."""
    library = _run().library
    return ["_device"] if library.ops or library.disabled_ops else []


def _all_compiled() -> list[str]:
    return [*_device(), *_for_each_op("compile"), *_plain_objects()]


def _generators() -> list[str]:
    """Any source may include their headers."""
    return [f"codegen:{generator.name}" for generator in _run().library.generators]


def _plain_objects() -> list[str]:
    """An op may call into any of these, and only their objects tell which."""
    library = _run().library
    names = [_name(source) for source in library.sources if not source.disabled]
    names += [generator.name for generator in library.generators]
    return [f"compile:{name}" for name in names]


def _name(source: Source) -> str:
    """doit would take these two for a setting and a pattern."""
    return source.name.replace("=", "%3D").replace("*", "%2A")
