"""build/tuning/<op>.json: every outcome of a run, in the T4 format that other tuning tools read."""

import statistics
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from pipeline.device.device import Device
from pipeline.device.outcome import Outcome
from pipeline.model.findings import Status
from pipeline.model.op import Params, Workload
from pipeline.model.winner import Winner
from pipeline.system import files

WITH = " with "  # in a measurement's name, before its workload. The one that has none is the mean of them all

_INVALIDITY = {
    "ok": "correct",
    "compile": "compile",
    "refused": "runtime",
    "wrong": "correctness",
    "crash": "runtime",
    "timeout": "timeout",
    "hazard": "correctness",
}


class Measurement(Struct, frozen=True):
    name: str
    value: float
    unit: str


class Result(Struct, frozen=True):
    configuration: Params  # the variant's axes too
    times: dict[str, list[float]]
    invalidity: str
    correctness: int
    objectives: list[str]
    measurements: list[Measurement]
    # These are our own additions.
    device: str
    default: bool
    status: Status
    cause: str


class Metadata(Struct, frozen=True):
    winners: list[Winner]


class Log(Struct, frozen=True):
    metadata: Metadata
    results: list[Result]


def measurement_name(workload: Workload) -> str:
    return f"time{WITH}{workload}"


def result(outcome: Outcome, device: Device, workloads: Sequence[Workload], is_default: bool) -> Result:
    pairs = zip(workloads, outcome.timings, strict=True) if outcome.timings else ()
    timings = [(workload, timing) for workload, timing in pairs if timing]
    name, unit = device.measurement
    measurements = [Measurement(f"{name}{WITH}{workload}", timing.ms, unit) for workload, timing in timings]
    if measurements:
        mean = statistics.geometric_mean(measurement.value for measurement in measurements)
        measurements.insert(0, Measurement(name, mean, unit))
    return Result(
        configuration=outcome.candidate.variant | outcome.candidate.params,
        times={"runtimes": [sample for _, timing in timings for sample in timing.samples if device.has_clock]},
        invalidity=_INVALIDITY[outcome.status],
        correctness=int(outcome.passed),
        objectives=[name],
        measurements=measurements,
        device=device.name,
        default=is_default,
        status=outcome.status,
        cause=files.printable(outcome.cause),
    )


def write(path: Path, op: str, results: Sequence[Result], winners: Sequence[Winner]) -> None:
    named = [msgspec.to_builtins(winner) | {"measurement": measurement_name(winner.workload)} for winner in winners]
    metadata = {"timeunit": "milliseconds", "op": op, "winners": named}
    document = {"schema_version": "1.0.0", "metadata": metadata, "results": results}
    files.write(path, msgspec.json.format(msgspec.json.encode(document), indent=1) + b"\n")


def read(path: Path) -> Log:
    """Empty if the op has not been tuned, as under tune=off."""
    if not path.exists():
        return Log(Metadata([]), [])
    return msgspec.json.decode(path.read_bytes(), type=Log)
