"""References that are functions of PyTorch's tensors, and references that are the autograd of those."""

import importlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pipeline.errors import PipelineError, require_known
from pipeline.model.schema import Schema
from pipeline.verify.reference import as_arrays


class _InTorch:
    takes_schema = True

    def __init__(self, function: Callable[..., Any], dtype: Any) -> None:
        self._torch: Any = importlib.import_module("torch")
        self._function = function
        self._dtype = dtype

    def __call__(self, schema: Schema, arrays: Mapping[str, Any]) -> Any:
        arguments = self._arguments(arrays)
        returned = self._function(**arguments)
        written = [one.name for one in schema.arguments if one.is_written]
        for name in arguments.keys() & written:
            _assign(arrays[name], arguments[name])
        if not schema.returns:
            for name, value in zip([one for one in written if one not in arguments], _items(returned), strict=False):
                _assign(arrays[name], value)
        return returned

    def _arguments(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """Those that the function has parameters for."""
        parameters = inspect.signature(self._function).parameters
        takes_all = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
        return {name: self._tensor(value) for name, value in arrays.items() if takes_all or name in parameters}

    def _tensor(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._tensor, value))
        if isinstance(value, np.dtype):
            return getattr(self._torch, value.name)
        if not isinstance(value, np.ndarray):
            return value
        tensor = self._torch.from_numpy(value)
        return tensor.to(self._dtype) if self._dtype and tensor.is_floating_point() else tensor


class _Autograd(_InTorch):
    def __init__(
        self, forward: Callable[..., Any], grad_outputs: Sequence[str | None], gradients: Mapping[str, str], dtype: Any
    ) -> None:
        super().__init__(forward, dtype)
        self._grad_outputs = grad_outputs
        self._gradients = gradients

    def __call__(self, schema: Schema, arrays: Mapping[str, Any]) -> Any:
        arguments = self._arguments(arrays)
        require_known("argument", filter(None, self._grad_outputs), arrays)
        require_known(
            "tensor that the op writes", self._gradients, [one.name for one in schema.tensors if one.is_written]
        )
        require_known("argument of both the op and its forward", self._gradients.values(), arguments)
        wanted = {name: arguments[of] for name, of in self._gradients.items() if arguments[of] is not None}
        leaves = [tensor.requires_grad_() for tensor in wanted.values()]
        with self._torch.enable_grad():
            outputs = _items(self._function(**arguments))
            total = sum(
                (output * self._tensor(arrays[name])).sum()
                for output, name in zip(outputs, self._grad_outputs, strict=False)
                if name and arrays[name] is not None
            )
        if isinstance(total, int):
            raise PipelineError("this call has none of grad_outputs")
        found = dict(zip(wanted, self._torch.autograd.grad(total, leaves, materialize_grads=True), strict=True))
        for name in found.keys() & arrays.keys():
            _assign(arrays[name], found[name])
        results = [found.get(one.name) for one in schema.returns]
        return results[0] if len(results) == 1 else tuple(results)


def from_torch(function: Callable[..., Any], *, dtype: Any = None) -> Callable[..., Any]:
    """A `reference` that calls `function` with those of the op's arguments that it has parameters for, as tensors.

    Floating ones are float64, unless there is a `dtype`. If the op returns nothing, what the function returns goes into
    the written arguments that it does not take, in their order.
    """
    return _InTorch(function, dtype)


def from_autograd(
    forward: Callable[..., Any], *, grad_outputs: Sequence[str | None], gradients: Mapping[str, str], dtype: Any = None
) -> Callable[..., Any]:
    """A `reference` for the backward of `forward`, which is called as by `from_torch`.

    `grad_outputs` names the op's argument for each thing that it returns. `gradients` gives, for each tensor that the
    op writes, the argument that it is the gradient of.
    """
    return _Autograd(forward, grad_outputs, gradients, dtype)


def _items(returned: Any) -> Sequence[Any]:
    return returned if isinstance(returned, tuple | list) else [returned]


def _assign(array: Any, tensor: Any) -> None:
    if isinstance(array, list):
        for pair in zip(array, tensor, strict=True):
            _assign(*pair)
    elif array is not None and tensor is not None:
        if tuple(tensor.shape) != array.shape:
            raise PipelineError(f"it gave a tensor of shape {list(tensor.shape)} for one of shape {list(array.shape)}")
        array[...] = as_arrays(tensor)
