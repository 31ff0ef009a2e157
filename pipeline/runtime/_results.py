"""An op's results for PyTorch's tracing, whose symbolic sizes the compiled code can't take."""

import importlib
import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from ._arguments import dtype_name
from ._parameters import Parameter, Solution, Values
from ._runtime import Op

torch: Any = importlib.import_module("torch")

Shape = list[Any]


def _cdiv(a: Any, b: Any) -> Any:
    return -(-a // b)


# Python's own max and min would tie the graph to one of the two cases.
_FUNCTIONS = SimpleNamespace(cdiv=_cdiv, len=len, max=torch.sym_max, min=torch.sym_min, sum=sum)
_GLOBALS = {"__builtins__": {}, "kp": _FUNCTIONS}


class Allocator:
    def __init__(self, op: Op) -> None:
        self._op = op.name
        self._axes = op.axes
        self._parameters = {parameter.name: parameter for parameter in op.parameters}
        self._solutions = [(solution, compile(solution.expression, op.name, "eval")) for solution in op.solutions]
        self._outputs = [parameter for parameter in op.parameters if parameter.allocated]
        self._sizes = {
            output.name: compile(f"[{', '.join(output.sizes)}]", op.name, "eval") for output in self._outputs
        }

    def allocate(self, values: Values, device: Any) -> Values:
        """The results that this call has, and the arguments that are to be made."""
        wanted = [output for output in self._outputs if values.get(output.name) is None and self._is_on(output, values)]
        made = {}
        for output, shapes in zip(wanted, self._shapes(wanted, values)):
            dtype = getattr(torch, self._dtype(output.dtype, values))
            like = values.get(output.strides_like)
            tensors = [
                torch.empty_permuted(shape, _order(like, len(shape)), dtype=dtype, device=device) for shape in shapes
            ]
            made[output.name] = tensors if output.is_list else tensors[0]
        return made

    def _shapes(self, outputs: Sequence[Parameter], values: Values) -> list[list[Shape]]:
        no_shape = ValueError(f"{self._op}: the shapes of the inputs give the results no shape")
        try:
            sizes = _Sizes(values)
            for solution, code in self._solutions:
                sizes.solve(solution, code, self._parameters[solution.tensor])
            shapes = [sizes.shapes(output, self._sizes[output.name]) for output in outputs]
        except (LookupError, NameError, ZeroDivisionError):
            raise no_shape from None
        every_size = [size for of_output in shapes for shape in of_output for size in shape]
        if any(isinstance(size, int) and size < 0 for size in every_size):
            raise no_shape
        return shapes

    def _is_on(self, output: Parameter, values: Values) -> bool:
        if not output.only_if:
            return True
        switch = self._parameters[output.only_if]
        if switch.kind == "bool" and not switch.is_list:
            return bool(values[switch.name])
        return values[switch.name] is not None

    def _dtype(self, name: str, values: Values) -> str:
        if name not in self._axes:
            return name
        if values.get(name) is not None:
            return dtype_name(values[name])
        for parameter in self._parameters.values():
            if parameter.dtype == name:
                for tensor in parameter.items(values.get(parameter.name)):
                    return dtype_name(tensor.dtype)
        is_keyword = name in self._parameters and self._parameters[name].is_keyword
        if is_keyword and len(self._axes[name]) > 1:
            raise ValueError(f"{self._op}: pass {name}=, as one of {', '.join(self._axes[name])}")
        return self._axes[name][0]


class _Sizes:
    """One call's dimensions. The first tensor that has one decides it, and the C function checks the rest."""

    def __init__(self, values: Values) -> None:
        self._values = values
        self._scope = dict(values)
        # The dimensions that each flattened size stands for, by its name and its element.
        self._leading: dict[tuple[str, int], Sequence[Any]] = {}

    def solve(self, solution: Solution, code: Any, parameter: Parameter) -> None:
        scope = self._scope
        name = solution.dimension
        if solution.per_element:
            scope.setdefault(name, [])
        for element, tensor in enumerate(parameter.items(self._values[parameter.name])):
            shape = _flattened(parameter, tuple(tensor.shape))
            if parameter.flattened and solution.position == 0:
                leading = tensor.shape[: _leading_rank(parameter, tensor.shape)]
                self._leading.setdefault((name, element if solution.per_element else 0), leading)
            is_decided = element < len(scope[name]) if solution.per_element else name in scope
            if is_decided:
                continue
            scope["_"] = shape[solution.position]
            scope["_element"] = element
            value = eval(code, _GLOBALS, scope)
            if solution.per_element:
                scope[name].append(value)
            else:
                scope[name] = value

    def shapes(self, output: Parameter, code: Any) -> list[Shape]:
        """One for each element, or else just one."""
        found = []
        for element in range(len(self._scope[output.counted_by]) if output.is_list else 1):
            self._scope["_element"] = element
            shape = eval(code, _GLOBALS, self._scope)
            leading = self._leading.get((output.flattened, element), self._leading.get((output.flattened, 0)))
            found.append(shape if leading is None else [*leading, *shape[1:]])
        return found


def _order(like: Any, rank: int) -> list[int]:
    """As `Checked::in_own_order` in kp_tensors.cpp."""
    moving = [] if like is None else [axis for axis in range(rank) if like.size(axis) > 1 and like.stride(axis) != 0]
    by_stride = iter(sorted(moving, key=lambda axis: -like.stride(axis)))
    return [next(by_stride) if axis in moving else axis for axis in range(rank)]


def _leading_rank(parameter: Parameter, shape: Sequence[Any]) -> int:
    return max(len(shape) - len(parameter.sizes) + 1, 0)


def _flattened(parameter: Parameter, shape: tuple[Any, ...]) -> tuple[Any, ...]:
    if not parameter.flattened:
        return shape
    count = _leading_rank(parameter, shape)
    return (math.prod(shape[:count]), *shape[count:])
