"""The library's C and Python interfaces."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from pipeline.codegen import keywords, torch_schemas
from pipeline.codegen.keywords import like_keyword
from pipeline.codegen.renderer import render, support
from pipeline.model import names, sizes
from pipeline.model.archs import Backend
from pipeline.model.argument import Argument, Kind, Value
from pipeline.model.dtypes import DTYPES
from pipeline.model.library import Library
from pipeline.model.op import DisabledOp, Op
from pipeline.model.schema import Schema
from pipeline.model.shapes import ANY, Solution
from pipeline.model.sizes import Size

_TYPES = {Kind.TENSOR: "_Tensor", Kind.DTYPE: "Any"}  # the others have their kinds' names
_FIRST_TENSORS_CLASS = "_T"


def _function_facts(op: Op | DisabledOp, why_unavailable: str | None) -> dict[str, object]:
    schema = op.schema
    axes = [keyword.name for keyword in keywords.dtype_keywords(op)]
    like = like_keyword(schema)
    ours = dict.fromkeys([*axes, "stream"], "Any")
    if like:
        ours[like] = f"{_FIRST_TENSORS_CLASS} | None"
    typed = [f"{name}: {kind} = ..." for name, kind in ours.items()]
    found: dict[str, object] = {
        "name": op.name,
        "schema": schema,
        "parameters": _parameters(schema, _plain, [f"{name}=None" for name in ours]),
        "typed_parameters": _parameters(schema, partial(_typed, schema), typed),
        "returns": _return_type(schema),
        "registration": _registration(op),
        "unavailable": why_unavailable,
        "given": [*(argument.name for argument in schema.arguments), *axes],
        "like": like,
    }
    if isinstance(op, Op):
        found["specs"] = [_spec(op, parameter) for parameter in keywords.slots(op)]
        found["solutions"] = [_solution(op, solution) for solution in _solutions(op)]
        found["returned"] = [_returned(schema, item) for item in schema.returns]
        found["dtype_axes"] = {axis: op.axes[axis] for axis in op.dtype_axes}
    return found


def _registration(op: Op | DisabledOp) -> str:
    """The arguments of `_torch.Registration`, but for the op."""
    fields = torch_schemas.registration(op)._asdict()
    defaults = ", ".join(f"{name!r}: {_literal(value)}" for name, value in fields.pop("defaults").items())
    return ", ".join([*(f"{name}={value!r}" for name, value in fields.items()), f"defaults={{{defaults}}}"])


def _first_required(schema: Schema) -> Argument | None:
    return next((tensor for tensor in schema.inputs if not tensor.optional), None)


def _parameters(schema: Schema, spell: Callable[[Argument], str], ours: Sequence[str]) -> str:
    """The schema's arguments, and then `ours` as keywords."""
    words = [spell(argument) for argument in schema.arguments if not argument.keyword_only]
    named = [spell(argument) for argument in schema.arguments if argument.keyword_only]
    return ", ".join([*words, "*", *named, *ours])


def _plain(argument: Argument) -> str:
    return f"{argument.name}={_literal(argument.default)}" if argument.has_default else argument.name


def _literal(value: Value) -> str:
    if isinstance(value, tuple):
        return f"({''.join(f'{_literal(item)}, ' for item in value)})"
    if isinstance(value, float):
        return repr(value).replace("inf", "1e999")  # Python has no literal for infinity
    return repr(value)


def _typed(schema: Schema, argument: Argument) -> str:
    item = _TYPES.get(argument.kind, argument.kind.value)
    # Results are of the first tensor's class.
    if argument == _first_required(schema) and any(returned.is_tensor for returned in schema.returns):
        item = _FIRST_TENSORS_CLASS
    kind = f"Sequence[{item}]" if argument.is_list else item
    if argument.length and not argument.is_tensor:
        kind += f" | {item}"
    if argument.takes_none:
        kind += " | None"
    default = " = ..." if argument.has_default else ""
    return f"{argument.name}: {kind}{default}"


def _return_type(schema: Schema) -> str:
    tensor = _FIRST_TENSORS_CLASS if _first_required(schema) or like_keyword(schema) else "Any"
    types = []
    for returned in schema.returns:
        item = tensor if returned.is_tensor else returned.kind.value
        kind = f"list[{item}]" if returned.is_list else item
        types.append(f"{kind} | None" if returned.optional else kind)
    if len(types) > 1:
        return f"tuple[{', '.join(types)}]"
    return types[0] if types else "None"


def _returned(schema: Schema, item: Argument) -> str | list[str]:
    return [result.name for result in schema.results if result.part_of == item.name] or item.name


