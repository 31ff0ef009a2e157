"""Holding each variant's kernel against its schema, with nvcc's front end alone."""

import re
from functools import partial

from pipeline.codegen import cpp
from pipeline.compiling.candidates import Candidates, project_files
from pipeline.compiling.planning import Unit
from pipeline.compiling.splitting import Splitter
from pipeline.compiling.units import Units
from pipeline.cxx import conditionals
from pipeline.errors import CompileError, PipelineError
from pipeline.model.op import Candidate, Op
from pipeline.nvcc.compiler import Built
from pipeline.store.inputs import Inputs, existing, merged
from pipeline.system import files

_ERROR_LINE = re.compile(r"^.*\berror\b(?! detected)(?: #[\w-]+)?:.*$", re.M)


def check(candidates: Candidates) -> Inputs:
    """Raises, or gives what it has read."""
    units = Units(candidates)
    splitter = Splitter(units, "check", partial(_check_unit, candidates, units))
    return merged(built.inputs for built in splitter.run(units.plan(candidates.defaults)).values())


def _check_unit(candidates: Candidates, units: Units, unit: Unit) -> Built:
    op = candidates.op
    first = unit.members[0]
    constants = [*map(cpp.type_name, op.axes), *op.tuning.params]
    texts = dict.fromkeys(map(candidates.source_text, unit.members))
    # First the source by itself: a branch that was wrongly skipped may be why it doesn't compile.
    for text in texts:
        conditionals.reject_constants({str(op.source): text}, constants)
    try:
        built = units.front_end(unit)
    except CompileError as error:
        if unit.is_shared:
            raise  # which only leads to its members being tried alone
        raise _explained(op, first, error) from None
    if not unit.is_shared and str(candidates.folder(first) / "op.h") not in existing(built.inputs):
        raise PipelineError(f'{op.source} must include the generated "op.h", and define:\n  {cpp.signature(op)}')
    paths = project_files(candidates.origins(built.inputs)) - {str(op.source)}
    headers = {path: files.read_source(path) for path in sorted(paths)}
    for text in texts:
        conditionals.reject_constants({str(op.source): text} | headers, constants)
    return built


def _explained(op: Op, candidate: Candidate, error: CompileError) -> PipelineError:
    place = str(op.source)
    if candidate.variant or candidate.params:
        place += f" (for {candidate})"
    lines = _ERROR_LINE.findall(error.output)
    if len(lines) == 1 and re.search(rf"Kernels::{op.name}\b.* was referenced but not defined", lines[0]):
        return PipelineError(f"{place} has no kernel for the op '{op.name}'. Define:\n  {cpp.signature(op)}")
    message = f"{place}: {error}"
    if any("Kernels" in line or 'followed by "::"' in line for line in lines):
        message += f"\nThe op '{op.name}' expects, after #include \"op.h\":\n  {cpp.signature(op)}"
    error.args = (message,)
    return error
