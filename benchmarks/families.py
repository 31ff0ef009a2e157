"""The evidence for running cicc once for several architectures: families.py NVCC [COMPILE_COMMANDS_JSON]

Each file is preprocessed for a family's lowest architecture, and that text goes through nvcc's own cicc command for
every member. They must write the same PTX and stub, and say the same. The commands must name no architecture. With
none, it takes kernels of our own that keep from 2 to 100 values alive, since what differs is how registers are saved.
"""

import json
import os
import random
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from harness import header, row

from pipeline.nvcc import dryrun, families
from pipeline.nvcc.plan import CICC, named

FAMILIES = {family for known in families.BY_RELEASE.values() for family in known}
BOUNDS = ("", "__launch_bounds__(256)", "__launch_bounds__(128, 4)")
KERNELS_PER_FILE = 40


def kernel(name, bounds, rng):
    values = range(rng.choice([1, 2, 4, 6, 8, 10, 12, 16, 20, 28, 40, 50]))
    starts = ["int a{0} = threadIdx.x * {0} + n;", "long a{0} = base + threadIdx.x + {0};", "int a{0} = in[{0}];"]
    lines = [f"__global__ void {bounds} {name}(float* out, const float* in, int n, long end) {{"]
    lines += ["[[maybe_unused]] const long base = blockIdx.x * 512L;"]
    lines += [f"{rng.choice(starts).format(value)} float sum{value} = 0;" for value in values]
    lines += ["#pragma unroll 1", "for (int i = 0; i < n; ++i) {"]
    lines += [f"if (a{value} < end) sum{value} += in[a{value} + i];" for value in values]
    return "\n".join([*lines, "}", *(f"out[a{value}] = sum{value};" for value in values), "}\n"])


def own_commands(work):
    rng = random.Random(0)
    for number, bounds in enumerate(BOUNDS):
        (work / f"{number}.cu").write_text(
            "".join(kernel(f"k{index}", bounds, rng) for index in range(KERNELS_PER_FILE))
        )
        yield work, ["-c", f"{number}.cu"]


def listed_commands(path):
    for entry in json.loads(Path(path).read_text()):
        _, *args = entry.get("arguments") or shlex.split(entry["command"])
        yield Path(entry["directory"]), args


def compare(nvcc, folder, args, family, keep):
    codes = [f"-gencode=arch={name},code={name}" for name in family.architectures]
    os.chdir(folder)
    plan = dryrun.parse(dryrun.ask(nvcc, [*args, *codes], keep, keep / "out.o"), str(keep))

    def run(stage):
        done = subprocess.run(stage.cmd, env=os.environ | plan.env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        return done.returncode, done.stdout

    lowest, *_ = stages = [stage for stage in plan.stages if stage.kind == CICC]
    (text,) = map(Path, named(lowest.reads, ".ii"))
    if run(plan.writer(str(text)))[0]:
        return "does not compile"
    Path(*named(lowest.reads, ".module_id")).write_text("_12345678_4_k_cu_12345678")
    results = set()
    for stage in stages:
        Path(*named(stage.reads, ".ii")).write_bytes(text.read_bytes())
        status, printed = run(stage)
        if status and stage is lowest:
            return "does not compile"
        written = [Path(path).read_bytes() for path in named(stage.writes, (".ptx", ".stub.c")) if not status]
        results.add((status, printed, *(re.sub(rb"\.target sm_\d+|\.compute_\d+\.", b"", data) for data in written)))
    is_excluded = any(word in text.read_bytes() for word in family.unless)
    return f"{'same' if len(results) == 1 else 'DIFFERS'}{', and is never shared' if is_excluded else ''}"


def main(work, nvcc, listing=None):
    counts = Counter()
    for folder, args in list(listed_commands(listing) if listing else own_commands(work)):
        for family in FAMILIES:
            with tempfile.TemporaryDirectory() as keep:
                result = compare(nvcc, folder, args, family, Path(keep))
            counts[" ".join(family.architectures), result] += 1
            if result.startswith("DIFFERS"):
                print(result, family.architectures, shlex.join(args))
    header("Family", "Result", "Files")
    for (names, result), count in sorted(counts.items()):
        row(names, result, count)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), *sys.argv[1:])
