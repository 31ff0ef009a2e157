"""After any change the cache gives what nvcc gives, and runs no more than it must."""

import os
import random
import shutil
import subprocess
import sys

import numpy as np
import pytest

from pipeline.nvcc import environment
from tests.support.launching import Bench
from tests.support.projects import FILL, LEAN, NVCC, TOOLKITS, Project, kernel_file, require

pytestmark = pytest.mark.nvcc

SOURCE = """\
#include "values.h"
#if __has_include("extra.h")
#include "extra.h"
#endif
#define TUNED "tuned.h"
#if __has_include(TUNED)
#include TUNED
#endif
__global__ void k(int* x) { *x = device_value(); }
int run(int* x) { k<<<1, 1>>>(x); return host_value(); }
"""
VALUES = """\
inline int host_value() { return 1; }
inline __device__ int device_value() {
#if __CUDA_ARCH__ >= 900
  return 90;
#endif
  return 80;
}
"""
SM80, SM86, SM90 = (f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in (80, 86, 90))
ARGS = ["-c", "k.cu", "-Ifirst", "-Isecond", "-o", "out/k.o", "-w", SM80, *LEAN]


@pytest.fixture
def bench(tmp_path):
    bench = Bench(tmp_path / "src", tmp_path / "cache")
    bench.write("k.cu", SOURCE)
    bench.write("second/values.h", VALUES)
    return bench


def test_each_edit_runs_only_its_own_stages(bench):
    args = [*ARGS, SM90]
    seen = [bench.launch(*args)]

    def step(old, new, *more):
        header = bench.root / "second/values.h"
        before = header.stat()
        header.write_text(header.read_text().replace(old, new))
        os.utime(header, ns=(before.st_atime_ns, before.st_mtime_ns))
        seen.append(bench.agree(*args, *more))
        assert bench.ran.pop("object") == 1
        return bench.ran

    one_architecture = {"cicc": 1, "ptxas": 1, "fatbinary": 1, "assemble": 1}
    host_code = {"cudafe++": 1, "host compile": 1, "assemble": 1}
    assert step("inline int", "// a comment\n" * 10 + "inline int") == {"preprocess": 3}
    assert seen[-1] == seen[-2]
    assert step("return 1", "return 2") == {"preprocess": 3, "cicc": 2} | host_code
    assert step("return 90", "return 91") == {"preprocess": 3} | one_architecture
    assert step("", "", "-Xptxas=-O0") == {"ptxas": 2, "fatbinary": 1, "assemble": 1}
    assert step("", "", SM86) == {"preprocess": 4, "ptxas": 1, "fatbinary": 1} | host_code  # with the PTX for 8.0
    assert len({result.files["k.o"] for result in seen}) == len(seen) - 1


@pytest.mark.parametrize("phase", ["-c", "-dc"])
def test_a_stage_hits_in_a_plan_for_other_architectures(bench, phase):
    args = [phase, "k.cu", "-Isecond", "-o", "out/k.o", *LEAN]
    bench.launch(*args, SM90)
    bench.launch(*args, SM80, SM86)
    bench.agree(*args, SM80, SM90)
    assert bench.ran["object"] == 1
    assert "cicc" not in bench.ran
    assert "ptxas" not in bench.ran


def test_headers_that_appear_and_vanish(bench):
    seen = [bench.launch(*ARGS)]
    for name, text in [("first/values.h", "2"), ("values.h", "3"), ("first/extra.h", None)]:
        bench.write(name, VALUES.replace("return 1", f"return {text}") if text else "int extra;\n")
        seen.append(bench.agree(*ARGS))
    assert len({result.files["k.o"] for result in seen}) == 4

    for name in ("first/extra.h", "values.h", "first/values.h"):
        (bench.root / name).unlink()
        seen.pop()
        assert bench.launch(*ARGS) == seen[-1]
        assert bench.ran == {}
    (bench.root / "second/values.h").unlink()
    assert bench.agree(*ARGS).status != 0


@pytest.mark.parametrize(
    ("line", "flags"),
    [
        ("int line() { return __LINE__; }", []),
        ("int line(int at = __builtin_LINE()) { return at; } int call() { return line(); }", []),
        ("", ["-lineinfo"]),
        ("__global__ void warns() { int unused; }", []),
        ("int warns(int a, unsigned b) { return a < b; }", ["-Xcompiler=-Wall"]),
    ],
)
def test_moved_lines_count_where_they_show(bench, line, flags):
    args = ["-c", "k.cu", "-o", "out/k.o", SM80, *flags, *LEAN]
    bench.write("k.cu", f"{line}\n{FILL}")
    before = bench.launch(*args)
    bench.write("k.cu", f"// a comment\n{line}\n{FILL}")
    assert bench.agree(*args) != before


