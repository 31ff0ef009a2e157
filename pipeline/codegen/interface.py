"""The library's C and Python interfaces, and each op's dispatch table."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from pipeline.codegen.render import render, support
from pipeline.model import archs, shapes
from pipeline.model.archs import Target
from pipeline.model.dtypes import DTYPES
from pipeline.model.library import Library
from pipeline.model.op import Candidate, DisabledOp, Op, Workload, label
from pipeline.model.schema import Argument

_PYTHON_TYPES = {"Tensor": "_Tensor", "int[]": "Sequence[int]"}


class Choice(Struct, frozen=True):
    """A row of a dispatch table. A default has no GPU and no workload."""

    candidate: Candidate
    target: Target
    entry: str
    gpu: str | None = None
    sm: int = 0
    workload: Workload | None = None


def dispatch_files(library: str, op: Op, choices: Sequence[Choice]) -> dict[str, str]:
    source = render(
        "dispatch.cpp",
        library=library,
        op=op,
        choices=choices,
        variants=[*((variant, None) for variant in op.variants), *op.excluded],
        variant_numbers={label(variant): number for number, variant in enumerate(op.variants)},
        targets=archs.by_preference({choice.target for choice in choices}),
        bindings=dict.fromkeys([*op.dimensions, *op.axes]),
        scalars={argument.name for argument in op.schema.arguments},
    )
    return {"dispatch.cpp": source}


def api_headers() -> dict[str, str]:
    return support("kp_abi.h", "kp_api.h", "kp_dlpack.h")


def library_source(library: Library, emulated: bool) -> str:
    unavailable = [(op.schema, why) for op in _all_ops(library) if (why := _unavailable(op, emulated))]
    return render("library.cpp", name=library.name, emulated=emulated, dtypes=DTYPES, unavailable=unavailable)


def package_files(library: Library, emulated: bool) -> dict[str, str]:
    ops = _all_ops(library)
    fixed = support("kp_dlpack.h", "_runtime.py", "_frameworks.py", "_torch.py")
    functions = [_function(op, emulated) for op in ops]
    return {
        f"{library.name}.h": render("library.h", name=library.name, ops=ops, dlpack=fixed.pop("kp_dlpack.h")),
        "__init__.py": render(
            "package.py",
            name=library.name,
            emulated=emulated,
            dtypes={name: (dtype.code, dtype.bits) for name, dtype in DTYPES.items()},
            functions=functions,
        ),
        "__init__.pyi": render("package.pyi", functions=functions),
        "py.typed": "",
        **fixed,
    }


def result_axes(op: Op) -> list[str]:
    """Axes of dtypes that the inputs don't always decide, so that Python callers pass them by keyword."""
    decided = {op.dtypes[a.name] for a in op.schema.arguments if a.is_tensor and not a.optional}
    wanted = {op.dtypes[result.name] for result in op.schema.results}
    return [axis for axis in op.dtype_axes if axis in wanted - decided]


def _all_ops(library: Library) -> list[Op | DisabledOp]:
    return sorted([*library.ops, *library.disabled_ops], key=lambda op: op.name)


def _unavailable(op: Op | DisabledOp, emulated: bool) -> str | None:
    if isinstance(op, DisabledOp):
        return f"the op is disabled: {op.reason}"
    return f"the op can't run on the emulator: {op.no_emulator}" if emulated and op.no_emulator else None


def _function(op: Op | DisabledOp, emulated: bool) -> dict[str, object]:
    arguments = op.schema.arguments
    axes = result_axes(op) if isinstance(op, Op) else []
    first = next((a for a in arguments if a.is_tensor and not a.optional), None)

    def listed(spell: Callable[[Argument], str], extra: str, last: Sequence[str] = ("stream",)) -> str:
        positional, keywords = ([spell(a) for a in arguments if a.keyword_only == only] for only in (False, True))
        keywords += [extra.format(name) for name in (*axes, *last)]
        return ", ".join([*positional, *["*"][: len(keywords)], *keywords])

    def typed(argument: Argument) -> str:
        kind = "_T" if argument is first and results else _PYTHON_TYPES.get(argument.type, argument.type)
        return f"{argument.name}: {kind}{' | None' * argument.optional}{' = ...' * argument.has_default}"

    results = op.schema.results
    function: dict[str, object] = {
        "name": op.name,
        "schema": op.schema,
        "parameters": listed(_python_parameter, "{}=None"),
        "typed_parameters": listed(typed, "{}: Any = ..."),
        "returns": f"tuple[{', '.join(['_T'] * len(results))}]" if len(results) > 1 else "_T" if results else "None",
        "torch_schema": f"({listed(str, 'ScalarType? {}=None', ())}) -> {str(op.schema).rpartition(' -> ')[2]}",
        "unavailable": _unavailable(op, emulated),
        "result_axes": axes,
    }
    if isinstance(op, Op):
        function["specs"] = [_spec(op, parameter) for parameter in op.schema.parameters]
        function["dtype_axes"] = {axis: op.axes[axis] for axis in op.dtype_axes}
    return function


def _python_parameter(argument: Argument) -> str:
    default = repr(argument.default).replace("inf", "1e999")
    return f"{argument.name}={default}" if argument.has_default else argument.name


def _spec(op: Op, parameter: Argument) -> dict[str, object]:
    """The arguments of `_runtime.Parameter`."""
    spec: dict[str, object] = {"name": parameter.name, "type": parameter.type}
    flags = {"optional": parameter.optional, "written": parameter.is_written, "result": parameter.is_result}
    if parameter.is_tensor:
        shape = op.shapes[parameter.name]
        spec |= {"dtype": op.dtypes[parameter.name], "sizes": tuple(map(shapes.text, shape.sizes))}
        flags["flattened"] = shape.flattened
    return spec | {name: True for name, value in flags.items() if value}
