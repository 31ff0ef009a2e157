"""The library and its ops. A call runs in kp_python.cpp, which comes here for whatever is not plain."""

import ctypes
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from . import _arguments, _loading, _streams
from ._bridge import Bridge
from ._frameworks import DLDataType, Dtypes, Framework, NeedsGradient, Torch, framework_of
from ._parameters import Parameter, Solution
from ._streams import Stream

_BAD_CALL = 1  # kp::bad_call
_OWN_SPECIAL_NAMES = ("__doc__", "__version__", "__getattr__")


class Library:
    def __init__(self, package: str, name: str, dtypes: Dtypes, needs: Mapping[str, str]) -> None:
        folder = Path(package).resolve().parent
        self.name = name
        self.dtypes = dtypes
        self.dtype_numbers = {name: int.from_bytes(DLDataType(*dtypes[name]), sys.byteorder) for name in dtypes}
        self.dtype_names = {number: name for name, number in self.dtype_numbers.items()}
        self.functions = _loading.load(folder / f"lib{name}.so", needs)
        self.last_error = self.functions[f"{name}_last_error"]
        self.last_error.restype = ctypes.c_char_p
        self.bridge = Bridge(folder, self.dtype_names)
        # Every call asks this. It becomes `Torch.tracing_test` when we first meet PyTorch.
        self.may_be_traced: Callable[[], object] = _is_torch_loaded
        # Registering the ops with PyTorch sets the rest.
        self.has_backward: dict[str, Callable[[], bool]] = {}
        self.is_compiling: Callable[[], bool] = lambda: False
        self.traced: dict[str, Callable[..., Any]] = {}


class Unavailable:
    """In place of an `Op`."""

    def __init__(self, name: str, reason: str) -> None:
        self.name = name
        self._reason = reason

    def call(self, /, *_arguments: Any, **_keywords: Any) -> NoReturn:
        raise RuntimeError(f"{self.name}: {self._reason}")

    call_or_trace = call


class Op:
    def __init__(
        self,
        library: Library,
        name: str,
        parameters: Sequence[Parameter],  # one for each kp::Slot
        solutions: Sequence[Solution],
        axes: Mapping[str, Sequence[str]],
        returns: Sequence[Any],  # each is a parameter's name, or a list of names
    ) -> None:
        self.library = library
        self.name = name
        self.parameters = parameters
        self.solutions = solutions
        self.axes = axes
        self.returns = returns
        self.arguments = [parameter for parameter in parameters if not parameter.result]
        self.call = self.function(len(self.arguments), returns)

    def function(self, given: int, returns: Sequence[Any]) -> Callable[..., Any]:
        """See `Bridge.function`."""
        compiled = self.library.functions[f"{self.library.name}___{self.name}"]
        return self.library.bridge.function(compiled, self, self.parameters, given, returns)

    def call_or_trace(self, arguments: Sequence[Any], stream: Any, like: Any) -> Any:
        """A tracer, like autograd, would see only that `call` makes an empty tensor, so it gets the registered op."""
        library = self.library
        if library.is_compiling() and stream is None:
            return library.traced[self.name](arguments, like)
        items = [item for value in (*arguments, like) for item in _items(value)]
        if any(isinstance(framework_of(item), Torch) for item in items):
            torch = Torch()
            if library.may_be_traced is _is_torch_loaded:
                library.may_be_traced = torch.tracing_test()
            if torch.is_tracing():
                if stream is not None:
                    raise ValueError(f"{self.name}: a call with stream= can't be traced")
                if self.name not in library.traced:
                    raise RuntimeError(f"{self.name}: to trace it, first call {library.name}.register_torch_ops()")
                return library.traced[self.name](arguments, like)
            self.refuse(torch.refuse_tangent, arguments)
        try:
            return self.call(*arguments, stream, like)
        except NeedsGradient:
            if not self.has_backward(stream):
                raise
        return library.traced[self.name](arguments, like)

    def has_backward(self, stream: Any) -> bool:
        """Whether a call can go through the registered op, and get a gradient there."""
        return stream is None and self.library.has_backward.get(self.name, bool)()

    def refuse(self, refusal: Callable[[Any], None], arguments: Sequence[Any]) -> None:
        """Shows `refusal` each of PyTorch's tensors in the arguments."""
        for slot, value in enumerate(arguments[: len(self.arguments)]):
            for item in _items(value):
                if isinstance(framework_of(item), Torch):
                    self.explained(slot, refusal, item)

    def explained(self, slot: int, convert: Callable[..., Any], *arguments: Any) -> Any:
        """What `convert` gives. An error names the op and the parameter."""
        try:
            return convert(*arguments)
        except TypeError as error:
            raise TypeError(f"{self.name}: {self.parameters[slot].name}: {error}") from None
        except ValueError as error:
            kind = NeedsGradient if isinstance(error, NeedsGradient) else ValueError
            raise kind(f"{self.name}: {self.parameters[slot].name}: {error}") from None

    # kp_python.cpp calls the rest.

    def as_list(self, slot: int, value: Any) -> Any:
        return self.explained(slot, _arguments.as_list, self.parameters[slot], value)

    def cleaned(self, slot: int, value: Any) -> Any:
        return self.explained(slot, _arguments.cleaned, self.parameters[slot].kind, value, self.library.dtype_numbers)

    def begin(self, like: Any, stream: Any) -> "Call":
        framework = framework_of(like)
        if isinstance(framework, Torch):
            self.library.bridge.adopt(framework)
        return Call(self, like, Stream(framework.stream(like)) if stream is None else _streams.given_as(stream))

    def raise_error(self, status: int) -> NoReturn:
        message = self.library.last_error().decode(errors="replace")
        if status == _BAD_CALL:
            raise ValueError(message)
        raise RuntimeError(message)


