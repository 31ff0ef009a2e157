"""What tuning costs a GPU's worker, apart from the GPU's own work. `free_gpu.cpp` stands in for the GPU.

A first run fills the compile cache, so that no compiler competes with the second, which has another driver's version.
"""

import json
import shutil
import statistics
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from harness import DOIT, JOBS, header, real_nvcc, row, timed, write

from pipeline.model.op import label

ROOT = Path(__file__).parents[1]
OPS = ("matmul", "rms_norm", "silu_and_mul", "softmax", "transpose")
MICROSECONDS = 1e6  # in a second
MILLISECONDS = 1e3
GIGABYTE = 1e9

DODO = """
import os
import time

from pipeline.emulator import build
from pipeline.system.workers import Worker
from pipeline.tasks import *
from pipeline.device import discovery


def emulated_harness(compiler, args):
    return discovery.emulator_harness(compiler, args, list(build.support(compiler, args).objects.values()))


def timed_call(worker, *args, call=Worker.call, **options):
    start = time.perf_counter()
    try:
        return call(worker, *args, **options)
    finally:
        if "CUDA_VISIBLE_DEVICES" in worker.env:
            with open(os.environ["FREE_GPU_LOG"], "a") as log:
                print("busy", time.perf_counter() - start, file=log)


discovery.gpu_harness = emulated_harness
discovery.signs = lambda: [os.environ["FREE_GPU_DRIVER"]]
Worker.call = timed_call
"""


def write_project(project):
    others = {path.parent.name for path in ROOT.glob("kernels/*/op.toml")} - set(OPS)
    shutil.copytree(ROOT / "kernels", project / "kernels", ignore=shutil.ignore_patterns("tuning", *others))
    write(project / "dodo.py", DODO)


def run(project, nvcc, shim, driver):
    """The sums of what was written down, by their names."""
    log = project / f"{driver}.log"
    env = {"LD_PRELOAD": str(shim), "FREE_GPU_LOG": str(log), "FREE_GPU_DRIVER": driver}
    timed([*DOIT, "-n", JOBS, f"nvcc={nvcc}", "archs=9.0"], project, env)
    sums = Counter()
    for name, amount in map(str.split, log.read_text().splitlines()):
        sums[name] += float(amount)
    return sums


def further_candidates(project):
    """The seconds of each timing but the defaults', which make the arguments."""
    events = json.loads((project / "build/trace.json").read_text())["traceEvents"]
    timings = [event for event in events if event.get("cat") == "candidate" and " with " in event["args"]["detail"]]
    defaults = set()
    for op in OPS:
        results = json.loads((project / f"build/tuning/{op}.json").read_text())["results"]
        defaults |= {f"{op} {label(result['configuration'])}" for result in results if result["default"]}
    # In `verify` every one is a default, since all tie.
    return [event["dur"] / MICROSECONDS for event in timings if event["name"] not in defaults]


def main(work):
    nvcc = real_nvcc(work)
    shim = work / "free_gpu.so"
    include = Path(nvcc).parents[1] / "include"
    source = Path(__file__).with_name("free_gpu.cpp")
    subprocess.run(["g++", "-O2", "-shared", "-fPIC", f"-I{include}", source, "-o", shim], check=True)
    project = work / "project"
    write_project(project)
    run(project, nvcc, shim, driver="13000")
    sums = run(project, nvcc, shim, driver="13010")
    further = further_candidates(project)
    header("Measure", "Result", "Target")
    row("The worker's seconds, tuning and verifying", sums["busy"] - sums["emulated"], 10)
    row("Milliseconds for a further candidate and workload, mean", statistics.mean(further) * MILLISECONDS, 5)
    row("Gigabytes from the host", sums["uploaded"] / GIGABYTE, "")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
