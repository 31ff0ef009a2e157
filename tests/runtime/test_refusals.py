"""Which calls a tuned library refuses: misaligned ones, but not those that only a winner can't serve."""

import ctypes
import json
import re
from enum import IntEnum
from types import SimpleNamespace

import numpy as np
import pytest

from pipeline.runtime._frameworks import CPU, CUDA, DLTensor

DL_FLOAT = 2
WIDEST_ALIGNMENT = 256

# What a kernel below is told to do.
How = IntEnum(
    "How",
    """TIMED BOTH_REFUSE SERVES CHECK LARGE_GRID LARGE_GRID_THEN_LAUNCH LARGE_GRID_THEN_THROW RECOVERS THROWS
    LAUNCH_THEN_CHECK LAUNCH_THEN_LARGE_GRID PLAIN_SOURCE_THEN_CHECK MEMSET_THEN_CHECK SHOW_STRIDE""",
    start=0,
)

TUNE = """
source = "k.cu"
variants = { dtype = ["float32"] }
[tune]
params = { WINNER = [false, true] }
"""

BUMP = """
schema = "bump(Tensor(a!) x, int how=0) -> ()"
checks = [{ n = 1 }]
shapes = { x = ["n"] }
requires = ["n <= 1"]
"""

# Once `how` is given, the default adds 1 and each of the winner's launches adds 100.
BUMP_KERNEL = """
#include <stdexcept>
#include "op.h"
void clear(float* x);
__global__ void add(float* x, float amount) { *x += amount; }
void Kernels::bump(kp::Tensor<float> x, int64_t how, cudaStream_t stream) {
  auto launch = [&](unsigned rows) { add<<<dim3(1, rows), 1, 0, stream>>>(x.data(), WINNER && how ? 100 : 1); };
  constexpr unsigned too_many = 70000;
  KP_CHECK(how != BOTH_REFUSE, WINNER ? "the winner refuses" : "the default refuses");
  if (!WINNER || how == TIMED || how == SERVES) return launch(1);
  if (how == CHECK) KP_CHECK(false, "the winner refuses");
  if (how == LARGE_GRID) launch(too_many);
  if (how == LARGE_GRID_THEN_LAUNCH) launch(too_many), launch(1);
  if (how == LARGE_GRID_THEN_THROW) launch(too_many), throw std::runtime_error("the launch failed");
  if (how == RECOVERS) launch(too_many), cudaGetLastError(), launch(1);
  if (how == LAUNCH_THEN_CHECK) launch(1), kp::refuse("the winner refuses");
  if (how == LAUNCH_THEN_LARGE_GRID) launch(1), launch(too_many);
  if (how == PLAIN_SOURCE_THEN_CHECK) clear(x.data()), kp::refuse("the winner refuses");
  if (how == THROWS) throw std::runtime_error("the winner has a bug");
}
"""

CLEAR = """
#include <cuda_runtime_api.h>
void clear(float* x) { cudaMemsetAsync(x, 0, sizeof *x); }
"""

COPY = """
schema = "copy(Tensor x, Tensor? unused=None, int how=0) -> Tensor"
checks = [{ rows = 1, cols = 4 }]
shapes = { x = ["...rows", "cols"], unused = ["cols"], out = ["cols"] }
strided = ["x"]
may_alias = [["out", "unused"]]
aligned = { x = 16, unused = 8, out = 256 }
"""

COPY_KERNEL = """
#include <string>
#include "op.h"
void Kernels::copy(kp::Tensor<const float> x, kp::Tensor<const float> unused, int64_t how, kp::Tensor<float> out,
                   cudaStream_t stream) {
  KP_CHECK(how != SHOW_STRIDE, "stride " + std::to_string(x.stride(0)));
  if (WINNER && how == MEMSET_THEN_CHECK) cudaMemsetAsync(out.data(), 0, 1), kp::refuse("the winner refuses");
  if (x.numel()) cudaMemcpyAsync(out.data(), x.data(), out.numel() * sizeof(float), cudaMemcpyDefault, stream);
}
"""

UNSEEN = """
schema = "unseen(Tensor(a!) x) -> ()"
checks = [{ n = 1 }]
shapes = { x = ["n"] }
no_emulator = "it calls another library"
"""

UNSEEN_KERNEL = """
#include "op.h"
void Kernels::unseen(kp::Tensor<float> x, cudaStream_t stream) {
  if constexpr (WINNER) cudaGraphLaunch(nullptr, stream);
  KP_CHECK(!WINNER, "the winner refuses");
}
"""

