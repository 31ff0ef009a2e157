import re
import shlex
import subprocess

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from tests.support.projects import kernel_file

FOLDER = "build/replay/twice"
BODY = """if (i == 0) printf("mode %d\\n", MODE);
  if (MODE == 2) out[n] = 0;
  if (i < n) out[i] = MODE == 1 && i >= 98 ? 0 : 2 * x[i];"""


@pytest.fixture(scope="module")
def modes(new_project):
    source = kernel_file("twice", BODY, above="#include <stdio.h>")
    tune = "params = { MODE = [0, 1, 2, 3] }\nrestrictions = ['MODE != 3']\nworkloads = [{ n = 100000 }]"
    return new_project().op(source=source, tune=tune)


def replay(project, *words, launcher=()):
    return subprocess.run([*launcher, project / FOLDER / "run", *words], cwd="/", capture_output=True, text=True)


def test_the_line_in_a_failure_replays_it(modes):
    modes.edit("kernels/twice/op.toml", "MODE != 3", "MODE < 2")
    line = re.search(r"To run it alone: doit (.*)", modes.fails().output)[1]
    modes.edit("kernels/twice/op.toml", "MODE < 2", "MODE != 3")
    assert "0: with n=100: wrong: out[98] is 0.0" in modes.doit(*shlex.split(line))

    done = replay(modes)
    assert done.returncode == 1
    assert "mode 1" in done.stdout
    assert "the last 2 elements" in done.stdout
    arrays = np.load(modes / FOLDER / "arrays.npz")
    assert np.array_equal(arrays["want_out"], 2 * arrays["input_x"])
    assert np.flatnonzero(arrays["got_out"] != arrays["want_out"]).tolist() == [98, 99]


def test_the_default_passes_its_checks_and_the_derived_ones(modes):
    assert "twice dtype=float32 MODE=0, for sm_80 on the emulator" in modes.doit("replay", "twice")
    done = replay(modes)
    assert done.returncode == 0
    assert "0: with n=100: passed" in done.stdout
    assert "1: with n=100 and x as a view at an odd offset: passed" in done.stdout

    assert replay(modes, "1").stdout.count("passed") == 1
    assert "0: with n=100000: nothing found" in replay(modes, "--timed").stdout
    assert "numbered from 0" in replay(modes, "99").stderr


def test_a_fault_names_its_line_and_the_host_code_has_lines_for_a_debugger(modes):
    modes.doit("replay", "twice", "only=MODE:2")
    assert "kernels/twice/k.cu:6" in replay(modes).stdout
    (library,) = (modes / FOLDER).glob("*.so")
    with library.open("rb") as file:
        assert ELFFile(file).get_section_by_name(".debug_line")


def test_it_is_one_process_that_a_tool_can_start(modes):
    """A profiler follows the process that it has started, and perhaps no other."""
    modes.edit("kernels/twice/reference.py", "import numpy", "import os\nprint('pid', os.getpid())\nimport numpy")
    modes.doit("replay", "twice")
    done = replay(modes, launcher=["sh", "-c", 'echo "pid $$"; exec "$0"'])
    started, ran = re.findall(r"pid (\d+)", done.stdout)
    assert started == ran


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "name one op"),
        (["twise"], "did you mean 'twice'"),
        (["twice", "only=MODE:7"], "MODE must be one of 0, 1, 2, 3"),
        (["twice", "only=MODE:3"], "allow no candidate with dtype=float32 MODE=3"),
        (["twice", "only=MOOD:1"], "MOOD"),
    ],
)
def test_a_mistake_is_named(modes, words, cause):
    assert cause in modes.fails("replay", *words)


def test_on_a_gpu_the_timed_workloads_are_checked_in_full(gpu):
    gpu.edit("kernels/bump/k.cu", "add_one<<<x.numel(),", "add_one<<<x.numel() - (x.numel() == 1000),")
    assert "on Fake A100" in gpu.doit("replay", "bump")
    command = ["env", *(f"{name}={value}" for name, value in gpu.env.items()), gpu / "build/replay/bump/run"]
    assert subprocess.run(command, capture_output=True).returncode == 0
    timed = subprocess.run([*command, "--timed"], capture_output=True, text=True)
    assert "1: with n=1000: wrong: x[999]" in timed.stdout
