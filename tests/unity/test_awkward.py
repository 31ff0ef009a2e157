"""Generated kernel files either are refused a unity build, or have the same PTX in it as alone.

KP_TEST_SEEDS=400 tries that many files.
"""

import os
import re
import subprocess

import pytest

from pipeline.nvcc import plan
from pipeline.system import files
from pipeline.unity import safety
from pipeline.unity.source import NAMESPACE, Inseparable
from pipeline.unity.unity_build import UnityBuild
from tests.support.projects import NVCC
from tests.unity import awkward

SEEDS = int(os.environ.get("KP_TEST_SEEDS", 2 * awkward.ROUNDS * len(awkward.KINDS)))
FEWEST_SHARED = SEEDS // 8


def nvcc(args, phase):
    """Only the device's side, and no further than `phase`. None if it fails."""
    result = subprocess.run([NVCC, *(arg for arg in args if arg != "-c"), phase, "-o", "output"], capture_output=True)
    if result.returncode:
        return None
    with open("output", "rb") as output:
        return output.read()


def instructions(ptx, namespace=""):
    """Those of the one kernel in `namespace`, without its name."""
    (kernel,) = re.findall(rf"\.entry \w*{namespace}.*?^}}", ptx.decode(), re.S | re.M)
    return re.sub(r"_Z\w+", "", kernel)


def shared_ptx(units, unit):
    """None if the unit is refused. These are the steps of `Units.compile`, less its cache and the host's side."""
    if not unit.is_shared:
        return None
    try:
        safety.check_headers(["kernels/twice/own.h"], units.op.source.parent)
        for kind, phase in [(plan.PREPROCESS, "-E"), (plan.CICC, "-ptx")]:
            output = nvcc(units.args(unit), phase)
            if output is None:
                return None
            safety.inspect_stage(kind, output)
    except Inseparable:
        return None
    return output


@pytest.mark.slow
def test_a_shared_unit_means_what_the_file_means_alone(cold, candidates):
    shared = []
    changed = []
    for seed in range(SEEDS):
        generated = awkward.kernel_file(seed)
        cold.write("kernels/twice/own.h", generated.header.encode())
        cold.op(source=generated.source.encode(), dtypes=["int32", "int64"])
        loaded = candidates()
        units = UnityBuild(loaded)
        unit, *_ = units.plan_whole(loaded.defaults)
        ptx = shared_ptx(units, unit)
        if ptx is None:
            continue
        shared.append(seed)
        last = unit.members[-1]  # which has a neighbour before it
        files.write_all(loaded.folder(last).parent, loaded.texts([last]))
        alone = nvcc(loaded.nvcc_args(last, unit.targets), "-ptx")
        if alone is None or instructions(ptx, NAMESPACE + last.id) != instructions(alone):
            changed.append(seed)
    print(f"{len(shared)} of {SEEDS} files shared a unit")
    assert changed == [], awkward.kernel_file(changed[0]).source
    assert len(shared) >= FEWEST_SHARED
