"""Which tasks a command line selects."""

import pytest

from tests.support.projects import FILL


@pytest.mark.parametrize(
    ("words", "tasks"),
    [
        (["compile:twice"], {"codegen:table", "codegen:twice", "check:twice", "compile:twice"}),
        (["compile:src/*"], {"codegen:table", "compile:src/fill.cu", "compile:src/uses.cu"}),
        (["-n1", "./build/src/src/fill.cu.o"], {"codegen:table", "compile:src/fill.cu"}),
    ],
)
def test_a_selection_runs_only_what_it_needs(small, words, tasks):
    assert small.doit(*words).ran == tasks


def test_the_library_is_a_target(project):
    assert project.sources(fill=FILL).doit("build/lib/demo/libdemo.so").ran == {"compile:src/fill.cu", "link"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["compile:twise"], "did you mean 'compile:twice'?"),
        (["compile:lib/*"], "'compile:lib/*' matches no task"),
        (["compile", "-n", "4"], "doit's own options go first"),
        ([""], "is empty"),
        (["info", "nope"], "'nope' is not a task"),
        (["clean", "x*"], "matches no task"),
        (["arch=9.0"], "unknown setting 'arch'; did you mean 'archs'?"),
        (["tune=no"], "unknown value of tune 'no'"),
        (["archs=8"], "archs=8: unknown architecture"),
        (["-P", "process"], "would fork"),
    ],
)
def test_a_bad_command_line_is_one_error_and_builds_nothing(small, words, message):
    run = small.fails(*words)
    assert run.output.startswith("ERROR: ")
    assert message in run
    assert not (small / "build/gen").exists()


def test_only_never_touches_the_library(project):
    project.op(dtypes=["float32", "float64"]).doit()
    whole = project.contents()
    project.edit("kernels/twice/k.cu", "2 * x[i]", "x[i] + x[i]")
    run = project.doit("only=dtype:float64")
    assert "tried 1 on emulator" in run
    assert "skipped: link: with only=dtype:float64, the library would be partial" in run
    assert project.contents() == whole
    assert "would be partial" in project.fails("link", "only=dtype:float64")


def test_with_no_gpu_one_op_is_verified_without_tuning_or_building_another(project):
    project.op().op("other")
    stages = ("codegen", "check", "compile", "dispatch", "verify")
    assert project.doit("verify:twice").ran == {"_device", *(f"{stage}:twice" for stage in stages)}
    project.doit()
    ran = project.edit("kernels/other/k.cu", "if (i < n)", "if (i < n && n > -1 && out != x)").doit().ran
    assert {task for task in ran if task.startswith("verify")} == {"verify:other"}
