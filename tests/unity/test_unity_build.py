"""Sharing a unit changes nothing but the time."""

import io
import os
import re
from typing import NamedTuple

import pytest
from elftools.elf.elffile import ELFFile

from pipeline import CompileError
from pipeline.device.linker import real_loadable
from pipeline.model.op import Candidate
from pipeline.unity.unity_build import UnityBuild
from pipeline.verify import builds
from tests.support.projects import DOUBLE, NO_SPECIAL_MATHS, ROOT, kernel_file
from tests.unity.conftest import LARGEST_GROUP

HALF = "#include <cuda_fp16.h>\n"
MAX = "if (i < n) out[i] = max(float(x[i]), 0.1f);"
OVERLOAD = "__device__ __half max(__half a, __half b) { return __hgt(a, b) ? a : b; }"

# For each op: its preamble, what stands below op.h, its kernel's body, and why it is compiled alone.
CASES = {
    "plain": (
        "",
        "#ifdef LEAK\n#error\n#endif\n#define LEAK\n#undef INT8_MAX",
        f"{DOUBLE} if (n < 0) *out = sinf(*x);",
        None,
    ),
    "own_state": (
        "",
        "__device__ int count; int calls; __device__ __noinline__ int f() { return count++; }",
        "*out = f();",
        None,
    ),
    "own_types": (
        "template <class T, class F> __device__ T apply(T v, F f) { return f(v); }",
        "struct Twice { __device__ scalar_t operator()(scalar_t v) const { return v + v; } };",
        "*out = apply(*x, Twice{}) * apply(*x, [n](scalar_t v) { return v + n; });",
        None,
    ),
    "same_dynamic": ("", "extern __shared__ float s[];", "s[i] = i; __syncthreads(); out[i] = s[n];", None),
    "shared_helper": (
        "template <int N> __device__ float f(int i) { __shared__ float s[N]; s[i] = i; __syncthreads(); return s[0]; }",
        "",
        "__shared__ scalar_t own[3]; own[i] = f<9>(i); __syncthreads(); *out = own[n];",
        None,
    ),
    "overload": (HALF, OVERLOAD, MAX, "its 'max' would hide the global 'max'"),
    "by_macro": (f"{HALF}#define DEFINE {OVERLOAD}", "#ifdef __CUDA_ARCH__\nDEFINE\n#endif", MAX, "would hide"),
    "by_using": (HALF, f"namespace mine {{ {OVERLOAD} }}\nusing namespace mine;", MAX, "would hide"),
    "found_later": (
        "namespace lib { template <class T> __device__ int pick(T) { return 1; }\n"
        "template <class T> __device__ int use(T t) { return pick(t); } }",
        "using pair = float2; __device__ int pick(pair) { return 2; }",
        "*out = lib::use(float2{});",
        "its preamble may call its 'pick'",
    ),
    "misread": (
        "#include <type_traits>\n__device__ inline int pick(int) { return 1; }",
        "template <int N = 1> __device__ std::enable_if_t<N < 4, int> pick(float) { return 2; }",
        "*out = pick(1);",
        "not understood",
    ),
    "counter": ("#define NEXT(a, b) a##b", "", "*out = NEXT(__COUN, TER__);", "__COUNTER__"),
    "helper": ("__device__ __noinline__ float f(float v) { return v * v; }", "", "*out = f(*x);", "is not inlined"),
    "constant": ("", "__constant__ float table[10000];", "*out = table[n];", "__constant__"),
    "aligned": ("", "extern __shared__ __align__(64 * sizeof(scalar_t)) char s[];", "*out = s[n];", "alignments"),
    "device_state": ("__device__ int count;", "", "*out = count++;", "a variable, count"),
    "host_state": ("inline int next() { static int n; return n++; }", "int first = next();", DOUBLE, "a variable"),
    "per_thread": ("inline int& f() { thread_local int n; return n; }", "int first = f();", DOUBLE, "for each thread"),
    "idle_per_thread": ("template <class T> T& f() { thread_local T n; return n; }", "", DOUBLE, None),
    "tag": (
        "struct Tag {}; static const __device__ Tag tag = {};",
        "__device__ int f(Tag) { return 1; }",
        "*out = f(tag);",
        None,
    ),
    "include": ("", "#include <cfloat>", DOUBLE, "#include below"),
    "extern_c": ("", 'extern "C" int f() { return 1; }', DOUBLE, 'extern "C"'),
    "macro_comment": ("#define SET(v) /* a \\\n b */ \\\n *out = v", "", "SET(3);", None),
    "c_block": ("", 'extern "C" { int f() { return 1; } }', DOUBLE, 'extern "C"'),
    "declared": ("", "int elsewhere(); int f() { return elsewhere(); }", DOUBLE, "another file defines"),
    "special": (
        "template <class T> struct Traits;",
        "template <> struct Traits<scalar_t> {};",
        DOUBLE,
        "would hide the global 'Traits'",
    ),
    "qualified": ("", "__device__ int one() { return 1; }", "*out = ::one();", "does not compile in a unity build"),
    "operators": (
        "template <class T> __device__ T twice(T v) { return v + v; }",
        "__device__ float2 operator+(float2 a, float2) { return a; }",
        "*out = twice(float2{}).x;",
        "an operator",
    ),
    "pragma": ("", '_Pragma("pack(1)")', DOUBLE, "#pragma pack"),
}


