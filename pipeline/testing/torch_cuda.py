"""`torch.cuda`, as tests use it, for the GPU that the emulator is. All work is done when a call returns."""

import contextlib
import functools
import importlib
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

import pytest

from pipeline.model.gpus import CAPABILITIES, Model
from pipeline.testing.torch_tensors import GPU, for_users, is_gpu

torch: Any = importlib.import_module("torch")
_Stream: Any = torch.Stream
_Event: Any = torch.Event

_MEMORY = 1 << 32  # these six as in the emulator's device.cpp
_CACHE = 4 << 10
_FEW_MULTIPROCESSORS = 4
_DEFAULT_SHARED = 48 << 10
_REGISTERS = 65536
_WARP = 32
_FIRST_WITH_BFLOAT16 = 80

_DOING_NOTHING = "init synchronize set_device set_device_index set_stream empty_cache ipc_collect _sleep".split()
_RESETTING_COUNTS = "reset_peak_memory_stats reset_max_memory_allocated reset_accumulated_memory_stats".split()
_COUNTING_MEMORY = "memory_allocated max_memory_allocated memory_reserved max_memory_reserved".split()


def imitate(gpu: Model, cuda_version: str) -> None:
    properties = _properties(gpu)
    stream = Stream()
    answers = {
        **dict.fromkeys([*_DOING_NOTHING, *_RESETTING_COUNTS]),
        **dict.fromkeys(_COUNTING_MEMORY, 0),
        "is_available": True,
        "is_initialized": True,
        "device_count": 1,
        "current_device": 0,
        "current_device_index": 0,
        "current_accelerator": torch.device(GPU.type),
        "get_device_properties": properties,
        "get_device_name": properties.name,
        "is_bf16_supported": gpu.sm >= _FIRST_WITH_BFLOAT16,
        "mem_get_info": (_MEMORY, _MEMORY),
        "current_stream": stream,
        "default_stream": stream,
        "is_current_stream_capturing": False,
        "stream": contextlib.nullcontext(),
    }
    capability = {"get_device_capability": (properties.major, properties.minor)}  # torch.accelerator means another
    for module, own in [(torch.cuda, answers | capability), (torch.accelerator, answers)]:
        for name in own.keys() & vars(module):
            setattr(module, name, for_users(getattr(module, name), _giving(own[name])))
    for name in ("range_push", "range_pop", "mark"):
        setattr(torch.cuda.nvtx, name, _giving(None))
    torch.cuda.Stream, torch.cuda.Event, torch.cuda.CUDAGraph = Stream, Event, Graph
    torch.cuda.device.__init__ = torch.cuda.device.__enter__ = torch.cuda.device.__exit__ = _giving(None)
    torch.Tensor.record_stream = _giving(None)
    if not torch.version.cuda:
        version = property(for_users(_giving(None), _giving(cuda_version)))
        torch.version.__class__ = type("Version", (ModuleType,), {"cuda": version})
    _share_generator()
    _share_autocast()


def _properties(gpu: Model) -> SimpleNamespace:
    own = next(capability for capability in CAPABILITIES if capability.sm == gpu.sm)
    return SimpleNamespace(
        name=f"emulator of {gpu.name}" if gpu.name else "emulator",
        major=gpu.sm // 10,
        minor=gpu.sm % 10,
        multi_processor_count=own.gpus.get(gpu.name, _FEW_MULTIPROCESSORS),
        max_threads_per_multi_processor=own.threads,
        regs_per_multiprocessor=_REGISTERS,
        shared_memory_per_block=_DEFAULT_SHARED,
        shared_memory_per_block_optin=own.block_shared_kib << 10,
        shared_memory_per_multiprocessor=own.shared_kib << 10,
        total_memory=_MEMORY,
        L2_cache_size=_CACHE,
        warp_size=_WARP,
    )


def _giving(answer: object) -> Callable[..., Any]:
    return lambda *_arguments, **_keywords: answer


def _share_generator() -> None:
    """The GPU's is the CPU's."""
    real, default = torch.Generator, torch.default_generator

    class Kind(type(real)):  # type: ignore[misc]
        def __call__(cls, device: Any = "cpu") -> Any:
            return real("cpu" if is_gpu(device) else device)

        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, real)

    torch.Generator = Kind("Generator", (real,), {})
    for module in (torch.cuda, torch.cuda.random):  # torch.compile wants another object for each name
        module.manual_seed = lambda seed: default.manual_seed(int(seed))
        module.manual_seed_all = lambda seed: default.manual_seed(int(seed))
        module.initial_seed = lambda: default.initial_seed()
        module.get_rng_state_all = lambda: [default.get_state()]
        module.get_rng_state = lambda device=None: default.get_state()
        module.set_rng_state = lambda new_state, device=None: default.set_state(new_state)


def _share_autocast() -> None:
    """Likewise."""
    start = torch.autocast.__init__

    @functools.wraps(start)  # torch.compile reads its signature
    def autocast(self: Any, device_type: str, dtype: Any = None, *more: Any, **keywords: Any) -> None:
        if device_type == GPU.type:
            device_type, dtype = "cpu", dtype or torch.float16
        start(self, device_type, dtype, *more, **keywords)

    torch.autocast.__init__ = autocast
    torch.autocast.__enter__, torch.autocast.__exit__ = map(
        _mirrored, (torch.autocast.__enter__, torch.autocast.__exit__)
    )
    torch.amp.custom_fwd, torch.amp.custom_bwd = map(_for_cpu, (torch.amp.custom_fwd, torch.amp.custom_bwd))


def _mirrored(change: Callable[..., Any]) -> Callable[..., Any]:
    """A library's own Python asks for the state of the GPU's autocast, to cast what it gives a kernel."""

    def mirror(*arguments: Any) -> Any:
        result = change(*arguments)
        is_enabled = torch.is_autocast_enabled("cpu")
        torch.set_autocast_enabled(GPU.type, is_enabled)
        torch.set_autocast_dtype(GPU.type, torch.get_autocast_dtype("cpu") if is_enabled else torch.float16)
        return result

    return mirror


def _for_cpu(decorator: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments, **keywords: decorator(*arguments, **keywords | {"device_type": "cpu"})


class Stream(_Stream):  # type: ignore[misc]
    cuda_stream = 0
    device = GPU
    synchronize = wait_stream = wait_event = __enter__ = __exit__ = _giving(None)
    query = _giving(True)

    def __new__(cls, *_arguments: Any, **_keywords: Any) -> Any:
        return super().__new__(cls, device="cpu")

    def record_event(self, event: Any = None) -> Any:
        return event or Event()


class Event(_Event):  # type: ignore[misc]
    record = synchronize = wait = _giving(None)
    query = _giving(True)

    def __new__(cls, *_arguments: Any, **_keywords: Any) -> Any:
        return super().__new__(cls, device="cpu")

    def elapsed_time(self, end: Any) -> NoReturn:
        pytest.skip("the emulator measures no time")


class Graph:
    def __init__(self, *_arguments: Any, **_keywords: Any) -> None:
        pytest.skip("PyTorch's CUDA graphs can't be emulated")
