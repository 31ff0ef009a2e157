"""The shared cache and the cluster, on loopback. Needs both extras, and redis-server on PATH."""

import json
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from cache import MIXED, TARGETS, corpus, write_corpus
from harness import CORPUS, Ours, header, real_nvcc, row, verdict, write

from pipeline.cluster.client import Cluster
from pipeline.nvcc.compiler import Compiler
from pipeline.nvcc.plan import Job
from pipeline.store.cache import Cache
from pipeline.store.folder import Folder
from pipeline.system import process
from pipeline.system.files import Scratch

SENT = ("cudafe++", "cicc", "ptxas")
LOCAL_CORES = 16


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def serve(stack, cmd, folder):
    child = subprocess.Popen(cmd, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    stack.callback(child.wait)
    stack.callback(child.kill)


def clone(work, nvcc, name):
    tool = Ours(work / name, nvcc)
    write_corpus(tool, corpus(MIXED))
    write(tool.folder / "kernels/common.cuh", (CORPUS / "common.cuh").read_text())
    tool.configure(TARGETS)
    return tool


def shared_cache(stack, work, nvcc):
    port, silent = free_port(), stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    serve(stack, ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""], work)
    time.sleep(1)
    first = clone(work, nvcc, "first")
    cold, warm = (
        tool.build("compile", f"remote=redis://127.0.0.1:{port}") for tool in (first, clone(work, nvcc, "new"))
    )
    trace = json.loads((first.folder / "build/trace.json").read_text())
    header("Shared cache", "Seconds", "Ratio")
    row("Cold, with uploads", cold, "")
    row("A new clone", warm, verdict(warm / cold, 0.1, "cold"))
    write(first.folder / "kernels/src/new.cu", "")
    usual = first.build()
    write(first.folder / "kernels/src/newer.cu", "")
    row(
        "Lost to a remote that never answers",
        first.build("compile", f"remote=redis://127.0.0.1:{silent.getsockname()[1]}") - usual,
        "",
    )
    return trace


def overhead(stack, work, nvcc):
    """A stage that only copies its input, so that all but the time of `cp` is ours and Dask's."""
    port, dask = free_port(), Path(sys.executable).with_name("dask")
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    serve(stack, [dask, "scheduler", "--port", port, *local], work)
    for _ in range(2):
        serve(stack, [dask, "worker", f"tcp://127.0.0.1:{port}", *local, "--no-nanny", "--nthreads", "1"], work)
    time.sleep(4)
    toolchain = Compiler("", Cache(Folder(work / "toolchain", 1 << 20)), Scratch(work), None).toolchain()
    cluster = Cluster(f"tcp://127.0.0.1:{port}", toolchain)
    while len(cluster.workers()) < 2:
        time.sleep(0.2)
    header("Cluster overhead for one stage", "Input MB", "Median ms", "Target")
    for name in ("small_1", "cub_4"):
        text = process.run([nvcc, "-E", "-Ikernels", f"kernels/src/{name}.cu"], cwd=work / "first").encode()
        job, times = Job(["cp", "in.ii", "out.ii"], {}, {"in.ii": text}, ("out.ii",), str(work), 60), []
        for _ in range(31):
            start = time.perf_counter()
            assert cluster.run_stage(job).written["out.ii"] == text
            times.append(1000 * (time.perf_counter() - start))
        ms = statistics.median(times)
        row(name, len(text) / 1e6, ms, f"under 50 ms{'' if ms < 50 else ', missed'}")
    return ms / 1000


def projection(trace, seconds_per_stage):
    """The largest of three bounds: one source's chain of stages, the local stages, and the cluster's."""
    sources = defaultdict(lambda: defaultdict(list))
    for event in trace["traceEvents"]:
        if event.get("cat") == "stage" and event["args"]["detail"]:
            kind = event["name"].split()[0]
            sources[event["args"]["detail"]][kind].append(event["dur"] / 1e6 + seconds_per_stage * (kind in SENT))
    chain = max(sum(map(max, kinds.values())) for kinds in sources.values())
    sent, local = (
        sum(sum(times) for kinds in sources.values() for kind, times in kinds.items() if (kind in SENT) == wanted)
        for wanted in (True, False)
    )
    header("Projected seconds, not measured", f"{LOCAL_CORES} local cores alone", "With 16 more", "With 256 more")
    for copies in (1, 50):
        bounds = [max(chain, copies * local / LOCAL_CORES, copies * sent / cores) for cores in (16, 256)]
        row(f"{copies * len(sources)} files", max(chain, copies * (local + sent) / LOCAL_CORES), *bounds)


if __name__ == "__main__":
    with ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        nvcc = real_nvcc(work)
        trace = shared_cache(stack, work, nvcc)
        print()
        seconds = overhead(stack, work, nvcc)
        print()
        projection(trace, seconds)
