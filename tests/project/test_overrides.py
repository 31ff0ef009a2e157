"""How the settings shape the library."""

import pytest

NOTE = "overridden: TORCH_CUDA_ARCH_LIST sets the archs to sm_90a, in place of kernels/library.toml"
TORCH = {"TORCH_CUDA_ARCH_LIST": "9.0a"}


def test_the_summary_says_that_pytorchs_variable_has_overridden_the_archs(unbuilt):
    assert NOTE in unbuilt.op().doit("codegen:twice", env=TORCH)


def test_it_still_does_when_there_is_nothing_to_do(unbuilt):
    unbuilt.op().doit("codegen:twice", env=TORCH)
    again = unbuilt.doit("codegen:twice", env=TORCH)
    assert "nothing to do" in again
    assert NOTE in again


@pytest.mark.parametrize(("words", "env"), [([], {}), (["archs=8.6"], TORCH), ([], TORCH | {"KP_ARCHS": "8.6"})])
def test_it_does_not_when_the_variable_had_no_say(unbuilt, words, env):
    assert "overridden" not in unbuilt.op().doit("codegen:twice", *words, env=env)


def test_a_bad_value_names_the_variable(unbuilt):
    run = unbuilt.op().fails("codegen:twice", env={"TORCH_CUDA_ARCH_LIST": "fast"})
    assert "(from TORCH_CUDA_ARCH_LIST): unknown architecture 'fast'" in run
