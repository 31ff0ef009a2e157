"""The ops as PyTorch custom ops. This is imported only when they are asked for."""

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ._arguments import as_list, dtype_name
from ._frameworks import Torch
from ._parameters import DTYPE, TENSOR, Parameter, Values
from ._results import Allocator
from ._runtime import Library, Op

torch: Any = importlib.import_module("torch")

_HAS_GET_KERNEL = hasattr(torch.library, "get_kernel")  # from PyTorch 2.9
_AUTOGRAD = torch._C.DispatchKey.Autograd
_NUMBER_DTYPES = {"int": torch.int64, "float": torch.float64, "bool": torch.bool}


class Registration(NamedTuple):
    op: Any  # an Op or an Unavailable
    name: str  # with any overload
    schema: str  # without the name
    defaults: Mapping[str, Any]  # the function's own, by PyTorch's name for each argument. None if it has none
    stand_ins: Mapping[str, Any]  # the defaults that the schema has in place of those
    has_device: bool  # whether the last argument is a device, in place of `like`
    inner_schema: str = ""  # where torch.compile would refuse `schema`, that of an op which takes the results too


def register(library: Library, device: str, registrations: Sequence[Registration]) -> None:
    for registration in registrations:
        op = registration.op
        name = f"{library.name}::{registration.name}"
        if op.name in library.traced:
            continue
        torch.library.define(name, registration.schema)
        if isinstance(op, Op):
            library.traced[op.name] = _CustomOp(registration, name, device).traced
        else:
            torch.library.impl(name, "default", op.call)
            torch.library.register_fake(name, op.call)
            library.traced[op.name] = op.call
    # This is true only in code that torch.compile reads. `is_compiling` is true in every thread while any compiles.
    is_compiling = library.is_compiling = torch.compiler.is_dynamo_compiling
    is_tracing = Torch().tracing_test()
    library.may_be_traced = lambda: is_compiling() or is_tracing()


def _overload(name: str) -> Any:
    namespace, _, rest = name.partition("::")
    op, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), op), overload or "default")


