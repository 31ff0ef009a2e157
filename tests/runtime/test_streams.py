"""Streams and devices. The real library runs here on the stand-in for CUDA in tests/data/calling."""

import ctypes
import importlib.util
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from pipeline.runtime._frameworks import CUDA, DLTensor, capsule_pointer
from tests.support.projects import require

CAPTURED_STREAM = 99
MANAGED = 13  # DLPack's device type


@pytest.fixture(scope="module")
def real(calling_project):
    return calling_project.package("lib", "calling")


@pytest.fixture
def journal(real):
    take = real._library.functions.calling_journal
    take.restype = ctypes.c_char_p
    take()
    return lambda: take().decode().splitlines()


class OnGpu:
    """Of a framework that we know nothing of."""

    def __init__(self, gpu=0, kind=CUDA):
        self.device = kind, gpu

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, stream):
        capsule = np.ones(2, "f").__dlpack__()
        described = DLTensor.from_address(capsule_pointer(capsule, b"dltensor"))
        described.device_type, described.device_id = self.__dlpack_device__()
        return capsule


def test_a_framework_that_cannot_be_told_of_the_stream_is_waited_for(real, journal):
    real.mix(OnGpu(), OnGpu(), stream=5)
    assert journal() == ["run on 5", "wait for 5"]


def test_a_stream_that_is_being_captured_is_not_waited_for(real, journal):
    real.mix(OnGpu(), OnGpu(), stream=CAPTURED_STREAM)
    assert journal() == [f"run on {CAPTURED_STREAM}"]


@pytest.mark.parametrize("before", [0, 1], ids=["no context", "GPU 0's"])
def test_a_call_for_another_gpu_leaves_the_thread_its_context_and_makes_no_other(real, journal, before):
    functions = real._library.functions

    def context_after_a_call():
        context = ctypes.c_long(before)
        functions.cuCtxSetCurrent(context)
        real.mix(OnGpu(1), OnGpu(1))
        functions.cuCtxGetCurrent(ctypes.byref(context))
        return context.value

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(context_after_a_call).result() == before
    assert [line for line in journal() if "context" in line] == ["context on 1"]


def test_managed_memory_goes_with_any_gpu(real, journal):
    real.mix(OnGpu(0, MANAGED), OnGpu(1))
    assert "context on 1" in journal()


Describe = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.POINTER(DLTensor))
CurrentStream = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_void_p))


class Exchange(ctypes.Structure):
    _fields_ = (("unused", ctypes.c_void_p * 5), ("describe", Describe), ("current_stream", CurrentStream))


def test_pytorchs_tensors_run_on_the_current_stream_of_their_gpu_with_no_wait(real, journal, torch, monkeypatch):
    y, x = torch.ones(2), torch.ones(2)
    with pytest.raises(ValueError, match="must be on a CUDA device"):
        real.mix(y, x)
    table = real._library.bridge._torch
    pytorchs = Exchange.from_address(table.exchange)

    def on_second_gpu(tensor, described):
        status = pytorchs.describe(tensor, described)
        described[0].device_type, described[0].device_id = CUDA, 1
        return status

    def current_stream(device_type, gpu, stream):
        stream[0] = 70 + gpu
        return 0

    stand_in = Exchange(describe=Describe(on_second_gpu), current_stream=CurrentStream(current_stream))
    monkeypatch.setattr(table, "exchange", ctypes.addressof(stand_in))
    real.mix(y, x)
    assert journal() == ["context on 1", "run on 71"]


@pytest.fixture
def told(torch, monkeypatch):
    """What PyTorch is told of a tensor that claims to be on a GPU, whose current stream is 7."""
    said = []

    def stream(handle):
        return SimpleNamespace(cuda_stream=handle, wait_stream=lambda other: said.append((handle, other.cuda_stream)))

    class Claiming(torch.Tensor):
        is_cuda = True

        def record_stream(self, stream):
            said.append(f"in use on {stream.cuda_stream}")

    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: stream(7))
    monkeypatch.setattr(torch.cuda, "default_stream", lambda device: stream(0))
    monkeypatch.setattr(torch.cuda, "ExternalStream", lambda handle, device: stream(handle))
    return SimpleNamespace(said=said, tensor=torch.ones(2).as_subclass(Claiming))


@pytest.mark.parametrize("stream", [0, 5])
def test_another_stream_waits_for_pytorchs_and_holds_the_input_and_the_result(calling, told, stream):
    calling.scale(told.tensor, 2.0, stream=SimpleNamespace(cuda_stream=stream, stream_id=3))
    assert told.said == [(stream, 7), f"in use on {stream}", f"in use on {stream}"]


@pytest.mark.parametrize("stream", [None, 7])
def test_the_current_stream_needs_neither(calling, told, stream):
    calling.scale(told.tensor, 2.0, stream=stream)
    assert told.said == []


@pytest.fixture(scope="module")
def jnp():
    require(importlib.util.find_spec("jax"), "JAX")
    return importlib.import_module("jax.numpy")


def test_jax_gets_results_of_its_own_kind(calling, jnp):
    x = jnp.float32([1, 2])
    doubled, tripled = calling.scale(x, 2.0), calling.scale(x, 3.0)
    assert type(doubled) is type(x)
    assert (doubled.tolist(), tripled.tolist()) == ([2, 4], [3, 6])


def test_jaxs_arrays_are_not_written(calling, jnp):
    with pytest.raises(ValueError, match="mix: y: JAX's arrays are immutable"):
        calling.mix(jnp.ones(2), jnp.ones(2))
