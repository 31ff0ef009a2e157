"""What the tests on a real GPU share.

Its logic is tested with the stand-in, in tests/device/test_hardware_checks.py.
"""

import contextlib
import fcntl
import math
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest

from pipeline.device import discovery
from pipeline.model.library import read_library
from pipeline.tune import tuning_file
from pipeline.verify import inputs
from pipeline.verify.reference import Reference

NEEDS_GPU = [pytest.mark.gpu, pytest.mark.skipif(not discovery.signs(), reason="there is no GPU")]

# Two timers may differ by this factor, and then by what events and a cold cache add to a short kernel.
FACTOR = 1.25
SLACK_MS = 0.01


@pytest.fixture
def whole_gpu(common_folder):
    """Keeps the other test processes off the GPU."""
    with (common_folder / "gpu.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@pytest.fixture(scope="module")
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return torch


class Retimed(NamedTuple):
    what: str
    recorded_ms: float
    measured_ms: float

    @property
    def agrees(self):
        less, more = sorted([self.recorded_ms, self.measured_ms])
        return more <= FACTOR * less + SLACK_MS


def retimed(project, package, place, timer):
    """Every winner in the tuning files, called through the package.

    `place` puts a NumPy array on the device, and `timer` gives a function's milliseconds.
    """
    found = []
    with contextlib.chdir(project.root):
        for op in read_library().ops:
            reference = Reference(op.reference)
            variants = [tuned for path in tuning_file.paths(op) for tuned in tuning_file.read(path).variants]
            for winner in [winner for tuned in variants for winner in tuned.winners]:
                arguments = _arguments(reference, op, winner, place)
                function = getattr(package, op.name)
                measured_ms = timer(lambda function=function, arguments=arguments: function(**arguments))
                found.append(Retimed(f"{op.name} {winner.candidate} with {winner.workload}", winner.ms, measured_ms))
    return found


def _arguments(reference, op, winner, place):
    arguments = inputs.arguments(reference, op, winner.candidate.variant, winner.workload, is_timed=True)
    for name, value in arguments.items():
        if isinstance(value, np.ndarray):
            shape = op.shape(name, winner.workload)
            arguments[name] = place(value if value.size == math.prod(shape) else np.resize(value, shape))
    return arguments


def disagreements(one, other, parts):
    """The parts for which two builds of a program print something else, or end otherwise, with both runs."""
    with ThreadPoolExecutor() as pool:
        runs = zip(parts, pool.map(one.run, parts), map(other.run, parts), strict=True)
        return {part: (first, second) for part, first, second in runs if first != second}
