"""Unity builds beside one nvcc call for each candidate. ninja must be on PATH."""

import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import CORPUS, JOBS, Ninja, Ours, header, preamble, real_nvcc, row, timed, verdict, write

from pipeline.compile.builder import Builder, Tools
from pipeline.compile.candidates import Candidates
from pipeline.device.linker import real_loadable
from pipeline.device.pools import Pools
from pipeline.model.library import read_library
from pipeline.model.op import Candidate
from pipeline.model.space import Defaults
from pipeline.project import layout, settings
from pipeline.project.recipe import Recipe
from pipeline.store.setup import open_store
from pipeline.system import jobs
from pipeline.system.files import Scratch
from pipeline.verify.builds import Builds, Loadable

SIZES = list(range(1, 25))

AS_VARIANTS = f"""schema = "op(Tensor x, int SIZE) -> Tensor"
variants = {{ dtype = ["float16"], SIZE = {SIZES} }}
"""
AS_PARAMS = f"""schema = "op(Tensor x) -> Tensor"
variants = {{ dtype = ["float16"] }}
tune = {{ params = {{ SIZE = {SIZES} }} }}
"""
METHOD = """
void Kernels::op(kp::Tensor<const __half> x, kp::Tensor<__half> out, cudaStream_t stream) {
  launch(x.data(), out.data(), x.numel(), stream);
}
"""


def projects(work, nvcc, kind, table):
    """The same kernels as an op, and as one plain file for each size."""
    ours, plain = Ours(work / "ours", nvcc), Ninja(work / "plain", nvcc)
    body = (CORPUS / f"{kind}.cuh").read_text()
    rest = 'source = "k.cu"\nchecks = [{ n = 1 }]\nshapes = { x = ["n"], out = ["n"] }\n'
    write(ours.folder / "kernels/op/op.toml", table + rest)
    write(ours.folder / "kernels/op/reference.py", "")
    write(ours.folder / "kernels/op/k.cu", f'{preamble(kind)}#include "op.h"\n{body}{METHOD}')
    for size in SIZES:
        write(plain.folder / f"kernels/src/{size}.cu", f"{preamble(kind)}constexpr int SIZE = {size};\n{body}")
    for tool in (ours, plain):
        write(tool.folder / "kernels/common.cuh", (CORPUS / "common.cuh").read_text())
    ours.configure(["sm_90"], sources=None)
    plain.configure(["sm_90"])
    return ours, plain


def build_in_batches(nvcc):
    defaults = settings.read({})
    tools = Tools(nvcc, open_store(defaults.cache), Scratch(layout.TEMPORARY), defaults.largest_group)
    library = read_library()
    (op,) = library.ops
    candidates = Candidates(Builder(tools, Recipe.of(library)), op, Defaults(op).with_targets())
    every = [Candidate({"dtype": "float16"}, {"SIZE": size}) for size in SIZES]
    with jobs.Jobs(int(JOBS)):
        builds = Builds(candidates, op.targets[0], real_loadable, Path("libraries"), Pools().builders)
        builds.build(every, int(JOBS))
    assert all(isinstance(builds.results[candidate], Loadable) for candidate in every)


def tuning(work, nvcc):
    """What the tuner's workers do before a GPU is needed, in the batches that it would use."""
    ours, plain = projects(work, nvcc, "small", AS_PARAMS)
    ours.build("codegen")

    def build_alone(size):
        flags = ["-gencode=arch=compute_90,code=sm_90", "-Xcompiler=-fPIC", "-Ikernels"]
        timed([nvcc, *flags, "-c", f"kernels/src/{size}.cu", "-o", f"{size}.o"], plain.folder)
        timed([nvcc, "-shared", "--no-device-link", f"{size}.o", "-o", f"{size}.so"], plain.folder)

    start = time.perf_counter()
    with ThreadPoolExecutor(int(JOBS)) as threads:
        list(threads.map(build_alone, SIZES))
    middle = time.perf_counter()
    os.chdir(ours.folder)
    build_in_batches(nvcc)
    rates = [60 * len(SIZES) / seconds for seconds in (middle - start, time.perf_counter() - middle)]
    header("Candidates built a minute", "One nvcc call and one link each", Ours.name, "Ratio")
    row("Small kernels", *map(round, rates), f"{rates[1] / rates[0]:.1f}x; target at least 3x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        nvcc = real_nvcc(Path(folder))
        header("Cold `doit compile`, 24 variants", "Ninja and nvcc", Ours.name, "Ratio")
        for kind, name, target in [("small", "Small", 0.35), ("cub", "CUB", 0.3), ("unrolled", "Unrolled", 0.8)]:
            ours, plain = (tool.build() for tool in projects(Path(folder) / kind, nvcc, kind, AS_VARIANTS))
            row(name, plain, ours, verdict(ours / plain, target, "nvcc"))
        print()
        tuning(Path(folder) / "tuning", nvcc)