REGISTERS_SHIFT = 24  # a cubin keeps a kernel's registers in the top byte of its section's sh_info


class Section(NamedTuple):
    kind: str
    size: int
    registers: int = 0
    instructions: bytes = b""


def machine_code(project, op):
    """Each kernel's instructions, registers and shared memory, from the cubins in the op's objects."""
    found = []
    for data in project.objects(f"build/obj/{op}"):
        _host_object, *cubins = re.finditer(b"\x7fELF", data)
        for cubin in cubins:
            for section in ELFFile(io.BytesIO(data[cubin.start() :])).iter_sections():
                if section.name.startswith(".text."):
                    registers = section["sh_info"] >> REGISTERS_SHIFT
                    found.append(Section("code", section["sh_size"], registers, section.data()))
                elif section.name.startswith(".nv.shared._Z"):
                    found.append(Section("shared", section["sh_size"]))
    assert found
    return sorted(found)


@pytest.fixture(scope="module")
def both(new_project):
    built = {}
    for group in ("on", "off"):
        project = new_project().library(f"nvcc_flags = {['--no-compress', NO_SPECIAL_MATHS]}")
        for name, (preamble, above, body, _) in CASES.items():
            project.op(name, f"{preamble}\n{kernel_file(name, body, above)}".encode(), dtypes=["float32", "float64"])
        built[group] = project, project.doit("compile", "debug=1", f"group={group}")
    return built


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_candidate_shares_a_unit_or_says_why_not(both, name):
    project, run = both["on"]
    reasons = re.findall(rf"kernels/{name}/k.cu: dtype=\w+ is compiled alone: (.*)", run.output)
    wanted = CASES[name][3]
    assert len(project.objects(f"build/obj/{name}")) == (2 if wanted else 1), reasons
    assert bool(reasons) == bool(wanted)
    assert all(wanted in reason for reason in reasons), reasons


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_either_way_its_machine_code_is_the_same(both, name):
    grouped, alone = (machine_code(both[group][0], name) for group in ("on", "off"))
    if name in ("own_state", "plain"):  # their instructions hold the offsets of addresses
        grouped, alone = ([section._replace(instructions=b"") for section in code] for code in (grouped, alone))
    assert grouped == alone
    assert len(both["off"][0].objects(f"build/obj/{name}")) == 2


@pytest.mark.slow
def test_what_was_learned_is_cached_too(both):
    project, _ = both["on"]
    before = project.contents("build/obj")
    project.doit("clean")
    assert "$ " not in project.doit("-n", "5", "compile", "debug=1")
    assert project.contents("build/obj") == before


@pytest.mark.slow
def test_the_library_in_kernels_has_the_same_machine_code(new_project):
    found = []
    for group in ("on", "off"):
        project = new_project()
        for path in (ROOT / "kernels").rglob("*.*"):
            project.write(path.relative_to(ROOT), path.read_bytes())
        project.edit("kernels/library.toml", "include_dirs", 'nvcc_flags = ["--no-compress"]\ninclude_dirs')
        project.doit("compile:softmax", "compile:matmul", "archs=8.0", f"group={group}")
        found.append([machine_code(project, op) for op in ("softmax", "matmul")])
        assert len(project.objects("build/obj")) in (range(3, 5) if group == "on" else [6])
    assert found[0] == found[1]


def test_grouped_edits_and_errors_are_the_users_own(project):
    project.write("kernels/twice/two.h", "#define TWO 2\n")
    source = '#include "two.h"\n' + kernel_file("twice", "int unused; if (i < n) out[i] = TWO * x[i];")
    run = project.op(source=source, dtypes=["float32", "float64"]).doit("compile")
    assert run.output.count('kernels/twice/k.cu(6): warning #177-D: variable "unused"') == 1
    assert project.doit("compile").ran == set()
    for path, old, new in [("two.h", "2", "3"), ("k.cu", "TWO *", "TWO +")]:
        before = project.contents("build/obj")
        project.edit(f"kernels/twice/{path}", old, new)
        assert f"kernels/twice/{path} changed" in project.doit("compile")
        assert project.contents("build/obj") != before
    project.edit("kernels/twice/k.cu", "int unused;", "static_assert(sizeof(scalar_t) == 4);")
    error = project.fails("compile").error("check:twice")
    assert "(for dtype=float64)" in error
    assert "k.cu(6): error" in error
    assert "kp_candidate" not in error


