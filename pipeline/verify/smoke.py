"""A large workload on the emulator: the limits of its first launch, and faults in that launch's first and last blocks.

Its tensors are pages of zeros that exist only once they are touched, so their size costs nothing.
"""

from pipeline.device import harness
from pipeline.device.outcome import Failure
from pipeline.errors import PipelineError
from pipeline.verify import launch, tolerance
from pipeline.verify.builds import Entry
from pipeline.verify.device_array import DeviceArray
from pipeline.verify.launch import Bound
from pipeline.verify.placement import dtype_of, of_call
from pipeline.verify.trial import Trial, reference_at

# How many instructions a block's warps may run. An index can overflow only in a huge tensor, which is worth more.
STEPS = 50_000
STEPS_IF_GROWN = 1_000_000  # for a size that we chose, which every op with `large` pays for
STEPS_IF_HUGE = 20_000_000
_HUGE_BYTES = 1 << 31
_AFFORDABLE_ELEMENTS = 1 << 22  # for inputs() to make


def needs_real_inputs(trial: Trial) -> bool:
    """Integers that inputs() chooses may be indices or lengths, for which zeros won't do."""
    inputs = [argument.name for argument in trial.op.schema.arguments if argument.is_tensor]
    has_integers = any(tolerance.is_integral(dtype_of(trial, name)) for name in inputs)
    return has_integers and reference_at(trial.op.reference).defines("inputs")


def smoke_run(trial: Trial, entry: Entry, may_decline: bool, most_steps: int = STEPS_IF_HUGE) -> Failure | None:
    """What went wrong, if that is certain. A winner `may_decline`, since the default then takes the call."""
    try:
        _run(trial, entry, most_steps)
    except PipelineError:
        return None  # the emulator has ended the call, or inputs() can't take the size
    except Failure as failure:
        is_excused = may_decline and failure.status == "refused"
        is_the_emulators_finding = failure.status == "refused" or failure.lacks_lines
        return failure if is_the_emulators_finding and not is_excused else None
    return None


def _run(trial: Trial, entry: Entry, most_steps: int) -> None:
    op = trial.op
    device = harness.load(trial.harness)
    placements = {name: of_call(trial, name) for name in op.tensors(trial.workload)}
    sizes = [placement.size * dtype_of(trial, name).itemsize for name, placement in placements.items()]
    steps = most_steps if max(sizes, default=0) >= _HUGE_BYTES else STEPS
    scalars = dict(trial.workload.values)
    memories = {}
    if needs_real_inputs(trial):
        if sum(placement.size for placement in placements.values()) <= _AFFORDABLE_ELEMENTS:
            scalars = trial.case().arguments
            memories = launch.memories(trial)
        else:
            steps = 0

    device.configure(trial.sm, check_races=False)
    device.smoke_run(steps)
    arrays = {name: DeviceArray(device, dtype_of(trial, name), placements[name]) for name in placements}
    for name in memories.keys() & arrays.keys():
        arrays[name].upload(memories[name])
    bound = Bound(device, trial, arrays, scalars)
    launch.call(device, device.c.kp_run, entry, bound.values)
