"""A project whose GPUs are the emulator's runtime, reporting the models and the times that a test chooses."""

import json
import subprocess

import pytest

from tests.support.projects import ROOT
from tests.support.toolchain import toolchain_in

STAND_IN = """
from pipeline.emulator import build
from pipeline.device import discovery

def emulated_harness(compiler, args):
    support, _ = build.support(compiler, args)
    return discovery.emulator_harness(compiler, args, [support[name] for name in build.RUNTIME_OBJECTS])

discovery.gpu_harness, discovery.signs = emulated_harness, lambda: ["a stand-in"]
"""

OP = """
schema = "bump(Tensor(a!) x) -> ()"
source = "k.cu"
checks = [{ n = 4 }]
shapes = { x = ["n"] }
variants = { dtype = ["float32"] }
[tune]
params = { MODE = [0, 1, 2, 3] }
workloads = [{ n = 10 }, { n = 1000 }]
"""

KERNEL = """
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include "op.h"
__global__ void add_one(float* x) { x[blockIdx.x] += 1; }
void Kernels::bump(kp::Tensor<float> x, cudaStream_t stream) {
  const char* small[] = {"4", "2", "2.001", "3"};
  const char* large[] = {"40", "30", "20", "19.99"};
  setenv("FAKE_MS", (x.numel() < 100 ? small : large)[MODE % 4], 1);
  char name[32];
  snprintf(name, sizeof name, "%d/%ld", int(MODE), x.numel());
  setenv("FAKE_CANDIDATE", name, 1);
  // MORE
  add_one<<<x.numel(), 1, 0, stream>>>(x.data());
}
"""

FILE = "kernels/bump/tuning/fake-a100.json"


@pytest.fixture(scope="module")
def shim(tmp_path_factory, shared_cache):
    folder = tmp_path_factory.mktemp("shim")
    toolchain = toolchain_in(shared_cache)
    cmd = ["g++", "-shared", "-fPIC", f"-I{toolchain.include_dirs[0]}", ROOT / "tests/data/fake_gpu.cpp"]
    subprocess.run([*cmd, "-o", folder / "shim.so"], check=True)
    return folder / "shim.so"


@pytest.fixture
def gpu(project, shim, tmp_path):
    project.dodo(STAND_IN).write("kernels/bump/op.toml", OP).write("kernels/bump/k.cu", KERNEL)
    # The comment keeps this test's measurements apart from others' in the shared cache.
    reference = "def reference(x):\n    x += 1\ndef inputs(rng, n):\n    return {'x': [0] * n}\n"
    project.write("kernels/bump/reference.py", f"# {tmp_path}\n{reference}")
    project.env |= {"KP_DEVICE": "auto", "LD_PRELOAD": str(shim), "FAKE_GPUS": "A", "FAKE_LOG": str(tmp_path / "log")}
    project.env["CUDA_VISIBLE_DEVICES"] = "GPU-aa,GPU-bb,GPU-cc"
    return project


def log(project):
    """What the devices have done since the last look: process, GPU, candidate/size and action."""
    with open(project.env["FAKE_LOG"], "a+") as file:
        file.seek(0)
        rows = [line.split() for line in file]
        file.truncate(0)
    return rows


def winners(project, path=FILE):
    (variant,) = json.loads((project / path).read_text())["variants"]
    return [(winner["workload"]["n"], winner["params"]["MODE"]) for winner in variant["winners"]]


def memory_log(project, action):
    """The bytes of each "upload" or "download" so far, or of each time that the "pool" was told what to keep."""
    with open(f"{project.env['FAKE_LOG']}.memory") as file:
        return [int(count) for what, count in map(str.split, file) if what == action]
