"""Tuning on the emulator."""

import json

import numpy as np
import pytest

from tests.support.projects import DOUBLE, kernel_file

MODES = "params = { MODE = [0, 1, 2] }"
WRONG_IN_MODE_1 = "if (i < n) out[i] = (MODE == 1 ? 3 : 2) * x[i];"
# For each status: a kernel that ends with it in mode 1, and the words for that.
FAULTS = {
    "wrong": (WRONG_IN_MODE_1, "gave a wrong answer"),
    "crash": (f"if (MODE == 1) __trap(); {DOUBLE}", "crashed"),
    "timeout": (f"for (volatile int spin = MODE == 1; spin;); {DOUBLE}", "timed out"),
}


def statuses(project, op):
    return {row["configuration"]["MODE"]: row["status"] for row in project.outcomes(op)}


@pytest.fixture(scope="module")
def faulty(new_project):
    project = new_project()
    for name, (body, _) in FAULTS.items():
        tune = f"{MODES}\ntimeout = {3 if name == 'timeout' else 60}\n"
        project.op(name, kernel_file(name, body), tune=tune)
        project.op(f"{name}_ok", kernel_file(f"{name}_ok", body), tune=f"{tune}tolerate = ['{name}']")
    launch = 'KP_CHECK(MODE != 3, "not today"); kernel<<<(n + 63) / 64, MODE == 2 ? 2048 : 64, 0, stream>>>'
    source = kernel_file("rejects", above='static_assert(MODE != 1, "no such mode");', launch=launch)
    project.op("rejects", source, tune="params = { MODE = [0, 1, 2, 3, 4] }")
    project.op(
        "bad_default",
        kernel_file("bad_default", WRONG_IN_MODE_1),
        tune=f"{MODES}\ndefault = {{ MODE = 1 }}\ntolerate = ['wrong']",
    )
    project.op(
        "exits",
        kernel_file("exits", above="#include <cstdlib>", launch="if (MODE == 2) exit(0); kernel<<<n, 1, 0, stream>>>"),
        tune=MODES,
    )
    project.op(
        "prints",
        kernel_file("prints", f'printf("%10000d\\x80\\n", i); {DOUBLE}', above="#include <cstdio>"),
        tune=MODES,
    )
    project.op("bad_reference", reference="x / undefined_name")
    project.op("bad_shape", reference="x[1:]")
    return project


@pytest.fixture(scope="module")
def run(faulty):
    return faulty.fails("--continue", "tune")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bug_in_a_kernel_fails_the_node_and_names_the_candidate(faulty, run, fault):
    _, words = FAULTS[fault]
    assert f"the candidate dtype=float32 MODE=1 {words} on the emulator: with n=100" in run.error(f"tune:{fault}")
    assert statuses(faulty, fault)[1] == fault


@pytest.mark.parametrize("fault", FAULTS)
def test_unless_it_is_tolerated(faulty, run, fault):
    assert statuses(faulty, f"{fault}_ok") == {0: "ok", 1: fault, 2: "ok"}
    assert f"tolerated: 1 of {fault}_ok's candidates" in run


def test_a_candidate_that_does_not_compile_or_launch_is_recorded(faulty, run):
    assert statuses(faulty, "rejects") == {0: "ok", 1: "compile", 2: "refused", 3: "refused", 4: "ok"}
    rows = {row["configuration"]["MODE"]: row for row in faulty.outcomes("rejects")}
    assert "nvcc -c kernels/rejects/k.cu" in rows[1]["cause"]
    assert "no such mode" in rows[1]["cause"]
    assert "over the limit of 1024" in rows[2]["cause"]
    assert "not today" in rows[3]["cause"]
    assert [rows[mode]["invalidity"] for mode in range(3)] == ["correct", "compile", "runtime"]
    assert rows[1]["measurements"] == []
    assert rows[0]["device"] == "emulator"
    assert rows[0]["measurements"][0]["value"] > 0
    assert "rejects tried 5 on emulator: 2 passed, 1 did not compile, 2 could not be launched" in run


