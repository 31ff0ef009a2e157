"""What one candidate is compiled from: its op.h, and its source if that is a template."""

from pipeline.codegen import cpp
from pipeline.codegen.render import render, support
from pipeline.model.dtypes import DTYPES
from pipeline.model.op import Candidate, Op


def entry(op: Op, candidate: Candidate) -> str:
    """The one symbol that a candidate's object exports."""
    return f"kp_entry_{op.name}_{candidate.id}"


def is_template(op: Op) -> bool:
    return op.source.suffix == ".j2"


def shared_files() -> dict[str, str]:
    """They lie beside the candidates' folders."""
    return support("kp_abi.h", "kp_kernel.h")


def header(op: Op, candidate: Candidate) -> str:
    return render("op.h", headers=headers(op), **variables(op, candidate))


def headers(op: Op) -> list[str]:
    """The same for every variant, so that one kernel can name all of its op's dtypes."""
    dtypes = {str(dtype) for spelling in op.dtypes.values() for dtype in op.axes.get(spelling, [spelling])}
    needed = {DTYPES[dtype].header for dtype in dtypes}
    needed |= {"optional" for argument in op.schema.arguments if argument.optional and not argument.is_tensor}
    return sorted(needed - {""})


def variables(op: Op, candidate: Candidate) -> dict[str, object]:
    declarations = [
        f"using {cpp.type_name(name)} = {DTYPES[str(value)].cpp};"
        if name in op.dtype_axes
        else cpp.constant(name, value)
        for name, value in (candidate.variant | candidate.params).items()
    ]
    return {"op": op, "declarations": declarations, "entry": entry(op, candidate)}
