"""A wrong answer fails the build with its cure, whatever `strict` says."""

import pytest

from tests.support.projects import DOUBLE, kernel_file

FOUR_AT_A_TIME = """
  if (4 * i < n) {
    float4 four = reinterpret_cast<const float4*>(x)[i];
    float doubled[] = {2 * four.x, 2 * four.y, 2 * four.z, 2 * four.w};
    for (int j = 0; j < 4; ++j) out[4 * i + j] = doubled[j];
  }"""
IN_FOURS = 'requires = ["n % 4 == 0", "n < 1000000"]'
LAUNCH = "kernel<<<(n + 63) / 64, 64, 0, stream>>>"
IF_ALIGNED = f'KP_CHECK(uintptr_t(x.data()) % 16 == 0, "x must be aligned"); {LAUNCH}'

ROWS = """
schema = "{name}(Tensor x) -> Tensor out"
source = "k.cu"
strided = ["x"]
checks = [{{ rows = 6, cols = 8 }}]
shapes = {{ x = ["...rows", "cols"], out = ["...rows", "cols"] }}
variants = {{ dtype = ["float32"] }}
"""
ROWS_KERNEL = """
#include "op.h"
__global__ void kernel(const float* x, float* out, int stride, int cols) {{
  out[blockIdx.x * cols + threadIdx.x] = 2 * x[blockIdx.x * stride + threadIdx.x];
}}
void Kernels::{name}(kp::Tensor<const float> x, kp::Tensor<float> out, cudaStream_t stream) {{
  int cols = x.size(-1);
  kernel<<<{rows}, cols, 0, stream>>>(x.data(), out.data(), x.dim() > 1 ? {stride} : 0, cols);
}}
"""

HUGE = 2**31 + 64
HUGE_KERNEL = """
#include "op.h"
__global__ void kernel(const float* x, float* out, int64_t n) {{
  {index} i = {index}(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < n) out[i] = 2 * x[i];
}}
void Kernels::{name}(kp::Tensor<const float> x, kp::Tensor<float> out, cudaStream_t stream) {{
  kernel<<<(x.numel() + 63) / 64, 64, 0, stream>>>(x.data(), out.data(), x.numel());
}}
"""
# Each block waits for the one before it, which a smoke run skips.
IN_TURN = """
  static __device__ int turn;
  if (n > 1000 && threadIdx.x == 0) {
    while (atomicAdd(&turn, 0) != blockIdx.x) {}
    atomicExch(&turn, (blockIdx.x + 1) % gridDim.x);
  }
  """


IN_PLACE = "may_alias = [['out', 'x']]"
TWO_STEPS = "if (i < n) out[i] = x[i], out[i] += 2 * x[i], out[i] -= x[i];"


def timed_at(n):
    return f"workloads = [{{ n = {n} }}]"


def add_rows_op(project, name, rows="x.numel() / cols", stride="x.stride(-2)"):
    project.op(name, ROWS_KERNEL.format(name=name, rows=rows, stride=stride))
    project.write(f"kernels/{name}/op.toml", ROWS.format(name=name))


def add_dubious_ops(project):
    zeros = kernel_file("tiny", "if (i < n) out[i] = 0;")
    project.op("tiny", zeros, reference="1e-7 * x")
    project.op("all_nan", kernel_file("all_nan", 'if (i < n) out[i] = nanf("");'), reference="x * np.nan")
    project.op("vector", kernel_file("vector", FOUR_AT_A_TIME))
    add_rows_op(project, "even_stride", stride="x.stride(-2) / 2 * 2")
    add_rows_op(project, "one_leading", rows="x.size(0)")
    add_rows_op(project, "collapsing")
    tall_grid = kernel_file(
        "tall", f"i += blockIdx.y * 64; {DOUBLE}", launch="kernel<<<dim3(1, (n + 63) / 64), 64, 0, stream>>>"
    )
    project.op("tall", tall_grid, tune=timed_at(64 * 65536))
    project.op("narrow", HUGE_KERNEL.format(name="narrow", index="int"), top="large = true", tune=timed_at(HUGE))
    project.op("grown", HUGE_KERNEL.format(name="grown", index="int"), top="large = true")
    project.op("in_place", kernel_file("in_place", TWO_STEPS), top=IN_PLACE)


