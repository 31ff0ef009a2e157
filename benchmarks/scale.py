"""Time and memory as a project grows. ccache and ninja must be on PATH."""

import sys
import tempfile
from pathlib import Path

from harness import Ninja, Ours, empty_doit, header, real_nvcc, row, verdict, write

# Appended to dodo.py: the peak of the doit process alone, without its compilers.
PEAK = """
import atexit, pathlib, resource
atexit.register(lambda: pathlib.Path("peak").write_text(str(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)))
"""

OP = """schema = "op{0}(Tensor x) -> Tensor"
source = "k.cu"
checks = [{{ n = 8 }}]
shapes = {{ x = ["n"], out = ["n"] }}
variants = {{ dtype = ["float32"] }}
"""
KERNEL = """#include "op.h"
__global__ void kernel(const float* x, float* out) {{ out[blockIdx.x] = x[blockIdx.x]; }}
void Kernels::op{0}(kp::Tensor<const float> x, kp::Tensor<float> out, cudaStream_t stream) {{
  kernel<<<x.numel(), 1, 0, stream>>>(x.data(), out.data());
}}
"""


def measured(work, nvcc, name):
    tool = Ours(work / name, nvcc)
    write(tool.folder / "dodo.py", (tool.folder / "dodo.py").read_text() + PEAK)
    return tool


def peak(tool):
    return int((tool.folder / "peak").read_text()) // 1024


def clone(work, nvcc, count=300):
    times = []
    for tool in (Ninja(work / "ccache", nvcc, "ccache"), Ours(work / "clone", nvcc)):
        for i in range(count):
            write(tool.folder / f"kernels/src/{i}.cu", f"__global__ void k{i}(int* x) {{ *x = {i}; }}\n")
        tool.configure(["sm_80"])
        tool.build()
        times.append(min(tool.wipe() or tool.build() for _ in range(3)))
    header("`build/` wiped", "ccache", Ours.name, "Ratio")
    row(f"{count} files", *times, verdict(times[1] / times[0], 1.0, "ccache"))


def sources(work, nvcc):
    """C++ files that share 300 headers, which compile quickly enough to have thousands."""
    header("Sources", "Cold", "Peak MB", "`build/` wiped", "No-op", "No-op over an empty doit")
    for count in (500, 5000):
        tool = measured(work, nvcc, f"sources{count}")
        for i in range(300):
            write(tool.folder / f"kernels/h/{i}.h", f"constexpr int c{i} = {i};\n")
        write(tool.folder / "kernels/all.h", "".join(f'#include "h/{i}.h"\n' for i in range(300)))
        for i in range(count):
            write(tool.folder / f"kernels/src/{i}.cpp", f'#include "all.h"\nint f{i}() {{ return c{i % 300}; }}\n')
        tool.configure(["sm_80"], sources="src/*.cpp")
        cold, memory = tool.build(), peak(tool)
        wiped, idle = tool.wipe() or tool.build(), tool.build(repeats=5)
        row(count, cold, memory, wiped, idle, idle / empty_doit(work))


def ops(work, nvcc):
    header("Ops", "Cold, the whole graph", "Peak MB", "No-op")
    for count in (20, 200):
        tool = measured(work, nvcc, f"ops{count}")
        for i in range(count):
            write(tool.folder / f"kernels/op{i}/op.toml", OP.format(i))
            write(tool.folder / f"kernels/op{i}/k.cu", KERNEL.format(i))
            write(tool.folder / f"kernels/op{i}/reference.py", "def reference(x):\n    return x\n")
        tool.configure(["sm_80"], sources=None)
        row(count, tool.build("device=emulator"), peak(tool), tool.build("device=emulator", repeats=5))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        nvcc = real_nvcc(Path(work))
        for name in sys.argv[1:] or ["clone", "sources", "ops"]:
            {"clone": clone, "sources": sources, "ops": ops}[name](Path(work), nvcc)
            print()