def test_adding_a_variant_disturbs_one_group(cold, candidates):
    def groups(count):
        cold.op(n=1).edit("kernels/twice/op.toml", "[variants]", f"[variants]\nn = {list(range(count))}")
        cold.edit("kernels/twice/op.toml", "{ n = 1 }", "{}")
        loaded = candidates()
        return {unit.id: len(unit.members) for unit in UnityBuild(loaded).plan(loaded.defaults)}

    before, after = groups(40), groups(41)
    assert len(before.keys() - after.keys()) == 1
    assert sum(after.values()) == 41
    assert max(after.values()) <= LARGEST_GROUP
    assert len(after) <= 10


def test_only_candidates_with_one_preamble_and_one_set_of_targets_share(cold, candidates):
    source = "#define WIDE {{ dtype.endswith('64') | int }}\n" + kernel_file("twice")
    cold.op(source=source, file="k.cu.j2", dtypes=["float32", "int32", "float64", "int64"])
    loaded = candidates()
    groups = [{member.variant["dtype"] for member in unit.members} for unit in UnityBuild(loaded).plan(loaded.defaults)]
    assert sorted(map(sorted, groups)) == [["float32", "int32"], ["float64", "int64"]]


def test_a_candidate_that_does_not_compile_is_rejected_alone(cold, candidates):
    body = (
        "static_assert(MODE != 2); __shared__ float s[MODE == 5 ? 99999 : 9]; s[i] = i; __syncthreads(); *out = s[n];"
    )
    cold.op(source=kernel_file("twice", body), tune=f"params = {{ MODE = {list(range(8))} }}").doit("codegen")
    loaded = candidates()
    batch = [Candidate({"dtype": "float32"}, {"MODE": mode}) for mode in range(8)]
    together = builds.Builds(loaded, loaded.op.targets[0], real_loadable, cold / "libraries")
    together.build(batch)
    built = together.results
    errors = {mode: built[batch[mode]] for mode in range(8) if isinstance(built[batch[mode]], CompileError)}
    assert errors.keys() == {2, 5}
    for mode, error in errors.items():
        with pytest.raises(CompileError) as alone:
            loaded.compile(batch[mode], loaded.op.targets)
        assert error.cmd == alone.value.cmd
        assert error.output == alone.value.output
    assert len(list((cold / "libraries").iterdir())) == 1


def test_the_summary_says_why_an_op_was_compiled_alone(project):
    project.op("lone", kernel_file("lone", DOUBLE, "#include <cfloat>"), dtypes=["float32", "float64"])
    project.op("joint", kernel_file("joint", DOUBLE), dtypes=["float32", "float64"])
    (line,) = [line for line in project.doit("compile").output.splitlines() if line.startswith("compiled alone")]
    assert "lone" in line
    assert "#include below" in line


LIBRARIES = {
    "cub": (
        "#include <cub/block/block_reduce.cuh>\n__device__ inline long ceil_div(long a, long b) { return a / b; }",
        "struct Add { __device__ scalar_t operator()(scalar_t a, scalar_t b) const { return a + b; } };",
        "*out = cub::BlockReduce<scalar_t, 32>().Reduce(*x, Add{});",
    ),
    "cutlass": (
        "#include <cute/tensor.hpp>\n#include <cutlass/gemm/device/gemm_universal.h>",
        "using cutlass::half_t;",
        "*out = float(half_t(float(*x))) * cute::size(cute::make_shape(2, 3));",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LIBRARIES)
def test_ops_on_nvidias_libraries_share_a_unity_build(project, name):
    if name == "cutlass":
        if "KP_TEST_CUTLASS" not in os.environ:
            pytest.skip("KP_TEST_CUTLASS does not name CUTLASS's headers")
        project.library(
            f"include_dirs = ['{os.environ['KP_TEST_CUTLASS']}']\nnvcc_flags = ['--expt-relaxed-constexpr']"
        )
    preamble, above, body = LIBRARIES[name]
    text = kernel_file("both", body, above).replace("kernel", "own_kernel")  # CUTLASS has a namespace of that name
    project.op("both", f"{preamble}\n{text}".encode(), dtypes=["float32", "float64"])
    assert "compiled alone" not in project.doit("compile").output
    assert len(project.objects("build/obj/both")) == 1
