"""Each op here is right on its one check. A string argument makes it wrong on some call that nobody has listed."""

import contextlib
import pickle
import re
import shutil
import tomllib

import pytest
from msgspec.structs import replace

from pipeline.device.device import Emulator
from pipeline.device.outcome import Declined
from pipeline.model import space
from pipeline.model.op import Workload
from pipeline.model.size_rules import ANY_SIZE, parse_requirement
from pipeline.system.workers import Worker
from pipeline.verify import smoke
from pipeline.verify.candidate_run import CandidateRun, Duties
from pipeline.verify.trial_worker import TrialWorker
from tests.support.projects import ROOT, kernel_file


@pytest.fixture(scope="module")
def replayed(new_project):
    project = new_project().library(archs='["9.0"]')
    shutil.copytree(ROOT / "tests/data/derived", project / "kernels", dirs_exist_ok=True)
    plans = {}
    for name in ("shift", "scores"):
        project.doit("replay", name)
        plans[name] = pickle.loads((project / f"build/replay/{name}/plan.pickle").read_bytes())
    return project, plans


@pytest.fixture(scope="module")
def ship(replayed):
    """Runs an op as it would be if it shipped, with one of its bugs and with other keys in op.toml."""
    project, plans = replayed

    def ship(name, bug, sizes=(), **keys):
        plan = plans[name]
        first = plan.usual[0]
        op = replace(first.op, checks=(Workload(first.op.checks[0].values | dict(sizes) | {"bug": bug}),), **keys)
        defaults = space.Defaults(op).of(first.variant, first.gpu.sm)
        entry = plan.entry.apart()
        run = CandidateRun(op, Emulator(), defaults[0].candidate, entry, Duties(ANY_SIZE, defaults, ships=True))
        with contextlib.chdir(project.root):
            run.check(TrialWorker(worker, op, first.variant, first.gpu, first.harness, set()))
        return run

    with Worker() as worker:
        yield ship


def said(run):
    outcome = run.outcome()
    return outcome.cause or "\n".join(map(str, outcome.findings))


@pytest.mark.parametrize(
    "bug", ["", "ragged, declined", "halves", "scratch", "overlaps", "constant set for each device"]
)
def test_right_code_draws_nothing(ship, bug):
    assert said(ship("shift", bug)) == ""


def test_right_indexing_is_taken_past_two_to_the_32(ship):
    run = ship("shift", "", large=True)
    assert said(run) == ""


SIZES = {
    "ragged": ("rows=1 cols=1 ", "cols % 16 == 0"),
    "one pass": ("rows=1 cols=701 ", "cols <= 700"),
    "tall": ("rows=2 cols=1 ", "rows <= cols"),
    "three rows": ("rows=3 cols=1 ", "rows not in [3]"),
    "sign ignored": ("rows=1 cols=1 negate=True", "not negate"),
}


@pytest.mark.parametrize("bug", SIZES)
def test_a_wrong_call_is_shrunk_and_comes_with_a_check_and_a_condition(ship, bug):
    least, condition = SIZES[bug]
    message = said(ship("shift", bug))
    assert f"with {least}" in message and "[wrong-result]" in message and f'requires = ["{condition}"]' in message
    pasted = tomllib.loads(f"check = {re.search(r'`checks`: (.*)', message)[1]}")["check"]
    as_declared = ship("shift", bug, pasted)
    assert len(as_declared.trials) == 1 and "[wrong-result]" in said(as_declared)
    assert said(ship("shift", bug, requires=(parse_requirement(condition),))) == ""


FAULTS = {
    "bias needed": ['absent = ["bias"]', "[wrong-result]"],
    "aborts": ["rows=1 cols=1", "[crash]"],
    "grid capped": ["out[", "was never written", "[wrong-result]"],
    "pairs": ["cols=512", "x as a view at an odd offset", "[misaligned-address]"],
    "unsigned bytes": ["a count of bytes has wrapped", "[wrapped-offset]"],
    "default stream": ["on the default stream", "[unordered-stream]"],
    "halves, not forked": ["on a stream of its own, which does not wait for the caller's", "[unordered-stream]"],
    "halves, not joined": ["the caller's stream does not wait for kernel 'shift'", "[unordered-stream]"],
    "halves that meet": ["'out'", "[unordered-stream]"],
    "scratch cleared on the default stream": ["a memset", "[unordered-stream]"],
    "scratch freed on the default stream": ["is freed on the default stream", "[unordered-stream]"],
    "overlaps the caller": ["before griddepcontrol.wait", "[early-access]"],
    "overlaps itself": ["griddepcontrol.wait", "[race]"],
    "first size kept": ["right as a library's first call", "[wrong-result]"],
    "memory kept": ["on a second device", "which is on device 0"],
    "constant set once": ["on a second device", "[wrong-result]"],
    "calls counted": ["in a CUDA graph", "[wrong-result]"],
}


@pytest.mark.parametrize("bug", FAULTS)
def test_it_is_an_error(ship, bug):
    run = ship("shift", bug)
    assert run.has_failed and all(words in said(run) for words in FAULTS[bug]), said(run)


