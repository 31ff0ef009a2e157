"""kp-nvcc gives what nvcc gives."""

import os
import sys
from pathlib import Path

import pytest

from tests.support.launching import KP_NVCC, Bench
from tests.support.projects import LEAN, NVCC, TOOLKITS

pytestmark = pytest.mark.nvcc

KERNEL = """\
#include "shared.h"
static __global__ void scale(float* x) { int unused; x[threadIdx.x] *= factor(); }
const char* name() { return NAME; }
void run(float* x) { scale<<<1, 32>>>(x); }
"""
SHARED = '#ifndef NAME\n#define NAME "none"\n#endif\ninline __device__ float factor() { return 2; }\n'
TEMPLATE_ONLY = "template <class T> __global__ void k(T* x) { *x += 1; }\ntemplate __global__ void k<int>(int*);\n"
CUB = """\
#include <cub/block/block_reduce.cuh>
#include <thrust/execution_policy.h>
#include <thrust/fill.h>
__global__ void k(int* x) {
  __shared__ cub::BlockReduce<int, 64>::TempStorage space;
  *x = cub::BlockReduce<int, 64>(space).Sum(x[threadIdx.x]);
}
void run(int* x) { thrust::fill(thrust::device, x, x + 64, 1); }
"""

SEVERAL = ["-gencode=arch=compute_80,code=[sm_80,sm_86]", "-gencode", "arch=compute_90,code=[sm_90,compute_90]"]
ONE = ["-arch=sm_80"]
CASES = {
    "several architectures": ["-c", "k.cu", *SEVERAL, "--threads", "2", "-MD", "-MT", "a b", "-MF", "out/k.d"],
    "PTX only": ["-c", "k.cu", "-gencode=arch=compute_120,code=compute_120", "-MMD", "-MP"],
    "90a": ["-c", "k.cu", "-gencode=arch=compute_90a,code=sm_90a", "-Xptxas", "-v"],
    "dc": ["-dc", "k.cu", *ONE, "--options-file", "flags.rsp"],
    "dlto": ["-dc", "-dlto", "k.cu", *ONE],
    "cubin": ["-cubin", "k.cu", *ONE, "-G"],
    "ptx": ["-ptx", "k.cu", *ONE, "-MD"],
    "lineinfo": ["-c", "k.cu", *ONE, "-lineinfo", '-DNAME="a  b"'],
    "G": ["-c", "a földer/k 2.cu", *ONE, "-G", "-I.", "-MD"],
    "template only": ["-c", "template.cu", *ONE, "--frandom-seed=7"],
    "C++": ["-c", "host.cpp", *ONE, "-MD"],
    "CUB and Thrust": ["-c", "cub.cu", *ONE],
}
# These differ from another case in their source and not in their plan, so one toolkit is enough.
USUAL_PLANS = {"90a", "CUB and Thrust"}
WITH_ALL_HEADERS = {"dc", "G", "CUB and Thrust"}


@pytest.fixture
def bench(tmp_path):
    bench = Bench(tmp_path / "src", tmp_path / "cache")
    sources = {"k.cu": KERNEL, "a földer/k 2.cu": KERNEL, "shared.h": SHARED, "template.cu": TEMPLATE_ONLY}
    for name, text in (sources | {"cub.cu": CUB, "host.cpp": "int f() { return 1; }\n"}).items():
        bench.write(name, text)
    bench.write("flags.rsp", "-O3 -DNAME=0")
    return bench


@pytest.mark.parametrize(
    ("toolkit", "case"),
    [
        pytest.param(toolkit, case, marks=[pytest.mark.slow] if "cub.cu" in CASES[case] else [])
        for toolkit in range(len(TOOLKITS))
        for case in CASES
        if toolkit == 0 or case not in USUAL_PLANS
    ],
)
def test_a_miss_and_a_hit_are_what_nvcc_makes(bench, toolkit, case):
    bench.nvcc, args = TOOLKITS[toolkit], [*CASES[case], "-o", "out/k.out"]
    if case not in WITH_ALL_HEADERS:
        args += LEAN
    miss = bench.agree(*args)
    assert miss.status == 0
    assert bench.ran["object"] == 1
    assert bench.refused == []
    assert bench.launch(*args) == miss
    assert bench.ran == {}
    assert bench.refused == []


