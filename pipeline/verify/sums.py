"""What a right kernel loses in a result's sums, as far as the op's shapes tell."""

import math
from typing import NamedTuple

from pipeline.model import sizes
from pipeline.model.dtypes import DTYPES
from pipeline.model.op import Op, Variant, Workload
from pipeline.model.shapes import declared_name

# Tensor cores cut each term off at this share of the sum so far, so their error grows as fast as the count of terms.
_LOST_PER_TERM = 2.0**-24
_LOST_PER_FLOAT8_TERM = 2.0**-14
_TERMS_IN_A_STEP = 32
_DEVIATIONS = 4  # of the random walk that a float32 sum's roundings take
_LOOSEST = 0.04  # as rtol and as the share of the scale, it still rejects an answer that is 10% off


class Sums(NamedTuple):
    lost: float  # as a share of the result
    is_product: bool  # of factors that tensor cores take as they are


class _Summed(NamedTuple):
    terms: int
    bytes: int  # of an element; 2 for float4, which is summed as exactly as float16


def of(op: Op, variant: Variant, workload: Workload, result: str) -> Sums:
    summed = _summed(op, variant, workload, result)
    lost = _DEVIATIONS * math.sqrt(summed[0].terms) * _LOST_PER_TERM if summed else 0
    factor_bytes = max(summed[0].bytes, summed[1].bytes) if len(summed) > 1 else 0
    if per_term := {1: _LOST_PER_FLOAT8_TERM, 2: _LOST_PER_TERM}.get(factor_bytes):
        lost = max(lost, max(summed[1].terms, _TERMS_IN_A_STEP) * per_term)
    return Sums(min(lost, _LOOSEST), is_product=bool(per_term))


def _summed(op: Op, variant: Variant, workload: Workload, result: str) -> list[_Summed]:
    """The floating arguments that have dimensions which the result lacks, with the most terms first."""
    kept = op.shapes[declared_name(result)].sizes if declared_name(result) in op.shapes else ()
    kept_names = {name for size in kept for name in sizes.names(size)}
    found = []
    for name in op.tensors(workload):
        dtype = DTYPES[op.dtype(name, variant)]
        if op.parameter(name).is_written or not (dtype.tolerance or dtype.is_packed):
            continue
        terms = dtype.lanes
        for size, count in zip(op.shapes[declared_name(name)].sizes, op.shape(name, workload), strict=True):
            if size not in kept and kept_names.isdisjoint(sizes.names(size)):
                terms *= count
        if terms > dtype.lanes:
            found.append(_Summed(terms, 2 if dtype.is_packed else dtype.bytes))
    return sorted(found, key=lambda one: -one.terms)
