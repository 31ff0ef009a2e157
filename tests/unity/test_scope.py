import pytest

from pipeline.unity.scope import Scope

TEXT = """
# 1 "{.h"
extern "C" { float in_c(float parameter); }
template <class Parameter, int N = (1 > 2)> struct Templated : Base<Parameter> { int member; };
namespace hidden { int inner; } namespace shown { inline namespace v1 { int opened; } }
namespace alias = shown; using namespace alias; using hidden::imported;
enum Colour { red, green = 2 }; enum class Scoped { scoped_item };
const char brace = '{', *text = "}", *raw = R"x(")}")x";
auto trailing() -> Result { int local = 0; return {local}; }
void (*pointer)(int); int initialised = called(1), second[2];
int takes(enum Colour colour) { return in_body; }
Templated& Templated::operator=(int assigned) {}
"""


@pytest.mark.parametrize(
    "name",
    "in_c Templated hidden opened imported Colour red green Scoped brace text raw trailing pointer second".split(),
)
def test_global(name):
    assert Scope(TEXT).has(name)


@pytest.mark.parametrize(
    "name", "parameter Parameter N Base member inner scoped_item Result local called in_body assigned".split()
)
def test_not_global(name):
    assert not Scope(TEXT).has(name)


@pytest.mark.parametrize(
    "code",
    [
        "template <int N> enable_if_t<N < 4, int> name(float) {}",
        "int (name)(float);",
        "struct Box { int member; } *name;",
        "int other{1}, name{2};",
        "int other() <% %> int name;",
        "enum __attribute__((packed)) Small : decltype(1) { name };",
        "static union { int name; };",
        "inline namespace v1 {} namespace v1 { int name; }",
        "namespace __attribute__((unused)) { int name; }",
        "namespace a { int name; } namespace b = a; namespace c = b; using namespace c;",
    ],
)
def test_an_awkward_declaration_is_found(code):
    assert Scope(code).has("name")
