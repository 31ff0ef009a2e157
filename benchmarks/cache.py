"""kp-nvcc and doit beside nvcc, ccache and sccache, which must be on PATH with ninja: cache.py [ROUNDS [SCENARIO...]]

The tools take turns at each step. Every round starts from nothing, and the table has each step's least cost.
"""

import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

from harness import CORPUS, Ninja, Ours, cost, header, least, preamble, real_nvcc, row, timed, verdict, write

HEADER = "common.cuh"
MIXED = {"small": (1, 2, 4, 8), "unrolled": (8, 24), "cub": (4, 8)}
TARGETS = ["sm_80", "sm_90", "compute_120"]
SIX_TARGETS = ["sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"]
PEERS = (None, "ccache", "sccache")
ANY_STEP = 1.1  # of the best peer's time
STARTS = 30


class Step(NamedTuple):
    name: str
    target: float | None = ANY_STEP
    edit: tuple[str, str, str] = (HEADER, "", "")  # the file, its old text and the new
    flags: tuple[str, ...] = ()
    added: tuple[str, ...] = ()  # targets
    wipe: bool = False
    fails: bool = False


class Scenario(NamedTuple):
    sizes: dict[str, tuple[int, ...]]  # a file for each, by the corpus's kind of kernel
    targets: list[str]
    steps: list[Step]


SMALL_EDIT = ("src/small_4.cu", "1e-6f", "1e-5f")
CUB_EDIT = ("src/cub_4.cu", "InclusiveSum", "ExclusiveSum")
PTXAS_FLAG = ("-Xptxas=-O2",)
SCENARIOS = {
    "six": Scenario(
        MIXED,
        SIX_TARGETS,
        [
            Step("First build", 0.8),
            Step("A small kernel is edited", 0.7, SMALL_EDIT),
            Step("One on CUB", 0.7, CUB_EDIT),
        ],
    ),
    "cub": Scenario(
        {"cub": (4,)},
        ["sm_90"],
        [
            Step("First build"),
            Step("Its kernel is edited", 0.85, CUB_EDIT),
            Step("An edit does not compile", edit=("src/cub_4.cu", "ExclusiveSum", "Nothing"), fails=True),
        ],
    ),
    "small": Scenario({"small": (4,)}, ["sm_90"], [Step("First build"), Step("Its kernel is edited", edit=SMALL_EDIT)]),
    "mixed": Scenario(
        MIXED,
        TARGETS,
        [
            Step("First build"),
            Step("`build/` is wiped", None, wipe=True),
            Step("A comment line is added to the header", 0.3, (HEADER, "// below", "// a new line\n// below")),
            Step("One moves a `__LINE__`", edit=(HEADER, "// above", "// a new line\n// above")),
            Step("A host function is edited in the header", edit=(HEADER, "n + threads - 1", "n - 1 + threads + 0L")),
            Step("A `ptxas` flag is changed", 0.5, flags=PTXAS_FLAG),
            Step("An architecture is added", 0.85, flags=PTXAS_FLAG, added=("sm_86",)),
        ],
    ),
    "heavy": Scenario(
        {"heavy": tuple(range(4))},
        ["sm_90"],
        [
            Step("First build"),
            Step("A kernel is edited, as its file's first edit", edit=("src/heavy_1.cu", "0x0f0f0f0f", "0x07070707")),
            Step("A host function is edited in the header", 0.4, (HEADER, "n > 0", "n >= 1")),
            Step("One is added, and moves a `__LINE__`", 0.4, (HEADER, "// above", "inline void f() {}\n// above")),
            Step("A device helper is edited that one file uses", 0.6, (HEADER, "6.0f", "7.0f")),
        ],
    ),
}


def corpus(sizes):
    texts = {HEADER: (CORPUS / HEADER).read_text()}
    for kind in sizes:
        body = (CORPUS / f"{kind}.cuh").read_text()
        for size in sizes[kind]:
            name = f"{kind}_{size}"
            top = f"{preamble(kind)}#define FINISH {'float' if size else 'clamped'}\n"
            texts[f"src/{name}.cu"] = f"{top}namespace {name} {{\nconstexpr int SIZE = {size};\n{body}}}\n"
    return texts


def write_corpus(tool, texts):
    for name, text in texts.items():
        write(tool.folder / "kernels" / name, text)


def one_round(work, nvcc, scenario, costs):
    with ExitStack() as stack:
        tools = [Ninja(work / (name or "nvcc"), nvcc, name) for name in (*PEERS, "kp-nvcc")] + [
            Ours(work / "doit", nvcc)
        ]
        for tool in tools:
            stack.callback(tool.close)
        texts = corpus(scenario.sizes)
        for step in scenario.steps:
            name, old, new = step.edit
            assert old in texts[name]
            texts[name] = texts[name].replace(old, new, 1)
            for tool in tools:
                write_corpus(tool, texts)
                tool.configure([*scenario.targets, *step.added], step.flags)
                if step.wipe:
                    tool.wipe()
                costs[step][tool.name].append(cost(partial(tool.build, fails=step.fails)))


def measure(work, nvcc, name, rounds):
    costs = defaultdict(lambda: defaultdict(list))
    for number in range(rounds):
        one_round(work / f"{name}-{number}", nvcc, SCENARIOS[name], costs)
    header(f"{name}: seconds (CPU seconds)", "nvcc", "ccache", "sccache", "kp-nvcc", "doit", "Of the best peer's", "")
    for step, by_tool in costs.items():
        *peers, launcher, doit = map(least, by_tool.values())
        ratio = launcher.over(least(peers))
        row(step.name, *peers, launcher, doit, ratio, verdict(ratio.wall, step.target, "it") if step.target else "")
    print()


def launcher_hit(work, nvcc):
    write(work / "hit/k.cu", f'#include "{CORPUS / HEADER}"\n__global__ void k() {{}}\n')
    hit = [Path(sys.executable).with_name("kp-nvcc"), nvcc, "-c", "k.cu", "-arch=sm_90", "-MD"]
    env = {"KP_CACHE_DIR": str(work / "hit/cache")}
    timed(hit, work / "hit", env)
    turns = [[timed(cmd, work / "hit", env) for cmd in (hit, [sys.executable, "-c", ""])] for _ in range(STARTS)]
    ours, start = map(statistics.median, zip(*turns, strict=True))
    print(f"A hit through kp-nvcc takes {ours:.3f} s:", verdict(ours / start, 3, "Python's start"))


def main(work, rounds="1", *names):
    nvcc = real_nvcc(work)
    for peer in filter(None, PEERS):
        print(subprocess.check_output([peer, "--version"], text=True).splitlines()[0])
    for name in names or SCENARIOS:
        measure(work, nvcc, name, int(rounds))
    launcher_hit(work, nvcc)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), *sys.argv[1:])
