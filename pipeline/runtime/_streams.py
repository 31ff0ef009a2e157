"""The stream that a call runs on."""

import ctypes
import operator
from functools import cache
from typing import Any, NamedTuple


class Stream(NamedTuple):
    handle: int
    is_lasting: bool = False  # nobody can destroy it


def given_as(stream: Any) -> Stream:
    """From a handle, or from any library's object."""
    handle = _handle(stream)
    # PyTorch keeps its own streams for ever. One that it has only wrapped has its handle as its id.
    return Stream(handle, is_lasting=not handle or getattr(stream, "stream_id", handle) != handle)


def _handle(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        _version, handle = stream.__cuda_stream__()
        return int(handle)
    if hasattr(stream, "cuda_stream"):  # PyTorch
        return operator.index(stream.cuda_stream)
    if hasattr(stream, "native_handle"):  # torch.Stream
        return operator.index(stream.native_handle)
    if hasattr(stream, "ptr"):  # CuPy
        return operator.index(stream.ptr)
    return operator.index(stream)


def may_wait(stream: int, other: int) -> bool:
    """CUDA refuses to let a stream that is being captured wait for work outside the graph."""
    return stream == other or not _is_captured(stream) or _is_captured(other)


def _is_captured(stream: int) -> bool:
    status = ctypes.c_int()
    if stream and (ask := _capture_query()):
        ask(ctypes.c_void_p(stream), ctypes.byref(status))
    return bool(status.value)


@cache
def _capture_query() -> Any:
    """The driver's, since the runtime's would make a context on the current GPU."""
    try:
        return ctypes.CDLL("libcuda.so.1").cuStreamIsCapturing
    except OSError:  # the call itself will say that there is no driver
        return None
