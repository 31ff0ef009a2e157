"""How large a library is, and what is done about it."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from pipeline.model.library import read_library
from pipeline.package import sizes, wheel
from tests.dispatch.test_table import tuning_file
from tests.support.projects import FILL, kernel_file

# Machine code that compresses well.
LONG = """
__global__ void long_one(float* x) {
#pragma unroll
  for (int i = 0; i < 500; ++i) x[i] = x[i + 1] * x[i];
}
"""


def stored(project):
    return sizes.by_target(project.objects("build/src"))


@pytest.fixture(scope="module")
def built(new_project):
    return new_project().op().sources(archs='["8.0", "9.0a", "9.0+PTX"]', long=LONG)


def test_the_bytes_are_shown_by_op_architecture_and_kernel(built):
    run = built.doit("sizes")
    assert re.search(r"^op or source +stored +sm_80 +sm_90 +sm_90a +compute_90 +host$", run.output, re.M), run
    assert re.search(r"^twice( +[\d.]+ k?B){6}$", run.output, re.M)
    assert re.findall(r"^(\S+)(?: +[\d.]+ k?B){3} +(\w+)$", run.output, re.M) == [
        ("src/long.cu", "long_one"),
        ("twice", "kernel"),
    ]


def test_a_wheel_that_is_too_large_names_its_largest_parts(built, monkeypatch):
    assert "PyPI" not in built.doit("wheel")
    monkeypatch.chdir(built.root)
    (path,) = (built / "build/dist").glob("*.whl")
    monkeypatch.setattr(wheel, "_PYPIS_LIMIT", path.stat().st_size - 1)
    (warning,) = wheel.size_warnings(path, read_library())
    assert "The largest files: demo/libdemo.so (" in warning
    assert "src/long.cu (" in warning


def test_device_code_is_compressed_unless_the_user_has_chosen(project):
    project.sources(long=LONG).doit("compile")
    compressed = stored(project)["sm_80"]
    project.sources("nvcc_flags = ['--compress-mode=none']", long=LONG).doit("compile")
    assert stored(project)["sm_80"] > 3 * compressed


def shipped_kernels(project):
    symbols = subprocess.check_output(["nm", project / "build/lib/demo/libdemo.so"], text=True)
    return len(re.findall(r" t _Z(?!\d+__device_stub)\w*6kernelE?PKfPfi$", symbols, re.M))


def test_a_winner_with_the_code_of_the_default_adds_none(project):
    source = kernel_file("twice", launch="kernel<<<(n + 63) / 64, 64, MODE / 2, stream>>>")
    project.op(source=source, tune="params = { MODE = [0, 1, 2, 3] }")
    project.write("kernels/twice/tuning/a100.json", tuning_file("A100", (1, 1), (1000, 2), (100_000, 3))).doit()
    assert shipped_kernels(project) == 2
    assert [project.package().twice(np.ones(n, "float32")).min() for n in (1, 1000, 100_000)] == [2, 2, 2]


def test_candidates_with_the_same_code_ship_once(project):
    """MODE 0 and 1 are the same, and MODE 2 differs from them only in its host code."""
    launch = 'KP_CHECK(MODE < 2 || n != 7, "it differs"); kernel<<<(n + 63) / 64, 64, 0, stream>>>'
    project.op(source=kernel_file("twice", launch=launch)).write(
        "kernels/twice/op.toml",
        """
        schema = "twice(Tensor x, int MODE) -> Tensor"
        source = "k.cu"
        checks = [{ n = 100 }]
        shapes = { x = ["n"], out = ["n"] }
        variants = { dtype = ["float32"], MODE = [0, 1, 2] }
        """,
    )
    project.edit("kernels/twice/reference.py", "(x)", "(x, MODE)").doit()
    assert shipped_kernels(project) == 2

    twice, x = project.package().twice, np.ones(7, "float32")
    assert twice(x, 0).tolist() == twice(x, 1).tolist() == [2] * 7
    with pytest.raises(ValueError, match="it differs"):
        twice(x, 2)


@pytest.mark.slow
def test_a_library_with_over_2_gib_of_device_code_links_and_loads(cold):
    """Zeros stand in for the code of many architectures, and take no time to compile."""
    cold.write("big.s", '.section .nv_fatbin,"a",@progbits\n.zero 2200000000\n')
    counting = 'static int calls;\nextern "C" int demo_count() { return ++calls; }'
    try:
        subprocess.run(["gcc", "-c", "big.s"], cwd=cold.root, check=True)
        cold.sources("link_flags = ['big.o']", fill=FILL + counting).doit()
        assert os.path.getsize(cold / "build/lib/demo/libdemo.so") > 2**31
        count = [sys.executable, "-c", "import demo; print(demo._library.functions.demo_count())"]
        assert subprocess.check_output(count, cwd=cold / "build/lib") == b"1\n"
    finally:
        shutil.rmtree(cold.root)
