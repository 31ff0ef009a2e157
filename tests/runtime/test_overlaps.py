"""Views that share memory, and tensors from C that no framework would make."""

import ctypes
import itertools
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.runtime._frameworks import CPU, DLTensor

DL_FLOAT = 2
BUFFER = np.zeros(4096, np.uint8)


@st.composite
def views(draw, dtypes):
    dtype = np.dtype(draw(st.sampled_from(dtypes)))
    dimensions = draw(st.lists(st.tuples(st.integers(1, 4), st.integers(-12, 12)), max_size=3))
    shape = [size for size, _ in dimensions]
    strides = [stride * dtype.itemsize for _, stride in dimensions]
    offset = BUFFER.size // 2 + draw(st.integers(-8, 8)) * dtype.itemsize
    return np.ndarray(shape, dtype, BUFFER, offset, strides)


def addresses(view):
    """In the order of a loop over its elements."""
    indices = itertools.product(*map(range, view.shape))
    return [view.ctypes.data + int(np.dot(index, view.strides)) for index in indices]


def refusal(calling, *arguments):
    try:
        calling.mix(*arguments)
    except ValueError as error:
        return str(error)
    return ""


@settings(max_examples=1500)
@given(y=views(["float32"]))
def test_a_written_view_is_refused_if_and_only_if_it_has_an_element_twice(calling, y):
    has_one_twice = len(set(addresses(y))) < y.size
    assert ("some of its elements share memory" in refusal(calling, y, np.ones(1, "f"))) == has_one_twice


@settings(max_examples=1500)
@given(y=views(["float32"]), x=views(["float32", "uint8"]))
def test_two_views_are_refused_if_and_only_if_numpy_finds_a_shared_byte(calling, y, x):
    has_one_twice = len(set(addresses(y))) < y.size
    is_the_same = addresses(x) == addresses(y) and (x.dtype, x.shape) == (y.dtype, y.shape)
    assert bool(refusal(calling, y, x)) == (has_one_twice or (np.shares_memory(y, x) and not is_the_same))


MATRIX = np.zeros((1024, 1024), np.float32)


@pytest.mark.parametrize(
    ("y", "x"),
    [
        (MATRIX, MATRIX),
        (MATRIX[:, ::2], MATRIX[:, 1::2]),
        (MATRIX[:, :100], MATRIX[:, 100:]),
        (MATRIX[:0], MATRIX),
        (MATRIX[0], np.broadcast_to(MATRIX[1], (5, 1024))),
    ],
    ids=["the same", "interleaved", "side by side", "empty", "a broadcast that is read"],
)
def test_usual_views_of_one_buffer_are_taken(calling, y, x):
    assert refusal(calling, y, x) == ""


@pytest.mark.parametrize(
    "x", [MATRIX[1:], MATRIX.reshape(-1), MATRIX.T, MATRIX[::-1], MATRIX[-1, -1:], MATRIX.view(np.uint8)]
)
def test_a_partial_overlap_names_both(calling, x):
    assert refusal(calling, MATRIX, x) == "mix: y is written, but it shares memory with x, and is not the same view"


def test_the_same_view_is_refused_without_may_alias(calling):
    y = np.zeros(64, np.float32)
    y = y[-y.ctypes.data % 16 // 4 :]
    with pytest.raises(ValueError, match=re.escape('add this to its op.toml: may_alias = [["y", "x"]]')):
        calling.bump(y, y)


@pytest.mark.parametrize(
    ("shape", "strides", "cause"),
    [((2**31 - 1,), (0,), ""), ((2**16, 2**15), (0, 0), "has 2147483648"), ((2,), (4 * 2**31,), "spans 2147483649")],
)
def test_a_tensor_that_an_int_cannot_index_is_refused_without_large(calling, shape, strides, cause):
    x = np.lib.stride_tricks.as_strided(MATRIX, shape, strides)
    said = refusal(calling, np.zeros(1, np.float32), x)
    assert cause in said
    assert said.endswith("large = true") == bool(cause)


def test_an_element_of_a_long_list_is_found(calling):
    rows = list(MATRIX)
    assert "it is the same view as more[700]" in refusal(calling, rows[700], rows[0], rows)
    assert "shares memory with more[700]" in refusal(calling, rows[700][1:], rows[0], rows)


@pytest.mark.parametrize(
    ("shape", "changes", "message"),
    [
        ([-2, -2], {}, "has shape [-2, -2], with a negative size"),
        ([0, -1], {}, "has shape [0, -1], with a negative size"),
        ([2**32, 2**32], {}, "has more elements than fit in 64 bits"),
        ([4], {"byte_offset": 1}, "must be aligned to 4 bytes, but its address is off by 1"),
        ([4], {"shape": None}, "has no shape"),
        ([4], {"ndim": -1}, "has no shape"),
    ],
)
def test_from_c_a_tensor_that_cannot_be_is_refused(calling, shape, changes, message):
    tensor = DLTensor(MATRIX.ctypes.data, CPU, 0, len(shape), DL_FLOAT, 32, 1, (ctypes.c_int64 * len(shape))(*shape))
    for name, value in changes.items():
        setattr(tensor, name, value)
    library = calling._library
    assert library.functions.calling_scale(ctypes.byref(tensor), ctypes.c_double(2), ctypes.byref(tensor), None) == 1
    assert library.last_error().decode() == f"scale: x {message}"
