"""What a worker is asked to do with one candidate and one check. A candidate's fault raises `Failure`."""

import importlib.util
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pipeline.codegen.keywords import like_keyword, result_axes
from pipeline.device import harness
from pipeline.device.harness import Filler, Launched
from pipeline.device.outcome import Declined, Failure, OutOfMemory
from pipeline.errors import CannotEmulate
from pipeline.model import names
from pipeline.model.findings import Finding, Found, Severity
from pipeline.model.gpus import Model
from pipeline.store.inputs import Inputs
from pipeline.verify import baseline, compare, inputs, launch, leniency, numpy_dtypes
from pipeline.verify.builds import Entry
from pipeline.verify.device_array import DeviceArray
from pipeline.verify.launch import Launch
from pipeline.verify.numpy_dtypes import Array
from pipeline.verify.placement import Placement, contiguous, dtype_of, of_call, on_host
from pipeline.verify.trial import Setting, Trial, reference_at

T = TypeVar("T")

# The first run had NaN, which max() and comparisons swallow. These are 0, and huge values of each sign in every type.
_OTHER_BYTES = (0x00, 0x7B, 0xFB)

# Runs the candidate, and gives what is wrong with its results, if anything is.
Attempt = Callable[[Filler], Failure | None]

_PACKAGE = "kp_package"  # the library's own name may be that of a module we use

Look = Callable[[dict[str, Array]], None]


# Much right code reads such memory and then drops the value. So the emulator only notes who read it, and the candidate
# is run again with other bytes there. It can't be blamed unless that changes its answer.


def _unwritten_culprit(attempt: Attempt, first: Failure | None, readers: list[str]) -> str | None:
    """Describes the read that matters, if one does. `first` is what was wrong with NaN there."""

    def differs(filler: Filler) -> bool:
        return _cause(attempt(filler)) != _cause(first)

    byte = next((byte for byte in _OTHER_BYTES if differs(Filler(byte))), None)
    if byte is None:
        return None
    guilty = (reader for number, reader in enumerate(readers) if differs(Filler(byte, number)))
    return f"{next(guilty, readers[0])}, which was never written, and the result depends on it"


def _cause(failure: Failure | None) -> str | None:
    return failure.cause if failure else None


def prepare(trial: Trial) -> Inputs:
    """Does what must not count against a candidate's timeout. Returns what the reference read."""
    try:
        if trial.checked:
            trial.case()
        else:
            baseline.resident_inputs(trial)
    except MemoryError as error:
        raise trial.too_large(error) from None
    return references_inputs(trial)


def references_inputs(trial: Trial) -> Inputs:
    return reference_at(trial.op.reference).inputs


def told_apart(path: str, op: str, gpu: Model) -> set[Model]:
    return harness.load(path).told_apart(op, gpu)


def with_reads(function: Callable[..., T], trial: Trial, *args: object) -> tuple[T, Inputs, set[Model]]:
    """The reference's compare() may read files of its own. What the worker has noted would be lost if it died later."""
    result = function(trial, *args)
    read = references_inputs(trial) if trial.checked else frozenset()
    return result, read, told_apart(trial.harness, trial.op.name, trial.gpu)


class Seen(NamedTuple):
    """What a check that has passed tells."""

    findings: list[Finding]
    launched: tuple[Launched, ...] = ()
    steps: int = 0


def run_check(trial: Trial, entry: Entry, look: Look | None = None) -> Seen:
    """Raises for an error. `look` gets each tensor's memory after the call."""
    device = harness.load(trial.harness)
    try:
        with _on_its_device(trial):
            return Seen(_check(trial, entry, look), device.launched(), device.steps())
    except CannotEmulate as error:
        if not trial.layout.is_derived:
            raise
        why = f"the emulator can't run {error.what}. Only a GPU can check this"
        return Seen([Finding(Found.UNCHECKED_LAYOUT, why)])
    except Failure as failure:
        if not trial.layout.is_derived:
            raise
        if isinstance(failure, Declined):
            return Seen([])
        cause = f"{failure.cause}\n  {trial.layout.cures(trial.op)}"
        if failure.status == "refused" and not isinstance(failure, OutOfMemory):
            return Seen([Finding(Found.REFUSED_LAYOUT, cause)])
        raise failure.saying(cause) from None


