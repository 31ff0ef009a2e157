"""The stage cache beside nvcc, ccache and sccache, which must be on PATH with ninja."""

import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

from harness import CORPUS, Ninja, Ours, empty_doit, header, preamble, real_nvcc, row, verdict, write

FILES = [
    ("small", 1),
    ("small", 2),
    ("small", 4),
    ("small", 8),
    ("unrolled", 8),
    ("unrolled", 24),
    ("cub", 4),
    ("cub", 8),
]
TARGETS = ["sm_80", "sm_90", "compute_120"]


def write_corpus(tool):
    for kind, size in FILES:
        body = (CORPUS / f"{kind}.cuh").read_text()
        text = f"{preamble(kind)}namespace {kind}_{size} {{\nconstexpr int SIZE = {size};\n{body}}}\n"
        write(tool.folder / f"kernels/src/{kind}_{size}.cu", text)


def main(work, tools):
    common = (CORPUS / "common.cuh").read_text()

    def step(name, target, of="the best peer", targets=TARGETS, flags=(), repeats=1, wipe=False):
        times = {}
        for tool in tools:
            write(tool.folder / "kernels/common.cuh", common)
            tool.configure(targets, flags)
            if wipe:
                tool.wipe()
            times[tool.name] = tool.build(repeats=repeats)
        # This target is tighter than the noise of one run, so the two take turns and each keeps its best.
        for tool in [tools[0], tools[-1]] * 2 if of == "nvcc" else []:
            tool.wipe()
            shutil.rmtree(tool.folder / "cache", ignore_errors=True)
            times[tool.name] = min(times[tool.name], tool.build())
        base = {"nvcc": times["nvcc"], "the best peer": min(times["ccache"], times["sccache"])}.get(of)
        row(name, *times.values(), verdict(times[Ours.name] / (base or empty_doit(work)), target, of))

    for tool in tools:
        write_corpus(tool)

    header("Step", *(tool.name for tool in tools), "Ratio")
    step("Cold", 1.05, "nvcc")
    step("No-op", 1.5, "an empty doit", repeats=15)
    step("`build/` wiped", 3, "an empty doit", wipe=True)
    common = common.replace("// below", "// a new line\n// below")
    step("Comment line added to the header", 0.3)
    common = common.replace("// above", "// a new line\n// above")
    step("Comment line that moves a `__LINE__`", 1.0)
    common = common.replace("(n + threads - 1) / threads", "n / threads + (n % threads != 0)")
    step("Host function edited in the header", 1.0)
    step("A ptxas flag changed", 0.5, flags=["-Xptxas=-O2"])
    step("One architecture added", 0.85, targets=["sm_80", "sm_86", *TARGETS[1:]], flags=["-Xptxas=-O2"])


if __name__ == "__main__":
    with ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        nvcc = real_nvcc(work)
        tools = [Ninja(work / (name or "nvcc"), nvcc, name) for name in (None, "ccache", "sccache")]
        for tool in tools:
            stack.callback(tool.close)
        main(work, [*tools, Ours(work / "ours", nvcc)])
