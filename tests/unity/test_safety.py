"""The checks on a unit's stages, shown text that is written here as the tools would write it."""

import pytest

from pipeline.nvcc import plan
from pipeline.unity import safety
from pipeline.unity.source import NAMESPACE, Inseparable

IDS = ["a" * 12, "b" * 12]
TOOLKIT = """
struct float4 { float x, y, z, w; };
float max(float left, float right);
namespace cub { template <class T, class K> void run(T t, K kernel) { kernel(t); combine(t); t.load(); } }
"""
GLOBAL = "__attribute__((global))"
LIBRARY = "namespace lib { template <class T> int f(T); template <class T> int apply(T t) { return f(t); } }"


def inspect(above, *bodies, counter_step=1):
    text = f'# 0 "build/unit_1.cu"\n# 1 "/cuda/cuda_runtime.h" 1\n{TOOLKIT}\n# 1 "k.cu"\n{above}\n'
    for index, body in enumerate(bodies):
        start = 10 * index
        text += f"""
namespace {NAMESPACE}{IDS[index]} {{
namespace {{ struct Kernels {{ static void op(); }}; }}
static_assert({start} >= 0, "kp_body");
{body}
static_assert({start + counter_step} >= 0, "kp_body");
}}
"""
    safety.inspect_stage(plan.PREPROCESS, text.encode())


# For each: the preamble, the body, and the reason.
PICKS = "namespace c { template <class T> auto use(T t) { return pick(t); } }"
SETS_UP = (
    f"template <int> {GLOBAL} void k() {{}} template <int N> bool set_up() {{ cudaFuncSetAttribute(k<N>, a, N); }}"
)

