"""Our stand-ins for PyTorch's narrow types, against PyTorch's own."""

import importlib.util
import subprocess
from pathlib import Path

import pytest

from pipeline.codegen import stand_ins
from pipeline.system import files
from tests.support.projects import NVCC, require

PROGRAM = r"""
#include <c10/util/BFloat16.h>
#include <c10/util/Float8_e4m3fn.h>
#include <c10/util/Float8_e5m2.h>
#include <c10/util/Half.h>
#include <cstdio>

template <class T>
void show(T value) {
  std::printf("%d %a\n", int(sizeof value), value == value ? double(value) : -1.0);
}

template <class T>
void show_all() {
  using Limits = std::numeric_limits<T>;
  for (T limit : {Limits::min(), Limits::max(), Limits::lowest(), Limits::epsilon(), Limits::quiet_NaN()}) show(limit);
  for (float number : {0.f, 1e-6f, 0.1f, -3.3f, 447.f, 470.f, 1e3f, 65519.f, 7e4f, 1 / 0.f}) {
    T a = number, b = 1.7f;
    show(a), show(-a), show(a + b), show(a * 0.3f), show(0.3 / a), show(a - 3);
    show(a < b), show(a >= 0.1f), show(0 == a), show(a *= b);
  }
}

int main() {
  show_all<at::Half>(), show_all<at::BFloat16>(), show_all<at::Float8_e4m3fn>(), show_all<at::Float8_e5m2>();
}
"""


def printed(folder, include):
    (folder / "main.cpp").write_text(PROGRAM)
    subprocess.run([NVCC, "-std=c++20", "-cudart=none", f"-I{include}", "main.cpp"], cwd=folder, check=True)
    return subprocess.check_output([folder / "a.out"], text=True).splitlines()


@pytest.mark.nvcc
def test_they_round_and_promote_alike(tmp_path):
    require(torch := importlib.util.find_spec("torch"), "PyTorch")
    files.write_all(tmp_path / "ours", stand_ins.headers())
    theirs = printed(tmp_path, Path(torch.origin).parent / "include")
    assert len(theirs) == 420
    assert printed(tmp_path, tmp_path / "ours") == theirs
