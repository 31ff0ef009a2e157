"""One architecture is tried first, and one whose code is the same is not tried again."""

import pytest

from tests.support.projects import DOUBLE, kernel_file

ARCHS = '["8.0", "8.6", "9.0"]'
ONLY_ON_HOPPER = "\n#if __CUDA_ARCH__ == 900\nif (i < n) out[i] = x[i];\n#else\n" + DOUBLE + "\n#endif\n"
# The PTX is the same for all, and the host code is wrong on one.
ASKING = """int major = 0;
cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0);
kernel<<<(n + 63) / 64, major == 9 ? 1 : 64, 0, stream>>>"""


def runs(project):
    return sum(event.get("cat") == "candidate" for event in project.trace())


def test_a_wrong_edit_fails_before_other_architectures_are_compiled(cold, emulator_cache):
    project = cold.library(archs=ARCHS).op()
    borrowing = ["-n", "2", f"remote={emulator_cache}", "remote_mode=read-only"]
    right = project.doit(*borrowing)
    assert right.stages("run")["cicc"] <= 3  # what was compiled first has served the whole object
    assert right.stages("run")["cudafe++"] == 1
    assert runs(project) == 1

    project.edit("kernels/twice/k.cu", "2 * x[i]", "3 * x[i]")
    wrong = project.fails(*borrowing)
    assert "the default" in wrong.error("tune:twice")
    assert wrong.stages("run")["cicc"] <= 2  # once more if it has to find the lines
    assert not [event for event in project.trace() if event["name"].endswith(("sm_86", "sm_90"))]


@pytest.mark.parametrize(
    "source",
    [kernel_file("twice", ONLY_ON_HOPPER), kernel_file("twice", launch=ASKING)],
    ids=["other PTX", "host code that asks"],
)
def test_an_architecture_that_may_differ_is_run_itself(project, source):
    project.library(archs=ARCHS).op().write("kernels/twice/k.cu", source)
    assert "for sm_90" in project.fails("-n", "2").error("verify:twice")
