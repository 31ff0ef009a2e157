"""Holding each variant's kernel against its schema, with nvcc's front end alone."""

import os
import re
from pathlib import Path

import msgspec

from pipeline import files, process
from pipeline.codegen import conditions, cpp
from pipeline.errors import CompileError, PipelineError
from pipeline.model.op import Candidate, Op, label
from pipeline.project import layout
from pipeline.project.candidates import Candidates
from pipeline.project.project import Project
from pipeline.steps.step import Result, Step, compiling
from pipeline.store.inputs import Inputs, Watch, existing, merged


def step(project: Project, op: Op) -> Step:
    def run(stage: Path) -> Result:
        watch, candidates = Watch(), Candidates(project, op)
        found = process.parallel(lambda candidate: _check(candidates, candidate), candidates.defaults)
        candidates.texts(candidates.defaults)  # to learn which templates it includes
        read: dict[str, set[str]] = {}
        for candidate, inputs in zip(candidates.defaults, found, strict=True):
            own = _own_files(candidates.origins(inputs | candidates.template_inputs()))
            read.setdefault(label(candidate.variant), set()).update(own)
        digests = {variant: _code_digest(project, op, paths) for variant, paths in read.items()}
        files.write(stage / layout.checked(op.name), msgspec.json.encode({"version": 1, "code": digests}))
        return Result(merged(found) | watch.inputs(set().union(*read.values())))

    return Step(
        run,
        lambda: (
            compiling(project, op.nvcc_flags) | {"source": str(op.source), "architecture": list(map(str, op.targets))}
        ),
        outputs=(layout.checked(op.name),),
    )


def code_digests(op: Op) -> dict[str, str]:
    """For each variant's label, what tells whether recorded winners were measured on today's kernel."""
    digests: dict[str, str] = msgspec.json.decode(layout.checked(op.name).read_bytes())["code"]
    return digests


def _check(candidates: Candidates, candidate: Candidate) -> Inputs:
    op, source = candidates.op, str(candidates.source(candidate))
    names = [*map(cpp.type_name, op.axes), *op.tuning.params]
    # First the source alone: a branch that was wrongly skipped may be why it doesn't compile.
    texts = {str(op.source): files.read_source(source)}
    conditions.reject_constants(texts, names)
    try:
        inputs = candidates.project.compiler.front_end(candidates.nvcc_args(candidate, candidates.defaults[candidate]))
    except CompileError as error:
        raise _explained(op, candidate, error) from None
    if str(candidates.folder(candidate) / "op.h") not in existing(inputs):
        raise PipelineError(f'{op.source} must include the generated "op.h", and define:\n  {cpp.signature(op)}')
    headers = _own_files(candidates.origins(inputs)) - {source}
    conditions.reject_constants(texts | {path: files.read_source(path) for path in sorted(headers)}, names)
    return inputs


def _explained(op: Op, candidate: Candidate, error: CompileError) -> PipelineError:
    where = f"{op.source}{f' (for {candidate})' if candidate.variant or candidate.params else ''}"
    errors = re.findall(r"^.*\berror\b(?! detected)(?: #[\w-]+)?:.*$", error.output, re.M)
    if len(errors) == 1 and re.search(rf"Kernels::{op.name}\b.* was referenced but not defined", errors[0]):
        return PipelineError(f"{where} has no kernel for the op '{op.name}'. Define:\n  {cpp.signature(op)}")
    error.args = (f"{where}: {error}",)
    if any("Kernels" in line or 'followed by "::"' in line for line in errors):
        error.args = (f"{error}\nThe op '{op.name}' expects, after #include \"op.h\":\n  {cpp.signature(op)}",)
    return error


def _own_files(inputs: Inputs) -> set[str]:
    """The project's files, including headers that only a device pass or another candidate would read."""
    return {os.path.normpath(path) for path in existing(inputs) if not os.path.isabs(path) and os.path.isfile(path)}


def _code_digest(project: Project, op: Op, paths: set[str]) -> str:
    # As text, so that a checkout with other line endings has the same code.
    texts = [files.read_source(path).rstrip().encode(errors="surrogateescape") for path in sorted(paths)]
    return files.key(texts, project.library.nvcc_flags, op.nvcc_flags, str(op.schema), op.dtypes)[:16]