def test_a_blank_line_in_a_raw_string_counts(bench):
    bench.write("k.cu", 'const char* text() { return R"(a\nb)"; }\n')
    before = bench.launch(*ARGS)
    bench.write("k.cu", 'const char* text() { return R"(a\n\nb)"; }\n')
    assert bench.agree(*ARGS) != before


def test_lineinfo_records_the_sources_time(bench):
    before = bench.launch(*ARGS, "-lineinfo")
    os.utime(bench.root / "k.cu", (1e9, 1e9))
    assert bench.agree(*ARGS, "-lineinfo") != before


def test_the_clock_and_embedded_files_are_never_remembered(bench):
    args = ["-c", "k.cu", "-o", "out/k.o", SM80, *LEAN]
    bench.write("k.cu", "const char* when() { return __TIMESTAMP__; }\n")
    before = bench.launch(*args)
    os.utime(bench.root / "k.cu", (1e9, 1e9))
    assert bench.agree(*args) != before

    bench.write("k.cu", 'asm(".incbin \\"blob\\"");\n')
    for text in ("first blob", "other blob"):
        bench.write("blob", text)
        assert text.encode() in bench.launch(*args).files["k.o"]


def test_an_edit_during_the_compile_is_not_lost(bench):
    # The header changes just after the last preprocessor has read it.
    edit = "[[ $* == *cpp1.ii* && -e armed ]] && rm armed && sed -i 's/return 80/return 81/' second/values.h"
    args = [*ARGS, "-ccbin", bench.script("bin/g++", f'g++ "$@" || exit\n{edit}\nexit 0')]
    bench.write("armed", "")
    during = bench.launch(*args)
    assert "81" in (bench.root / "second/values.h").read_text()
    assert bench.agree(*args) != during


def test_a_changed_host_compiler_or_wrapper_is_noticed(bench):
    bench.nvcc = bench.script("nvcc", f'exec {NVCC} "$@"')
    args = [*ARGS, "-ccbin", bench.script("bin/g++", 'exec g++ "$@"')]
    first = bench.launch(*args)
    bench.script("bin/g++", 'exec g++ -O2 "$@"')
    second = bench.agree(*args)
    bench.script("nvcc", f'exec {NVCC} -Xptxas=-O0 "$@"')
    assert second != first
    assert bench.agree(*args) != second


def test_a_toolkit_swapped_behind_a_symlink_is_noticed(bench):
    require(len(TOOLKITS) > 1, "a second toolkit, named in KP_TEST_NVCCS,")
    bench.nvcc = bench.script("nvcc", f'exec {bench.root}/cuda/bin/nvcc "$@"')
    made = []
    for nvcc in TOOLKITS[-2:]:
        (bench.root / "cuda").unlink(missing_ok=True)
        (bench.root / "cuda").symlink_to(os.path.dirname(os.path.dirname(nvcc)))
        made.append(bench.agree(*ARGS))
        assert made[-1].status == 0
    assert made[0] != made[1]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("NVCC_PREPEND_FLAGS", "-Ielsewhere"),
        ("NVCC_APPEND_FLAGS", "-O3"),
        ("NVCC_CCBIN", "bin/g++"),
        ("PTXAS_FLAGS", "-O0"),
        ("CUDAFE_FLAGS", "--diag_error=177"),
        ("INCLUDES", "-Ielsewhere"),
        ("CPATH", "elsewhere"),
        ("OCG_FLAGS", "-O0"),
    ],
)
def test_the_environment_counts(bench, name, value):
    args = [arg for arg in ARGS if arg != "-w"]
    bench.write("elsewhere/extra.h", "int extra;\n")
    bench.write("k.cu", SOURCE + "void unused() { int x; }\n")
    bench.script("bin/g++", 'exec g++ -O2 "$@"')
    before = bench.launch(*args)
    bench.env = {name: value}
    assert bench.agree(*args) != before


@pytest.mark.slow
def test_two_checkouts_give_one_library_and_share_every_hit(tmp_path, emulator_cache):
    def checkout(name, cache):
        project = Project(tmp_path / name, tmp_path / cache).op(top="nvcc_flags = ['-lineinfo']")
        return project.sources(fill=FILL, no_external_function="static __global__ void __attribute__((used)) k() {}\n")

    shutil.copytree(emulator_cache, tmp_path / "cache")
    shutil.copytree(emulator_cache, tmp_path / "other cache")
    first, second, clean = checkout("a", "cache"), checkout("b/deeper é", "cache"), checkout("c", "other cache")
    first.doit("tune=off")
    assert second.doit("tune=off").stages("run") == {}
    clean.doit("tune=off", "link")
    assert second.contents() == first.contents()
    assert clean.contents() == first.contents()


