import sys

import pytest

from pipeline.errors import CommandError, PipelineError
from pipeline.system import jobs, process
from pipeline.system.memory import Claim

MEGABYTE = 1 << 20


@pytest.fixture
def peak_of(tmp_path):
    def measure(cmd):
        claim = Claim(tmp_path, "test", needs=0)
        process.run(cmd, claim=claim)
        return claim.peak

    return measure


def holding(megabytes):
    return [sys.executable, "-c", f"import time; data = b'x' * {megabytes * MEGABYTE}; time.sleep(0.4)"]


@pytest.mark.parametrize(
    "script",
    [
        pytest.param("exec sleep 600", id="silent"),
        pytest.param("exec >&- 2>&-; exec sleep 600", id="closed its output"),
        pytest.param("exec sleep 600 >/dev/null 2>&1", id="redirected its output"),
        pytest.param("while :; do echo more; done", id="never stops printing"),
        pytest.param("sleep 600 &", id="left its output to a child"),
    ],
)
def test_a_command_that_takes_too_long_is_killed(script):
    with jobs.Jobs(1, timeout=0.2), pytest.raises(CommandError, match="longer than the command_timeout"):
        process.run(["bash", "-c", script])


def test_a_command_may_go_on_after_closing_its_output():
    with pytest.raises(CommandError, match="exited with status 3"):
        process.run(["bash", "-c", "exec >&- 2>&-; sleep 0.1; exit 3"])


def test_a_null_character_is_a_clear_error():
    with pytest.raises(PipelineError, match="cannot run echo: embedded null"):
        process.run(["echo", "a\0b"])


@pytest.fixture(scope="module")
def large_parent():
    yield b"x" * (300 * MEGABYTE)


def test_a_small_commands_peak_leaves_out_our_own(large_parent, peak_of):
    assert peak_of(["sleep", "0.2"]) < 20 * MEGABYTE


def test_a_peak_below_ours_is_still_measured(large_parent, peak_of):
    assert 100 * MEGABYTE < peak_of(holding(100)) < 150 * MEGABYTE


def test_so_is_that_of_a_commands_child(large_parent, peak_of):
    assert 100 * MEGABYTE < peak_of(["bash", "-c", '"$@"; true', "bash", *holding(100)]) < 150 * MEGABYTE
