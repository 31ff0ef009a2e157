"""Work is reused after an edit only if nvcc would have made the same. KP_TEST_EDITS=1000 makes the long run."""

import os
import random
from collections import Counter

import pytest

from pipeline.nvcc.compiler import Compiler
from pipeline.nvcc.plan import Reuse
from pipeline.store.cache import Cache
from pipeline.store.folder import Folder
from pipeline.system import events
from pipeline.system.files import Scratch
from tests.nvcc import edits
from tests.nvcc.test_peaks import HUNGRY
from tests.support.launching import Bench
from tests.support.projects import TOOLKITS

pytestmark = pytest.mark.nvcc

EDITS = int(os.environ.get("KP_TEST_EDITS", "12"))  # for each toolkit
ARGS = ["-c", "k.cu", "-gencode=arch=compute_90,code=[sm_90,compute_90]", *edits.FLAGS]
FAMILIES = [[f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in pair] for pair in ((80, 86), (100, 120), (86, 89))]
INCLUDE = '#include "shared.h"\n'
HEAVY = """
template <int N> __global__ void heavy(float* x) {
#pragma unroll
  for (int i = 1; i < 200; ++i) x[i] += x[i * N] / x[i - 1];
}
""" + "".join(f"template __global__ void heavy<{n}>(float*);\n" for n in range(40))


@pytest.fixture
def bench(tmp_path):
    bench = Bench(tmp_path / "src", tmp_path / "cache")
    bench.env = {"KP_REUSE_PTX": "always"}
    for name, text in edits.files([0] * len(edits.PLACES)).items():
        bench.write(name, text)
    return bench


def change(bench, old, new, *more, name="shared.h", fails=False):
    """The stages that ran."""
    text = (bench.root / name).read_text()
    assert old in text
    bench.write(name, text.replace(old, new, 1))
    made = bench.agree(*ARGS, *more, "-o", "out/k.o")
    assert bool(made.status) == fails, made.stderr
    return bench.ran