def _spec(op: Op, parameter: Argument) -> dict[str, object]:
    """The arguments of `_parameters.Parameter`, less those that have their defaults."""
    name = parameter.name
    spec: dict[str, object] = {
        "name": name,
        "kind": parameter.kind.value,
        "is_list": parameter.is_list,
        "length": parameter.length,
        "optional": parameter.optional,
        "written": parameter.is_written,
        "result": parameter.is_result,
        "is_keyword": not op.schema.find(name),
        "allocated": parameter.is_allocated,
        "only_if": op.only_if.get(name),
        "alignment": op.aligned.get(name),
        "strides_like": op.strides_like.get(name),
    }
    if parameter.is_tensor:
        shape = op.shapes[name]
        dtypes = [str(dtype) for dtype in op.axes.get(op.dtypes[name], [op.dtypes[name]])]
        spec["dtype"] = op.dtypes[name]
        spec["sizes"] = tuple(_expression(op, size) for size in shape.sizes)
        spec["flattened"] = shape.sizes[0] if shape.flattened else None
        if "uint8" not in dtypes:
            spec["bytes_are"] = next((dtype for dtype in dtypes if DTYPES[dtype].is_packed), None)
    if parameter.is_tensor and parameter.is_list and parameter.is_allocated:
        spec["counted_by"] = next(size for size in op.shapes[name].names if size in op.per_element)
    return {key: value for key, value in spec.items() if value}


def _solutions(op: Op) -> list[Solution]:
    """Bare dimensions too. Tracing needs sizes only for what is allocated."""
    if not any(tensor.is_allocated for tensor in op.schema.tensors):
        return []
    found = []
    for tensor in op.schema.inputs:
        shape = op.shapes[tensor.name]
        found += [
            Solution(tensor.name, index, str(size), ANY) for index, size in enumerate(shape.sizes) if size in shape.bare
        ]
    return [*found, *op.solutions]


def _solution(op: Op, solution: Solution) -> dict[str, object]:
    """The arguments of `_parameters.Solution`."""
    return {
        "tensor": solution.tensor,
        "position": solution.index,
        "dimension": solution.dimension,
        "expression": _expression(op, solution.value),
        "per_element": solution.dimension in op.per_element,
    }


def _expression(op: Op, size: Size) -> str:
    """As runtime/_results.py evaluates it. An argument may be called max or len, so functions are in `kp`."""
    return sizes.text(size, lambda name: f"{name}[_element]" if name in op.per_element else name, module="kp.")


def api_headers() -> dict[str, str]:
    return support("kp_abi.h", "kp_api.h", "kp_arguments.h", "kp_caller.h", "kp_dlpack.h", "kp_lists.h", "kp_watch.h")


def shared_sources() -> dict[str, str]:
    """kp_library.cpp, and the files that it includes."""
    parts = ("kp_arguments.cpp", "kp_errors.cpp", "kp_overlaps.cpp", "kp_dispatch.cpp", "kp_tensors.cpp")
    return support("kp_library.cpp", *parts, "kp_variants.cpp")


def bridge_sources() -> dict[str, str]:
    return support("kp_python.cpp", "kp_python.h", "kp_cpython.h")


def library_source(library: Library, backend: Backend) -> str:
    unavailable = []
    for op in _all_ops(library):
        if why := _unavailable(op, backend):
            unavailable.append((op.schema, why))
    emulated = backend == Backend.EMULATED
    return render("library.cpp", name=library.name, emulated=emulated, dtypes=DTYPES, unavailable=unavailable)


def package_files(library: Library, backend: Backend, needs: Mapping[str, str], has_own_init: bool) -> dict[str, str]:
    """`needs` is for `_loading.load`."""
    name = library.name
    ops = _all_ops(library)
    fixed = support("kp_dlpack.h", *(f"{module}.py" for module in names.SHIPPED_MODULES))
    dlpack = fixed.pop("kp_dlpack.h")
    functions = [_function_facts(op, _unavailable(op, backend)) for op in ops]
    dtypes = {spelling: (dtype.code, dtype.bits, dtype.lanes) for spelling, dtype in DTYPES.items()}
    facts = {"name": name, "functions": functions, "has_own_init": has_own_init}
    emulated = backend == Backend.EMULATED
    return {
        f"{name}.h": render("library.h", name=name, ops=ops, dlpack=dlpack),
        "__init__.py": render("package.py", emulated=emulated, dtypes=dtypes, needs=needs, **facts),
        "__init__.pyi": render("package.pyi", **facts),
        "py.typed": "",
        f"cmake/{name}Config.cmake": render("Config.cmake", name=name),
        **fixed,
    }


def version_files(name: str, version: str) -> dict[str, str]:
    """What a wheel adds to the package. CMake's versions have only numbers."""
    from packaging.version import Version

    numbers = ".".join(map(str, Version(version).release))
    return {f"cmake/{name}ConfigVersion.cmake": render("ConfigVersion.cmake", version=numbers)}


def _all_ops(library: Library) -> list[Op | DisabledOp]:
    return sorted([*library.ops, *library.disabled_ops], key=lambda op: op.name)


def _unavailable(op: Op | DisabledOp, backend: Backend) -> str | None:
    if isinstance(op, DisabledOp):
        return f"the op is disabled: {op.reason}"
    if backend == Backend.EMULATED and op.why_not_emulated:
        return f"the op can't run on the emulator: {op.why_not_emulated}"
    return None