@contextmanager
def _on_its_device(trial: Trial) -> Iterator[None]:
    device = harness.load(trial.harness)
    if trial.setting != Setting.SECOND_DEVICE:
        yield
        return
    device.require(device.c.kp_set_device(1))
    try:
        yield
    finally:
        device.c.kp_set_device(0)


def _check(trial: Trial, entry: Entry, look: Look | None) -> list[Finding]:
    device = harness.load(trial.harness)
    device.forget_unwritten_reads()
    failure = _attempt(trial, entry, Filler(), check_races=not trial.op.no_race_check, look=look)
    if failure and failure.sticky:
        raise failure  # what the emulator stopped for has been explained already
    found = device.hazards()
    readers = device.unwritten_reads()
    if readers and (message := _unwritten_culprit(partial(_attempt, trial, entry), failure, readers)):
        found.insert(0, Finding(Found.UNINITIALIZED_MEMORY, message))
    if failure:
        clues = [finding.message for finding in found if finding.kind.severity != Severity.SUSPICION]
        raise type(failure)(failure.kind, "\n  ".join([failure.cause, *clues]), lacks_lines=bool(clues))
    for finding in found:
        if finding.kind.is_error(trial.op):
            raise Failure(finding.kind, finding.message, lacks_lines=True)
    return found


def _attempt(
    trial: Trial, entry: Entry, filler: Filler, check_races: bool = False, look: Look | None = None
) -> Failure | None:
    before = launch.memories(trial)
    arguments = Launch(trial, trial.case().arguments, check_races)
    arguments.upload(before)
    arguments.harness.fill(filler)

    def judge() -> None:
        after = arguments.download()
        if look:
            look(after)
        compare.judge_memories(trial, before, after, leniency.judge if trial.is_lenient else compare.judge)

    try:
        arguments.run(entry)
        judge()
        if trial.setting == Setting.GRAPH:
            with arguments.captured(entry) as replay:
                # A second replay shows what host code would have had to set again.
                for _ in range(2):
                    arguments.upload(before, numbers=False)
                    replay()
                    judge()
    except Failure as failure:
        return failure
    return None


def check_package(trial: Trial, package: Path, on_device: bool) -> None:
    """Calls the op as its users will: with NumPy arrays, or with DLPack tensors if `on_device`."""
    op = trial.op
    case = trial.case()
    device = harness.load(trial.harness)
    device.stop_watching()
    # NumPy's arrays can't say that they are packed.
    on_device |= any(numpy_dtypes.is_packed(dtype_of(trial, name)) for name in op.shapes)

    def placed(array: Array, placement: Placement) -> object:
        if on_device:
            return DeviceArray(device, array.dtype, placement).upload(placement.memory_for(array))
        return on_host(array, placement)

    values = dict(case.arguments)
    for name, value in values.items():
        if isinstance(value, np.ndarray):
            values[name] = placed(value, of_call(trial, name))
    keywords = inputs.with_lists(op, trial.workload, values, list(op.schema.arguments))
    keywords |= {axis: trial.variant[axis] for axis in result_axes(op)}
    if like := like_keyword(op.schema):
        keywords[like] = placed(np.zeros(1), contiguous((1,)))
    function = getattr(_import(package), op.name)
    try:
        returned = function(**keywords)
    except (TypeError, ValueError, RuntimeError) as error:
        raise Failure(Found.CRASH, str(error), sticky=True) from None
    values |= inputs.results(op, trial.workload, returned)
    compare.judge(trial, {name: _on_host(values[name]) for name in case.expected})


def _on_host(value: object) -> Array:
    return value.read() if isinstance(value, DeviceArray) else np.asarray(value)


def _import(package: Path) -> Any:
    if _PACKAGE not in sys.modules:
        spec = importlib.util.spec_from_file_location(_PACKAGE, package / "__init__.py")
        assert spec and spec.loader
        sys.dont_write_bytecode = True
        # The user's own Python may replace an op, or import what only the wheel's users have.
        own = f"{_PACKAGE}.{names.OWN_INIT}"
        sys.modules[own] = ModuleType(own)
        sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[_PACKAGE])
    return sys.modules[_PACKAGE]
