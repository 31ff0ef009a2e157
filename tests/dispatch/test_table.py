"""Which candidate the real library picks. Each one only reports itself, so no GPU is needed."""

import ctypes
import json

import pytest

from pipeline.runtime._frameworks import DLTensor
from tests.support.projects import kernel_file

# A KP_CHECK would hand the call to the default.
LAUNCH = 'if (n) throw std::runtime_error("ran " + std::to_string(MODE)); kernel<<<1, 1, 0, stream>>>'
DL_CUDA = 2
DL_FLOAT = 2
ADDRESSES = (256, 1 << 40)  # aligned, apart, and never read

# A tensor's device number says which GPU it is on.
A100, A30, OTHER_AMPERE, RTX, HOPPER, FUTURE, OLD = range(7)
STAND_IN = """
#include <cuda_runtime_api.h>
#include <stdio.h>
extern "C" {
cudaError_t __wrap_cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
cudaError_t __wrap_cudaSetDevice(int) { return cudaSuccess; }
cudaError_t __wrap_cudaGetDeviceProperties(cudaDeviceProp* p, int device) {
  const char* names[] = {"A100", "A30", "Other Ampere", "RTX", "Hopper", "Future", "Old"};
  const int sms[] = {80, 80, 80, 86, 90, 130, 75};
  snprintf(p->name, sizeof p->name, "%s", names[device]);
  return p->major = sms[device] / 10, p->minor = sms[device] % 10, cudaSuccess;
}
cudaError_t __wrap_cudaGetDeviceProperties_v2(cudaDeviceProp* p, int i) { return __wrap_cudaGetDeviceProperties(p, i); }
}
"""


def tuning_file(gpu, *winners):
    rows = [{"workload": {"n": n}, "params": {"MODE": mode}, "time_ms": 1, "default_ms": 2} for n, mode in winners]
    conditions = {"code": "", "space": "", "nvcc": "", "driver": ""}
    variants = [{"variant": {"dtype": "float32"}, "conditions": conditions, "winners": rows}]
    return json.dumps({"version": 1, "gpu": gpu, "compute_capability": 80, "variants": variants})


@pytest.fixture(scope="module")
def pick(new_project):
    wraps = [
        f"-Xlinker=--wrap=cuda{name}"
        for name in ("GetDevice", "SetDevice", "GetDeviceProperties", "GetDeviceProperties_v2")
    ]
    project = new_project().write("kernels/stand_in.cpp", STAND_IN)
    project.library(f"sources = ['stand_in.cpp']\nlink_flags = {wraps}", archs="'8.0 9.0a 120-virtual'")
    only_hopper = "#ifdef __CUDA_ARCH__\nstatic_assert((MODE == 9) == (__CUDA_ARCH__ == 900));\n#endif"
    source = "#include <stdexcept>\n#include <string>\n" + kernel_file("twice", above=only_hopper, launch=LAUNCH)
    tune = "params = { MODE = [0, 1, 2, 3, 9] }\nrestrictions = ['(MODE == 9) == (sm == 90)']"
    project.op(source=source, top="no_emulator = 'it only reports itself'", tune=tune, dtypes=["float32", "float64"])
    project.write("kernels/twice/tuning/a100.json", tuning_file("A100", (1000, 1), (10, 2)))
    project.write("kernels/twice/tuning/a30.json", tuning_file("A30", (100_000, 3)))
    assert "untuned: twice ships its defaults for 1 of 2 variants" in project.doit()
    library = project.package("lib")._library

    def call(device, n, bits=32):
        shape = (ctypes.c_int64 * 1)(n)
        x, out = (DLTensor(address, DL_CUDA, device, 1, DL_FLOAT, bits, 1, shape) for address in ADDRESSES)
        library.functions.demo_twice(ctypes.byref(x), ctypes.byref(out), None)
        return library.last_error().decode().removeprefix("twice: ")

    return call


@pytest.mark.parametrize(("n", "mode"), [(1, 2), (99, 2), (100, 1), (101, 1), (10**9, 1)])
def test_the_nearest_size_on_a_log_scale_with_ties_to_the_first(pick, n, mode):
    assert pick(A100, n) == f"ran {mode}"


def test_a_gpu_takes_its_own_winners_first(pick):
    assert pick(A30, 10) == "ran 3"


def test_another_gpu_takes_all_those_of_its_compute_capability(pick):
    assert pick(OTHER_AMPERE, 10) == "ran 2"
    assert pick(OTHER_AMPERE, 10**6) == "ran 3"


def test_any_other_gpu_takes_the_default(pick):
    assert pick(RTX, 10) == "ran 0"
    assert pick(FUTURE, 10) == "ran 0"


def test_a_variant_with_no_winners_takes_the_default(pick):
    assert pick(A100, 10, bits=64) == "ran 0"


def test_a_restriction_on_sm_gives_a_gpu_its_own_implementation(pick):
    assert pick(HOPPER, 10) == "ran 9"


def test_a_gpu_with_no_code_is_told_what_was_built(pick):
    assert pick(OLD, 10) == "there is no code for Old (sm_75); it was built for sm_80 sm_90a compute_120"
