import pytest

from pipeline import PipelineError
from pipeline.model.expressions import expression

AXES = {"dtype": ("float16", "float32"), "acc": ("float32",), "n": (1, 2)}

# In each, X stands where a dtype is compared with an axis.
COMPARISONS = [
    "dtype == X",
    "X == dtype",
    "X != dtype",
    "dtype in (X, 'float32')",
    "dtype not in {X}",
    "dtype in (X,) + ('float32',)",
    "X in (dtype, acc)",
    "X not in [dtype]",
    "acc == dtype == X",
    "X == dtype != acc",
    "MODE != dtype == X",
    "(dtype, MODE) == (X, 'half')",
    "(A, dtype) in [(1, X), (2, 'float32')]",
    "{dtype, acc} == {X}",
    "dtype == (X if MODE == 'half' else 'float32')",
    "(dtype if A > 1 else acc) == X",
    "dtype == (X, 'float32')[A]",
    "any((d == X for d in (dtype, acc)))",
    "any((dtype == d for d in [X])) or any((MODE == d for d in ['half']))",
    "A <= {X: 4}[dtype]",
    "A <= {X: 4}.get(dtype, 2)",
    "X == dtype and MODE == 'half'",
]


def checked(text):
    return expression(text, AXES, ["dtype", "acc"], {"A": (1, 2), "MODE": ("half", "fast")})


@pytest.mark.parametrize("form", COMPARISONS)
def test_a_dtype_gets_its_usual_name(form):
    assert checked(form.replace("X", "'fp16'")) == form.replace("X", "'float16'")


@pytest.mark.parametrize("form", COMPARISONS)
def test_a_misspelt_dtype_is_refused(form):
    with pytest.raises(PipelineError, match="unknown dtype 'flaot16'; did you mean 'float16'"):
        checked(form.replace("X", "'flaot16'"))


@pytest.mark.parametrize(
    "text",
    [
        "MODE == 'half'",
        "'half' == MODE",
        "n == 1",
        "'float' in dtype",
        "'fast' in (dtype, MODE)",
        "'float16' in (dtype, MODE)",
        "dtype != MODE == 'half'",
        "f'float{A}' == dtype",
        "(dtype == 'float16') == (A > 1)",
    ],
)
def test_other_constants_are_left_alone(text):
    assert checked(text) == text


@pytest.mark.parametrize("text", ["'half' in (dtype, MODE)", "MODE == 'half' == dtype"])
def test_an_alias_that_is_also_compared_with_something_else_is_refused(text):
    with pytest.raises(PipelineError, match="'half' is compared with a dtype and with something else"):
        checked(text)


def test_a_substring_that_no_dtype_has_is_refused():
    with pytest.raises(PipelineError, match="'fp16' is not part of any dtype's usual name"):
        checked("'fp16' in dtype")