class _CustomOp:
    def __init__(self, registration: Registration, name: str, default_device: str) -> None:
        op: Op = registration.op
        self._op = op
        self._torch = Torch()
        self._allocator = Allocator(op)
        self._default_device = default_device
        self._has_device = registration.has_device
        self._arguments = op.arguments
        self._numbers = [parameter for parameter in op.parameters if parameter.result and parameter.kind != TENSOR]
        self._names = list(registration.defaults)
        self._positions = {name: position for position, name in enumerate(self._names)}
        self._defaults = list(registration.defaults.values())
        self._stand_ins = [(self._positions[name], value) for name, value in registration.stand_ins.items()]
        self._overload = _overload(name)
        self._positional = sum(not argument.kwarg_only for argument in self._overload._schema.arguments)
        if registration.inner_schema:
            self._register_with_inner(name, registration.inner_schema)
        else:
            torch.library.impl(name, "default", self._real)
            torch.library.register_fake(name, self._fake)
        self._guard_transforms(name)
        op.library.has_backward[op.name] = lambda: self._overload.has_kernel_for_dispatch_key(_AUTOGRAD)

    def _guard_transforms(self, name: str) -> None:
        """torch.func takes the tangents and gradients off tensors before `_real` sees them, so this looks first."""
        if not _HAS_GET_KERNEL:
            return
        key = "FuncTorchDynamicLayerFrontMode"
        transform = torch.library.get_kernel(name, key)
        functorch = torch._C._functorch

        def guarded(keys: Any, /, *args: Any, **keywords: Any) -> Any:
            kind = functorch.peek_interpreter_stack().key()
            if kind == functorch.TransformType.Jvp:
                self._op.refuse(self._torch.refuse_tangent, self._completed(args, keywords))
            if kind == functorch.TransformType.Grad and not self._overload.has_kernel_for_dispatch_key(_AUTOGRAD):
                self._op.refuse(self._torch.refuse_gradient, self._completed(args, keywords))
            return transform.call_boxed(keys, *args, **keywords)

        self._guards = torch.library.Library(self._op.library.name, "FRAGMENT")  # they last as long as it does
        self._guards.impl(name, guarded, key, with_keyset=True)

    def _register_with_inner(self, name: str, schema: str) -> None:
        """torch.compile looks only at the op that this one is made of."""
        # No op of the user's starts like this. Without the ending, Python would mangle it in Inductor's code.
        inner = f"{self._op.library.name}::__{self._op.name}_in_place__"
        torch.library.define(inner, schema)
        torch.library.impl(inner, "default", self._real_inner)
        torch.library.register_fake(inner, self._fake_inner)
        torch.library.impl(name, "CompositeImplicitAutograd", self._through_inner)
        self._inner = _overload(inner)
        self._call_with_results = self._op.function(len(self._op.parameters), [one.name for one in self._numbers])

    def traced(self, arguments: Sequence[Any], like: Any) -> Any:
        """What the package's function does while PyTorch traces it."""
        values = [_for_torch(parameter, value) for parameter, value in zip(self._arguments, arguments)]
        if self._has_device:
            values.append(None if like is None else like.device)
        # torch.compile has rules of its own for the keyword `out`, so only what must be is passed by name.
        count = self._positional
        return self._overload(*values[:count], **dict(zip(self._names[count:], values[count:])))

    def _real(self, /, *args: Any, **keywords: Any) -> Any:
        arguments = self._completed(args, keywords)
        like = torch.empty(0, device=arguments.pop() or self._default_device) if self._has_device else None
        return self._run(self._op.call, arguments, like)

    def _run(self, call: Callable[..., Any], arguments: Sequence[Any], like: Any) -> Any:
        stream = None
        if torch.autograd.forward_ad._current_level >= 0:
            if not _HAS_GET_KERNEL:
                raise RuntimeError(f"{self._op.name}: the op has no forward-mode derivative")
            self._op.refuse(self._torch.refuse_tangent, arguments)
        try:
            return call(*arguments, stream, like)
        except ValueError:
            copies = self._copies(arguments)
            if not copies:
                raise
        returned = call(*(copies.get(slot, value) for slot, value in enumerate(arguments)), stream, like)
        for slot, value in copies.items():
            parameter = self._op.parameters[slot]
            if parameter.written:
                for tensor, copy in zip(parameter.items(arguments[slot]), parameter.items(value)):
                    tensor.copy_(copy)
        return returned

    def _copies(self, arguments: Sequence[Any]) -> dict[int, Any]:
        """In place of a clone() that Inductor drops: one that aligns a tensor, or parts it from a written one."""
        pairs = enumerate(zip(self._op.parameters, arguments))
        tensors = {slot: (one, one.items(value)) for slot, (one, value) in pairs if one.kind == TENSOR}
        written = {_memory(tensor) for one, items in tensors.values() if one.written for tensor in items}
        copies = {}
        for slot, (one, items) in tensors.items():
            is_shared = not one.written and any(_memory(tensor) in written for tensor in items)
            if is_shared or any(tensor.data_ptr() % one.alignment for tensor in items):
                made = [self._aligned_copy(tensor, one.alignment) for tensor in items]
                copies[slot] = made if one.is_list else made[0]
        return copies

    def _aligned_copy(self, tensor: Any, alignment: int) -> Any:
        """It has the same strides, so the op refuses those as it would have."""
        span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
        memory = tensor.as_strided([span if tensor.numel() else 0], [1])
        copy = self._torch.aligned(torch.empty_like(memory), alignment).copy_(memory)
        return copy.as_strided(tensor.shape, tensor.stride())

    def _fake(self, /, *args: Any, **keywords: Any) -> Any:
        self._before_tracing(self._completed(args, keywords))
        return self._returned(self._with_results(args, keywords))

    def _through_inner(self, /, *args: Any, **keywords: Any) -> Any:
        values = self._with_results(args, keywords)
        self._inner(*(values.get(parameter.name) for parameter in self._op.parameters))
        return self._returned(values)

    def _real_inner(self, /, *args: Any) -> None:
        returned = self._run(self._call_with_results, args, like=None)
        cells = [cell for parameter, cell in zip(self._op.parameters, args) if parameter in self._numbers]
        for cell, number in zip(cells, returned if isinstance(returned, tuple) else [returned]):
            cell.fill_(number)

    def _fake_inner(self, /, *args: Any) -> None:
        self._before_tracing(args)

    def _completed(self, args: Sequence[Any], keywords: Values) -> list[Any]:
        """A value for each of the schema's arguments. PyTorch leaves out what equals its default."""
        values = [*args, *self._defaults[len(args) :]]
        for name, value in keywords.items():
            values[self._positions[name]] = value
        for position, stand_in in self._stand_ins:
            given = values[position]
            if (tuple(given) if isinstance(given, list) else given) == stand_in:
                values[position] = self._defaults[position]
        return values

    def _before_tracing(self, arguments: Sequence[Any]) -> None:
        if any(parameter.written for parameter in self._arguments):
            _keep_clones_of_slices()
        # As a real call does. Once the op has a backward, PyTorch turns gradients off before it comes here.
        self._op.refuse(self._torch.refuse_gradient, arguments)

    def _with_results(self, args: Sequence[Any], keywords: Values) -> Values:
        """Tracing has no addresses, so these are aligned only as PyTorch's allocator leaves them."""
        arguments = self._completed(args, keywords)
        device = (arguments.pop() if self._has_device else None) or self._default_device
        values = {parameter.name: value for parameter, value in zip(self._arguments, arguments)}
        tensors = [item for one in self._arguments if one.kind == TENSOR for item in one.items(values[one.name])]
        made = self._allocator.allocate(values, tensors[0].device if tensors else device)
        for number in self._numbers:
            made[number.name] = torch.empty((), dtype=_NUMBER_DTYPES[number.kind], device="cpu")
        return {**values, **made}

    def _returned(self, values: Values) -> Any:
        # Reading a fake tensor tells PyTorch that the number is known only when the op has run.
        values = {**values, **{number.name: values[number.name].item() for number in self._numbers}}
        items = []
        for item in self._op.returns:
            items.append(values.get(item) if isinstance(item, str) else [values[name] for name in item])
        return items[0] if len(items) == 1 else tuple(items) or None


