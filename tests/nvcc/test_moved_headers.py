"""The same headers in a new folder, as under pip."""

import pytest

from tests.support.launching import Bench
from tests.support.projects import LEAN

pytestmark = pytest.mark.nvcc

SOURCE = "#include <dep.h>\n__global__ void k(int* p) { *p = twice(*p); }\nvoid run(int* p) { k<<<1, 1>>>(p); }\n"
HEADER = "__device__ inline int twice(int v) { return 2 * v; }\n"
PIPS = ("pip-build-env-ab12cd34", "pip-build-env-zz_98xy7")


@pytest.fixture
def bench(tmp_path):
    bench = Bench(tmp_path / "src", tmp_path / "cache")
    bench.write("k.cu", SOURCE)
    return bench


def command(bench, folder, header, *flags):
    include = bench.write(f"../{folder}/include/dep.h", header).parent.resolve()
    return ["-c", "k.cu", "-arch=sm_80", f"-I{include}", *LEAN, *flags, "-MD", "-o", "out/k.o"]


@pytest.mark.parametrize(
    ("more", "runs"),
    [
        ("", {"object", "preprocess"}),
        ("int warns() { int unused; return 0; }", {"cicc"}),
        ("const char* where() { return __FILE__; }", {"host compile"}),
        ("const char* where() { return __builtin_FILE(); }", {"host compile"}),
        ("__global__ void where(const char** p) { *p = __builtin_FILE(); }", {"ptxas"}),
    ],
)
def test_any_folder_may_move_and_its_new_name_shows(bench, more, runs):
    for folder in ("one", "another"):
        assert bench.agree(*command(bench, folder, HEADER + more)).status == 0
    assert bench.ran.keys() >= runs if more else bench.ran.keys() == runs


@pytest.mark.parametrize("flags", [[], ["-lineinfo", "-g"]])
def test_pips_folder_is_in_messages_and_depfiles_but_not_in_the_object(bench, flags):
    header = HEADER + "const char* where() { int unused; return __FILE__; }\n"
    made = [bench.launch(*command(bench, folder, header, *flags)) for folder in PIPS]
    assert bench.ran == {}
    plain = bench.plain(*command(bench, PIPS[1], header, *flags))
    assert PIPS[1] in plain.stderr
    assert (made[1].stderr, made[1].files["k.d"]) == (plain.stderr, plain.files["k.d"])
    assert b"/python-build-env/include/dep.h" in made[1].files["k.o"]
    bench.cache = bench.root / "empty"
    assert bench.launch(*command(bench, PIPS[1], header, *flags)) == made[1]


def test_another_header_in_pips_next_folder_is_a_miss(bench):
    for folder, factor in zip(PIPS, "23", strict=True):
        assert bench.agree(*command(bench, folder, HEADER.replace("2", factor))).status == 0
    assert bench.ran["cicc"] == 1


def test_a_program_that_names_pips_folder_gets_its_real_name(bench):
    for folder in PIPS:
        named = f'-DDATA="{bench.root.parent / folder}/data"'
        made = bench.launch(*command(bench, folder, HEADER + "const char* data() { return DATA; }", named))
        assert folder.encode() in made.files["k.o"]
