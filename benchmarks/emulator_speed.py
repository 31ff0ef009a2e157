"""The emulator's speed and memory beside another version's: emulator_speed.py PATH_OR_REVISION

Each op has one large check. "Launch" is its first call, with every check on. "Whole" is all of `doit tune:OP` when
nothing is left to compile: inputs, reference, derived checks and comparisons. Times are CPU seconds, and each is the
least of a few runs in which the two versions take turns.
"""

import contextlib
import ctypes
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from harness import DOIT, ROOT, checked_out, header, row, write

ROUNDS = 3  # of which the first compiles too
ELEMENTS = 10**7
COLUMNS = 1000
SIDE = 512  # of a product
SPEED_TARGET = 4
MEMORY_TARGET = 0.5
KIB = 1024
PR_SET_CHILD_SUBREAPER = 36

# Put at the start of an op's method, it times the launches.
STOPWATCH = """\
#include <stdio.h>
#include <time.h>
struct Stopwatch {
  ~Stopwatch() {
    FILE* log = fopen("launches.log", "a");
    fprintf(log, "%f\\n", double(clock() - start) / CLOCKS_PER_SEC);
    fclose(log);
  }
  clock_t start = clock();
};
"""

ELEMENTWISE = """\
#include "op.h"
__global__ void kernel(const T* x, const T* y, T* out, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = FORMULA;
}
void Kernels::NAME(kp::Tensor<const T> x, kp::Tensor<const T> y, kp::Tensor<T> out, cudaStream_t stream) {
  kernel<<<(x.numel() + 255) / 256, 256, 0, stream>>>(x.data(), y.data(), out.data(), x.numel());
}
"""

ROW_SUMS = """\
#include "op.h"
__device__ float warp_sum(float sum) {
  for (int distance = 16; distance; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
  return sum;
}
__global__ void kernel(const T* x, T* out, int columns) {
  __shared__ float sums[4];
  float sum = 0;
  for (int i = threadIdx.x; i < columns; i += 128) {
    const float value = x[blockIdx.x * columns + i];
    sum += FORMULA;
  }
  sum = warp_sum(sum);
  if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x == 0) out[blockIdx.x] = sums[0] + sums[1] + sums[2] + sums[3];
}
void Kernels::NAME(kp::Tensor<const T> x, kp::Tensor<T> out, cudaStream_t stream) {
  kernel<<<x.size(0), 128, 0, stream>>>(x.data(), out.data(), x.size(1));
}
"""

C_TYPES = {"float32": "float", "float16": "__half"}


class Op(NamedTuple):
    source: str
    dtype: str
    formula: str
    reference: str
    flags: tuple[str, ...] = ()


FAST = ("--use_fast_math",)
OPS = {
    "saxpy": Op(ELEMENTWISE, "float32", "2.5f * x[i] + y[i]", "2.5 * x + y"),
    "saxpy_half": Op(ELEMENTWISE, "float16", "__hfma(T(2.5f), x[i], y[i])", "2.5 * x + y"),
    "swiglu_fast": Op(ELEMENTWISE, "float32", "x[i] / (1 + expf(-x[i])) * y[i]", "x / (1 + np.exp(-x)) * y", FAST),
    "squares": Op(ROW_SUMS, "float32", "value * value", "(x * x).sum(1)"),
    "squares_half": Op(ROW_SUMS, "float16", "value * value", "(x * x).sum(1)"),
    "exponentials_fast": Op(ROW_SUMS, "float32", "expf(value)", "np.exp(x).sum(1)", FAST),
}
PRODUCTS = ("mma_matmul", "hopper_linear")


class Cost(NamedTuple):
    launch: float
    whole: float
    peak_bytes: int


def write_op(folder, name, op):
    if op.source == ELEMENTWISE:
        inputs, shapes, check = ["x", "y"], "x = ['n'], y = ['n'], out = ['n']", f"n = {ELEMENTS}"
    else:
        inputs, shapes, check = ["x"], "x = ['m', 'n'], out = ['m']", f"m = {ELEMENTS // COLUMNS}, n = {COLUMNS}"
    arguments = ", ".join(f"Tensor {tensor}" for tensor in inputs)
    write(
        folder / "op.toml",
        f"schema = '{name}({arguments}) -> Tensor out'\nsource = '{name}.cu'\nnvcc_flags = {list(op.flags)}\n"
        f"checks = [{{ {check} }}]\nshapes = {{ {shapes} }}\nvariants = {{ dtype = ['{op.dtype}'] }}\n",
    )
    source = op.source.replace("NAME", name).replace("FORMULA", op.formula)
    write(folder / f"{name}.cu", "#include <cuda_fp16.h>\n" + re.sub(r"\bT\b", C_TYPES[op.dtype], source))
    write(folder / "reference.py", f"import numpy as np\ndef reference({', '.join(inputs)}): return {op.reference}\n")