# In the real library, these take the place of a GPU. They do what the kernels above would, in host memory.
STAND_IN = """
#include <cuda_runtime_api.h>
#include <string.h>
#include <utility>
static thread_local cudaError_t last;
extern "C" {
int __wrap_cudaGetDevice(int* device) { return *device = 0; }
int __wrap_cudaGetDeviceProperties(cudaDeviceProp* p, int) { return *p = {"Mock"}, p->major = 8, 0; }
int __wrap_cudaGetDeviceProperties_v2(cudaDeviceProp* p, int i) { return __wrap_cudaGetDeviceProperties(p, i); }
int __wrap_cudaGetLastError() { return std::exchange(last, cudaSuccess); }
int __wrap_cudaPeekAtLastError() { return last; }
int __wrap_cudaGraphLaunch() { return 0; }
int __wrap_cudaMemsetAsync(void* to, int value, size_t bytes) { return memset(to, value, bytes), 0; }
int __wrap_cudaMemcpyAsync(void* to, void* from, size_t bytes) { return memmove(to, from, bytes), 0; }
int __wrap_cudaLaunchKernel(void*, dim3 grid, dim3, void** arguments) {
  if (grid.y > 65535) return last = cudaErrorInvalidConfiguration;
  return **(float**)arguments[0] += *(float*)arguments[1], 0;
}
int __wrap___cudaLaunchKernel(void* k, dim3 g, dim3 b, void** a) { return __wrap_cudaLaunchKernel(k, g, b, a); }
}
"""


def add_op(project, name, table, kernel, workload, reference):
    sizes = ", ".join(f"{dimension} = {size}" for dimension, size in workload.items())
    project.write(f"kernels/{name}/op.toml", f"{table}{TUNE}workloads = [{{ {sizes} }}]\n")
    project.write(f"kernels/{name}/k.cu", f"enum How {{ {', '.join(How.__members__)} }};{kernel}")
    project.write(f"kernels/{name}/reference.py", reference)
    winner = {"workload": workload, "params": {"WINNER": True}, "time_ms": 1, "default_ms": 2}
    conditions = {"code": "", "space": "", "nvcc": ""}
    variant = {"variant": {"dtype": "float32"}, "conditions": conditions, "winners": [winner]}
    tuning = {"version": 1, "gpu": "Mock", "compute_capability": 80, "variants": [variant]}
    project.write(f"kernels/{name}/tuning/mock.json", json.dumps(tuning))


@pytest.fixture(scope="module")
def tuned(new_project):
    project = new_project().write("kernels/clear.cpp", CLEAR).write("kernels/stand_in.cpp", STAND_IN)
    wraps = [f"-Xlinker=--wrap={name}" for name in re.findall(r"^int __wrap_(\w+)", STAND_IN, re.M)]
    project.library(f"sources = ['clear.cpp', 'stand_in.cpp']\nlink_flags = {wraps}")
    add_op(project, "bump", BUMP, BUMP_KERNEL, {"n": 1}, "def reference(x, how):\n    x += 1\n")
    first_row = "def reference(x, unused, how):\n    return x.reshape(-1, x.shape[-1])[0]\n"
    add_op(project, "copy", COPY, COPY_KERNEL, {"rows": 1, "cols": 4}, first_row)
    add_op(project, "unseen", UNSEEN, UNSEEN_KERNEL, {"n": 1}, "def reference(x):\n    pass\n")
    run = project.doit()
    return SimpleNamespace(run=run, emulated=project.package(), real=project.package("lib"))


@pytest.fixture(params=["emulated", "real"])
def call(request, tuned):
    """Calls a C function with arrays in host memory, and returns its message, or None."""
    library = getattr(tuned, request.param)._library
    device = CPU if request.param == "emulated" else CUDA

    def to_c(value):
        if isinstance(value, np.ndarray):
            return ctypes.byref(described(value, device))
        return None if value is None else ctypes.c_int64(value)

    def call(op, *arguments):
        stream = None
        status = library.functions[f"demo_{op}"](*map(to_c, arguments), stream)
        return library.last_error().decode() if status else None

    return call


def described(array, device):
    """With no strides, and with all of its misalignment in `byte_offset`."""
    offset = array.ctypes.data % WIDEST_ALIGNMENT
    shape = (ctypes.c_int64 * array.ndim)(*array.shape)
    return DLTensor(array.ctypes.data - offset, device, 0, array.ndim, DL_FLOAT, 32, 1, shape, None, offset)