def _keep_clones_of_slices() -> None:
    """Inductor takes `x[1:].clone()` for `x[1:]`, and then gives an op that writes it the elements from `x[0]` on."""
    passes: Any = sys.modules.get("torch._inductor.fx_passes.post_grad")
    same_meta: Any = getattr(passes, "same_meta", None)
    if not same_meta or hasattr(same_meta, "compares_offsets"):
        return

    def same_offset_too(*nodes: Any, **keywords: Any) -> bool:
        values = [node.meta.get("val") for node in nodes]
        dense = [value for value in values if isinstance(value, torch.Tensor) and value.layout == torch.strided]
        # As text, since comparing symbolic sizes would tie the graph to the answer.
        return bool(same_meta(*nodes, **keywords)) and len({str(value.storage_offset()) for value in dense}) <= 1

    vars(same_offset_too)["compares_offsets"] = True
    passes.same_meta = same_offset_too


def _memory(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr())


def _for_torch(parameter: Parameter, value: Any) -> Any:
    """The package's functions take more than PyTorch does, such as a dtype by its name."""
    if value is None:
        return None
    if not parameter.is_list:
        return _torch_dtype(value) if parameter.kind == DTYPE else value
    items = as_list(parameter, value)
    return [_torch_dtype(item) for item in items] if parameter.kind == DTYPE else items


def _torch_dtype(value: Any) -> Any:
    return value if isinstance(value, torch.dtype) else getattr(torch, dtype_name(value))
