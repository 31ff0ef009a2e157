"""A candidate is checked, timed and called only at the sizes that its restrictions allow."""

import json

import numpy as np
import pytest

from tests.support.stand_in import FILE, log, winners

OP = """
schema = "which(Tensor x, Tensor? y=None, int k=0) -> Tensor"
source = "k.cu"
checks = [{ n = 8, m = 3 }, { n = 7, m = 3 }, { n = 300, m = 3 }]
tolerance = { atol = 0.5 }
shapes = { x = ["n"], y = ["m"], out = ["n"] }
variants = { dtype = ["float32"] }
[tune]
params = { VECTOR = [4, 1, 64], BLOCK = [1, 2] }
restrictions = ["n % VECTOR == 0", "k < 5", "BLOCK == 1 or m == 3"]
default = [{ when = "n < 256", VECTOR = 4, BLOCK = 2 }, { VECTOR = 4, BLOCK = 1 }, { VECTOR = 1 }]
"""

# Its last digits say which candidate it is.
KERNEL = """
#include <stdlib.h>
#include "op.h"
__global__ void mark(float* out) { out[blockIdx.x] = 100 + VECTOR * 0.01f + BLOCK * 0.001f; }
void Kernels::which(kp::Tensor<const float> x, kp::Tensor<const float> y, int64_t k, kp::Tensor<float> out,
                    cudaStream_t stream) {
  if (x.numel() % VECTOR) abort();
  mark<<<x.numel(), 1, 0, stream>>>(out.data());
}
"""


@pytest.fixture(scope="module")
def built(new_project):
    project = new_project().write("kernels/which/op.toml", OP).write("kernels/which/k.cu", KERNEL)
    project.write("kernels/which/reference.py", "def reference(x, y, k):\n    return 0 * x + 100\n")
    return project, project.doit()


def taker(package, n, *more):
    mark = round(1000 * (float(package.which(np.zeros(n, np.float32), *more)[0]) - 100))
    return divmod(mark, 10)


def test_a_candidate_that_no_check_allows_is_not_tried(built):
    project, run = built
    assert "not tried: 2 of which's candidates, such as dtype=float32 VECTOR=64 BLOCK=1, since no check" in run
    timed = {row["configuration"]["VECTOR"]: len(row["measurements"]) - 1 for row in project.outcomes("which")}
    assert timed == {4: 2, 1: 3}


def test_whatever_has_won_a_call_goes_to_a_candidate_that_allows_it(built):
    package = built[0].package()
    assert {taker(package, n)[0] for n in range(1, 400, 2)} == {1}
    assert {taker(package, n, np.zeros(4, np.float32))[1] for n in (7, 8, 300)} == {1}


@pytest.fixture(scope="module")
def untuned(built, new_project):
    project = new_project()
    for path, data in built[0].contents("kernels").items():
        project.write(path, data)
    project.doit("tune=off")
    return project.package()


@pytest.mark.parametrize(
    ("n", "m", "expected"), [(8, 3, (4, 2)), (8, None, (4, 2)), (8, 4, (4, 1)), (256, 3, (4, 1)), (9, 3, (1, 1))]
)
def test_the_first_default_that_allows_a_call_takes_it(untuned, n, m, expected):
    assert taker(untuned, n, np.zeros(m, np.float32) if m else None) == expected


def test_a_size_that_no_default_serves_is_refused(untuned):
    with pytest.raises(ValueError, match=r"which: no default serves this call, with n = 8 and k = 5: it needs .*k < 5"):
        taker(untuned, 8, None, 5)


def test_a_restriction_holds_for_each_element_of_a_list(project):
    table = """
        schema = "mark(Tensor(a!)[] xs) -> ()"
        source = "k.cu"
        checks = [{ n = [4, 8] }, { n = [4, 3] }]
        shapes = { xs = ["n"] }
        variants = { dtype = ["float32"] }
        tune = { params = { V = [4, 1] }, restrictions = ["n % V == 0"], default = [{ V = 4 }, { V = 1 }] }
        """
    source = """
        #include "op.h"
        __global__ void first(float* x) { *x = V; }
        void Kernels::mark(kp::Tensors<float> xs, cudaStream_t stream) { first<<<1, 1, 0, stream>>>(xs[0].data()); }
        """
    project.write("kernels/mark/op.toml", table).write("kernels/mark/k.cu", source)
    reference = "def reference(xs):\n    xs[0][0] = 1\n"
    reference += "def compare(got, want, arguments):\n    return got['xs'][0][0] in (1, 4)\n"
    project.write("kernels/mark/reference.py", reference).doit("tune=off")
    package = project.package()
    for sizes, vector in [((4, 8, 12), 4), ((4, 8, 13), 1)]:
        tensors = [np.zeros(size, np.float32) for size in sizes]
        package.mark(tensors)
        assert tensors[0][0] == vector


@pytest.mark.slow
def test_on_a_gpu_each_workload_has_its_own_default_and_rivals(gpu):
    rules = "restrictions = ['MODE != 2 or n < 100', 'MODE != 0 or n < 100']\ndefault = [{ MODE = 0 }, { MODE = 1 }]"
    gpu.edit("kernels/bump/op.toml", "workloads", f"{rules}\nworkloads")
    gpu.doit()
    assert winners(gpu) == [(10, 1), (1000, 3)]
    (variant,) = json.loads((gpu / FILE).read_text())["variants"]
    assert [winner["default_ms"] for winner in variant["winners"]] == [4, 30]
    assert {"0/1000", "2/1000"}.isdisjoint(row[2] for row in log(gpu))

    gpu.edit("kernels/bump/op.toml", "restrictions = [", "restrictions = ['MODE != 3 or n > 100', ")
    run = gpu.doit("dispatch", "tune=off")
    assert "but [tune] changed" in run
    assert f"dropped: dtype=float32 MODE=3 in {FILE} can't be verified, since no check has 'n > 100'" in run
