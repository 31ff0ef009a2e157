"""A call too large for the emulator: its host code, the limits on its launches, and their first and last blocks.

Its tensors are pages of zeros that exist only once they are touched, so their size costs nothing.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from pipeline.device import harness
from pipeline.device.harness import Launched
from pipeline.device.outcome import Failure
from pipeline.errors import CannotEmulate, PipelineError
from pipeline.model.findings import Found
from pipeline.verify import inputs, launch, tolerance
from pipeline.verify.builds import Entry
from pipeline.verify.device_array import DeviceArray
from pipeline.verify.launch import Bound
from pipeline.verify.placement import dtype_of, of_call
from pipeline.verify.trial import Trial, frugally, reference_at

# How many instructions a block's warps may run. An index can overflow only in a huge tensor, which is worth more.
STEPS = 50_000
STEPS_IF_GROWN = 1_000_000  # for a size that we chose, which every op with `large` pays for
STEPS_IF_HUGE = 20_000_000
_HUGE_BYTES = 1 << 31
_AFFORDABLE_ELEMENTS = 1 << 22  # of integers, for inputs() to make
_MOST_HOST_STEPS = 10_000

_WRAP = 1 << 32
_NEAR_WRAPPED_END = _WRAP // 512


class Smoked(Struct, frozen=True):
    launched: tuple[Launched, ...]
    failure: Failure | None = None


def record(trials: Sequence[Trial], entry: Entry) -> list[Smoked]:
    """Runs only host code. Where that has much to upload it stops short, since the later sizes are larger still."""
    found = []
    for trial in trials:
        found.append(_run(trial, entry, steps=0))
        if harness.load(trial.harness).steps() > _MOST_HOST_STEPS:
            break
    return found


def smoke_run(trial: Trial, entry: Entry, most_steps: int = STEPS_IF_HUGE) -> Smoked:
    """Its failure is a refusal, or what the emulator has found. Any other may be due to the zeros."""
    sizes = [of_call(trial, name).size * dtype_of(trial, name).itemsize for name in trial.op.tensors(trial.workload)]
    steps = most_steps if max(sizes, default=0) >= _HUGE_BYTES else min(most_steps, STEPS)
    chosen = _chosen(trial)
    smoked = _run(trial, entry, 0 if chosen is None else steps, chosen or {})
    is_certain = smoked.failure and (smoked.failure.status == "refused" or smoked.failure.lacks_lines)
    return smoked if is_certain else Smoked(smoked.launched)


def _chosen(trial: Trial) -> dict[str, Any] | None:
    """Integers that inputs() chooses may be indices or lengths, for which zeros won't do. None if they can't be had."""
    op, workload = trial.op, trial.workload
    reference = reference_at(op.reference)
    arguments = [name for name in op.tensors(workload) if not op.parameter(name).is_result]
    integers = [name for name in arguments if tolerance.is_integral(dtype_of(trial, name))]
    if not (integers and reference.defines("inputs")):
        return {}
    if sum(math.prod(op.shape(name, workload)) for name in integers) > _AFFORDABLE_ELEMENTS:
        return None
    try:
        with frugally():
            return inputs.arguments(reference, op, trial.variant, workload, fills_in=False)
    except (PipelineError, MemoryError):
        return None


def _run(trial: Trial, entry: Entry, steps: int, chosen: Mapping[str, Any] = {}) -> Smoked:
    device = trial.device()
    device.smoke_run(steps)
    try:
        names = trial.op.tensors(trial.workload)
        arrays = {name: DeviceArray(device, dtype_of(trial, name), of_call(trial, name)) for name in names}
    except MemoryError:  # there are not even the addresses for them
        return Smoked(())
    for name in chosen.keys() & arrays.keys():
        arrays[name].upload(arrays[name].placement.memory_for(chosen[name]))
    bound = Bound(device, trial, arrays, chosen or trial.workload.values)
    try:
        launch.call(device, device.c.kp_run, launch.function_at(entry), bound.values)
    except CannotEmulate:  # the rest of the host code rests on results that were never computed
        return Smoked(device.launched())
    except Failure as failure:
        return Smoked(device.launched(), failure.with_traceback(None))  # which would keep the arrays' addresses
    wrapped = (_wrapped(name, array) for name, array in arrays.items() if steps and device.is_whole())
    return Smoked(device.launched(), next(filter(None, wrapped), None))


def _wrapped(name: str, array: DeviceArray) -> Failure | None:
    """The last block works at a tensor's end.

    If it has stopped just a multiple of 2^32 short, an offset has wrapped.
    """
    size = array.dtype.itemsize
    end = size * (1 + sum((count - 1) * stride for count, stride in zip(array.shape, array.strides, strict=True)))
    reach = array.device.reach(array.memory)
    for unit, unit_bytes in (("elements", size), ("bytes", 1)):
        wrapped_end = end % (_WRAP * unit_bytes)
        is_telling = end > wrapped_end > 2 * _NEAR_WRAPPED_END * unit_bytes
        if is_telling and abs(wrapped_end - reach) < _NEAR_WRAPPED_END * unit_bytes:
            cause = f"the last block gets no further than element {reach // size:,} of the {end // size:,} in '{name}'"
            why = f"a count of {unit} has wrapped round at 2^32"
            return Failure(Found.WRAPPED_OFFSET, f"{cause}: {why}", lacks_lines=True)
    return None