def floats(*shape, offset=0):
    """They count from 1, and start `offset` elements after an aligned address."""
    room = np.empty(np.prod(shape) + offset + WIDEST_ALIGNMENT, "f")
    start = -room.ctypes.data % WIDEST_ALIGNMENT // room.itemsize + offset
    array = room[start : start + np.prod(shape)]
    array[:] = np.arange(array.size) + 1
    return array.reshape(shape)


@pytest.mark.parametrize("how", [How.SERVES, How.RECOVERS])
def test_the_winner_takes_what_it_can_serve(call, how):
    x = floats(1)
    assert call("bump", x, how) is None
    assert x == 101


@pytest.mark.parametrize("how", [How.CHECK, How.LARGE_GRID, How.LARGE_GRID_THEN_LAUNCH, How.LARGE_GRID_THEN_THROW])
def test_the_default_takes_what_the_winner_refuses_before_any_work(call, how):
    x = floats(1)
    assert call("bump", x, how) is None
    assert x == 2


def test_if_both_refuse_the_message_is_the_defaults(call):
    assert call("bump", floats(1), How.BOTH_REFUSE) == "bump: the default refuses"


@pytest.mark.parametrize(
    ("how", "left"), [(How.LAUNCH_THEN_CHECK, 101), (How.LAUNCH_THEN_LARGE_GRID, 101), (How.PLAIN_SOURCE_THEN_CHECK, 0)]
)
def test_work_in_place_is_not_done_twice(call, how, left):
    x = floats(1)
    assert call("bump", x, how)
    assert x == left


def test_a_winners_own_exception_is_not_hidden(call):
    assert call("bump", floats(1), How.THROWS) == "bump: the winner has a bug"


def test_results_are_written_again_whatever_the_winner_has_done(call):
    out = floats(4)
    assert call("copy", floats(8)[4:], None, How.MEMSET_THEN_CHECK, out) is None
    assert out.tolist() == [5, 6, 7, 8]


def test_a_result_that_lies_over_an_argument_is_work_in_place(call):
    out = floats(4)
    assert call("copy", floats(4), out, How.MEMSET_THEN_CHECK, out) == "copy: the winner refuses"


def test_a_winner_that_may_work_unseen_keeps_its_refusal(tuned):
    library = tuned.real._library
    x = floats(1)
    library.functions.demo_unseen(ctypes.byref(described(x, CUDA)), None)
    assert library.last_error() == b"unseen: the winner refuses"


def test_the_summary_names_only_the_op_that_cannot_fall_back(tuned):
    assert re.findall(r"no fallback: the default of (\w+).* through (\w+)", tuned.run.output) == [
        ("unseen", "cudaGraphLaunch")
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": floats(4, offset=1)}, "x must be aligned to 16 bytes, but its address is off by 4"),
        ({"x": floats(2, 5)}, "x must be aligned to 16 bytes, but the stride of its dimension 0 is 20 bytes"),
        ({"unused": floats(4, offset=3)}, "unused must be aligned to 8 bytes, but its address is off by 4"),
        ({"out": floats(4, offset=32)}, "out must be aligned to 256 bytes, but its address is off by 128"),
    ],
)
def test_a_misaligned_tensor_is_refused(call, changes, message):
    x = changes.get("x", floats(4))
    out = changes.get("out", floats(x.shape[-1]))
    assert call("copy", x, changes.get("unused"), How.SERVES, out) == f"copy: {message}"


def test_every_stride_but_the_last_counts(tuned):
    x = np.lib.stride_tricks.as_strided(floats(32), (2, 2, 4), (36, 16, 4))
    with pytest.raises(ValueError, match="dimension 0 is 36 bytes"):
        tuned.emulated.copy(x)


def test_padded_rows_are_aligned(tuned):
    assert tuned.emulated.copy(floats(2, 8)[:, :3]).tolist() == [1, 2, 3]


def test_an_empty_tensor_may_be_anywhere(call):
    assert call("copy", floats(2, 5, offset=1)[:0], None, How.SERVES, floats(5)) is None


def test_the_stride_of_a_single_row_is_given_as_an_aligned_one(call):
    assert call("copy", floats(1, 5), None, How.SHOW_STRIDE, floats(5)) == "copy: stride 8"


def test_numpy_results_are_aligned(tuned):
    results = [tuned.emulated.copy(floats(3), how=How.SERVES) for _ in range(20)]
    assert [result.tolist() for result in results] == [[1, 2, 3]] * 20


def test_pytorch_results_are_aligned_and_no_views(tuned, torch):
    results = [tuned.emulated.copy(torch.ones(3), how=How.SERVES) for _ in range(20)]
    assert [result.tolist() for result in results] == [[1, 1, 1]] * 20
    assert {result.storage_offset() for result in results} == {0}
