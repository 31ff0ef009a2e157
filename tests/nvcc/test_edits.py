"""Which edits are worth a hash of the device code."""

import pytest

from pipeline.nvcc import edits
from tests.support.launching import Bench
from tests.support.projects import LEAN

pytestmark = pytest.mark.nvcc

SOURCE = """\
constexpr int TILE = 4;
const int ROWS = 2;
using Item =
    float;
__device__ inline float idle(float x) { return x + 5; }
__host__ __device__ inline float both(float x) {
  return x * 6;
}
template <int N, class T> __global__ void k(T* x) {
  if (x) {
    x[0] = both(x[TILE]) +
           x[ROWS * N];
  }
#pragma unroll 2
  for (int i = 0; i < 9; ++i) x[i] += 1;
}
int run(Item* x, int n) {
  const int blocks = n / 32;
  k<7,
    Item><<<blocks, 64>>>(x);
  return 0;
}
"""
TO_DEVICE = [
    ("TILE = 4", "TILE = 8"),
    ("ROWS = 2", "ROWS = 3"),
    ("    float;", "    double;"),
    ("x * 6", "x * 7"),
    ("ROWS * N", "ROWS + N"),
    ("  }\n", "  }\n  x[9] = 0;\n"),
    ("unroll 2", "unroll 3"),
    ("  for (int i = 0; i < 9; ++i) x[i] += 1;\n", ""),
    ("k<7,", "k<8,"),
    ("  return 0;", "  k<1, Item><<<1, 1>>>(x);\n  return 0;"),
    ("int run", "__global__ void other() {}\nint run"),
]
TO_HOST = [
    ("x + 5", "x + 6"),
    ("n / 32", "n / 16"),
    ("blocks, 64", "blocks, 128"),
    ("  return 0;", "  if (n < 0) return static_cast<int>(n);\n  return 0;"),
    ("int run", "inline int added() {\n  return 1;\n}\nint run"),
]


def test_edits_to_device_code_are_told_from_the_others(tmp_path):
    bench = Bench(tmp_path, tmp_path / "cache")
    args = ["k.cu", "-arch=sm_80", *LEAN]

    def preprocessed(text):
        bench.write("k.cu", text)
        return bench.run(bench.nvcc, "-E", *args).stdout.encode()

    old = preprocessed(SOURCE)
    assert bench.plain("-c", *args).stderr == ""
    used = (tmp_path / "keep/k.cudafe1.gpu").read_bytes()
    reaching = [
        edit for edit in TO_DEVICE + TO_HOST if edits.reaches_device(old, preprocessed(SOURCE.replace(*edit)), used)
    ]
    assert reaching == TO_DEVICE
