"""A build chooses nvcc's phase and its output, and says so when a flag would change either."""

import pytest

from pipeline import PipelineError
from pipeline.nvcc import cmdline
from tests.support.projects import FILL

COMPILE = ["-c", "k.cu"]


@pytest.mark.parametrize(
    "flag", "-ptx --cubin -fatbin -E -M -MM --cuda -optix-ir -dlink -lib -run --version -h --dryrun -o".split()
)
def test_a_flag_that_changes_the_phase_is_named(flag):
    with pytest.raises(PipelineError, match=f"flag {flag} changes"):
        cmdline.require_plain_phase([*COMPILE, flag])


def test_so_is_the_variable_or_the_file_that_it_is_in(tmp_path, monkeypatch):
    (tmp_path / "flags.rsp").write_text("--output-file=x.o")
    with pytest.raises(PipelineError, match=r"--output-file in the options file .*flags\.rsp"):
        cmdline.require_plain_phase([*COMPILE, f"-optf={tmp_path}/flags.rsp"])
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-O3 -ptx")
    with pytest.raises(PipelineError, match="-ptx in NVCC_APPEND_FLAGS"):
        cmdline.require_plain_phase(COMPILE)


@pytest.mark.parametrize("more", [["-dc"], ["-MD"], ["-Xlinker", "-E"], ["-DA=-ptx"], ["--ptxas-options=-v"]])
def test_flags_that_still_give_an_object_pass(more):
    cmdline.require_plain_phase([*COMPILE, *more])


def test_an_op_reports_the_flag(project):
    project.op(tune="params = { A = [0, 1] }").library('nvcc_flags = ["-ptx"]')
    assert "the nvcc flag -ptx changes" in project.fails()


def test_a_plain_source_reports_the_flag(project):
    run = project.sources(fill=FILL).fails(env={"NVCC_APPEND_FLAGS": "-cubin"})
    assert "the nvcc flag -cubin in NVCC_APPEND_FLAGS changes" in run


def test_a_build_reports_flags_that_it_cannot_read(project):
    assert "NVCC_APPEND_FLAGS has a quote" in project.op().fails(env={"NVCC_APPEND_FLAGS": "-DX=it's"})
