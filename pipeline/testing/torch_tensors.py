"""PyTorch's CPU tensors, disguised as a GPU's.

A test must still be able to tell the two apart, or `if x.is_cuda` would send its reference to the kernel too. So memory
is marked once it is known to be the host's, and the rest counts as the GPU's. PyTorch's own code sees the truth.
"""

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any

torch: Any = importlib.import_module("torch")
_devices: Any = importlib.import_module("torch.utils._device")
_trees: Any = importlib.import_module("torch.utils._pytree")
_Mode: Any = importlib.import_module("torch.utils._python_dispatch").TorchDispatchMode

GPU = torch.device("cuda", 0)
_CPU = torch.device("cpu")
_MARK = "kp_is_on_host"
_LIKE = "empty_like zeros_like ones_like full_like rand_like randn_like randint_like normal".split()
_NEW = "new_empty new_empty_strided new_zeros new_ones new_full new_tensor".split()

_real = torch._C.TensorBase
_knowing: list[str] = ["torch.", f"{__package__}."]  # the modules that see the truth, by how their names start


def disguise(package: str) -> None:
    _knowing.extend(f"{package}.{module}" for module in ("_frameworks", "_results", "_torch"))
    tensor = torch.Tensor
    tensor.device = property(
        for_users(_real.device.__get__, lambda x: GPU if _is_on_gpu(x) else _real.device.__get__(x))
    )
    tensor.is_cuda = property(for_users(_real.is_cuda.__get__, _is_on_gpu))
    tensor.is_cpu = property(for_users(_real.is_cpu.__get__, lambda x: _real.is_cpu.__get__(x) and not _is_on_gpu(x)))
    tensor.get_device = for_users(_real.get_device, lambda x: 0 if _is_on_gpu(x) else -1)
    tensor.to = _to
    tensor.cuda = lambda x, device=None, non_blocking=False, **options: _moved(_real.to(x, **options), to_host=False)
    tensor.cpu = lambda x, **options: _moved(_real.cpu(x, **options), to_host=True)
    tensor.type_as = lambda x, other: _to(x, other)
    tensor.pin_memory = lambda x, device=None: x
    deep_copy = tensor.__deepcopy__
    tensor.__deepcopy__ = lambda x, memo: _marked(deep_copy(x, memo), is_on_host(x))

    constructors = {function.__name__ for function in _devices._device_constructors()}
    for name in [name for name in [*constructors, *_LIKE] if hasattr(torch, name)]:
        setattr(torch, name, _placing(getattr(torch, name)))
        torch.jit._builtins._register_builtin(getattr(torch, name), f"aten::{name}")
    for name in _NEW:
        setattr(tensor, name, _placing(getattr(_real, name)))
    torch.fft.fftfreq, torch.fft.rfftfreq = _placing(torch.fft.fftfreq), _placing(torch.fft.rfftfreq)
    torch.get_default_device = for_users(torch.get_default_device, _named_default_device)
    torch.serialization.register_package(0, lambda _: None, lambda memory, place: memory if "cuda" in place else None)
    from_numpy = torch.from_numpy
    torch.from_numpy = lambda array: _marked(from_numpy(array), is_host=True)
    _Marking().__enter__()


def for_users(real: Callable[..., Any], fake: Callable[..., Any]) -> Callable[..., Any]:
    def either(*arguments: Any, **keywords: Any) -> Any:
        is_known = torch.compiler.is_compiling() or _knows(sys._getframe(1))
        return (real if is_known else fake)(*arguments, **keywords)

    return either


def is_gpu(device: Any) -> bool:
    return isinstance(device, int) or (device is not None and torch.device(device).type == "cuda")


def is_on_host(value: object) -> bool:
    return _has_memory(value) and getattr(_real.untyped_storage(value), _MARK, False)


def _is_on_gpu(tensor: Any) -> bool:
    return _has_memory(tensor) and not is_on_host(tensor)