@pytest.mark.parametrize(("bug", "finding"), [("int", "[illegal-address]"), ("unsigned", "[wrapped-offset]")])
def test_a_narrow_index_is_an_error_only_with_large(ship, bug, finding):
    assert said(ship("shift", bug)) == ""
    assert finding in said(ship("shift", bug, large=True))


GAPS = {
    "grid too tall": ["rows=65536 cols=1", 'requires = ["rows <= 65535"]', "[refused-size]"],
    "opts in late": ["cols=12225 ", "dynamic shared memory", "[refused-size]"],
    "throws": ["too wide", 'requires = ["cols <= 100"]', "[refused-size]"],
    "default stream, waited for": ["cudaStreamSynchronize", "[uncapturable]"],
    "scratch from cudaMalloc": ["other than by cudaMallocAsync", "[uncapturable]"],
}


@pytest.mark.parametrize("bug", GAPS)
def test_what_fails_loudly_is_a_gap(ship, bug):
    run = ship("shift", bug)
    assert not run.has_failed and all(words in said(run) for words in GAPS[bug]), said(run)


def test_a_sweep_that_is_mostly_refused_does_not_run_out_of_addresses(replayed):
    project, plans = replayed
    first = plans["shift"].usual[0]
    refused = replace(first, workload=Workload(first.workload.values | {"cols": 3, "bug": "ragged, declined"}))
    with Worker(cwd=project.root) as worker:
        found = worker.call(smoke.record, [refused] * 2000, plans["shift"].entry.apart())
    assert [type(one.failure) for one in found] == [Declined] * 2000


def test_a_kernel_that_is_too_dear_to_reach_comes_with_the_call_that_would(ship):
    ((kernel, call),) = ship("shift", "path for huge rows").outcome().unlaunched.items()
    assert "idle" in kernel and "cols = 50000001" in call


def test_the_same_checks_are_derived_every_time(ship):
    first, second = ([trial.context for trial in ship("shift", "").trials] for _ in range(2))
    assert first == second and len(first) > 50


VALUES = {
    "no maximum": "large-values",
    "maximum from zero": "large-values",
    "last of ties": "ties",
    "empty rows": "masked-rows",
    "mask multiplied": "infinity",
    "index outside": "nan",
}


def test_right_code_passes_on_all_values(ship):
    run = ship("scores", "")
    assert said(run) == ""
    assert len({trial.change.kind for trial in run.trials if trial.change}) == 8


@pytest.mark.parametrize("bug", VALUES)
def test_values_that_nobody_chose_are_tried(ship, bug):
    assert f'waive = {{ {VALUES[bug]} = "<reason>" }}' in said(ship("scores", bug))


def test_each_kind_of_values_is_waived_by_itself(ship):
    assert "NaN where the reference does not use it" in said(
        ship("scores", "mask multiplied", waive={"infinity": "no"})
    )
    assert "[wrong-result]" in said(ship("scores", "last of ties", waive={"nan": "never", "zeros": "never"}))
    assert said(ship("scores", "last of ties", waive={"ties": "any will do", "zeros": "likewise"})) == ""


def test_a_float_that_the_checks_leave_idle_is_tried_if_the_reference_heeds_it(project):
    project.op(source=kernel_file("twice").replace("x, kp::Tensor<", "x, double shift, kp::Tensor<"))
    project.edit("kernels/twice/op.toml", "Tensor x", "Tensor x, float shift=0")
    project.edit("kernels/twice/reference.py", "(x)", "(x, shift)").doit("verify:twice")
    error = project.edit("kernels/twice/reference.py", "2 * x", "2 * x + shift").fails("verify:twice").output
    assert "and shift as 0.25" in error and 'waive = { scalars = "<reason>" }' in error


def test_tolerate_learns_which_candidates_are_wrong_at_other_sizes(project):
    source = kernel_file("twice", "if (i < n && (MODE == 0 || i < 500)) out[i] = 2 * x[i];")
    assert "2 passed" in project.op(source=source, tune="params = { MODE = [0, 1] }").doit("tune")
    project.edit("kernels/twice/op.toml", "[tune]", "[tune]\ntolerate = ['wrong']").doit("tune")
    assert [row["status"] for row in project.outcomes("twice")] == ["ok", "wrong"]


def test_the_summary_names_kernels_that_never_ran_and_the_report_their_lines(project):
    above = "__global__ void forgotten(float* x) { *x = 1; }"
    body = "if (n == 12345)\n    out[0] = x[1];\n  if (i < n) out[i] = 2 * x[i];"
    run = project.op(source=kernel_file("twice", body, above)).doit()
    assert "twice: no check launched 1 of the 2 kernels that it ships [unlaunched-kernel]" in run
    assert "forgotten: no call that was tried picks it" in run
    project.doit("report")
    marked = re.findall(r"<mark> *(\d+)", (project / "build/report.html").read_text())
    assert marked == ["2", "6"]
    project.edit("kernels/twice/op.toml", "[shapes]", 'waive = { unlaunched-kernel = "kept for later" }\n[shapes]')
    assert "forgotten" not in project.doit()
