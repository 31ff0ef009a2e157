import pytest

from pipeline.model.findings import Values
from tests.support.projects import DOUBLE, ROOT, kernel_file

BUGS = (ROOT / "tests/data/bugs.cu").read_text()

# For each mode: the status, part of the message, and the comment on the line that it must name.
FOUND = {
    1: ("wrong", "race: thread (32, 0, 0) writes 4 bytes at offset 128 of shared 'tile'", "missing barrier"),
    2: ("wrong", "of shared 'total'", "shared race"),
    3: ("wrong", "of another block", "race between blocks"),
    4: ("crash", "out of bounds: thread (36, 0, 0) reads 4 bytes at offset 400 of 'x'", "read past the end"),
    5: ("crash", "writes 4 bytes at offset -4 of 'out'", "write before the start"),
    6: ("crash", "reads 4 bytes at offset 256 of shared 'tile'", "shared read past the end"),
    7: ("crash", "at offset 128 of dynamic shared memory", "dynamic shared write"),
    8: ("crash", "divergent barrier", "divergent barrier"),
    9: ("crash", "misaligned access", "misaligned"),
    10: ("wrong", "a read-only input is changed", "changed input"),
    11: ("wrong", "out[7] is NaN", None),
    12: ("wrong", "out[99] was never written", None),
    13: ("wrong", "race", "conflicting stores"),
    14: ("crash", "uses the address 0x320", "wild pointer"),
    15: ("crash", "waits for its warp", "half a warp shuffles"),
    16: ("crash", "host code writes 'out'", "host pointer"),
    17: ("refused", "a grid of (2, 65536, 1)", None),
    18: ("refused", "50000 bytes of dynamic shared memory", None),
    19: ("refused", "28000 bytes of dynamic shared memory are over the limit of 20", None),
}

FEATURE_MODES = 9

UNSUPPORTED = {"texture": "the instruction 'tex.1d.v4.f32.s32' at kernels/texture/k.cu:5", "graph": "'cudaGraphCreate'"}

TEXTURE = f"if (MODE && i < n) out[i] = tex1Dfetch<float>(n, i); else {DOUBLE}"
# It answers an error as much real code does.
GRAPH = "cudaGraph_t graph; if (MODE && cudaGraphCreate(&graph, 0)) exit(1); kernel<<<2, 64, 0, stream>>>"

# The fence is before the write that it should publish.
LAST_BLOCK = """
  __shared__ bool last;
  __threadfence();
  if (i < n) out[i] = x[i];
  __syncthreads();
  if (threadIdx.x == 0) last = atomicInc(&done, 1) == 1;
  __syncthreads();
  for (int j = threadIdx.x; last && j < n; j += 64) out[j] *= 2;
"""


TWO_BLOCKS = 'requires = ["n == 100"]'


@pytest.fixture(scope="module")
def project(new_project):
    project = new_project()
    tolerant = f"params = {{ MODE = {list(range(20))} }}\ntolerate = ['wrong', 'crash']"
    project.op("bugs", BUGS.encode(), top=TWO_BLOCKS, tune=tolerant)
    # Its modes double a number in roundabout ways, which ordinary values survive.
    waived = ", ".join(f'{kind} = "roundabout"' for kind in Values)
    top = f'aligned = {{ x = 16, out = 16 }}\nrequires = ["n == 128"]\nwaive = {{ {waived} }}'
    project.op("features", (ROOT / "tests/data/features.cu").read_bytes(), top=top)
    checks = ", ".join(f"{{ n = 128, mode = {mode} }}" for mode in range(FEATURE_MODES))
    project.edit("kernels/features/op.toml", "{ n = 100 }", checks)
    project.edit("kernels/features/op.toml", "Tensor x", "Tensor x, int mode")
    project.edit("kernels/features/reference.py", "(x)", "(x, mode)")
    modes = "params = { MODE = [0, 1] }"
    project.op("texture", kernel_file("texture", TEXTURE), tune=modes)
    project.op("graph", kernel_file("graph", launch=GRAPH), top=TWO_BLOCKS, tune=modes)
    for name, top in (("fenced", ""), ("excused", "no_race_check = 'the last block finishes'")):
        project.op(
            name, kernel_file(name, LAST_BLOCK, "__device__ unsigned done;").encode(), top=f"{TWO_BLOCKS}\n{top}"
        )
    return project


@pytest.fixture(scope="module", autouse=True)
def run(project):
    return project.fails("--continue", "tune")


@pytest.mark.parametrize("mode", FOUND)
def test_a_bug_is_found_and_placed(project, mode):
    status, message, comment = FOUND[mode]
    (row,) = [row for row in project.outcomes("bugs") if row["configuration"]["MODE"] == mode]
    assert row["status"] == status, row["cause"]
    assert message in row["cause"]
    assert "with n=100" in row["cause"]
    if comment:
        (line,) = [number for number, text in enumerate(BUGS.splitlines(), 1) if text.endswith(f"// {comment}")]
        assert f"at kernels/bugs/k.cu:{line}" in row["cause"]
        culprit = "host code" if comment == "host pointer" else "kernel 'buggy'"
        assert culprit in row["cause"]


def test_ordinary_cuda_runs(run):
    assert "features tried 1 on emulator: 1 passed" in run


@pytest.mark.parametrize("name", UNSUPPORTED)
def test_code_that_it_cannot_run_is_named_and_is_no_rejected_candidate(project, run, name):
    error = run.error(f"tune:{name}")
    assert f"the emulator can't run {UNSUPPORTED[name]}" in error
    assert "no_emulator" in error
    assert [row["status"] for row in project.outcomes(name)] == ["ok"]  # the default, which doesn't reach it


def test_the_race_check_can_be_turned_off(run):
    assert "race" in run.error("tune:fenced")
    assert "excused tried 1 on emulator: 1 passed" in run