@pytest.mark.parametrize(
    ("text", "words", "times"),
    [
        ('#include "nope.h"', "No such file", None),
        ("int x = nope;", '"nope" is undefined', 0),
        ("void f() { int unused; }\n#ifdef __CUDA_ARCH__\nint x = nope;\n#endif", '"nope" is undefined', 0),
        ("#if __CUDA_ARCH__ == 900\nint x = nope;\n#endif", '"nope" is undefined', None),
    ],
)
def test_an_error_is_nvccs_own_and_is_not_paid_for_twice(bench, text, words, times):
    real = bench.nvcc
    bench.nvcc = bench.script("nvcc", f'[[ $* == *--dryrun* || $* != *k.cu* ]] || echo >> calls\nexec {real} "$@"')
    bench.write("k.cu", f"{text}\n")
    bench.write("calls", "")
    args = ["-c", "k.cu", *(SEVERAL if times is None else ONE), *LEAN, "-o", "out/k.o"]
    made = bench.launch(*args)
    assert times in (None, len((bench.root / "calls").read_text()))
    assert made == bench.plain(*args)
    assert made.status != 0
    assert words in made.stderr
    assert made.files == {}
    assert bench.refused == ["compile error"]


def test_a_last_file_borrows_the_idle_cores_of_make(bench):
    """Its preprocessors wait for each other, so the build ends only if two run at once."""
    meet = """touch "met.$$" && timeout 60 sh -c 'until [ $(ls met.* | wc -l) -gt 1 ]; do sleep 0.1; done' """
    host = bench.script("g++", f'if [[ $* == *-E*k.cu* ]]; then {meet} || exit; fi\nexec g++ "$@"')
    bench.write("Makefile", f"k.o:\n\t+{KP_NVCC} {NVCC} -ccbin={host} -c k.cu {' '.join([*ONE, *LEAN])}\n")
    done = bench.run("make", "-j2")
    assert done.returncode == 0, done.stderr
    assert "jobserver" not in done.stderr  # make counts its tokens at the end
    assert bench.counts()["object", "run", "new command"] == 1


@pytest.mark.parametrize(
    ("args", "reason", "also"),
    [
        (["-shared", "-Xcompiler=-fPIC", "host.cpp"], "link or other phase", set()),
        (["-c", "host.cpp", "--time", "out/times"], "side output", {"times"}),
        (["-c", "host.cpp", "-Xcompiler=--coverage"], "side output", {"k.gcno"}),
        (["-c", "host.cpp", "-Xcompiler", "@flags.rsp"], "hidden input", set()),
        (["-c", "host.cpp", "-DX=$HOME"], "shell syntax", set()),
    ],
)
def test_what_is_not_understood_goes_to_nvcc_under_a_reason(bench, args, reason, also):
    made = bench.launch(*args, *ONE, "-o", "out/k.o")
    assert made.status == 0
    assert made.files.keys() == {"k.o", *also}
    assert bench.refused == [reason]
    assert f"{reason}: 1" in bench.run(KP_NVCC, "--cache-stats").stdout


def test_so_does_a_tool_that_is_new_to_us(bench):
    script = f'#!/bin/bash\n{NVCC} "$@" || exit\n[[ $* != *--dryrun*--keep-dir* ]] || echo "#$ tileiras k.tile"\n'
    bench.nvcc = str(bench.write("nvcc", script))
    os.chmod(bench.nvcc, 0o755)
    assert bench.launch("-c", "host.cpp", *ONE, "-o", "out/k.o").files.keys() == {"k.o"}
    assert bench.refused == ["unknown tool"]


@pytest.mark.parametrize(
    ("variables", "options"),
    [
        ({"NVCC_APPEND_FLAGS": "-DX=it's"}, "-O3"),
        ({"NVCC_PREPEND_FLAGS": '-DX="'}, "-O3"),
        ({}, "-DX=it's"),
        ({}, "-optf flags.rsp"),
    ],
)
def test_options_that_we_cannot_read_are_left_to_nvcc(bench, variables, options):
    bench.env = variables
    bench.write("flags.rsp", options)
    bench.agree("-c", "host.cpp", "-optf", "flags.rsp", *ONE, "-o", "out/k.o")
    assert bench.refused == ["unreadable options"]


