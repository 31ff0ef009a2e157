"""Tuning on a real GPU."""

import json
import shutil
import statistics

import numpy as np
import pytest

from tests.support import hardware
from tests.support.projects import DOUBLE, ROOT, kernel_file

pytestmark = hardware.NEEDS_GPU

ON_GPU = ("device=gpu", "archs=native")
SAMPLES = 3
FLUSHED_BYTES = 256 << 20  # more than any L2 cache


@pytest.fixture(scope="module")
def library(new_project):
    """Compiled as far as its defaults, which needs no GPU."""
    project = new_project()
    shutil.copytree(ROOT / "kernels", project / "kernels", dirs_exist_ok=True, ignore=shutil.ignore_patterns("tuning"))
    project.doit("compile", *ON_GPU)
    return project


def test_the_library_is_tuned_and_verified(library, whole_gpu):
    run = library.doit(*ON_GPU)
    assert "untuned" not in run
    assert "not verified" not in run
    paths = list((library / "kernels").glob("*/tuning/*.json"))
    assert paths
    for path in paths:
        winners = [winner for variant in json.loads(path.read_text())["variants"] for winner in variant["winners"]]
        assert winners
        assert all(0 < winner["time_ms"] <= winner["default_ms"] for winner in winners)


def test_each_recorded_time_is_what_the_profiler_sees(library, torch, whole_gpu):
    library.doit(*ON_GPU)
    flushed = torch.empty(FLUSHED_BYTES, dtype=torch.uint8, device="cuda")

    def place(array):
        """PyTorch can't read NumPy's bfloat16."""
        return torch.from_numpy(array.view(np.uint8)).cuda().view(getattr(torch, array.dtype.name))

    def profiled_ms(function):
        """It reads the GPU's own records of each kernel, and no events."""
        flushed.zero_()
        torch.cuda.synchronize()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            function()
            torch.cuda.synchronize()
        spans = [event.time_range for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
        return (max(span.end for span in spans) - min(span.start for span in spans)) / 1000

    def timer(function):
        function()
        return statistics.median(profiled_ms(function) for _ in range(SAMPLES))

    found = hardware.retimed(library, library.package("lib", "nnops"), place, timer)
    assert found
    assert [row for row in found if not row.agrees] == []


def test_scratch_memory_costs_next_to_nothing(project, whole_gpu):
    scratch = "void* scratch; if (MODE) cudaMallocAsync(&scratch, 1 << 20, stream); kernel<<<2, 64, 0, stream>>>"
    freeing = "n);\n  if (MODE) cudaFreeAsync(scratch, stream);\n}"
    source = kernel_file("twice", launch=scratch).replace("n);\n}", freeing)
    project.op(source=source, tune="params = { MODE = [0, 1] }\nworkloads = [{ n = 100 }]").doit("tune", *ON_GPU)
    ms = {row["configuration"]["MODE"]: row["measurements"][0]["value"] for row in project.outcomes("twice")}
    assert hardware.Retimed("with scratch", ms[1], ms[0]).agrees


def test_a_fault_and_a_refused_launch_are_blamed_on_their_own_candidates(project, whole_gpu):
    source = kernel_file(
        "twice", f"if (MODE == 1) out[1ll << 40] = 0; {DOUBLE}", launch="kernel<<<n, MODE == 2 ? 2048 : 1, 0, stream>>>"
    )
    project.op(source=source, tune="params = { MODE = [0, 1, 2, 3] }\nworkloads = [{ n = 9999 }]\ntolerate = ['crash']")
    project.doit(*ON_GPU)
    statuses = {row["configuration"]["MODE"]: row["status"] for row in project.outcomes("twice")}
    assert statuses == {0: "ok", 1: "crash", 2: "refused", 3: "ok"}
