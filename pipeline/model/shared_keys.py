"""`extends` in op.toml: keys that several ops take from one file."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from pipeline.errors import located, require_known
from pipeline.model import dtypes

OWN = ("schema", "extends")  # these can't be shared

_ADDED_TO = ("nvcc_flags", "requires", "exclude", "strided", "any_strides")
_BY_TENSOR = ("shapes", "dtypes", "aligned", "strides_like", "only_if", "strided", "any_strides")


def merged(shared: Mapping[str, Any], own: Mapping[str, Any], tensors: Collection[str]) -> dict[str, Any]:
    """An op's own entries win. What the shared file says of tensors that this op lacks is left out."""
    found = dict(shared)
    for key, lacking in _other_tensors(shared, tensors).items():
        kept = [name for name in shared[key] if name not in lacking]
        found[key] = {name: shared[key][name] for name in kept} if isinstance(shared[key], dict) else kept
    for key, value in own.items():
        if isinstance(value, dict) and isinstance(found.get(key), dict):
            found[key] = found[key] | value
        else:
            found[key] = [*found.get(key, ()), *value] if key in _ADDED_TO else value
    return found


def require_tensors(shared: Mapping[str, Any], every_tensor: Collection[str]) -> None:
    """A misspelt one would be left out of every op."""
    for key, lacking in _other_tensors(shared, every_tensor).items():
        with located(key):
            require_known("tensor", lacking, every_tensor)


def _other_tensors(shared: Mapping[str, Any], tensors: Collection[str]) -> dict[str, list[str]]:
    """By key, those that it names and that are not among `tensors`."""
    named = {key: list(shared[key]) for key in _BY_TENSOR if key in shared}
    if "tolerance" in shared:
        tables = [name for name, value in shared["tolerance"].items() if isinstance(value, dict)]
        named["tolerance"] = [
            name for name in tables if name not in dtypes.DTYPES and not dtypes.is_other_spelling(name)
        ]
    return {
        key: [name for name in names if name not in tensors and re.sub(r"_\d+$", "", name) not in tensors]
        for key, names in named.items()
    }
