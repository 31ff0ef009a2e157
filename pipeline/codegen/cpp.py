"""How the model's values and types are spelled in C and C++."""

from pipeline.model.dtypes import DTYPES
from pipeline.model.op import Choice, Op
from pipeline.model.schema import Argument, Schema
from pipeline.model.shapes import Operation, Size

_SCALARS = {"int": "int64_t", "float": "double", "bool": "bool"}
_FUNCTIONS = {"//": "kp::floor_div", "%": "kp::floor_mod", "cdiv": "kp::ceil_div"}


def literal(value: Choice | None) -> str:
    match value:
        case None:
            return "nullptr"
        case bool():
            return str(value).lower()
        case str():
            # Octal, because a hexadecimal escape would swallow the digits after it.
            plain = set(range(32, 127)) - set(b'"\\?')
            data = value.encode("utf-8", "surrogateescape")
            return '"' + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in data) + '"'
    return repr(value)


def type_name(axis: str) -> str:
    return "scalar_t" if axis == "dtype" else axis


def constant(name: str, value: Choice) -> str:
    kinds = {bool: "bool", float: "double", str: "const char*", int: "int"}
    kind = "int64_t" if isinstance(value, int) and abs(value) >= 2**31 else kinds[type(value)]
    return f"[[maybe_unused]] constexpr {kind} {name} = {literal(value)};"


def axis_value(value: Choice) -> int:
    """An axis's value as the dispatch table holds it."""
    return DTYPES[value].code * 256 + DTYPES[value].bits if isinstance(value, str) else int(value)


def size_value(size: Size) -> str:
    if not isinstance(size, Operation):
        return f"b_{size}.value" if isinstance(size, str) else f"int64_t({size})"
    left, right = size_value(size.left), size_value(size.right)
    function = _FUNCTIONS.get(size.operator)
    return f"{function}({left}, {right})" if function else f"({left} {size.operator} {right})"


def method_type(parameter: Argument, op: Op) -> str:
    if parameter.is_tensor:
        dtype = op.dtypes[parameter.name]
        element = type_name(dtype) if dtype in op.axes else DTYPES[dtype].cpp
        return f"kp::Tensor<{'' if parameter.is_written else 'const '}{element}>"
    kind = _SCALARS.get(parameter.type, "kp::Ints")
    return f"std::optional<{kind}>" if parameter.optional else kind


def method_parameters(op: Op) -> str:
    return ", ".join([*(f"{method_type(p, op)} {p.name}" for p in op.kernel_parameters), "cudaStream_t stream"])


def signature(op: Op) -> str:
    """The definition that a kernel file must have."""
    return f"void Kernels::{op.name}({method_parameters(op)})"


def unpacked(parameter: Argument, op: Op, value: str) -> str:
    """The method's argument, from the kp::Value called `value`."""
    kind = method_type(parameter, op)
    if parameter.type not in _SCALARS:
        return f"{kind}({value})"
    field = {"int": "integer", "float": "real", "bool": "integer != 0"}[parameter.type]
    return f"{value}.present ? {kind}({value}.{field}) : {kind}()" if parameter.optional else f"{value}.{field}"


def packed(parameter: Argument, schema: Schema) -> str:
    """The kp::Value for a parameter of the C function."""
    name = f"a_{parameter.name}"
    if parameter.is_tensor:
        return f"t_{parameter.name}.value()"
    if parameter.type == "int[]":
        return f'kp::list_value("{parameter.name}", {name}, a_{_count_name(parameter, schema)})'
    value, present = (f"{name} ? *{name} : 0", f"{name} != nullptr") if parameter.optional else (name, "true")
    return (
        f"{{nullptr, nullptr, nullptr, 0, {f'0, {value}' if parameter.type == 'float' else f'{value}, 0'}, {present}}}"
    )


def c_parameters(schema: Schema, prefix: str = "") -> str:
    declared = []
    for parameter in schema.parameters:
        name = prefix + parameter.name
        if parameter.is_tensor:
            declared.append(f"{'' if parameter.is_written else 'const '}DLTensor* {name}")
        elif parameter.type == "int[]":
            declared += [f"const int64_t* {name}", f"int64_t {prefix}{_count_name(parameter, schema)}"]
        else:
            kind = _SCALARS[parameter.type]
            declared.append(f"const {kind}* {name}" if parameter.optional else f"{kind} {name}")
    return ", ".join([*declared, f"void* {prefix}stream"])


def _count_name(parameter: Argument, schema: Schema) -> str:
    name = f"{parameter.name}_size"
    while any(other.name == name for other in schema.parameters):
        name += "_"
    return name
