import pytest

from pipeline.unity.declarations import Kind, declared
from pipeline.unity.tokens import NotUnderstood


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("constexpr int a = 1, *b = nullptr, c[2] = {1, 2}, d{3};", "a b c d"),
        ("bool a = x < y, b = z > w;", "a b"),
        ("int a = pair<x, y>::first, b;", "a b"),
        ("int a = 1'000, b = ',';", "a b"),
        ("typedef Box<Box<int>> a, *b;", "a b"),
        ("using a = void (*)(int parameter);", "a"),
        ("template <class T, int N = (1 < 2)> auto a(T t) noexcept(N) -> decltype(t) { int local; }", "a"),
        ("template <int N> std::enable_if_t<N >= 4 && (N < 8), int> a(float);", "a"),
        ("template <> struct a<int> final : Base<1, 2> { int member; } b;", "a b"),
        ("enum a : unsigned char { b, c = f(hidden) }; enum class d { scoped };", "a b c d"),
        ("void (*a)(int parameter);", "a"),
        ("namespace a::b { int c; } namespace { int d; } namespace e = a;", "a b c d e"),
        ("using x::y::a; using namespace z; static_assert(1 < 2);", "a"),
        ("bool operator<(A, B);", "operator"),
        (r"int a$b, \U000000e9;", r"a$b \U000000e9"),
    ],
)
def test_names(code, names):
    assert [declaration.name for declaration in declared(code)] == names.split()


@pytest.mark.parametrize(
    "code",
    [
        "template <int N> std::enable_if_t<N < 4, int> pick(float) { return 1; }",
        "template <bool B = N < 4> constexpr bool flag = N > M * K;",
        "Box<N < 4> box = a > b;",
        "int (pick)(float);",
        "Type (name);",
        "static union { int member; };",
        "inline namespace v1 {}",
        "template <> struct ::Traits<int> {};",
        "auto [a, b] = pair;",
        "int bitand reference = value;",
        "int Owner::*member;",
        'asm(".global .u32 x;");',
        "using enum Colour;",
        "int f() {",
        "} namespace other {",
    ],
)
def test_anything_else_is_not_guessed_at(code):
    with pytest.raises(NotUnderstood):
        declared(code)


def test_a_qualified_name_counts_as_its_owner():
    (declaration,) = declared("template <class T> void Owner<T>::method() {}")
    assert (declaration.name, declaration.kind) == ("Owner", Kind.MEMBER)


def test_attributes_are_noted_without_their_arguments():
    (declaration,) = declared("[[nodiscard]] __attribute__((global)) void __attribute__((__aligned__(N))) f() {}")
    assert declaration.attributes == {"nodiscard", "global", "aligned"}
