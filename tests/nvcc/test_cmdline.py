"""Options on the command line, in the environment and in options files."""

from pathlib import Path

import pytest

from pipeline import PipelineError
from pipeline.nvcc import cmdline


@pytest.fixture(autouse=True)
def empty_surroundings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NVCC_PREPEND_FLAGS", raising=False)
    monkeypatch.delenv("NVCC_APPEND_FLAGS", raising=False)


def test_a_value_may_follow_a_space_an_equals_sign_or_nothing():
    found = cmdline.split(["-I", "a", "-c", "--include-path=b", "-Ic=d"], "-I", "--include-path")
    assert found.values == ["a", "b", "c=d"]
    assert found.rest == ["-c"]


def test_only_a_number_may_be_joined_to_threads():
    assert cmdline.values(["-t4", "-time", "x"], *cmdline.THREADS) == ["4"]


def test_another_tools_option_is_not_nvccs():
    assert not cmdline.has(["-Xptxas", "-v"], "-v")


def test_hidden_options_come_from_variables_and_nested_files(monkeypatch):
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-optf outer")
    Path("outer").write_text("'-DA=a b' --options-file=inner")
    Path("inner").write_text("-DB")
    assert cmdline.values(cmdline.hidden([]), "-D") == ["A=a b", "B"]


@pytest.mark.parametrize("text", ["-DX=it's", '-DX="', "-DX=\\"])
@pytest.mark.parametrize("name", ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"])
def test_a_variable_that_cannot_be_split_is_named(monkeypatch, name, text):
    monkeypatch.setenv(name, text)
    with pytest.raises(PipelineError, match=f"{name} has a quote"):
        cmdline.hidden([])


def test_a_file_that_cannot_be_split_is_named():
    Path("a.rsp").write_text("-DX=it's")
    with pytest.raises(PipelineError, match=r"options file a\.rsp has a quote"):
        cmdline.hidden(["-optf", "a.rsp"])


def test_a_circle_of_files_is_spelled_out():
    Path("a").write_text("-optf b")
    Path("b").write_text("-optf a")
    with pytest.raises(PipelineError, match="a -> b -> a"):
        cmdline.hidden(["-optf", "a"])


def test_a_file_that_is_named_twice_is_no_circle():
    Path("a").write_text("-DA")
    assert cmdline.hidden(["-optf", "a,a"]) == ["-DA", "-DA"]
