"""`torch.cuda`, as tests use it, for the GPU that the emulator is. All work is done when a call returns."""

import contextlib
import importlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NoReturn

import pytest

from pipeline.model.gpus import CAPABILITIES, Model
from pipeline.testing.torch_tensors import GPU, for_users, is_gpu

torch: Any = importlib.import_module("torch")
_Stream: Any = torch.Stream
_Event: Any = torch.Event

_MEMORY = 1 << 32  # these five as in the emulator's device.cpp
_FEW_MULTIPROCESSORS = 4
_DEFAULT_SHARED = 48 << 10
_REGISTERS = 65536
_WARP = 32
_FIRST_WITH_BFLOAT16 = 80

_DOING_NOTHING = "init synchronize set_device set_stream empty_cache ipc_collect reset_peak_memory_stats _sleep".split()
_COUNTING_MEMORY = "memory_allocated max_memory_allocated memory_reserved max_memory_reserved".split()


def imitate(gpu: Model) -> None:
    properties = _properties(gpu)
    stream = Stream()
    answers = {
        **dict.fromkeys(_DOING_NOTHING),
        **dict.fromkeys(_COUNTING_MEMORY, 0),
        "is_available": True,
        "is_initialized": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_properties": properties,
        "get_device_name": properties.name,
        "get_device_capability": (properties.major, properties.minor),
        "is_bf16_supported": gpu.sm >= _FIRST_WITH_BFLOAT16,
        "mem_get_info": (_MEMORY, _MEMORY),
        "current_stream": stream,
        "default_stream": stream,
        "is_current_stream_capturing": False,
        "stream": contextlib.nullcontext(),
    }
    fakes = {name: _giving(answer) for name, answer in answers.items()}
    generator = torch.default_generator
    fakes |= {"manual_seed": generator.manual_seed, "manual_seed_all": generator.manual_seed}
    fakes["get_rng_state"] = lambda device=None: generator.get_state()
    fakes["set_rng_state"] = lambda state, device=None: generator.set_state(state)
    for name, fake in fakes.items():
        setattr(torch.cuda, name, for_users(getattr(torch.cuda, name), fake))
    for name in ("range_push", "range_pop", "mark"):
        setattr(torch.cuda.nvtx, name, _giving(None))
    torch.cuda.Stream, torch.cuda.Event, torch.cuda.CUDAGraph = Stream, Event, Graph
    torch.cuda.device.__init__ = torch.cuda.device.__enter__ = torch.cuda.device.__exit__ = _giving(None)
    torch.Tensor.record_stream = _giving(None)
    _take_gpu_for_cpu()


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
        warp_size=_WARP,
    )


def _giving(answer: object) -> Callable[..., Any]:
    return lambda *_arguments, **_keywords: answer


def _take_gpu_for_cpu() -> None:
    """In what names a device and makes no tensor."""
    real_generator, start_autocast = torch.Generator, torch.autocast.__init__

    class Kind(type(real_generator)):  # type: ignore[misc]
        def __call__(cls, device: Any = "cpu") -> Any:
            return real_generator("cpu" if is_gpu(device) else device)

        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, real_generator)

    def autocast(self: Any, device_type: str, dtype: Any = None, *more: Any, **keywords: Any) -> None:
        if device_type == "cuda":
            device_type, dtype = "cpu", dtype or torch.float16
        start_autocast(self, device_type, dtype, *more, **keywords)

    torch.Generator = Kind("Generator", (real_generator,), {})
    torch.autocast.__init__ = autocast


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
