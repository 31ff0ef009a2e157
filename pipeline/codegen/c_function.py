"""The pieces of an op's C function.

It prefixes the user's names, so that none can clash with its own. a_x is the argument x as it is given. t_x is that
tensor or list of tensors once it is checked, and v_x is any other argument as a kp::Value. b_n is the binding of the
dimension or axis n. m_x says whether the result x is to be made. In a loop over a list, `i` is the element.
"""

from collections.abc import Sequence
from typing import NamedTuple

from pipeline.codegen import keywords
from pipeline.codegen.cpp import literal
from pipeline.model import sizes
from pipeline.model.argument import Argument, Kind
from pipeline.model.op import Op
from pipeline.model.schema import Schema
from pipeline.model.shapes import ANY
from pipeline.model.size_rules import Requirement
from pipeline.model.sizes import OfList, Size

_TYPES = {
    Kind.TENSOR: "DLTensor",
    Kind.INT: "int64_t",
    Kind.FLOAT: "double",
    Kind.BOOL: "bool",
    Kind.DTYPE: "DLDataType",
}
_VALUE_MAKERS = {
    Kind.INT: "kp::integer_value",
    Kind.BOOL: "kp::integer_value",
    Kind.FLOAT: "kp::real_value",
    Kind.DTYPE: "kp::dtype_value",
}
# C++'s own operators overflow, and round a quotient towards zero where Python rounds it down.
_FUNCTIONS = {
    "+": "kp::add",
    "-": "kp::subtract",
    "*": "kp::multiply",
    "//": "kp::floor_div",
    "%": "kp::floor_mod",
    "cdiv": "kp::ceil_div",
    "max": "kp::larger",
    "min": "kp::smaller",
}


class _CParameter(NamedTuple):
    type: str
    name: str
    from_slot: str  # the expression that reads it from `slots`


def _c_parameters(parameters: Sequence[Argument], schema: Schema) -> list[_CParameter]:
    found = []
    for index, parameter in enumerate(parameters):
        kind = _type(parameter)
        items = f"slots[{index}].items"
        if parameter.is_one(Kind.STR):
            read = f"{items} ? *static_cast<{kind}*>({items}) : nullptr"
        elif kind.endswith("*"):
            read = f"static_cast<{kind}>({items})"
        else:
            read = f"*static_cast<{kind}*>({items})"
        found.append(_CParameter(kind, parameter.name, read))
        if parameter.is_list:
            found.append(_CParameter("int64_t", _count_name(parameter, schema), f"slots[{index}].count"))
    return found


def parameters(schema: Schema, prefix: str = "") -> str:
    """Of the public function."""
    return _declared(schema.parameters, schema, prefix)


def core_parameters(op: Op) -> str:
    """Of the function that C and Python both call, but for its last, the caller."""
    return _declared(keywords.slots(op), op.schema, "a_")


def _declared(parameters: Sequence[Argument], schema: Schema, prefix: str) -> str:
    declared = [f"{one.type} {prefix}{one.name}" for one in _c_parameters(parameters, schema)]
    return ", ".join([*declared, f"void* {prefix}stream"])


def from_c(op: Op) -> list[str]:
    """The core's arguments. C brings its results, so it has no need to name their dtypes."""
    unnamed = keywords.result_axes(op)
    slots = _c_parameters(keywords.slots(op), op.schema)
    return ["nullptr" if one.name in unnamed else f"a_{one.name}" for one in slots]


def from_slots(op: Op) -> list[str]:
    return [one.from_slot for one in _c_parameters(keywords.slots(op), op.schema)]


def count(parameter: Argument, schema: Schema) -> str:
    return f"a_{_count_name(parameter, schema)}"


def _type(parameter: Argument) -> str:
    if parameter.kind == Kind.STR:
        return "const char* const*" if parameter.is_list else "const char*"
    element = _TYPES[parameter.kind]
    if parameter.is_written:
        return f"{element}*"
    if parameter.is_tensor or parameter.is_list or parameter.optional:
        return f"const {element}*"
    return element


def _count_name(parameter: Argument, schema: Schema) -> str:
    """The parameter that holds the length of a list."""
    return schema.free_name(f"{parameter.name}_size")


def value(parameter: Argument, schema: Schema) -> str:
    """What v_x is made from."""
    given = f"a_{parameter.name}"
    if parameter.is_list:
        function = "kp::strings_value" if parameter.kind == Kind.STR else "kp::list_value"
        length = parameter.length or "kp::ListSpec::any_length"
        spec = f'"{parameter.name}", {literal(parameter.optional)}, {length}, {literal(parameter.default == ())}'
        return f"{function}({{{spec}}}, {given}, {count(parameter, schema)})"
    if parameter.kind == Kind.STR or parameter.is_result:
        made = f'kp::pointer_value("{parameter.name}", {given})'
    else:
        dereferenced = f"*{given}" if parameter.optional else given
        made = f"{_VALUE_MAKERS[parameter.kind]}({dereferenced})"
    return f"{given} ? {made} : kp::Value()" if parameter.optional else made