@pytest.mark.parametrize("toolkit", range(len(TOOLKITS)))
def test_seeded_edits_give_nvccs_object(bench, toolkit, tmp_path, monkeypatch):
    monkeypatch.chdir(bench.root)
    bench.nvcc = TOOLKITS[toolkit]
    rng = random.Random(toolkit)
    choices = [0] * len(edits.PLACES)
    made, spared = Counter(), Counter()
    for number in range(EDITS):
        kind = edits.edit(choices, rng)
        # It declares a variable that nvcc warns of, and nothing is reused where there is a warning.
        family = FAMILIES[number // 50 % len(FAMILIES)]
        args = [*(arg for arg in ARGS if "gencode" not in arg), *family, "-diag-suppress=20044"]
        # Without a seed the module id follows the first external function, and some edits change that.
        if number % 200 >= 100:
            args.remove("--frandom-seed=1")
        for name, text in edits.files(choices).items():
            bench.write(name, text)
        cache = Cache(Folder(bench.cache, 1 << 30))
        seen = []
        with events.listening(seen.append):
            built = Compiler(bench.nvcc, cache, Scratch(tmp_path), None, reuse=Reuse.ALWAYS).cached(args)
        lookups = {(event.kind, event.outcome, event.reason) for event in seen if isinstance(event, events.Lookup)}
        ran = {stage for stage, outcome, _ in lookups if outcome == "run"}
        made[kind] += 1
        spared["cicc, by a hash"] += "cicc" not in ran and any(stage == "device hash" for stage, *_ in lookups)
        spared["cicc, by a family"] += any("another architecture" in reason for *_, reason in lookups)
        spared["the host compile"] += "assemble" in ran and "host compile" not in ran
        plain = bench.plain(*args, "-o", "out/k.o")
        assert (built.data, built.printed) == (plain.files["k.o"], plain.stderr), choices
    print(f"edits {dict(made)} spared {dict(spared)}")
    assert spared["cicc, by a hash"] > 0
    assert spared["the host compile"] > 0


def test_only_the_first_edit_hashes_the_old_source_too(bench):
    assert "device hash" not in change(bench, "", "")
    first = change(bench, "inline int check", "inline int added() {\n  return 1;\n}\ninline int check")
    assert (first["device hash"], first["cicc"], first["ptxas"]) == (2, 0, 0)
    kernel = change(bench, "i < 24", "i < 25")
    assert (kernel["device hash"], kernel["cicc"]) == (1, 1)
    host = change(bench, "return 1", "return 2")
    assert (host["device hash"], host["cicc"]) == (1, 0)


@pytest.mark.parametrize(("setting", "flags"), [("auto", []), ("off", []), ("always", ["-lineinfo"])])
def test_no_hash_is_made_where_it_cannot_win(bench, setting, flags):
    bench.env = {"KP_REUSE_PTX": setting}
    change(bench, "", "", *flags)
    ran = change(bench, '"failed"', '"broke"', *flags)
    assert (ran["device hash"], ran["cicc"]) == (0, 1)


def test_turning_it_off_gives_nothing_that_it_made(bench):
    change(bench, "", "")
    assert change(bench, '"failed"', '"broke"')["cicc"] == 0
    bench.env = {"KP_REUSE_PTX": "off"}
    assert change(bench, "", "")["cicc"] == 1


@pytest.mark.parametrize(
    ("added", "flags"),
    [
        ("inline void warns() { int unused; }", []),
        ("inline __device__ void idle() { rows<<<1, 1>>>(0, 0, {}, 1); }", []),
        ("extern __device__ int declared;", ["-w"]),
    ],
    ids=["a warning", "an error unless it is relocatable", "a definition unless it is relocatable"],
)
def test_what_unused_code_does_to_a_real_compile_is_not_lost(bench, added, flags):
    change(bench, "", "", *flags)
    change(bench, "int run(", f"{added}\nint run(", *flags, name="k.cu", fails="<<<" in added)
    assert bench.ran["cicc"] == 1


@pytest.mark.parametrize("toolkit", TOOLKITS)
def test_a_launch_that_moves_into_unused_device_code_is_rejected(bench, toolkit):
    bench.nvcc = toolkit
    bench.write("k.cu", f"{INCLUDE}__global__ void k() {{}}\n\nvoid host() {{ k<<<1, 1>>>(); }}\n")
    change(bench, "", "")
    change(bench, "\n\nvoid host()", "\nvoid host() {}\ninline __device__ void later()", name="k.cu", fails=True)


@pytest.mark.parametrize("toolkit", TOOLKITS)
def test_data_that_becomes_extern_through_a_type_gives_nvccs_object(bench, toolkit):
    bench.nvcc = toolkit
    bench.write("k.cu", INCLUDE + "using T = char[4];\nextern __device__ T data;\n__global__ void k() {}\n")
    change(bench, "", "", "-w")
    change(bench, "char[4]", "char[8]", "-w", name="k.cu")


@pytest.mark.parametrize(("linkage", "runs"), [("", 0), ("namespace { struct Own; }\nusing T = Own;", 1)])
def test_a_new_module_id_counts_only_where_it_shows(bench, linkage, runs):
    flags = [flag for flag in ARGS if "seed" not in flag]
    for name in ("first", "second"):
        kernel = "__global__ void k(T*) {}" if linkage else "__global__ void k() {}"
        bench.write("k.cu", f'#include "shared.h"\nint {name}() {{ return 1; }}\n{linkage}\n{kernel}\n')
        bench.write("shared.h", edits.HEADER.partition("«")[0])
        assert bench.agree(*flags, "-o", "out/k.o").status == 0
    assert bench.ran["cicc"] == runs


@pytest.mark.slow
def test_a_file_that_is_mostly_optimised_is_hashed_unasked(bench):
    bench.env = {}
    args = ["-c", "k.cu", "-gencode=arch=compute_80,code=compute_80", *edits.FLAGS, "-o", "out/k.o"]
    header = (bench.root / "shared.h").read_text() + HEAVY
    for word in ("failed", "broke"):
        bench.write("shared.h", header.replace("failed", word))
        assert bench.launch(*args).status == 0
    assert (bench.ran["device hash"], bench.ran["cicc"]) == (2, 0)
    bench.write("shared.h", header.replace("i < 200", "i < 201"))
    assert bench.launch(*args).status == 0
    assert (bench.ran["device hash"], bench.ran["cicc"]) == (0, 1)


@pytest.mark.slow
def test_one_whose_front_end_is_slow_only_for_the_device_is_not(bench):
    bench.env = {}
    for result in (1, 2):
        bench.write("k.cu", HUNGRY + f"int run() {{ return {result}; }}")
        assert bench.launch("-c", "k.cu", "-arch=sm_80", "-o", "out/k.o").status == 0
    assert (bench.ran["device hash"], bench.ran["cicc"]) == (0, 1)
