"""The steps that write text: an op's sources, a user's generator, and the commands for an editor."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from pipeline.errors import PipelineError, located
from pipeline.model import archs, findings, library, workloads
from pipeline.model.archs import Target
from pipeline.model.library import Generator
from pipeline.model.op import Op
from pipeline.project import layout
from pipeline.steps.build_context import BuildContext, architectures, definition
from pipeline.steps.step import KeyInputs, Result, Step
from pipeline.store.inputs import Watch
from pipeline.system import bash, events, files

_WORD = re.compile(r"""(["'])([\w./ +-]+)\1|([\w./+-]+)""")
_VARIABLE = re.compile(r"\$\{?(\w+)")
_WRITTEN = re.compile(r"""(?:>|\s-o|\btee(?: -a)?)\s*["']?([\w./+-]+)""")


def op_step(context: BuildContext, op: Op) -> Step:
    targets = context.library.targets
    output = layout.generated(op.name)

    def run(staging: Path) -> Result:
        candidates = context.candidates(op)
        files.write_all(staging / output, candidates.texts(candidates.defaults))
        findings.report(op, workloads.unfitting(op))
        return Result(candidates.template_inputs(), [*_left_out(op, targets), *_waived(op)])

    def key_inputs() -> KeyInputs:
        return definition(op) | architectures(targets)

    return Step(run, key_inputs, outputs=(output,), workspace=(layout.candidates(op.name),))


def _waived(op: Op) -> Iterator[str]:
    for name, reason in op.waive.items():
        yield f"waived: {name} in {op.name}: {reason}"
    if op.no_race_check:
        yield f"waived: the race check of {op.name}: {op.no_race_check}"


def _left_out(op: Op, library_targets: Sequence[Target]) -> Iterator[str]:
    # An op may add a suffix to one of the library's targets, as in 9.0a.
    built = {Target(target.sm, ptx=target.ptx) for target in op.targets}
    if skipped := [target for target in library_targets if Target(target.sm, ptx=target.ptx) not in built]:
        yield f"skipped: {op.name} for {archs.names(skipped)}, which its archs leave out"
    for reason, count in Counter(reason for _, reason in op.excluded).items():
        noun = "variant" if count == 1 else "variants"
        yield f"excluded: {count} {noun} of {op.name}: {reason}"


def generator_step(context: BuildContext, generator: Generator) -> Step:
    targets = context.library.targets
    output = layout.generated(generator.name)
    place = f"{library.FILE}: generator '{generator.name}'"

    def inputs() -> list[str]:
        with located(f"{place}: inputs"):
            declared = {path for pattern in generator.inputs for path in library.matches(pattern)}
        return sorted(declared | _named_files(generator.run))

    def run(staging: Path) -> Result:
        watch = Watch()
        declared = inputs()
        with located(place):
            linked = _generate(generator, staging / output, targets)
        # It may have written what it links to, which the first watch would take for an edit by someone else.
        read = watch.inputs(declared) | Watch().inputs(linked)
        return Result(read, why_again="" if generator.inputs else "it has no `inputs`, so it always runs")

    def key_inputs() -> KeyInputs:
        # As digests, since a record is no place for a secret.
        named = set(_VARIABLE.findall(generator.run)) & os.environ.keys() - {"PWD"}
        variables = {f"the variable {name}": files.key(os.environ[name]) for name in sorted(named)}
        return {"the script": generator.run, "input": inputs()} | variables | architectures(targets)

    return Step(run, key_inputs, outputs=(output,))


def _named_files(script: str) -> set[str]:
    """Such as the gen.py of `python gen.py` or `python -m gen`, but not a log or a program that the script writes."""
    words = {quoted or word for _, quoted, word in _WORD.findall(_WRITTEN.sub("", script))}
    written = set(_WRITTEN.findall(script))
    names = {name for word in words - written for name in (word, f"{word.replace('.', '/')}.py")}
    paths = {os.path.normpath(library.KERNELS / name) for name in names}
    return set(filter(os.path.isfile, paths))


def _generate(generator: Generator, out: Path, targets: Sequence[Target]) -> list[str]:
    """Returns the files that it left links to, of which `out` now has copies."""
    files.remove(out)
    out.mkdir(parents=True)
    env = {"KP_OUT": os.path.abspath(out), "KP_TARGETS": archs.names(targets)}
    events.show(bash.run(generator.run, cwd=library.KERNELS, env=env))
    with located("in $KP_OUT"):
        copied = files.copy_linked_files(out)
    if not files.below(out):
        raise PipelineError(f"it wrote nothing into $KP_OUT\n  $ {generator.run}")
    return [os.path.relpath(path) for path in copied if not path.is_relative_to(layout.TEMPORARY.resolve())]


def editor_step(context: BuildContext) -> Step:
    library, recipe, builder = context.library, context.recipe, context.builder

    def run(staging: Path) -> Result:
        from pipeline.compile import host_code

        entries = []
        for source in recipe.plain_objects().values():
            entries.append(host_code.editor_command(builder, source.path, source.nvcc_flags, min(source.targets)))
        for op in library.ops:
            # A file has one command, so the editor shows the first variant's default.
            candidates = context.candidates(op)
            first, targets = next(iter(candidates.defaults.items()))
            entries.append(
                host_code.editor_command(builder, candidates.source(first), candidates.flags(first), min(targets))
            )
        files.write(staging / layout.EDITOR_COMMANDS, json.dumps(entries, indent=1) + "\n")
        files.write_all(staging / layout.EDITOR_HEADERS, dict.fromkeys(host_code.EMPTY_HEADERS, ""))
        return Result()

    def key_inputs() -> KeyInputs:
        return context.compiling() | {"the library": files.key(library), "the folder": os.getcwd()}

    return Step(run, key_inputs, outputs=(layout.EDITOR_COMMANDS, layout.EDITOR_HEADERS))
