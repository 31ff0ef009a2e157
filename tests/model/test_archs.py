import importlib.util
import re
import subprocess

import pytest

from pipeline import PipelineError
from pipeline.model import archs
from tests.support.projects import TOOLKITS, require


@pytest.mark.parametrize(
    ("spelling", "targets"),
    [
        ("8.6", "sm_86"),
        ("sm_86", "sm_86"),
        ("86", "sm_86 compute_86"),
        ("86-real", "sm_86"),
        ("120-virtual", "compute_120"),
        ("compute_120", "compute_120"),
        ("9.0a", "sm_90a"),
        ("12.0f", "sm_120f"),
        ("12.0+PTX", "sm_120 compute_120"),
        ("Hopper", "sm_90 compute_90"),
        ("Ampere", "sm_80 sm_86 compute_86"),
        ("9.0;8.0, 8.0  SM_75", "sm_75 sm_80 sm_90"),
        (["10.0", "120-virtual"], "sm_100 compute_120"),
        ([8.0, 90], "sm_80 sm_90 compute_90"),
    ],
)
def test_each_spelling_means_what_it_does_at_home(spelling, targets):
    assert archs.names(archs.parse(spelling)) == targets


@pytest.mark.parametrize("spelling", ["", "8", "8.0+", "sm86", "Hoper", "8.6-real"])
def test_nonsense_is_refused(spelling):
    with pytest.raises(PipelineError):
        archs.parse(spelling)


def test_native_is_the_gpus_or_an_error():
    assert archs.names(archs.parse("native", lambda: [89, 80])) == "sm_80 sm_89"
    with pytest.raises(PipelineError, match="needs a GPU"):
        archs.parse("native")


@pytest.mark.parametrize(
    ("wanted", "kept"),
    [("8.0+", "sm_80 sm_90 compute_120"), ("9.0a", "sm_90a"), (["7.5", "12.0"], "sm_75 compute_120"), ("10.0", "")],
)
def test_an_op_keeps_the_targets_that_it_names(wanted, kept):
    assert archs.names(archs.narrow(archs.parse("7.5 8.0 9.0 120-virtual"), wanted)) == kept


@pytest.mark.parametrize(
    ("library", "kept"), [("12.1a", "sm_121a"), ("12.0 12.1", "sm_120f sm_121f"), ("10.0a 11.0", "")]
)
def test_an_op_for_a_family_is_built_for_its_members(library, kept):
    assert archs.names(archs.narrow(archs.parse(library), "12.0f")) == kept


@pytest.mark.parametrize(
    ("sm", "target"), [(75, "None"), (89, "sm_86"), (90, "sm_90a"), (103, "sm_100f"), (110, "compute_80")]
)
def test_a_gpu_takes_the_closest_code(sm, target):
    assert str(archs.serving(archs.parse("80 8.6 9.0 9.0a 10.0f"), sm)) == target


def test_rubin():
    assert archs.names(archs.parse("Rubin")) == "sm_107 compute_107"


@pytest.mark.nvcc
@pytest.mark.parametrize("word", ["all", "all-major"])
@pytest.mark.parametrize("toolkit", range(len(TOOLKITS)))
def test_all_means_what_it_does_to_nvcc(unbuilt, toolkit, word):
    cmd = [TOOLKITS[toolkit], "--dryrun", "-c", f"-arch={word}", "k.cu"]
    images = re.findall(r"kind=(elf|ptx),sm=(\d+)", subprocess.run(cmd, capture_output=True, text=True).stderr)
    wanted = sorted(archs.Target(int(sm), ptx=kind == "ptx") for kind, sm in images)
    run = unbuilt.op().library(archs=f"'{word}'").attempt("doctor", f"nvcc={TOOLKITS[toolkit]}")
    assert f"demo for {archs.names(wanted)}:" in " ".join(run.output.split())


def test_machine_code_serves_the_gpus_that_pytorch_says():
    require(importlib.util.find_spec("torch"), "PyTorch")
    from torch.cuda import DEVICE_REQUIREMENT

    for code, devices in DEVICE_REQUIREMENT.items():
        for sm in DEVICE_REQUIREMENT:
            assert archs.Target(code).serves(sm) == (sm in devices), (code, sm)
