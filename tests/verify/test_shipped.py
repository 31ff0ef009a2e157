"""`verify` runs the real library's objects, for each architecture."""

import subprocess
import sys

import pytest

from tests.support.projects import DOUBLE, kernel_file

TWO_ARCHS = '["8.0", "9.0"]'
TEXTURE = "if (i < n) out[i] = tex1Dfetch<float>(n, i);"


def by_arch(on_ampere, on_hopper):
    return kernel_file("twice", f"\n#if __CUDA_ARCH__ < 900\n{on_ampere}\n#else\n{on_hopper}\n#endif\n")


def candidates_run(project):
    return [event for event in project.trace() if event.get("cat") == "candidate"]


def test_a_bug_in_a_later_architectures_code_fails_the_build(project):
    project.library(archs=TWO_ARCHS).op(source=by_arch(DOUBLE, "if (i < n) out[i] = 3 * x[i];"))
    assert "for sm_90" in project.fails().error("verify:twice")


def test_the_same_ptx_is_held_to_each_architectures_limits(project):
    launch = "cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, 128 << 10);\n"
    launch += "kernel<<<(n + 63) / 64, 64, 128 << 10, stream>>>"
    project.library(archs='["8.0", "8.6"]').op(source=kernel_file("twice", launch=launch))
    error = project.fails().error("verify:twice")
    assert "for sm_86" in error
    assert "[refused-launch]" in error


@pytest.mark.parametrize("tune", ["on", "off"])
@pytest.mark.parametrize(("name", "sm", "bodies"), [("8.0", 80, (TEXTURE, DOUBLE)), ("9.0", 90, (DOUBLE, TEXTURE))])
def test_an_architecture_that_cannot_run_fails_the_build_until_it_is_named(project, tune, name, sm, bodies):
    run = project.library(archs=TWO_ARCHS).op(source=by_arch(*bodies)).fails(f"tune={tune}")
    assert f"for sm_{sm}, the emulator can't run the instruction 'tex" in run
    assert f'no_emulator = {{ "{name}" = "<reason>" }}' in run

    run = project.op(source=by_arch(*bodies), top=f"no_emulator = {{ '{name}' = 'a texture' }}").doit(f"tune={tune}")
    assert f"not verified: twice for sm_{sm}: a texture" in run
    assert run.output.count("not verified") == 1


def test_it_is_the_shared_unit_that_runs(project):
    # With the scanner's help taken away, a unit changes what this file means.
    project.dodo("from pipeline.unity import safety\nsafety.inspect_stage = lambda kind, output: None")
    above = '__device__ int factor(int) { return 2; }\n#include "op.h"\n__device__ int factor(float) { return 3; }'
    source = kernel_file("twice", "if (i < n) out[i] = factor(0) * x[i];").replace('#include "op.h"', above)
    source = source.replace("__device__", "__device__ __forceinline__")
    project.op(source=source, dtypes=("float32", "float64"))
    assert "gave a wrong answer" in project.fails("tune=off").error("verify:twice")
    project.doit("tune=off", "group=off")


def test_after_a_comment_no_candidate_runs_again(project, tmp_path):
    tune = "params = { A = [0, 1, 2, 3, 4, 5, 6, 7] }\nbudget = 3"
    project.op(tune=tune, reference=f"2 * x  # {tmp_path}").doit()
    assert len(candidates_run(project)) == 3
    project.edit("kernels/twice/k.cu", "__global__", "// a comment\n__global__")
    assert "3 measured earlier" in project.doit()
    assert candidates_run(project) == []


def test_a_launch_that_needs_too_many_registers_is_refused(project):
    body = """
      float held[100];
      for (int j = 0; j < 100; ++j) held[j] = static_cast<const volatile float*>(x)[j];
      for (int j = 99; j >= 0; --j) static_cast<volatile float*>(out)[j] = held[j];"""
    project.op(source=kernel_file("twice", body, launch="kernel<<<1, 1024, 0, stream>>>"))
    assert "too many registers" in project.fails("tune").error("tune:twice")


def test_a_fault_in_the_package_is_an_exception(project):
    # Its checks don't reach the bug, and its host code exits on any error.
    launch = "struct Check { ~Check() { if (!std::uncaught_exceptions() && cudaGetLastError()) exit(3); } } check;\n"
    launch += "kernel<<<(n + 63) / 64, 64, 0, stream>>>"
    project.op(source=kernel_file("twice", "if (i < n + (x[0] == 7)) out[i] = 2 * x[i];", launch=launch)).doit()
    script = """if True:
        import demo, numpy
        try:
            demo.twice(numpy.full(7, 7, "float32"))
        except RuntimeError as error:
            print(error)
        print(demo.twice(numpy.ones(100, "float32")).sum())"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=project / "build/emulated", capture_output=True, text=True
    )
    error, total = done.stdout.splitlines()
    assert "out of bounds: thread (7, 0, 0)" in error
    assert total == "200.0"
