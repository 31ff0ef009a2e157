"""How the settings shape the library."""

import re

import pytest

from pipeline import PipelineError
from pipeline.project import overrides, settings

NOTE = "overridden: TORCH_CUDA_ARCH_LIST sets the archs to sm_90a, in place of kernels/library.toml"
TORCH = {"TORCH_CUDA_ARCH_LIST": "9.0a"}


def read(**given):
    return overrides.read(settings.read(given), native=tuple)


def test_the_summary_says_that_pytorchs_variable_has_overridden_the_archs(unbuilt):
    assert NOTE in unbuilt.op().doit("codegen:twice", env=TORCH)


def test_it_still_does_when_there_is_nothing_to_do(unbuilt):
    unbuilt.op().doit("codegen:twice", env=TORCH)
    again = unbuilt.doit("codegen:twice", env=TORCH)
    assert "nothing to do" in again
    assert NOTE in again


@pytest.mark.parametrize(("given", "env"), [({}, {}), ({"archs": "8.6"}, TORCH), ({}, TORCH | {"KP_ARCHS": "8.6"})])
def test_it_does_not_when_the_variable_had_no_say(here, monkeypatch, given, env):
    here.op()
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    assert overrides.notes(settings.read(given), read(**given)) == []


def test_a_bad_value_names_the_variable(monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "fast")
    with pytest.raises(PipelineError, match=re.escape("(from TORCH_CUDA_ARCH_LIST): unknown architecture 'fast'")):
        read()


def test_only_keeps_its_variants_and_leaves_out_an_op_that_has_none(here):
    here.op(dtypes=["float16", "float32"]).op("other")
    library = read(only="dtype:half")
    assert [(op.name, op.variants) for op in library.ops] == [("twice", ({"dtype": "float16"},))]
    assert [op.reason for op in library.disabled_ops] == ["it has no variant for only=dtype:half"]


@pytest.mark.parametrize(
    ("only", "message"), [("dtype:float64", "no op has such a variant"), ("dtipe:float32", "unknown axis 'dtipe'")]
)
def test_an_only_that_matches_nothing_is_an_error(here, only, message):
    here.op()
    with pytest.raises(PipelineError, match=f"only={only}: {message}"):
        read(only=only)
