"""Dtypes by the names that each framework has for them."""

import contextlib
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from pipeline.runtime._frameworks import CuPy, NumPy


@pytest.mark.parametrize("code", "?bBhHiIlLqQefdFD")
def test_each_of_numpys_dtypes_is_known_by_its_name(code):
    array = np.ones(1, code)
    described, _ = NumPy().export(array, written=False, stream=0, dtypes={array.dtype.name: (1, 2, 3)})
    assert described.bits == 2


def test_a_cupy_that_has_only_the_old_name_makes_a_bool_result(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(bool_=np.bool_, empty=np.empty))
    assert CuPy().empty((2,), "bool", like=SimpleNamespace(device=contextlib.nullcontext())).dtype == bool
