"""`extends` in op.toml: keys that several ops take from one file."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from pipeline.model import dtypes

OWN = ("schema", "extends")  # these can't be shared

_ADDED_TO = ("nvcc_flags", "requires", "exclude", "strided", "any_strides")
_BY_TENSOR = ("shapes", "dtypes", "aligned", "strides_like", "only_if", "strided", "any_strides")


def merged(shared: Mapping[str, Any], own: Mapping[str, Any], tensors: Collection[str]) -> dict[str, Any]:
    """An op's own entries win. What the shared file says of tensors that this op lacks is left out."""

    def is_tensor(name: str) -> bool:
        return name in tensors or re.sub(r"_\d+$", "", name) in tensors

    def has_tolerance(name: str, value: object) -> bool:
        return not isinstance(value, dict) or is_tensor(name) or name in dtypes.DTYPES or dtypes.is_other_spelling(name)

    found = dict(shared)
    for key in shared.keys() & _BY_TENSOR:
        kept = list(filter(is_tensor, shared[key]))
        found[key] = {name: shared[key][name] for name in kept} if isinstance(shared[key], dict) else kept
    if "tolerance" in shared:
        found["tolerance"] = {name: value for name, value in shared["tolerance"].items() if has_tolerance(name, value)}
    for key, value in own.items():
        if isinstance(value, dict) and isinstance(found.get(key), dict):
            found[key] = found[key] | value
        else:
            found[key] = [*found.get(key, ()), *value] if key in _ADDED_TO else value
    return found
