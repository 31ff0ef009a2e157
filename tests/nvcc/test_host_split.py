"""The host compile outlives an edit to device code, and the object is still nvcc's."""

import pytest

from tests.support.launching import Bench
from tests.support.projects import LEAN, TOOLKITS

pytestmark = pytest.mark.nvcc

SOURCE = """\
__global__ void k(float* x) { *x += 1; }
int run(float* x, int idle) {
  k<<<1, 1>>>(x);
  return 0;
}
"""
ON_ITS_LINE = ("+= 1;", "+= 2;")
ON_NEW_LINES = ("+= 1;", "+= 1;\n  x[1] = x[2] / x[3];\n")


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path / "src", tmp_path / "cache")


def host_compiles(bench, edit, flags=(), source=SOURCE):
    objects = []
    for text in (source, source.replace(*edit)):
        bench.write("k.cu", text)
        made = bench.agree("-c", "k.cu", "-arch=sm_80", *LEAN, *flags, "-o", "out/k.o")
        objects.append(made.files["k.o"])
    assert objects[0] != objects[1]
    assert bench.refused == []
    return bench.ran["host compile"]


@pytest.mark.parametrize("toolkit", TOOLKITS)
@pytest.mark.parametrize("flags", [["-O3"], ["-lineinfo", "-rdc=true"]])
def test_a_kernel_edit_keeps_it(bench, toolkit, flags):
    bench.nvcc = toolkit
    assert host_compiles(bench, ON_NEW_LINES, flags) == 0


@pytest.mark.parametrize("toolkit", TOOLKITS)
def test_so_do_new_statements_and_temporaries_in_a_file_of_templates_that_asks_for_lines(bench, toolkit):
    """As behind PyTorch's headers. With no external function, the module id is new in each compile."""
    bench.nvcc = toolkit
    source = """\
struct Pair { float a, b; __attribute__((device)) Pair twice() const { return {a + a, b + b}; } };
template <class T> __global__ void k(T* x) {
  *x += 1;
}
template <class T> int run(T* x) { k<<<1, 1>>>(x); return __builtin_LINE(); }
template int run(float*);
"""
    edit = ("+= 1;", "+= Pair{x[1], x[2]}.twice().twice().b; if (x[3]) { for (; x[4] < 2;) ++x[4]; }")
    assert host_compiles(bench, edit, source=source) == 0


def test_a_module_id_that_names_a_kernel_is_not_ignored(bench):
    source = "namespace { __global__ void k(float* x) { *x += 1; } }\nvoid first() { k<<<1, 1>>>(nullptr); }\n"
    assert host_compiles(bench, ("first", "other"), source=source) == 1


def test_a_warning_is_replayed_until_its_line_moves(bench):
    warning = ["-Xcompiler=-Wall,-Wextra"]
    assert host_compiles(bench, ON_ITS_LINE, warning) == 0
    assert host_compiles(bench, ON_NEW_LINES, warning) == 1
    assert "unused parameter" in bench.launch("-c", "k.cu", "-arch=sm_80", *LEAN, *warning, "-o", "out/k.o").stderr


@pytest.mark.parametrize(
    ("result", "edit"),
    [
        ("__builtin_LINE()", ON_NEW_LINES),
        ('*R"(\n#if 0\na\n#endif\n)" + sizeof R"(\n#if 0\nb\n#endif\n)"', ("\nb\n", "\nbb\n")),
        ("0", ("return 0", "return 1")),
    ],
    ids=["a line that is asked for", "a string like a device body", "host code"],
)
def test_what_the_host_can_see_does_not(bench, result, edit):
    assert host_compiles(bench, edit, source=SOURCE.replace("return 0", f"return {result}")) == 1


def test_debug_information_has_the_fatbins_length_of_today(bench):
    """It also names temporary files, so it is held against a clean build."""
    args = ["-c", "k.cu", "-arch=sm_80", *LEAN, "-g", "-o", "out/k.o"]
    for text in (SOURCE, SOURCE.replace(*ON_NEW_LINES)):
        bench.write("k.cu", text)
        edited = bench.launch(*args)
    bench.cache = bench.root / "empty"
    assert edited == bench.launch(*args)

    def bounds():
        listing = bench.run("readelf", "--debug-dump=info", "out/k.o").stdout
        return [line.split()[-1] for line in listing.splitlines() if "DW_AT_upper_bound" in line]

    ours = bounds()
    bench.plain(*args)
    assert ours == bounds() != []


def test_a_fatbin_in_the_working_folder_is_not_taken_for_ours(bench):
    bench.write("k.fatbin", "left by an earlier nvcc --keep")
    assert host_compiles(bench, ON_ITS_LINE) == 0
