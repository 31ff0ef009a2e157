"""cicc runs once for architectures whose input is the same, and only where nvcc's object comes of it."""

import re

import pytest

from pipeline.nvcc import families
from tests.nvcc import edits
from tests.support.launching import Bench
from tests.support.projects import LEAN, ROOT, TOOLKITS

pytestmark = pytest.mark.nvcc

PLAIN = "__global__ void k(float* x) { int unused; *x = 2 / *x; }\nvoid run(float* x) { k<<<1, 1>>>(x); }\n"
# For 8.0, 8.6 and 8.9 the same text gives three different PTX files.
BOUNDED = """
__global__ void __launch_bounds__(256) k(unsigned* out, long n, unsigned a, unsigned b) {
  const long base = blockIdx.x * 512L, left = n - base;
  if (left >= 512) {
    for (int i = 0; i < 2; ++i) {
      const int index = i * 256 + threadIdx.x;
      out[base + index] = a + b * unsigned(base + index);
    }
  } else {
    for (int i = 0; i < 2; ++i) {
      const long index = i * 256 + threadIdx.x;
      if (index < int(left)) out[base + index] = a + b * unsigned(base + index);
    }
  }
}
void run() {}
"""
REFLECTING = """
extern "C" __device__ int __nvvm_reflect(const char*);
__global__ void k(int* x) { *x = __nvvm_reflect("__CUDA_ARCH"); }
void run() {}
"""


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path / "src", tmp_path / "cache")


def build(bench, source, *sms, flags=LEAN):
    """How often cicc ran."""
    bench.write("k.cu", source)
    codes = [f"-gencode=arch=compute_{sm},code=[sm_{sm},compute_{sm}]" for sm in sms]
    made = bench.agree("-c", "k.cu", *codes, *flags, "-o", "out/k.o")
    assert made.status == 0, made.stderr
    return bench.ran["cicc"]


def release(bench):
    return re.search(r"V([\d.]+)", bench.run(bench.nvcc, "--version").stdout)[1]


@pytest.mark.parametrize("toolkit", TOOLKITS)
def test_each_family_of_a_known_release_runs_it_once(bench, toolkit):
    bench.nvcc = toolkit
    spared = sum(len(family.architectures) - 1 for family in families.BY_RELEASE.get(release(bench), ()))
    assert build(bench, PLAIN, 80, 86, 89, 90, 100, 120) == 6 - spared


@pytest.mark.parametrize("source", [BOUNDED, REFLECTING], ids=["launch bounds", "reflection"])
def test_not_where_the_same_text_gives_other_ptx(bench, source):
    assert build(bench, source, 80, 86, 89) == 3
    texts = {re.sub(r"\.target .*", "", path.read_text()) for path in bench.root.glob("keep/*.ptx")}
    assert len({path.read_text() for path in bench.root.glob("keep/*.cpp1.ii")}) == 1
    assert len(texts) > 1


def test_nor_where_the_text_differs(bench):
    source = PLAIN.replace("2 /", "\n#if __CUDA_ARCH__ > 800\n3 *\n#endif\n")
    assert build(bench, source, 80, 86, 89) == (2 if release(bench) in families.BY_RELEASE else 3)


@pytest.mark.parametrize(("flags", "setting"), [(["-maxrregcount=32"], "auto"), ([], "off")])
def test_nor_with_untried_flags_or_when_it_is_turned_off(bench, flags, setting):
    bench.env = {"KP_REUSE_PTX": setting}
    assert build(bench, PLAIN, 80, 86, flags=[*LEAN, *flags]) == 2


@pytest.mark.slow
@pytest.mark.parametrize("toolkit", TOOLKITS)
@pytest.mark.parametrize(
    ("name", "flags"), [("small", ["-use_fast_math"]), ("unrolled", ["-lineinfo"]), ("", ["-rdc=true"])]
)
def test_a_sample_of_kernels_gives_nvccs_object(bench, toolkit, name, flags):
    bench.nvcc = toolkit
    if name:
        corpus = ROOT / "benchmarks/corpus"
        source = f'#include "{corpus}/common.cuh"\nconstexpr int SIZE = 8;\n#include "{corpus}/{name}.cuh"\n'
    else:
        texts = edits.files([0] * len(edits.PLACES))
        bench.write("shared.h", texts["shared.h"])
        source, flags = texts["k.cu"], [*flags, *edits.FLAGS]
    build(bench, source, 80, 86, 89, 100, 120, flags=flags)