def test_a_failing_default_is_never_tolerated(run):
    assert "the default dtype=float32 MODE=1 gave a wrong answer" in run.error("tune:bad_default")


def test_a_worker_that_exits_with_status_0_is_an_error(run):
    assert "MODE=2 crashed on the emulator: with n=100, the worker exited with status 0" in run.error("tune:exits")


def test_a_kernel_may_print(faulty, run):
    assert statuses(faulty, "prints") == {0: "ok", 1: "ok", 2: "ok"}


def test_a_broken_reference_shows_the_users_own_frames(run):
    error = run.error("tune:bad_reference")
    assert 'File "kernels/bad_reference/reference.py", line 3, in reference' in error
    assert "NameError" in error
    assert error.count("File ") == 1
    assert "gave out as float64 [99], but its shape is [100]" in run.error("tune:bad_shape")


def test_the_emulated_package_has_the_default_that_ships_and_not_the_one_with_least_work(project):
    body = (
        "for (volatile int spin = 0; spin < SPIN; spin = spin + 1); if (i < n) out[i] = 2 * x[i] + (SPIN == 0) * 1e-6f;"
    )
    project.op(source=kernel_file("twice", body), tune="params = { SPIN = [20000, 0] }\nworkloads = [{ n = 1000 }]")
    run = project.doit("debug=1")
    assert "untuned: twice ships its defaults, since no GPU has tuned it" in run
    assert "candidates:" in run
    assert "-Wl,-Bsymbolic" in run  # only workers link candidates
    assert project.package().twice(np.float32([0]))[0] == 0
    shipped = json.loads((project / "build/dispatch/twice/shipped.json").read_text())
    assert [choice["candidate"]["params"] for choice in shipped] == [{"SPIN": 20000}]
    assert not (project / "kernels/twice/tuning").exists()

    tuned = project.contents()
    assert "candidates:" not in project.doit("tune=off")
    assert project.contents() == tuned


def test_tune_off_still_verifies_what_ships_on_each_architecture(project):
    tune = f"{MODES}\nrestrictions = ['(MODE == 1) == (sm >= 90)']"
    project.library(archs="'8.0 9.0'").op(source=kernel_file("twice", WRONG_IN_MODE_1), tune=tune)
    assert "shipped candidate dtype=float32 MODE=1 gave a wrong answer" in project.fails("tune=off").error(
        "verify:twice"
    )


def test_an_op_that_cannot_be_emulated_is_compiled_and_shown_as_not_verified(project):
    source = kernel_file("twice", "if (i < n) out[i] = tex1Dfetch<float>(n, i);")
    error = project.op(source=source).fails().error("tune:twice")
    assert "can't run the instruction 'tex.1d" in error
    assert "no_emulator" in error
    assert "kernels/twice/k.cu:5" in error

    run = project.op(source=source, top="no_emulator = 'uses a texture'").doit()
    assert "not verified: twice for sm_80: uses a texture" in run
    assert b"demo_twice" in (project / "build/lib/demo/libdemo.so").read_bytes()
    with pytest.raises(RuntimeError, match="uses a texture"):
        project.package().twice(np.float32([1]))


@pytest.mark.slow
def test_with_no_gpu_the_same_candidates_are_tried_whatever_the_jobs_and_the_cache(project, tmp_path):
    body = f"for (volatile int spin = 0; spin < (A - 9) * (A - 9); spin = spin + 1); {DOUBLE}"
    tune = f"params = {{ A = {list(range(24))} }}\nbudget = 14"
    logs = []
    for jobs, comment in (("1", "first"), ("3", "second"), ("2", "second")):
        project.op(source=kernel_file("twice", body), tune=tune, reference=f"2 * x  # {tmp_path} {comment}")
        project.doit("forget", "tune")
        project.doit("-n", jobs, "tune")
        logs.append(project.outcomes("twice"))
    assert logs[0] == logs[1] == logs[2]
    assert len(logs[0]) == 14
    assert {(one["unit"], one["name"].split()[0]) for one in logs[0][0]["measurements"]} == {("counted steps", "work")}
