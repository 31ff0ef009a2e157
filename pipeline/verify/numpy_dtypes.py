"""Our dtypes as NumPy's."""

from typing import Any

import ml_dtypes  # noqa: F401  (it gives NumPy the names of bfloat16 and the float8 types)
import numpy as np

from pipeline.model.dtypes import DTYPES

Array = np.ndarray[Any, Any]
Dtype = np.dtype[Any]


def named(name: str) -> Dtype:
    """NumPy can't pack numbers, so it holds their bytes, with a label that says what they are."""
    if DTYPES[name].is_packed:
        return np.dtype(np.uint8, metadata={"name": name})
    return np.dtype(name)


def name_of(dtype: Dtype) -> str:
    return str(dtype.metadata["name"]) if dtype.metadata else dtype.name


def is_packed(dtype: Dtype) -> bool:
    return DTYPES[name_of(dtype)].is_packed


def is_power_of_two(dtype: Dtype) -> bool:
    """Whether it has only an exponent, as a block's scale does."""
    return dtype.name == "float8_e8m0fnu"