def tensor_spec(tensor: Argument, op: Op) -> str:
    shape = op.shapes[tensor.name]
    strides = "contiguous"
    if tensor.name in op.strided:
        strides = "any" if tensor.name in op.any_strides else "last_is_one"
    elif tensor.name in op.strides_like:
        strides = "any"  # until `require_order_of`
    fields: list[str | int] = [tensor.name, str(shape), len(shape.sizes), shape.flattened, tensor.optional]
    role = "written" if tensor.is_written else "read"
    if tensor.is_result:
        role = "result"
    return f"{{{', '.join(map(literal, fields))}, kp::Strides::{strides}, kp::Role::{role}, {literal(op.large)}}}"


def shape_of(tensor: Argument, op: Op) -> str:
    """The kp::Shape of a tensor that is to be made."""
    shape = op.shapes[tensor.name]
    first = f"&{binding(str(shape.sizes[0]), op)}" if shape.flattened else "nullptr"
    values = ", ".join(size_value(size, op) for size in shape.sizes)
    made = f'kp::shape_of("{tensor.name}", {first}, {{{values}}})'
    return f"t_{op.strides_like[tensor.name]}.in_own_order({made})" if tensor.name in op.strides_like else made


def checked(tensor: Argument) -> str:
    """The tensor, or in a loop over a list its element."""
    return f"t_{tensor.name}[i]" if tensor.is_list else f"t_{tensor.name}"


def binding(name: str, op: Op) -> str:
    return f"b_{name}[i]" if name in op.per_element else f"b_{name}"


def length(name: str, op: Op) -> str:
    """The binding of the length of a list of tensors, or of the lists that have this dimension."""
    return f"length_{op.families.index(op.family(name))}"


def size_value(size: Size, op: Op) -> str:
    """In a solution, ANY is the variable `size`."""
    if isinstance(size, int):
        return f"int64_t({size})"
    if isinstance(size, str):
        return "size" if size == ANY else f"{binding(size, op)}.value"
    if isinstance(size, OfList):
        return _of_list(size, op)
    left = size_value(size.left, op)
    right = size_value(size.right, op)
    if size.operator in _FUNCTIONS:
        return f"{_FUNCTIONS[size.operator]}({left}, {right})"
    return f"({left} {size.operator} {right})"


def _of_list(use: OfList, op: Op) -> str:
    if use.name in op.per_element:
        return f"b_{use.name}.sum()"
    if use.what == "len":
        return f"v_{use.name}.count"
    if use.what == "sum":
        return f"kp::sum(v_{use.name})"
    return f'kp::item("{use.name}", v_{use.name}, {use.what})'


def is_on(switch: str, op: Op) -> str:
    """Whether the argument in an `only_if` is present, and not false."""
    argument = op.parameter(switch)
    if argument.is_one(Kind.BOOL):
        return f"v_{switch}.integer != 0"
    return f"a_{switch} != nullptr"


def enforced(requirement: Requirement, op: Op) -> str:
    """The statement that refuses a call which breaks it."""
    named = ", ".join(binding(name, op) for name in _numbers_in(requirement))
    statement = f"kp::require_that({size_value(requirement.test, op)}, {literal(requirement.text)}, {{{named}}});"
    return _where_it_applies(requirement, op, statement)


def tested(requirement: Requirement, op: Op) -> str:
    """The statement that returns false for a call which breaks it."""
    return _where_it_applies(requirement, op, f"if (!{size_value(requirement.test, op)}) return false;")


def _where_it_applies(requirement: Requirement, op: Op, statement: str) -> str:
    """If the call has all that it names, and for each element of a list."""
    names = _numbers_in(requirement)
    lists = [use.name for use in sizes.lists(requirement.test) if use.name not in op.per_element]
    guards = [*(f"{binding(name, op)}.source" for name in names), *(f"v_{name}.present" for name in lists)]
    if guards:
        statement = f"if ({' && '.join(guards)}) {statement}"
    for name in names:
        if name in op.per_element:
            return f"for (int64_t i = 0; i < {length(name, op)}.value; ++i) {statement}"
    return statement


def _numbers_in(requirement: Requirement) -> list[str]:
    return list(dict.fromkeys(sizes.names(requirement.test)))