@pytest.mark.slow
def test_relocatable_sources_and_ops_get_their_device_link(project):
    source = kernel_file("twice", "if (i < n) out[i] = doubled(x[i]);", above="__device__ float doubled(float);")
    project.op(source=source, dtypes=["float32", "float64"], top="tolerance = { rtol = 1e-6 }")
    project.sources(
        "nvcc_flags = ['-rdc=true']",
        defines="__device__ float doubled(float x) { return 2 * x; }\n",
        uses="__device__ float doubled(float);\n__global__ void k(float* x) { *x = doubled(*x); }\n",
    ).doit()
    symbols = subprocess.check_output(["nm", project / "build/lib/demo/libdemo.so"], text=True)
    assert symbols.count(" __cudaRegisterLinkedBinary") >= 4
    assert project.package("lib").twice
    project.edit("kernels/src/defines.cu", "doubled", "renamed")
    assert "doubled" in project.fails("compile").error("compile:twice")


@pytest.mark.parametrize("seed", range(int(os.environ.get("KP_TEST_SEEDS", "1"))))
@pytest.mark.slow
def test_random_edits_give_what_a_clean_build_gives(tmp_path, seed):
    rng = random.Random(seed)
    project = Project(tmp_path / "incremental").write("kernels/first/.keep", "")
    project.write("kernels/second/values.h", VALUES).write("kernels/src/a.cu", SOURCE)
    (project / "kernels/first/extra.h").symlink_to("../target.h")
    flags, archs = set(), {"8.0"}

    def toggle(name, text):
        if (project / name).exists():
            (project / name).unlink()
        else:
            project.write(name, text)

    def prepend(name, text):
        project.write(name, text + (project / name).read_text())

    edits = [
        lambda: prepend(rng.choice(["kernels/second/values.h", "kernels/src/a.cu"]), "// moved\n"),
        lambda: prepend("kernels/src/a.cu", f"int line{rng.randrange(10**9)}() {{ return __LINE__; }}\n"),
        lambda: project.write(
            "kernels/second/values.h", VALUES.replace(rng.choice(["1", "80"]), str(rng.randrange(99)))
        ),
        lambda: toggle("kernels/first/values.h", VALUES.replace("80", "7")),
        lambda: toggle("kernels/src/extra.h", "int extra;\n"),
        lambda: toggle("kernels/first/tuned.h", "int tuned = 1;\n"),
        lambda: toggle("kernels/src/tuned.h", "int tuned = 2;\n"),
        lambda: toggle("kernels/target.h", "int linked;\n"),
        lambda: project.env.update(OCG_FLAGS=rng.choice(["", "-O0"])),
        lambda: flags.symmetric_difference_update({rng.choice(["-O3", "-lineinfo", "-Xptxas=-O1", "-g"])}),
        lambda: archs.symmetric_difference_update({rng.choice(["9.0", "120-virtual"])}),
        lambda: shutil.rmtree(project / "build", ignore_errors=True),
    ]
    for step in range(6):
        for edit in rng.sample(edits, rng.randint(1, 2)):
            edit()
        project.sources(f"include_dirs = ['first', 'second']\nnvcc_flags = {LEAN + sorted(flags)}", str(sorted(archs)))
        project.doit("compile")
        clean = Project(tmp_path / f"clean{step}")
        clean.env = project.env
        shutil.copytree(project / "kernels", clean / "kernels", symlinks=True, dirs_exist_ok=True)
        clean.doit("compile")
        assert project.contents("build/src") == clean.contents("build/src"), step


INCLUDE_C = "#include <c.h>\nint v() { return V; }\n"
TEST_NEW = "#if TEST\nint appeared;\n#endif\n"


def link(bench, name, target):
    (bench.root / name).parent.mkdir(exist_ok=True)
    (bench.root / name).symlink_to(target)