class Call:
    """The tensors of one call that kp_python.cpp leaves to their frameworks."""

    def __init__(self, op: Op, like: Any, stream: Stream) -> None:
        self.stream = stream.handle
        self._stream = stream
        self._op = op
        self._like = like
        self._tensors: dict[Framework, list[Any]] = {}
        self._held: list[object] = []  # what the addresses point into

    def export(self, slot: int, tensor: Any, is_new: int) -> int:
        """The address of its DLTensor. A new one is nobody else's yet, so its framework need not know of the write."""
        parameter = self._op.parameters[slot]
        dtypes = self._op.library.dtypes
        if parameter.bytes_are:
            dtypes = {**dtypes, "uint8": dtypes[parameter.bytes_are]}
        framework = framework_of(tensor)
        written = parameter.written and not is_new
        described, owner = self._op.explained(slot, framework.export, tensor, written, self.stream, dtypes)
        self._tensors.setdefault(framework, []).append(tensor)
        self._held.append((described, owner))
        return ctypes.addressof(described)

    def empty(self, slot: int, shape: tuple[int, ...], order: tuple[int, ...], dtype: int) -> Any:
        """`order` is that of its dimensions in memory, unless it is contiguous."""
        op = self._op
        if self._like is None:
            raise TypeError(f"{op.name}: no argument is a tensor, so pass one as like= to say where results go")
        framework = framework_of(self._like)
        in_memory = tuple(shape[axis] for axis in order) or shape
        tensor = framework.empty(in_memory, op.library.dtype_names[dtype], self._like)
        tensor = framework.aligned(tensor, op.parameters[slot].alignment)
        return framework.permuted(tensor, tuple(map(order.index, range(len(order))))) if order else tensor

    def prepare(self) -> bool:
        """Whether the call must wait for its kernels."""
        told = [framework.announce(tensors, self._stream) for framework, tensors in self._tensors.items()]
        return not all(told)


def export_own(own: ModuleType, package: dict[str, Any]) -> None:
    """Gives the package what the user's __init__.py exports."""
    names = getattr(own, "__all__", [name for name in vars(own) if not name.startswith("_")])
    package["__all__"] = list(dict.fromkeys([*package["__all__"], *names]))
    # A name in __all__ may be that of a module, which importing it puts in the package.
    package.update({name: getattr(own, name) for name in names if hasattr(own, name)})
    package.update({name: vars(own)[name] for name in _OWN_SPECIAL_NAMES if vars(own).get(name)})


def _is_torch_loaded() -> bool:
    return "torch" in sys.modules


def _items(value: Any) -> Sequence[Any]:
    return value if isinstance(value, (list, tuple)) else [value]
