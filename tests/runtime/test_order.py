"""Calls are ordered with their frameworks' work.

The frameworks are stand-ins that behave as their sources say, on the emulator's streams. Work is a memset, and the
emulator refuses two on the same bytes that nothing orders.
"""

import contextlib
import ctypes
import subprocess
from ctypes import byref, c_size_t, c_void_p
from types import SimpleNamespace

import numpy as np
import pytest

from pipeline.runtime import _frameworks, _streams
from pipeline.runtime._frameworks import CUDA, DLTensor, capsule_pointer
from tests.runtime.test_streams import MANAGED
from tests.support.programs import Emulator

NON_BLOCKING = 1

# A fault is an exception of C++, which would end this process.
CATCHER = """
#include <stdexcept>
extern "C" int caught(int (*function)(long, long, long, long), long a, long b, long c, long d) try {
  return function(a, b, c, d);
} catch (const std::exception&) {
  return 0;  // it is the last error too
}
"""


class Cuda:
    def __init__(self, path, catcher):
        self.caught = ctypes.CDLL(str(catcher)).caught
        self.library = ctypes.CDLL(str(path))
        self.library.cudaGetErrorString.restype = ctypes.c_char_p
        self.library.kp_emulator_configure(80, True)
        self.library.kp_emulator_enter(None)  # it watches copies only within a call
        self.byte = 0

    def __call__(self, function, *arguments):
        error = self.caught(getattr(self.library, f"cuda{function}"), *arguments) or self.library.cudaGetLastError()
        if error:
            raise RuntimeError(self.library.cudaGetErrorString(error).decode())

    def new(self, function, *arguments):
        made = c_void_p()
        self(function, byref(made), *arguments)
        return made.value

    def stream(self):
        return self.new("StreamCreateWithFlags", NON_BLOCKING)

    def work(self, memory, stream):
        self.byte += 1
        self("MemsetAsync", c_void_p(memory), self.byte, c_size_t(4), c_void_p(stream))

    def wait(self, stream, other):
        event = c_void_p(self.new("EventCreate"))
        self("EventRecord", event, c_void_p(other))
        self("StreamWaitEvent", c_void_p(stream), event, 0)

    @contextlib.contextmanager
    def capturing(self, stream):
        self("StreamBeginCapture", c_void_p(stream), 0)
        yield
        self("StreamEndCapture", c_void_p(stream), byref(c_void_p()))


class Tensor:
    """Its GPU's current stream has just written it."""

    is_cuda = True
    device = None

    def __init__(self, cuda, current):
        self.cuda = cuda
        self.current = current
        self.memory = cuda.new("Malloc", c_size_t(4))
        self.users = []
        cuda.work(self.memory, current)

    def record_stream(self, stream):
        self.users.append(stream.cuda_stream)

    def free_and_reuse(self):
        for stream in self.users:
            self.cuda.wait(self.current, stream)
        self.cuda.work(self.memory, self.current)


class CuPyArray(Tensor):
    """In managed memory on GPU 1, while GPU 0 is current."""

    def __init__(self, cuda, currents):
        super().__init__(cuda, currents[1])
        self.currents = currents
        self.device, self.id, self.current_gpu = self, 1, 0

    def __enter__(self):
        self.current_gpu = 1

    def __exit__(self, *_):
        self.current_gpu = 0

    def __dlpack_device__(self):
        return MANAGED, 0

    def __dlpack__(self, stream):
        if stream != -1:
            self.cuda.wait(stream, self.currents[self.current_gpu])
        capsule = np.ones(1, "f").__dlpack__()
        DLTensor.from_address(capsule_pointer(capsule, b"dltensor")).device_type = MANAGED
        return capsule


@pytest.fixture(scope="module")
def harness(new_project):
    return Emulator(new_project()).harness


@pytest.fixture(scope="module")
def catcher(tmp_path_factory):
    path = tmp_path_factory.mktemp("catcher") / "catcher.so"
    subprocess.run(["g++", "-shared", "-fPIC", "-xc++", "-", "-o", path], input=CATCHER, text=True, check=True)
    return path


