"""The emulator against a real GPU: every program that tests its instructions must print the same on both."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from pipeline.device import device
from pipeline.model.archs import Target
from tests.emulator import test_cutlass, test_oracles, test_right_code
from tests.support import hardware
from tests.support.programs import PROGRAMS, Emulator, Program, cutlass_flags
from tests.support.projects import NVCC

pytestmark = hardware.NEEDS_GPU

HOPPER = 90
CUTLASS = "oracles/cutlass.cu"
PARTS = {
    "oracles/scalars.cu": list(test_oracles.CASES),
    "oracles/wmma.cu": ["products"],
    CUTLASS: list(test_cutlass.CASES),
}
for source, name in test_right_code.CASES:
    PARTS.setdefault(source, []).append(name)


def can_run(source, sm):
    if source == CUTLASS:
        return sm == HOPPER and "KP_TEST_CUTLASS" in os.environ
    if source == "hopper.cu":
        return sm == HOPPER
    return sm >= HOPPER or source != "oracles/scalars.cu"


@pytest.fixture(scope="module")
def target(new_project):
    project = new_project().op()
    project.doit("_device", "device=gpu")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project.root)
        sm = device.chosen()[0].sm
    return Target(sm, "a" if sm == HOPPER else "")


@pytest.fixture(scope="module")
def builds(new_project, target, tmp_path_factory):
    """For each program that this machine can run, its build for the emulator and that for the GPU."""
    emulator = Emulator(new_project())
    flags = {source: cutlass_flags() if source == CUTLASS else [] for source in PARTS if can_run(source, target.sm)}
    # A toolkit from wheels has no stub of the driver.
    driver = [f"-L{folder}" for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]
    driver.append("-Xlinker=-l:libcuda.so.1")

    def natively(source):
        path = tmp_path_factory.mktemp("native") / "program"
        code = f"-gencode=arch=compute_{target.sm}{target.suffix},code={target}"
        cmd = [NVCC, "-std=c++17", code, *flags[source], PROGRAMS / source, *driver, "-o", path]
        subprocess.run(cmd, check=True)
        return Program(path)

    with ThreadPoolExecutor(2 * len(flags)) as pool:
        emulated = {source: pool.submit(emulator.build, source, target, flags[source]) for source in flags}
        native = {source: pool.submit(natively, source) for source in flags}
    return {source: (emulated[source], native[source]) for source in flags}


@pytest.mark.parametrize("source", PARTS)
def test_both_print_the_same(builds, source, whole_gpu):
    if source not in builds:
        pytest.skip("it needs another GPU, or CUTLASS")
    emulated, native = (build.result() for build in builds[source])
    assert hardware.disagreements(emulated, native, PARTS[source]) == {}
