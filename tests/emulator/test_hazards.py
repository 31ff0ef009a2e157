"""What a GPU may forgive is an error unless it is excused. Right code that resembles it is no finding."""

import pytest

from tests.support.projects import kernel_file

HELPER = "__device__ __forceinline__ float larger(const float* tile, float v) { return fmaxf(tile[threadIdx.x], v); }"

# The body starts on line 5.
BODY = """\
__shared__ float tile[64];
  const int t = threadIdx.x;
  float v = i < n ? x[i] : 0;
  if (MODE == 1) {  // a shuffle used as a barrier
    tile[t ^ 1] = v;
    v = __shfl_xor_sync(~0u, v, 1);
    v = __shfl_xor_sync(~0u, static_cast<volatile float*>(tile)[t], 1);
  }
  if (MODE == 2 && t < n / 50) tile[t] = v;
  if (MODE == 2) v = larger(tile, v);  // unwritten memory reaches the result
  if (MODE == 3 && t < n / 50) tile[t] = v;
  if (MODE == 3) {  // unwritten memory is read, and dropped
    float maybe = static_cast<volatile float*>(tile)[t];
    v = t < n / 50 ? maybe : v;
  }
  if (MODE == 4) {  // the optimiser merges this store with the last one
    if (t % 2 && i < n) {
      out[i] = 2 * v;
      return;
    }
    tile[t] = v;
    __syncthreads();
    v = static_cast<volatile float*>(tile)[t];
  }
  if (i < n) out[i] = 2 * v;"""

SCRATCH = """\
float* scratch;
  cudaMallocAsync(&scratch, 400, stream);
  kernel<<<2, 64, 0, stream>>>(x.data(), scratch, 50);
  cudaMemcpyAsync(out.data(), scratch, 400, cudaMemcpyDeviceToDevice, stream);
  (void)"""

AROUND_BARRIER = """\
__shared__ volatile float tile[64];
  if (i < n) {
    tile[threadIdx.x] = x[i];
    __syncthreads();
    out[i] = 2 * tile[threadIdx.x];
  }"""


# A library that the project has a copy of. Both ends of a race go through all its helpers.
LIBRARY = "__device__ __forceinline__ void move0(const float* from, float* to) { *to = *from; }\n" + "".join(
    f"__device__ __forceinline__ void move{n + 1}(const float* from, float* to) {{ move{n}(from, to); }}\n"
    for n in range(12)
)
THROUGH_LIBRARY = """\
__shared__ float tile[64];
  move12(x + threadIdx.x, tile + threadIdx.x);
  move12(tile + 63 - threadIdx.x, out + threadIdx.x);"""


@pytest.fixture(scope="module")
def project(new_project):
    tune = "params = { MODE = [0, 1, 2, 3, 4] }\ntolerate = ['wrong', 'crash']"
    return new_project().op("risky", kernel_file("risky", BODY, HELPER), tune=tune)


@pytest.fixture(scope="module")
def lenient(project):
    return project.library("strict = false").doit("tune:risky")


@pytest.fixture(scope="module")
def strict(project):
    project.library().doit("tune:risky")
    return {row["configuration"]["MODE"]: row for row in project.outcomes("risky")}


def warning(run, mode):
    (line,) = [line for line in run.output.splitlines() if line.startswith("warning: risky") and f"MODE={mode}" in line]
    return line


def test_without_strict_only_the_hazard_is_excused(lenient):
    assert "risky tried 5 on emulator: 4 passed" in lenient
    assert lenient.output.count("warning: risky") == 1


def test_a_shuffle_as_a_barrier_is_then_a_warning(lenient):
    assert "only a shuffle or a vote" in warning(lenient, 1)
    assert "reads it at kernels/risky/k.cu:11" in lenient
    assert warning(lenient, 1).endswith("[shuffle-as-barrier]")


def test_unwritten_memory_is_placed_with_its_helpers_caller(strict):
    assert "shared 'tile' at kernels/risky/k.cu:2, called from kernels/risky/k.cu:14" in strict[2]["cause"]
    assert "never written" in strict[2]["cause"]


def test_a_hazard_fails_the_build_until_it_is_waived_and_is_no_wrong_answer(new_project):
    project = new_project()
    source, tune = kernel_file("risky", BODY, HELPER), "params = { MODE = [1] }"
    error = project.op("risky", source, tune=tune).fails().error("tune:risky")
    assert "had a hazard" in error
    assert "wrong answer" not in error
    project.op("risky", source, top="waive = { lucky-alignment = 'another' }", tune=tune).fails()
    run = project.op("risky", source, top="waive = { shuffle-as-barrier = 'upstream' }", tune=tune).doit()
    assert "waived: shuffle-as-barrier in risky: upstream" in run


@pytest.mark.parametrize(("mode", "status"), [(0, "ok"), (1, "hazard"), (2, "wrong"), (3, "ok"), (4, "ok")])
def test_under_strict(strict, mode, status):
    assert strict[mode]["status"] == status, strict[mode]["cause"]


def test_a_wrong_answer_names_the_unwritten_scratch_behind_it(new_project):
    project = new_project().op("scratchy", kernel_file("scratchy", launch=SCRATCH))
    error = project.fails("tune").error("tune:scratchy")
    assert "out[50]" in error
    assert "a copy reads 400 bytes of scratch memory, which was never written" in error


def test_going_around_a_barrier_is_not_an_early_return(new_project):
    project = new_project().op("around", kernel_file("around", AROUND_BARRIER))
    error = project.fails("tune").error("tune:around")
    assert "waits in __syncthreads at kernels/around/k.cu:8, but thread (36, 0, 0) skipped it" in error


def test_a_librarys_frames_are_folded(new_project):
    project = new_project().op("deep", kernel_file("deep", THROUGH_LIBRARY, '#include "move.cuh"'))
    project.write("third_party/move.cuh", LIBRARY)
    error = project.library("include_dirs = ['../third_party']").fails("tune").error("tune:deep")
    assert "read it at kernels/../third_party/move.cuh:1, ..., called from kernels/deep/k.cu:7\n" in error
    assert "writes it at kernels/../third_party/move.cuh:1, ..., called from kernels/deep/k.cu:6\n" in error