@pytest.fixture
def cuda(harness, catcher, tmp_path, monkeypatch):
    """A copy, so that it has a state of its own."""
    (tmp_path / "copy.so").write_bytes(harness.read_bytes())
    cuda = Cuda(tmp_path / "copy.so", catcher)
    monkeypatch.setattr(_streams, "_capture_query", lambda: cuda.library.cudaStreamIsCapturing)
    return cuda


@pytest.fixture
def pytorch(cuda, monkeypatch):
    def wrapped(handle, device=None):
        return SimpleNamespace(cuda_stream=handle, wait_stream=lambda other: cuda.wait(handle, other.cuda_stream))

    tensor = Tensor(cuda, cuda.stream())
    calls = SimpleNamespace(ExternalStream=wrapped, current_stream=lambda device: wrapped(tensor.current))
    monkeypatch.setattr(_frameworks, "sys", SimpleNamespace(modules={"torch": SimpleNamespace(cuda=calls)}))
    return _frameworks.Torch(), tensor


@pytest.fixture
def cupy(cuda, monkeypatch):
    array = CuPyArray(cuda, [cuda.stream(), cuda.stream()])
    calls = SimpleNamespace(get_current_stream=lambda gpu: SimpleNamespace(ptr=array.currents[gpu]))
    monkeypatch.setattr(_frameworks, "sys", SimpleNamespace(modules={"cupy": SimpleNamespace(cuda=calls)}))
    return _frameworks.CuPy(), array


def call(cuda, framework, tensor, given):
    """What the library does once it has the tensor's description."""
    stream = _streams.given_as(given)
    is_told = framework.announce([tensor], stream)
    cuda.work(tensor.memory, stream.handle)
    if not is_told and not _streams._is_captured(stream.handle):
        cuda("StreamSynchronize", c_void_p(stream.handle))
    return is_told


def test_the_stand_in_sees_a_missing_order(cuda, pytorch):
    with pytest.raises(RuntimeError, match="stream"):
        cuda.work(pytorch[1].memory, cuda.stream())


def test_pytorchs_own_stream_is_ordered_both_ways_with_no_wait_on_the_host(cuda, pytorch):
    assert call(cuda, *pytorch, SimpleNamespace(cuda_stream=cuda.stream(), stream_id=3))
    pytorch[1].free_and_reuse()


@pytest.mark.parametrize("wrap", [int, lambda handle: SimpleNamespace(cuda_stream=handle, stream_id=handle)])
def test_a_foreign_stream_may_be_destroyed_before_the_tensor_is_freed(cuda, pytorch, wrap):
    stream = cuda.stream()
    call(cuda, *pytorch, wrap(stream))
    cuda("StreamDestroy", c_void_p(stream))
    pytorch[1].free_and_reuse()


def test_a_captured_stream_does_not_wait_for_pytorchs(cuda, pytorch):
    stream = cuda.stream()
    with cuda.capturing(stream):
        call(cuda, *pytorch, stream)


def test_a_captured_stream_does_not_wait_for_cupys(cuda, cupy):
    framework, array = cupy
    stream = cuda.stream()
    with cuda.capturing(stream):
        framework.export(array, False, stream, {})
        call(cuda, framework, array, stream)


def test_within_one_graph_a_stream_still_waits(cuda):
    current, side = cuda.stream(), cuda.stream()
    with cuda.capturing(current):
        cuda.wait(side, current)
        assert _streams.may_wait(side, current)
        cuda.wait(current, side)


def test_cupys_managed_array_on_another_gpu_is_waited_for_and_runs_there(cuda, cupy):
    framework, array = cupy
    stream = cuda.stream()
    described, _ = framework.export(array, False, stream, {})
    call(cuda, framework, array, stream)
    assert (described.device_type, described.device_id) == (CUDA, 1)