ALONE = {
    "misread_overload": ("int f(int);", "template <int N> enable_if_t<N < 4, int> f(float);", "not understood"),
    "misread_in_preamble": ("template <int N> enable_if_t<N < 4, int> f(int);", "int f(float);", "would hide"),
    "reopened": ("namespace lib {}", "namespace lib {}", "would hide"),
    "enumerator": ("", "enum { max };", "would hide"),
    "imported": ("int f(int); namespace a { int f(float); }", "using a::f;", "would hide"),
    "opened_locally": ("namespace a { int f(int); }", "int f(float); void g() { using namespace a; }", "would hide"),
    "own_opened": ("", "namespace a { int max(); } void g() { namespace b = a; using namespace b; }", "would hide"),
    "elaborated": ("struct Box { struct Item* item; };", "struct Item {};", "from inside"),
    "befriended": ("struct Box { friend int peek(Box); };", "int peek(Box) {}", "from inside"),
    "local_extern": ("int get() { extern int limit; return limit; }", "int limit = 3;", "from inside"),
    "alias": (LIBRARY, "using vec = float4; int f(vec);", "may call its 'f'"),
    "conversion": (LIBRARY, "int f(float);", "may call its 'f'"),
    "imported_callee": (LIBRARY, "namespace a { int g(); } using b::f;", "may call its 'f'"),
    "toolkit_callee": ("", "int combine(float4);", "may call its 'combine'"),
    "launched": ("template <class T> void go(T t) { k<<<1, 1>>>(t); }", f"{GLOBAL} void k(float4) {{}}", "may call"),
    "range_for": ("", "float* begin(float4&);", "may call its 'begin'"),
    "later": ("", "template <class T> int g(T t) { return f(t); } int f(float4);", "type of an argument"),
    "own_signature": ("", "template <class T> auto f(T t) -> decltype(f(t.x));", "type of an argument"),
    "shadowed": ("", "int f(float4); namespace { int f(...); }", "type of an argument"),
    "shadowed_locally": ("", "int f(float4); void g() { using lib::f; }", "type of an argument"),
    "imported_twice": ("", "using a::f; void g() { using b::f; }", "type of an argument"),
    "own_class": (f"{LIBRARY} template <class T> int f(T*);", "struct Mine {};", "a type that it defines"),
    "own_lambda": (f"{LIBRARY} template <class T> int f(T*);", "auto g = [] {};", "a type that it defines"),
    "own_tag": ("template <class T> T operator+(T, T);", "using A = Box<class Tag>;", "a type that it defines"),
    "own_enum": ("namespace lib { int max(...); }", "enum Mine {};", "a type that it defines"),
    "qualified": ("", "using namespace cub; int a = ::f(1);", "'::f'"),
    "foreign_member": ("", "template <> struct lib::Traits<int> {};", "not its own"),
    "operator": ("", "namespace a { int operator+(float4, int); }", "an operator"),
    "friend": ("", "class Mine { friend struct Other; };", "a friend"),
    "extern": ("int limit;", "int f() { extern int limit; }", "extern"),
    "attribute": ("", "__attribute__((constructor)) void f() {}", "'constructor'"),
    "label": ("", 'int f() asm("g");', "'asm'"),
    "reserved": ("", "int __builtin_thing();", "a meaning of its own"),
    "digraph": ("", "void f() { int a<:2:>; }", "digraph"),
    "base_file": ("", 'auto name = "build/unit_1.cu";', "__BASE_FILE__"),
    "base_file_above": ('auto name = "build/unit_1.cu";', "", "__BASE_FILE__"),
    "pretty": ("template <class T> int f() { return sizeof(__PRETTY_FUNCTION__); }", "", "__PRETTY_FUNCTION__"),
    "like_assert": ("", 'int a = hash("k.cu", 3, __PRETTY_FUNCTION__);', "__PRETTY_FUNCTION__"),
    "typeid": ("", "auto name = typeid(Kernels).name();", "typeid"),
    "assembly": ("", 'int table; void f() { asm volatile("{\\n" "mov.u64 %0,\\ttable;"); }', "names 'table'"),
    "printed_and_used": ("", 'void f() { int n = printf("%s", __PRETTY_FUNCTION__); }', "__PRETTY_FUNCTION__"),
    "imported_function": (f"namespace a {{ int pick(float4); }} {PICKS}", "using a::pick;", "may call its 'pick'"),
    "imported_in_turn": (
        f"namespace b {{ int pick(float4); }} namespace a {{ using b::pick; }} {PICKS}",
        "using a::pick;",
        "may call its 'pick'",
    ),
    "set_once": (SETS_UP, "void f() { static bool done = set_up<1>(); }", "attributes of"),
    "set_once_globally": (SETS_UP, "bool done; void f() { done = done || set_up<1>(); }", "attributes of"),
    "kernel_state": (f"{GLOBAL} void k() {{}}", "void f() { cudaFuncSetAttribute(k, a, 1); }", "attributes of"),
    "entered": ("", '# 1 "more.h" 1', "#include below"),
    "after_raw_string": ("", 'auto a = R"(\n#)"; int max(int);', "would hide"),
}