FINDINGS = {
    "tiny": ["[wrong-result]", "declare tolerance.out = { atol ="],
    "all_nan": ["checks[0] can tell nothing", "NaN for all of out", "inputs()", "[useless-check]"],
    "vector": ["x as a view at an odd offset", "misaligned", "KP_CHECK", "aligned = { x = 16 }"],
    "even_stride": ["x with an odd row stride", "KP_CHECK", "aligned = { x = 16 }"],
    "one_leading": ["...rows as the dimensions [2, 3]", "KP_CHECK"],
    "collapsing": ["x with leading strides that don't collapse", "KP_CHECK"],
    "tall": ["with the timed workload n=4194304", "65535"],
    "narrow": [f"with the timed workload n={HUGE}", "block (33554432, 0, 0)", "kernels/narrow/k.cu:5"],
    "grown": ["[illegal-address]", "kernels/grown/k.cu:5", "take `large` out"],
    "in_place": ["out as the same view as x", "[wrong-result]", "take the pair out of `may_alias`"],
}


@pytest.fixture(scope="module")
def dubious(new_project):
    project = new_project().library("strict = false")
    add_dubious_ops(project)
    return project.fails("--continue")


@pytest.mark.parametrize("op", FINDINGS)
def test_it_is_an_error(dubious, op):
    task = "verify" if op == "all_nan" else "tune"
    error = dubious.error(f"{task}:{op}")
    for part in FINDINGS[op]:
        assert part in error
    assert op == "all_nan" or f"doit replay {op} only=dtype:float32" in error


def test_so_is_a_check_that_zeros_would_pass(project):
    error = project.op(top="tolerance = { atol = 100 }").fails().error("verify:twice")
    assert "checks[0] can tell nothing for dtype=float32: zeros would meet" in error
    assert not (project / "build/lib").exists()


def test_the_cures_and_right_kernels_pass(project):
    project.op("refusing", kernel_file("refusing", FOUR_AT_A_TIME, launch=IF_ALIGNED), top=IN_FOURS)
    project.op("ruled_out", kernel_file("ruled_out", FOUR_AT_A_TIME), top=f"aligned = {{ x = 16 }}\n{IN_FOURS}")
    project.op("wide", HUGE_KERNEL.format(name="wide", index="size_t"), top="large = true", tune=timed_at(HUGE))
    project.op("in_turn", kernel_file("in_turn", IN_TURN + DOUBLE), tune=timed_at(1 << 20))
    project.op("empty").edit("kernels/empty/op.toml", "checks = [", "checks = [{ n = 0 }, ")
    project.op("in_place", top=IN_PLACE)
    assert "warning" not in project.doit()


def test_a_check_that_fits_no_variant_is_an_error(project):
    project.op().edit("kernels/twice/op.toml", "checks = [", 'checks = [{ n = 5, dtype = "bf16" }, ')
    assert "kernels/twice/op.toml: checks[0] can tell nothing" in project.fails("codegen")


def test_a_gap_is_a_warning_until_it_is_waived(project):
    loose = "tolerance = { rtol = 0.2 }"
    assert "[loose-tolerance]" in project.op(top=loose).doit().output.partition("warning: ")[2]
    run = project.op(top=f"{loose}\nwaive = {{ loose-tolerance = 'it is an estimate' }}").doit()
    assert "warning" not in run
    assert "waived: loose-tolerance in twice: it is an estimate" in run


def test_a_library_that_a_new_check_rejects_is_removed_and_a_good_one_stays(project):
    project.op(
        source=kernel_file("twice", "if (i < n && i < 100) out[i] = 2 * x[i];"), top='requires = ["n <= 100"]'
    ).doit()
    good = project.contents()
    project.edit("kernels/twice/k.cu", "2 * x", "3 * x").fails()
    assert project.contents() == good

    project.edit("kernels/twice/k.cu", "3 * x", "2 * x").edit("kernels/twice/op.toml", "n <= 100", "n <= 101").fails()
    assert not (project / "build/lib/demo").exists()
    assert not (project / "build/emulated/demo").exists()


def test_a_failure_shows_what_was_printed_how_the_errors_lie_and_how_to_replay_it(project):
    body = 'if (i == 0) printf("n is %d\\n", n); if (i < n - 3) out[i] = 2 * x[i];'
    source = kernel_file("twice", body, above="#include <stdio.h>")
    error = project.op(source=source, tune="params = { UNUSED = [1] }").fails().error("tune:twice")
    assert "out[97] was never written (3 of 100 elements are wrong: the last 3 elements)" in error
    assert "n is 100" in error
    assert "To run it alone: doit replay twice only=dtype:float32,UNUSED:1" in error


def test_the_reference_of_an_op_that_cannot_be_emulated_is_still_run(project):
    project.op(top="no_emulator = 'needs a GPU'", reference="x[1:]")
    assert "it gave out as float64 [99], but its shape is [100]" in project.fails().error("verify:twice")
