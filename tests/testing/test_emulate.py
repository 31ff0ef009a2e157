"""`pytest --emulate`, on the tests of tests/data/emulated."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.support.projects import ROOT, Run, require

CASES = "tests/gpu_cases.py"
KERNEL = "kernels/act/act.cu"
SMALL_LIMIT = "--emulate-limit=1e5"


def run_pytest(project, *args):
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")} | project.env
    cmd = [sys.executable, "-m", "pytest", "-rA", "--junit-xml=results.xml", *args]
    done = subprocess.run(cmd, cwd=project.root, env=env, capture_output=True, text=True, timeout=300)
    return Run(done.returncode, done.stdout + done.stderr)


def endings(project):
    """For each test, how it ended and with what message."""
    kinds = {"failure": "failed", "error": "error", "skipped": "skipped"}
    return {
        case.get("name"): (kinds[case[0].tag], case[0].get("message")) if len(case) else ("passed", "")
        for case in ElementTree.parse(project / "results.xml").iter("testcase")
    }


@pytest.fixture(scope="module")
def tested(new_project):
    require(importlib.util.find_spec("torch"), "PyTorch")
    project = new_project()
    shutil.copytree(ROOT / "tests/data/emulated", project.root, dirs_exist_ok=True)
    return project


@pytest.fixture(scope="module")
def first_run(tested):
    """Nothing has been built before it. The path after the flag is no GPU's name."""
    return run_pytest(tested, SMALL_LIMIT, "--emulate", CASES), endings(tested)


def test_each_test_ends_as_its_name_says(first_run):
    run, ended = first_run
    assert len(ended) == 31, run
    assert {name: how for name, (how, _) in ended.items()} == {name: name.split("_")[1] for name in ended}, run


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("failed_race", "[race]"),
        ("failed_overrun", "reads 4 bytes at offset 240 of 'x'"),
        ("failed_unwritten", "[uninitialized-memory]"),
        ("failed_hazard", "[shuffle-as-barrier]"),
        ("failed_unordered", "[unordered-stream]"),
        ("skipped_large", "too large to emulate: it is over --emulate-limit=100000"),
    ],
)
def test_the_cause_is_named(first_run, name, message):
    assert message in first_run[1][f"test_{name}"][1]


def test_a_race_comes_with_both_its_lines(first_run, tested):
    lines = enumerate((tested / KERNEL).read_text().splitlines(), 1)
    marked = {str(number) for number, line in lines if "// the " in line}
    assert set(re.findall(rf"{KERNEL}:(\d+)", first_run[1]["test_failed_race"][1])) == marked


def test_the_kernels_that_no_test_launched_are_named(first_run):
    assert "No test launched 1 of the 2 kernels that ship:\n  act dtype=float32: never_launched\n" in first_run[0]


def test_workers_share_one_build_as_the_named_gpu_which_has_the_last_edit(first_run, tested):
    tested.edit("kernels/act/op.toml", "checks", "waive = { shuffle-as-barrier = 'it is upstream' }\nchecks")
    run = run_pytest(tested, "--emulate=RTX4090", "-n2", "-k", "hazard or properties or race", CASES)
    assert run.output.count("wrote build/tested/") == 1, run
    assert "properties: emulator of RTX 4090 (8, 9) 128" in run
    assert [name for name, (how, _) in endings(tested).items() if how != "passed"] == ["test_failed_race"]
    assert "No test launched 1 of the 2 kernels" in run


def test_a_mistake_ends_the_run_before_any_test(project):
    project.op().write("test_a.py", "def test_a(): pass")
    for flag, message in [("--emulate=H1000", "did you mean"), ("--emulate=T4", "the library has no code for")]:
        run = run_pytest(project, flag)
        assert (run.status, message in run) == (pytest.ExitCode.USAGE_ERROR, True), run


def test_without_the_flag_nothing_else_is_imported(unbuilt):
    ours = "sorted(name for name in sys.modules if name.startswith(('pipeline', 'torch', 'doit', 'msgspec')))"
    unbuilt.write("test_a.py", f"import sys\ndef test_a(): print({ours})")
    assert "['pipeline', 'pipeline.testing', 'pipeline.testing.plugin']" in run_pytest(unbuilt)
    assert not (unbuilt / "build").exists()