@pytest.mark.parametrize(
    ("source", "flags", "new"),
    [
        ('#define C "c.h"\n#include C\nint v() { return V; }', [], "src/c.h"),
        ('#define C "c.h"\n#include C\nint v() { return V; }', ["-I./second"], "src/c.h"),
        ("#define C <c.h>\n#include C\nint v() { return V; }", ["-Ifirst"], "first/c.h"),
        ('#define A B\n#define B "new.h"\n' + TEST_NEW.replace("TEST", "__has_include(A)"), [], "src/new.h"),
        (TEST_NEW.replace("TEST", "__has_include(A)"), ['-DA="new.h"'], "second/new.h"),
        ("#define S(x) #x\n" + TEST_NEW.replace("TEST", "__has_include(S(new.h))"), [], "second/new.h"),
        ("#define HAVE(x) __has_include(x)\n" + TEST_NEW.replace("TEST", "HAVE(<new.h>)"), [], "second/new.h"),
        (INCLUDE_C, ["-Xcompiler=--include-directory=first"], "first/c.h"),
        (INCLUDE_C, ["-Xcompiler=-iprefix,./,-iwithprefixbefore,first"], "first/c.h"),
        (INCLUDE_C, ["-Ilinks"], "later.h"),
        (INCLUDE_C, ["-Ifolders"], "folders/c.h"),
    ],
)
def test_every_place_where_a_header_was_looked_for_counts(bench, source, flags, new):
    bench.write("src/a.cpp", source)
    bench.write("second/c.h", "#define V 1\n")
    link(bench, "links/c.h", "../later.h")
    (bench.root / "folders/c.h").mkdir(parents=True)
    last = [] if "-I./second" in flags else ["-isystem", "second"]
    args = ["-c", "src/a.cpp", *flags, *last, "-o", "out/k.o"]
    before = bench.launch(*args)
    assert before.status == 0
    shutil.rmtree(bench.root / "folders")
    bench.write(new, "#define V 2\n")
    assert bench.agree(*args) != before


def test_a_link_whose_target_goes_is_noticed(bench):
    bench.write("a.cpp", TEST_NEW.replace("TEST", '__has_include("new.h")'))
    link(bench, "new.h", bench.write("target.h", ""))
    before = bench.launch("-c", "a.cpp", "-o", "out/k.o")
    (bench.root / "target.h").unlink()
    assert bench.agree("-c", "a.cpp", "-o", "out/k.o") != before


@pytest.mark.parametrize(("source", "directive"), [("a.cpp", ".include"), ("a.cpp", ".INCBIN"), ("a.cu", ".include")])
def test_a_file_that_the_assembler_reads_is_never_stale(bench, source, directive):
    bench.write(source, f'asm("{directive} \\"v.s\\"");\n')
    for word in ("before", "afterwards"):
        bench.write("v.s", f'.ascii "{word}"\n')
        assert word.encode() in bench.launch("-c", source, SM80, *LEAN, "-o", "out/k.o").files["k.o"]


def test_a_compiler_that_changes_behind_a_wrapper_is_noticed(bench):
    real = shutil.which("gcc")
    bench.script("front/gcc", f'exec {bench.root}/$(cat {bench.root}/chosen)/gcc "$@"')
    bench.env = {"PATH": f"{bench.root}/front:{os.environ['PATH']}"}
    bench.write("a.cpp", "int v() { return WHICH; }\n")
    made = []
    for which in ("111", "222"):
        bench.script(f"{which}/gcc", f'exec {real} -DWHICH={which} "$@"')
        bench.write("chosen", which)
        made.append(bench.agree("-c", "a.cpp", "-o", "out/k.o"))
    assert made[0] != made[1]


def reasons(bench):
    return {counted.reason for counted in bench.counts() if counted.kind == "object" and counted.outcome == "run"}


def test_a_comment_that_names_the_clock_costs_no_hit(bench):
    bench.write("a.cpp", "// Don't use __DATE__ or .incbin here.\nint v;\n")
    for _ in range(2):
        bench.launch("-c", "a.cpp", "-o", "out/k.o")
    assert bench.ran == {}


@pytest.mark.parametrize(("text", "flags"), [("__DATE__", []), ("WHEN", ["-DWHEN=__TIME__"])])
def test_a_miss_for_the_clock_says_so(bench, text, flags):
    bench.write("a.cpp", f"const char* v = {text};\n")
    for _ in range(2):
        bench.launch("-c", "a.cpp", *flags, "-o", "out/k.o")
    assert reasons(bench) == {"it depends on the clock"}


def test_a_miss_for_an_evicted_object_says_so(bench):
    bench.write("a.cpp", f'const char* v = "{random.Random(0).randbytes(100_000).hex()}";\n')
    bench.launch("-c", "a.cpp", "-o", "out/k.o")
    for path in bench.cache.rglob("*.kp"):
        if path.stat().st_size > 50_000:
            path.unlink()
    bench.launch("-c", "a.cpp", "-o", "out/k.o")
    assert reasons(bench) == {"new command", "evicted"}