SHARED = {
    "parameter_names": ("template <int THREADS, class T> T f(T size);", "int THREADS, size, left; using T = int;"),
    "toolkit_words": ("", f"int load(float4); {GLOBAL} void kernel(float4) {{}}"),
    "overloads": ("", "int f(int); template <class T> T* f(T*); template <class T> int g(T t) { return f(t); }"),
    "recursion": ("", "template <int N> int f() { return f<N - 1>(); }"),
    "forward": ("", "int f(int); int g() { return f(1); } int f(int) { return 1; }"),
    "own_namespace": ("", "namespace detail { int max(int); } namespace c = cub;"),
    "opened": ("", "using namespace cub; void Kernels::op() { ::kp::refuse(Box<int>::name); }"),
    "own_types": (
        "namespace { int half(int); } template <class T> T twice(T); template <class T> T g(T t) { return twice(t); }",
        "struct Add { int operator()(int) const; }; enum { A, B }; void f() { auto g = [&](int) {}; }",
    ),
    "specialised": ("", "template <class T> struct Wide; template <> struct Wide<int> {}; template struct Wide<int>;"),
    "no_own_type": ("float4 operator+(float4, float4);", "template <class T> void f(T t) { [[likely]] t[0][1]; }"),
    "assertion": ("", 'void f() { __assert_fail ("n", "k.cu", 3, __extension__ __PRETTY_FUNCTION__); }'),
    "printed": ('void f() { { printf("%s not implemented", __PRETTY_FUNCTION__); } }', ""),
    "never_true": ("void f() { (static_cast<bool>(0 && __PRETTY_FUNCTION__) ? void(0) : abort()); }", ""),
    "imported_type": (
        f"namespace a {{ struct pick {{}}; }} namespace b {{ using a::pick; }} {PICKS}",
        "using a::pick;",
    ),
    "set_each_time": (SETS_UP, "using T = int; constexpr int N = 2; static void f() { set_up<N>(); }"),
    "dynamic_memory": (
        "void f() { extern __attribute__((shared)) int s[]; }",
        "extern __attribute__((shared)) int s[];",
    ),
    "register": ("", 'int x; void f() { asm("mov.u32 %0, %tid.x;" : "=r"(x)); }'),
}


@pytest.mark.parametrize("name", ALONE)
def test_compiled_alone(name):
    above, body, reason = ALONE[name]
    with pytest.raises(Inseparable, match=reason):
        inspect(above, body)


@pytest.mark.parametrize("name", SHARED)
def test_ordinary_code_shares(name):
    inspect(*SHARED[name])


def test_a_counter_that_has_moved_was_used():
    with pytest.raises(Inseparable, match="__COUNTER__"):
        inspect("", "", counter_step=2)


def test_only_the_body_at_fault_is_named():
    with pytest.raises(Inseparable) as refused:
        inspect("", "int fine;", "int max(int);")
    assert refused.value.culprits == IDS[1:]


def test_a_unit_without_its_marks_is_refused():
    with pytest.raises(Inseparable, match="mark its place"):
        inspect("")


def test_a_variable_is_not_taken_for_the_librarys_by_a_part_of_its_name():
    with pytest.raises(Inseparable, match="a variable"):
        safety.inspect_stage(plan.CICC, b".global .align 4 .u32 _ZZN14_INTERNAL_k_cu4nextEvE9lastState;")


def test_the_librarys_internal_variables_are_shared():
    safety.inspect_stage(plan.CICC, b".global .align 1 .b8 _ZN14_INTERNAL_k_cu4cuda3std6ignoreE[1];")


def test_a_device_function_that_a_body_only_declares_is_refused():
    with pytest.raises(Inseparable, match="another file defines"):
        safety.inspect_stage(plan.CICC, f".extern .func _ZN25{NAMESPACE}{IDS[0]}1fEv".encode())


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('#define RESTORE _Pragma("pop_macro(\\"A\\")")', "restores other macros"),
        ('#if __has_include("op.h")', 'asks for "op.h"'),
        ('#if __has_include("config.h")', "would mean"),
        ('%: /* */ include "config.h"', "would mean"),
        ("#define WHEN __TIMESTAMP__", "uses __TIMESTAMP__"),
        ("#include CONFIG", "through a macro"),
    ],
)
def test_a_header_that_would_act_differently_is_refused(tmp_path, text, reason):
    (tmp_path / "op").mkdir()
    (tmp_path / "op/config.h").touch()
    (tmp_path / "common.h").write_text(text)
    with pytest.raises(Inseparable, match=reason):
        safety.check_headers([str(tmp_path / "common.h")], tmp_path / "op")


def test_a_header_may_save_and_restore_a_macro_itself(tmp_path):
    (tmp_path / "common.h").write_text('#pragma push_macro("A")\n#pragma pop_macro("A")\n')
    safety.check_headers([str(tmp_path / "common.h")], None)
