"""What ships is verified as every GPU that would load it."""

import re
import subprocess

import pytest

from pipeline.errors import PipelineError
from pipeline.model import gpus
from tests.support.projects import DOUBLE, NVCC, kernel_file
from tests.verify.test_architectures import runs

WITH_128_KIB = """cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, 128 << 10);
kernel<<<(n + 63) / 64, 64, 128 << 10, stream>>>"""


def asking(attribute, launch):
    return f"int answer = 0;\ncudaDeviceGetAttribute(&answer, cudaDevAttr{attribute}, 0);\n{launch}"


def row(run, gpu):
    (line,) = [line for line in run.output.splitlines() if line.startswith("twice ") and gpu in line]
    return re.split(r"  +", line)[2:]


def test_a_gpu_that_refuses_the_launch_is_a_gap(project):
    project.library(archs='["8.0", "9.0+PTX"]').op("twice", kernel_file("twice", launch=WITH_128_KIB))
    run = project.doit("gpus")
    assert "twice: every such call fails on sm_86 (A40, RTX 3090, A10, RTX 3060), sm_89 (L40S" in run
    assert "sm_120 (RTX PRO 6000" in run
    assert "131072 bytes of dynamic shared memory are over the limit of 101376 that this GPU allows" in run
    assert row(run, "T4") == ["none"]
    assert row(run, "A100") == ["sm_80", "yes", "defaults"]
    assert row(run, "RTX 4090") == ["sm_80", "no: refused-gpu", "defaults"]
    assert row(run, "B200") == ["compute_90", "yes", "defaults"]
    project.doit("report")
    assert "no: refused-gpu" in (project / "build/report.html").read_text()

    project.edit("kernels/twice/op.toml", "schema", "waive = { refused-gpu = 'for data centres' }\nschema")
    assert "warning" not in project.doit()


def test_a_kernel_that_was_compiled_empty_for_a_later_gpu_is_an_error(project):
    body = f"if (blockDim.y == 1) {{ {DOUBLE} }}\n#if __CUDA_ARCH__ >= 900\n{DOUBLE}\n#endif\n"
    launch = asking("ComputeCapabilityMajor", "kernel<<<(n + 63) / 64, dim3(64, answer >= 9 ? 2 : 1), 0, stream>>>")
    project.library(archs='["8.0"]').op("twice", kernel_file("twice", body, launch=launch)).doit()
    error = project.library(archs='["8.0+PTX"]').fails().error("verify:twice")
    assert "for compute_80 as sm_90 (H100, H200, H100 PCIe)" in error
    assert "doit replay twice sm_90" in error
    assert "was never written" in project.attempt("replay", "twice", "sm_90")


def test_a_grid_that_is_wrong_for_one_count_of_multiprocessors_is_an_error(project):
    launch = asking("MultiProcessorCount", "kernel<<<(n + 63) / 64, answer == 58 ? 1 : 64, 0, stream>>>")
    project.library(archs='["8.0"]').op("twice", kernel_file("twice", launch=launch))
    assert "for sm_80 as L4 (sm_89)" in project.fails().error("verify:twice")


def test_gpus_that_a_run_does_not_tell_apart_share_it(cold, emulator_cache):
    project = cold.library(archs='["8.0+PTX"]').op()
    project.doit(f"remote={emulator_cache}", "remote_mode=read-only")
    assert runs(project) == 1


def test_a_gpu_is_named_as_people_type_it():
    assert gpus.named("rtx 4090") == gpus.named("RTX4090") == gpus.Model(89, "RTX 4090")
    assert gpus.named("sm_86") == gpus.Model(86)
    with pytest.raises(PipelineError, match="H100"):
        gpus.named("H1000")


OCCUPANCY = r"""
#include <cuda_occupancy.h>
#include <stdio.h>
#include <stdlib.h>

// The most blocks of one warp on a multiprocessor, and the most shared memory that it can be set to have.
int main(int, char** arguments) {
  cudaOccDeviceProp gpu;
  gpu.computeMajor = atoi(arguments[1]) / 10;
  gpu.computeMinor = atoi(arguments[1]) % 10;
  int blocks = 0;
  size_t bytes = 0;
  cudaOccMaxBlocksPerMultiprocessor(&blocks, &gpu);
  for (size_t asked = 0; asked < 1 << 20; asked += 1024) {
    size_t given = asked;
    if (cudaOccAlignUpShmemSizeVoltaPlus(&given, &gpu) == CUDA_OCC_SUCCESS) bytes = given;
  }
  printf("%d %zu", blocks, bytes >> 10);
}
"""


@pytest.mark.nvcc
def test_the_table_agrees_with_the_toolkits_calculator(tmp_path):
    (tmp_path / "ask.cpp").write_text(OCCUPANCY)
    subprocess.run([NVCC, "-c", "ask.cpp"], cwd=tmp_path, check=True)
    subprocess.run(["g++", "ask.o"], cwd=tmp_path, check=True)
    for capability in gpus.CAPABILITIES:
        if capability.gpus and capability.sm >= 75:
            answer = subprocess.check_output([tmp_path / "a.out", str(capability.sm)], text=True)
            assert answer == f"{capability.blocks} {capability.shared_kib}", capability
