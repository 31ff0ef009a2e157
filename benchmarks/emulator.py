"""Verifying with no GPU."""

import json
import shutil
import statistics
import tempfile
from pathlib import Path

from harness import DOIT, JOBS, header, real_nvcc, row, timed, write

ROOT = Path(__file__).parents[1]
SIDE = 256  # of the tensor-core product
MICROSECONDS = 1e6  # in a second
TIMING_DERIVED_CHECKS = """
import time

from pipeline.verify.candidate_run import CandidateRun


def timing(check):
    def timed_checks(*args):
        start = time.perf_counter()
        check(*args)
        with open("derived.log", "a") as log:
            print(time.perf_counter() - start, file=log)

    return timed_checks


CandidateRun._check_layouts = timing(CandidateRun._check_layouts)
CandidateRun._check_derived = timing(CandidateRun._check_derived)
"""


def build(project, nvcc):
    return timed([*DOIT, "-n", JOBS, f"nvcc={nvcc}", "device=emulator"], project)


def candidates_run(project):
    events = json.loads((project / "build/trace.json").read_text())["traceEvents"]
    return [event for event in events if event.get("cat") == "candidate"]


def cold_build(project, nvcc):
    """With the share of the job slots' time that derived checks take, which noise affects less than two builds."""
    shutil.copytree(ROOT / "kernels", project / "kernels")
    write(project / "dodo.py", (ROOT / "dodo.py").read_text() + TIMING_DERIVED_CHECKS)
    whole = build(project, nvcc)
    share = sum(map(float, (project / "derived.log").read_text().split())) / (whole * int(JOBS))
    row("Cold `doit` on `kernels/`", whole, f"derived checks are {share:.0%} of it; target under 20%")


def after_a_comment(project, nvcc):
    source = project / "kernels/softmax/softmax.cu"
    source.write_text(f"// A comment, which moves every line.\n{source.read_text()}")
    seconds = build(project, nvcc)
    row("A comment in a kernel file", seconds, f"{len(candidates_run(project))} candidates ran; target 0")


def tensor_cores(project, nvcc):
    """A candidate's span covers its run with every check on, the reference, and a second run for its time."""
    for name in ("include", "mma_matmul", "hopper_linear"):
        shutil.copytree(ROOT / "kernels" / name, project / "kernels" / name)
    shutil.copy(ROOT / "dodo.py", project)
    write(project / "kernels/library.toml", 'name = "bench"\narchs = ["9.0"]\ninclude_dirs = ["include"]\n')
    for path in project.glob("kernels/*/op.toml"):
        before, _, rest = path.read_text().partition("checks = [\n")
        after = rest.partition("\n]\n")[2]
        path.write_text(f"{before}checks = [{{ m = {SIDE}, k = {SIDE}, n = {SIDE} }}]\n{after}")
    build(project, nvcc)
    for name in ("mma_matmul", "hopper_linear"):
        spans = [event["dur"] / MICROSECONDS for event in candidates_run(project) if event["name"].startswith(name)]
        row(f"One candidate of `{name}` at {SIDE}³", statistics.median(spans), "target under 1 s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        nvcc = real_nvcc(work)
        header("Measure", "Seconds", "Result")
        cold_build(work / "kernels", nvcc)
        after_a_comment(work / "kernels", nvcc)
        tensor_cores(work / "tensor_cores", nvcc)
