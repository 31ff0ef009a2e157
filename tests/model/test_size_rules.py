"""Restrictions and defaults that name sizes, as op.toml has them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline import PipelineError
from pipeline.model import expressions, size_rules, space
from pipeline.model.op import Candidate
from pipeline.model.space import Defaults

VARIANT = {"dtype": "float32"}

OP = """
schema = "f(Tensor x, int k=1, float scale=1) -> Tensor"
checks = [{{ n = 8 }}, {{ n = 7 }}]
shapes = {{ x = ["n"], out = ["n"] }}
variants = {{ dtype = ["float32"] }}
[tune]
params = {{ VECTOR = [4, 1, 0], BLOCK = [64, 256] }}
{}
"""

EXPRESSIONS = [
    "A == 0 or n % A == 0",
    "not (A > 1 and n < 2 * B) and (B or k > n)",
    "B != 0 and n // max(1, abs(A) // B) in (1, A, B)",
    "A < n <= cdiv(k, B + 1) + pow(2, B)",
    "dtype == 'float16' or -A * n != min(k, B, 3)",
    "not (not (A or n == k))",
]


@pytest.mark.parametrize("text", EXPRESSIONS)
@given(a=st.integers(-4, 4), b=st.integers(0, 4), n=st.integers(0, 20), k=st.integers(-3, 20))
def test_what_is_left_for_the_library_means_what_python_does(text, a, b, n, k):
    scope = {"__builtins__": expressions.FUNCTIONS, "A": a, "B": b, "dtype": "float32"}
    rule = size_rules._settled(text, ["n", "k"], scope)
    sizes = {"n": n, "k": k}
    assert (rule is not None and rule.allows(sizes)) == bool(eval(text, scope | sizes))


def ranked(op):
    return [(default.candidate.params, str(default.rule)) for default in Defaults(op).of(VARIANT, 80)]


def test_defaults_go_as_far_as_the_first_that_takes_any_size(read_op):
    restrictions = "restrictions = ['VECTOR > 0', 'VECTOR == 1 or n % VECTOR == 0']"
    tables = "{ when = 'sm > 80' }, { when = 'k < 3', BLOCK = 256 }, { VECTOR = 1 }, { VECTOR = 1, BLOCK = 256 }"
    assert ranked(read_op(OP.format(f"{restrictions}\ndefault = [{tables}]"))) == [
        ({"VECTOR": 4, "BLOCK": 256}, "(k < 3) and (n % 4 == 0)"),
        ({"VECTOR": 1, "BLOCK": 64}, ""),
    ]


def test_a_candidate_that_no_size_allows_is_not_in_the_space(read_op):
    op = read_op(OP.format("restrictions = ['VECTOR == 1 and n > 0']"))
    assert {params["VECTOR"] for params in space.allowed(op, VARIANT, 80)} == {1}
    assert not space.contains(op, Candidate(VARIANT, {"VECTOR": 4, "BLOCK": 64}), 80)


def test_params_keep_the_names_that_they_could_have_before(read_op):
    tune = "params.n = [1, 2]\nparams.when = [3, 4]\nrestrictions = ['n == 2']\ndefault = { when = 4 }"
    text = OP.format(tune).replace("params = { VECTOR = [4, 1, 0], BLOCK = [64, 256] }", "")
    assert ranked(read_op(text)) == [({"n": 2, "when": 4}, "")]


@pytest.mark.parametrize(
    ("tune", "message"),
    [
        ("restrictions = ['VECTOR and n % VECTOR == 0']", r"checks\[1\]: no default serves .*n=7.* 'n % 4 == 0'"),
        ("restrictions = ['n < 9']\nworkloads = [{ n = 9 }]", r"tune.workloads\[0\]: no default serves"),
        (
            "restrictions = ['VECTOR == 1 or n > 99']\ndefault = [{ VECTOR = 4 }, { VECTOR = 1 }]",
            "none has 'n > 99', so the default .*VECTOR=4.* can't be verified",
        ),
        ("restrictions = ['VECTOR == 4 or n ** 2 > 3']", "names a size, so the library has to test it"),
        ("restrictions = ['scale > 1']", "unknown name 'scale'"),
        ("restrictions = ['n % (BLOCK // (VECTOR - 4)) == 0']", "fails for .*VECTOR=4.*by zero"),
        ("default = [{ when = 'm < 3' }]", "tune.default: .*unknown name 'm'"),
        ("default = [{ when = 3 }]", "when must be a condition in quotes"),
    ],
)
def test_a_mistake_is_named(read_op, tune, message):
    with pytest.raises(PipelineError, match=f"kernels/f/op.toml: .*{message}"):
        read_op(OP.format(tune))