def test_link_time_optimisation_builds_and_is_verified_without(project):
    source = kernel_file("twice", "if (i < n) out[i] = doubled(x[i]);", above="__device__ float doubled(float);")
    project.op(source=source, dtypes=["float32"])
    project.sources("nvcc_flags = ['-dlto']", defines="__device__ float doubled(float x) { return 2 * x; }\n")
    assert "verified without LTO: twice" in project.doit()
    assert project.package().twice(np.float32([1, 2])).tolist() == [2, 4]


def test_a_script_for_nvcc_is_asked_what_it_runs_today(bench):
    bench.nvcc = bench.script("bin/nvcc", f'exec {NVCC} -ccbin "$CXX" "$@"')
    bench.write("k.cu", "__global__ void k(int* p) { *p = WHICH; }\n")
    for which in ("111", "222", "111"):
        bench.env = {"CXX": bench.script(f"bin/g++-{which}", f'exec g++ -DWHICH={which} "$@"')}
        assert f", {which};".encode() in bench.agree("-ptx", "k.cu", SM80, *LEAN, "-o", "out/k.ptx").files["k.ptx"]


@pytest.mark.parametrize(
    ("text", "may_vary"),
    [
        (f'# a comment\nexec {shutil.which("true")} "$@"', False),
        (f'exec {shutil.which("true")} $FLAGS "$@"', True),
        (f'export CPATH=x\nexec {shutil.which("true")} "$@"', True),
        ('exec nvcc "$@"', True),
    ],
)
def test_only_a_script_that_just_passes_its_arguments_on_is_not_asked(bench, text, may_vary):
    script = bench.script("nvcc", text)
    assert environment.may_vary(script) == may_vary
    assert environment.may_vary(bench.script("outer", f'exec {script} "$@"'))


@pytest.mark.parametrize("change", ["its time", "its text", "both were read"])
def test_a_copy_of_a_pragma_once_header_counts_as_gcc_counts_it(bench, change):
    args = ["-ptx", "k.cu", SM80, *LEAN, "-o", "out/k.ptx"]
    text = "#pragma once\n#ifdef N\n#undef N\n#define N 2\n#else\n#define N 1\n#endif\n"
    bench.write("k.cu", '#include "x.h"\n#include "y.h"\n__global__ void k(int* p) { *p = N; }\n')
    os.utime(bench.write("x.h", text), (1e9, 1e9))
    os.utime(bench.write("y.h", text), (1e9, 1e9 + (change == "both were read")))
    before = bench.agree(*args)
    bench.write("y.h", text.replace("N 2", "N 3") if change == "its text" else text)
    os.utime(bench.root / "y.h", (1e9, 1e9 + (change == "its time")))
    assert bench.agree(*args) != before


def test_debug_information_names_the_folder_as_the_shell_does(bench, tmp_path):
    (tmp_path / "link").symlink_to(bench.root)
    made = []
    for folder in (tmp_path / "link", bench.root):
        bench.env = {"PWD": str(folder)}
        made.append(bench.launch(*ARGS, "-g").files["k.o"])
        assert f"{folder}\0".encode() in made[-1]
    assert b"/link\0" not in made[-1]

    bench.env = {"PWD": str(tmp_path / "link"), "KP_BASE_DIR": str(bench.root)}
    assert b"/link\0" not in bench.launch(*ARGS, "-g").files["k.o"]


@pytest.mark.parametrize(
    ("flags", "new"),
    [
        ("'-Llocal'", "local/libhelpers.a"),
        ("'-Xlinker', '-L,local'", "local/libhelpers.a"),
        ("'-Xlinker=--as-needed'", "vendor/libhelpers.so"),
    ],
)
def test_a_library_that_comes_to_shadow_another_is_linked(project, flags, new):
    def library(path, value):
        (project / path).parent.mkdir(exist_ok=True)
        kind = "-shared" if path.endswith(".so") else "-c"
        code = f'extern "C" int value() {{ return {value}; }}'
        subprocess.run(["g++", kind, "-fPIC", "-xc++", "-", "-o", project / path], input=code, text=True, check=True)

    def answer():
        project.doit("link")
        code = "import ctypes; print(ctypes.CDLL('build/lib/demo/libdemo.so').answer())"
        return int(subprocess.check_output([sys.executable, "-c", code], cwd=project.root))

    library("vendor/libhelpers.a", 111)
    project.write("kernels/a.cpp", 'extern "C" int value();\nextern "C" int answer() { return value(); }')
    vendor = "'-Xlinker=-Lvendor', '-Xlinker=-lhelpers'"
    project.library(f"sources = ['a.cpp']\nlink_flags = [{flags}, {vendor}]")
    assert answer() == 111
    library(new, 222)
    assert answer() == 222