def _has_memory(value: Any) -> bool:
    """A wrapper, such as a tensor of vmap's or a fake one, has none of its own."""
    is_tensor = isinstance(value, torch.Tensor) and type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    return is_tensor and torch._C._has_storage(value) and _real.is_cpu.__get__(value)


def _knows(frame: Any) -> bool:
    """Code that PyTorch generates has no module."""
    module = frame.f_globals.get("__name__", "torch") + "."
    return bool(module.startswith(tuple(_knowing)) and not module.startswith("torch.testing._internal."))


def _marked(tensor: Any, is_host: bool) -> Any:
    if not torch.compiler.is_compiling() and _has_memory(tensor):
        setattr(_real.untyped_storage(tensor), _MARK, is_host)
    return tensor


def _moved(tensor: Any, to_host: bool) -> Any:
    if torch.compiler.is_compiling() or not _has_memory(tensor) or is_on_host(tensor) == to_host:
        return tensor
    moved = _marked(tensor.clone(), to_host)
    if moved.grad_fn:
        moved.grad_fn.register_hook(lambda gradients, _: (_moved(gradients[0], not to_host),))
    return moved


def _to(tensor: Any, *arguments: Any, **keywords: Any) -> Any:
    first = arguments[0] if arguments else None
    if isinstance(first, torch.Tensor):
        return _moved(_real.to(tensor, *arguments, **keywords), to_host=is_on_host(first))
    is_positional = isinstance(first, str | int | torch.device)
    device = first if is_positional else keywords.get("device")
    if is_gpu(device):
        arguments, keywords = (
            ((_CPU, *arguments[1:]), keywords) if is_positional else (arguments, keywords | {"device": _CPU})
        )
    result = _real.to(tensor, *arguments, **keywords)
    # When PyTorch's own code says "cpu", it may have read that off one of the GPU's tensors.
    if device is None or torch.compiler.is_compiling() or (not is_gpu(device) and _knows(sys._getframe(1))):
        return result
    return _moved(result, to_host=not is_gpu(device))


def _default_device() -> Any:
    """PyTorch's own function would make a tensor there."""
    modes = [] if torch.compiler.is_compiling() else torch.overrides._get_current_function_mode_stack()
    return next((mode.device for mode in reversed(modes) if isinstance(mode, _devices.DeviceContext)), None)


def _named_default_device() -> Any:
    device = _default_device()
    return GPU if is_gpu(device) else device or _CPU


def _placing(function: Callable[..., Any]) -> Callable[..., Any]:
    """For one that makes a tensor, and takes `device`. Without that, it follows a tensor, or else the default."""

    @functools.wraps(function)
    def place(*arguments: Any, **keywords: Any) -> Any:
        given = next((one for one in (*arguments, *keywords.values()) if isinstance(one, torch.Tensor)), None)
        device = keywords.get("device")
        if device is None and given is None:
            device = _default_device()
        keywords.pop("pin_memory", None)
        result = (
            function(*arguments, **keywords | {"device": _CPU}) if is_gpu(device) else function(*arguments, **keywords)
        )
        if torch.compiler.is_compiling() or (device is None and given is not None):
            return result
        if device is not None and not is_gpu(device) and _knows(sys._getframe(1)):
            return result
        shares_memory = _has_memory(given) and _has_memory(result) and _real.is_set_to(result, given)
        return (_moved if shares_memory else _marked)(result, not is_gpu(device))

    return place


class _Marking(_Mode):  # type: ignore[misc]
    """What is computed from the host's tensors alone is the host's."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        results = function(*arguments, **(keywords or {}))
        tensors = [one for one in _trees.tree_leaves((arguments, keywords)) if isinstance(one, torch.Tensor)]
        if tensors and all(map(is_on_host, tensors)):
            for result in _trees.tree_leaves(results):
                _marked(result, is_host=True)
        return results