@pytest.mark.parametrize("more", [[], ["-lineinfo"]])
@pytest.mark.parametrize("has_base", [False, True])
def test_paths_that_are_not_utf8_are_cached(tmp_path, has_base, more):
    odd = os.fsdecode(b"caf\xe9")
    bench = Bench(tmp_path / odd, tmp_path / f"{odd} cache")
    bench.env = {"CPATH": f"{odd}-path"}
    if has_base:
        bench.env["KP_BASE_DIR"] = str(bench.root)
    bench.write(f"{odd}.cu", KERNEL.replace("shared.h", f"{odd}.h"))
    bench.write(f"{odd}-include/{odd}.h", SHARED)
    # nvcc warns of such a name, in a message that names a temporary file.
    args = ["-c", f"{odd}.cu", f"-I{odd}-include", *ONE, *LEAN, *more, "-w", "-MD", "-o", "out/k.o"]
    # A base folder changes the module id, so then there is no holding the object against nvcc's.
    build = bench.launch if has_base else bench.agree
    miss = build(*args)
    assert miss.status == 0
    assert bench.refused == []
    assert bench.launch(*args) == miss
    assert bench.ran == {}

    bench.write(f"{odd}.h", SHARED.replace("none", "shadow"))
    assert b"shadow" in build(*args).files["k.o"]
    assert str(bench.cache) in bench.run(KP_NVCC, "--cache-stats").stdout


def test_outputs_go_where_nvcc_puts_them(bench):
    assert bench.run(KP_NVCC, NVCC, "-c", "host.cpp", "-MD").returncode == 0
    assert (bench.root / "host.d").read_text().startswith("host.o : host.cpp")
    os.utime(bench.root / "host.o", (1, 1))
    bench.run(KP_NVCC, NVCC, "-c", "host.cpp", "-MD")
    assert (bench.root / "host.o").stat().st_mtime > 1  # or make would never be satisfied

    os.symlink(os.devnull, bench.root / "null")
    assert bench.launch("-c", "host.cpp", "-o", "null").status == 0
    assert bench.refused == ["output is not a file"]


@pytest.mark.parametrize("debug", [[], ["-lineinfo", "-g"]])
def test_checkouts_share_hits_below_the_base_folder(tmp_path, debug):
    objects = []
    for name in ("one", "another one"):
        bench = Bench(tmp_path / name / "build", tmp_path / "cache")
        bench.write("../include/shared.h", SHARED)
        bench.write("../k.cu", KERNEL)
        bench.env = {"KP_BASE_DIR": str(tmp_path / name)}
        args = ["-c", str(tmp_path / name / "k.cu"), f"-I{tmp_path / name}/include", *ONE, *LEAN, *debug]
        args += ["-o", "out/k.o"]
        objects.append(bench.launch(*args).files)
    assert bench.ran == {}
    bench.cache = tmp_path / "empty"
    assert objects == [bench.launch(*args).files] * 2


def test_a_cmake_and_ninja_project_builds_with_it(bench):
    bench.write("main.cpp", "#include <cstdio>\nconst char* name();\nint main() { puts(name()); }\n")
    bench.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.25)\nproject(p CXX CUDA)\nadd_executable(app main.cpp k.cu)\n"
        "set_target_properties(app PROPERTIES CUDA_SEPARABLE_COMPILATION ON)\n",
    )
    bench.env = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    options = {"COMPILER": NVCC, "COMPILER_LAUNCHER": KP_NVCC, "ARCHITECTURES": "80"}
    configured = bench.run("cmake", "-GNinja", "-Bb", *(f"-DCMAKE_CUDA_{k}={v}" for k, v in options.items()))
    assert configured.returncode == 0, configured

    def build():
        done = bench.run("ninja", "-Cb")
        assert done.returncode == 0, done
        return bench.run("b/app").stdout

    assert build() == "none\n"
    assert "no work to do" in bench.run("ninja", "-Cb").stdout
    bench.write("shared.h", SHARED.replace("none", "some"))
    assert build() == "some\n"
    bench.run("ninja", "-Cb", "clean")
    assert build() == "some\n"
    assert bench.counts()["object", "cached", ""] == 1
