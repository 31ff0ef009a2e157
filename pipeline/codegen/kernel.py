"""What one candidate is compiled from: its op.h, and its source if that is a template."""

from pipeline.codegen import cpp
from pipeline.codegen.renderer import render, support
from pipeline.model.argument import Kind
from pipeline.model.dtypes import DTYPES
from pipeline.model.op import Candidate, Choice, Op

_SCALAR_TYPE = "kp_scalar_type.h"


def entry(op: Op, candidate: Candidate) -> str:
    """The one symbol that a candidate's object exports."""
    return f"kp_entry_{op.name}_{candidate.id}"


def is_template(op: Op) -> bool:
    return op.source.suffix == ".j2"


def shared_files() -> dict[str, str]:
    """They lie beside the candidates' folders."""
    return support("kp_abi.h", "kp_kernel.h", "kp_message.h") | {_SCALAR_TYPE: render(_SCALAR_TYPE, dtypes=DTYPES)}


def header(op: Op, candidate: Candidate) -> str:
    return render("op.h", headers=headers(op), own_header=own_header(op), **variables(op, candidate))


def headers(op: Op) -> list[str]:
    """The same for every variant, so that one kernel can name all of its op's dtypes."""
    needed = set()
    for dtype_or_axis in op.dtypes.values():
        for dtype in op.axes.get(dtype_or_axis, [dtype_or_axis]):
            needed.add(DTYPES[str(dtype)].header)
    needed.discard("")  # a built-in type has no header
    if any(map(cpp.is_wrapped, op.kernel_parameters)):
        needed.add("optional")
    return sorted(needed)


def own_header(op: Op) -> str:
    """The one of `shared_files` that includes all that this op needs of them."""
    needs_scalar_type = any(parameter.kind == Kind.DTYPE for parameter in op.kernel_parameters)
    return _SCALAR_TYPE if needs_scalar_type else "kp_kernel.h"


def variables(op: Op, candidate: Candidate) -> dict[str, object]:
    """What templates/candidate.h.j2 needs."""
    choices = candidate.variant | candidate.params
    declarations = [_declaration(op, name, value) for name, value in choices.items()]
    return {"op": op, "declarations": declarations, "entry": entry(op, candidate)}


def _declaration(op: Op, name: str, value: Choice) -> str:
    if name in op.dtype_axes:
        return f"using {cpp.type_name(name)} = {DTYPES[str(value)].cpp};"
    return cpp.constant(name, value)