def write_project(project, examples):
    kernels = project / "kernels"
    for name, op in OPS.items():
        write_op(kernels / name, name, op)
    for name in ("include", *PRODUCTS):
        shutil.copytree(examples / name, kernels / name)
    for name in PRODUCTS:
        path = kernels / name / "op.toml"
        check = f"checks = [{{ m = {SIDE}, k = {SIDE}, n = {SIDE} }}]"
        text = re.sub(r"checks = \[\n.*?\n]", check, path.read_text(), flags=re.S)
        text = re.sub(r"= \[(\d+), \d+]", r"= [\1]", text)  # the default candidate alone
        write(path, text.replace(', "bfloat16"', ""))
    for path in kernels.glob("*/*.cu"):
        write(path, STOPWATCH + re.sub(r"void Kernels::[^{]*{", r"\g<0> Stopwatch stopwatch;", path.read_text()))
    write(kernels / "library.toml", "name = 'bench'\narchs = ['9.0']\ninclude_dirs = ['include']\n")
    write(project / "dodo.py", "from pipeline.tasks import *\n")


class Version:
    def __init__(self, tree, project, examples):
        self.project = project
        self.env = os.environ | {"PYTHONPATH": str(tree), "OPENBLAS_NUM_THREADS": "1"}  # its idle threads spin
        write_project(project, examples)

    def tune(self, name):
        reference = self.project / "kernels" / name / "reference.py"
        write(reference, f"{reference.read_text()}EDITED = True\n")  # so that no outcome is cached
        launches = self.project / "launches.log"
        launches.unlink(missing_ok=True)
        cmd = [*DOIT, "-n", "1", "device=emulator", f"tune:{name}"]
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # to adopt the workers, and so learn their usage
        with tempfile.TemporaryFile("w+") as log:
            child = subprocess.Popen(cmd, cwd=self.project, env=self.env, stdout=log, stderr=log)
            ended = wait_for_all()
            child.returncode, _ = ended[child.pid]
            if child.returncode:
                log.seek(0)
                sys.exit(f"{name} failed:\n{log.read()}")
        usages = [usage for _, usage in ended.values()]
        return Cost(
            launch=float(launches.read_text().split()[0]),
            whole=sum(usage.ru_utime + usage.ru_stime for usage in usages),
            peak_bytes=max(usage.ru_maxrss for usage in usages) * KIB,
        )


def wait_for_all():
    """The status and the usage of each child."""
    ended = {}
    with contextlib.suppress(ChildProcessError):
        while True:
            pid, status, usage = os.wait3(0)
            ended[pid] = status, usage
    return ended


def least_costs(versions, name):
    rounds = [[version.tune(name) for version in versions] for _ in range(ROUNDS)]
    return [Cost(*map(min, zip(*runs, strict=True))) for runs in zip(*rounds, strict=True)]


def speedup(before, after):
    return f"{before:.2f} to {after:.2f} s, {before / after:.1f}x"


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        baseline = checked_out(sys.argv[1], work)
        # Both run the baseline's examples, which it is sure to understand.
        trees = {"before": baseline, "after": ROOT}
        versions = [Version(tree, work / name, baseline / "kernels") for name, tree in trees.items()]
        print(f"Targets: {SPEED_TARGET}x the speed, and {MEMORY_TARGET}x the memory for {ELEMENTS:,} elements\n")
        header("Op", "Launch", "Whole", "Peak memory")
        for name in (*OPS, *PRODUCTS):
            before, after = least_costs(versions, name)
            megabytes = f"{before.peak_bytes / 1e6:.0f} to {after.peak_bytes / 1e6:.0f} MB"
            memory = f"{megabytes}, {after.peak_bytes / before.peak_bytes:.2f}x"
            row(f"`{name}`", speedup(before.launch, after.launch), speedup(before.whole, after.whole), memory)
