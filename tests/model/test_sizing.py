"""How op.toml relates a call's sizes, read in this process."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline import PipelineError
from pipeline.model import shapes, size_rules, sizes


def table(schema="f(Tensor x) -> Tensor", shapes="x = ['n'], out = ['n']", check="n = 8", variants="", more=""):
    return f"""\
        schema = "{schema}"
        checks = [{{ {check} }}]
        shapes = {{ {shapes} }}
        {more}
        [variants]
        dtype = ["float32"]
        {variants}
        """


LISTS = "f(Tensor[] a, Tensor[] b) -> ()"
OPTIONAL_RESULT = "f(Tensor x, float p) -> Tensor?"


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"more": "requires = ['n % 3 == 0']"}, "checks[0]: n=8 breaks `requires`"),
        (
            {"more": "requires = ['n > 4']\ntune = { workloads = [{ n = 4 }] }"},
            "tune.workloads[0]: n=4 breaks `requires`, so the library would refuse it: n > 4",
        ),
        ({"more": "requires = ['nn > 0']"}, "requires: 'nn > 0': unknown name 'nn'; did you mean 'n'?"),
        ({"more": "requires = ['n % 8']"}, "'n % 8' is not a condition"),
        ({"more": "requires = ['n > 0 && n < 9']"}, "join comparisons of sizes by and, or and not"),
        ({"more": "requires = ['x > 0']"}, "'x' is not a dimension, an int or a bool; test it with KP_CHECK"),
        ({"more": "requires = ['len(x) > 0']"}, "'x' is not a list argument"),
        ({"more": "any_strides = ['y']"}, "any_strides: unknown tensor 'y'"),
        ({"shapes": "x = ['n'], out = ['_']"}, "shapes.out: a result has to be allocated, so its size can't be '_'"),
        ({"shapes": "x = ['n * m'], out = ['n']"}, "be the one unknown in an input's size"),
        ({"shapes": "x = ['max(n, 2)'], out = ['n']"}, "'n' must stand bare"),
        ({"variants": "m = { up_to = [8] }"}, "variants.m: buckets are for a dimension or a required int argument"),
        ({"variants": "n = { upto = [8] }"}, "did you mean 'up_to'?"),
        ({"variants": "n = { up_to = [8, 8] }"}, "variants.n: "),
        ({"variants": "n = { up_to = [8, 16] }"}, "checks: no workload fits dtype=float32 n=16"),
        ({"schema": "f(Tensor x, str mode='a') -> Tensor", "variants": "mode = [1]"}, "must be of type str"),
        (
            {"schema": "f(Tensor x, ScalarType to) -> Tensor", "more": "dtypes = { out = 'to' }"},
            "to take its dtype from 'to', list that argument's values in [variants]",
        ),
        ({"schema": "f(Tensor x, int[2] pad) -> Tensor", "check": "n = 1, pad = [1]"}, "it must have 2 items"),
        ({"schema": "f(Tensor x) -> Tensor[]"}, "shapes.out: its length is unknown"),
        ({"more": "only_if = { out = 'x' }"}, "only_if: unknown optional result 'out'"),
        ({"schema": OPTIONAL_RESULT, "more": "only_if = { out = 'p' }"}, "unknown bool or optional argument 'p'"),
        (
            {"schema": LISTS, "shapes": "a = ['n'], b = ['n']", "check": "n = [1, 2], b = 3"},
            "matched element by element, but the lengths are 2 for n and 3 for b",
        ),
        (
            {"schema": LISTS, "shapes": "a = ['n'], b = ['m']", "more": "requires = ['n == m']"},
            "lists that are not matched element by element",
        ),
    ],
)
def test_a_mistake_names_its_cause(read_op, parts, message):
    with pytest.raises(PipelineError) as raised:
        read_op(table(**parts))
    assert message in str(raised.value)


def test_a_check_fits_only_the_smallest_bucket_that_holds_it(read_op):
    op = read_op(table(check="n = 8 }, { n = 9 }, { n = 1", variants="n = { up_to = [16, 8] }"))
    fitting = {one["n"]: [check.values["n"] for check in op.fitting(op.checks, one)] for one in op.variants}
    assert fitting == {8: [8, 1], 16: [9]}


def test_an_optional_result_goes_with_the_optional_input_that_gives_its_size(read_op):
    op = read_op(table("f(Tensor x, Tensor? bias) -> Tensor?", "x = ['n'], bias = ['m'], out = ['m']", "n = 1, m = 2"))
    assert op.only_if == {"out": "bias"}


def test_a_list_of_fixed_length_is_checked_at_that_length(read_op):
    op = read_op(table("f(Tensor[2] a, Tensor[] b) -> ()", "a = ['n'], b = ['n']"))
    assert list(op.tensors(op.checks[0])) == ["a[0]", "a[1]", "b[0]", "b[1]"]


def test_a_dimension_of_a_single_tensor_is_the_same_in_every_element(read_op):
    op = read_op(table("f(Tensor[] a, Tensor b) -> ()", "a = ['n', 'k'], b = ['k']", "n = [1, 2], k = 3"))
    assert set(op.per_element) == {"n"}


CONDITIONS = [
    "a % 4 == 0",
    "0 < a <= b",
    "a in (1, 2) or not b >= 3",
    "a not in [b, 5] and b != 2",
    "max(a, b, 1) // 2 > min(a, -b)",
    "a & (a - 1) == 0",
]


@given(st.sampled_from(CONDITIONS), st.integers(-9, 9), st.integers(-9, 9))
def test_a_requirement_means_what_it_does_in_python(text, a, b):
    values = {"a": a, "b": b}
    assert size_rules.parse_requirement(text).is_broken(values) != eval(text, None, values)


@given(st.sampled_from(["n + 1", "2 * n", "n * k - 3", "k - n", "(n + 1) * (k + 2)", "-n"]), st.integers(0, 99))
def test_a_dimension_is_solved_for(text, n):
    known = {"k": 7}
    (solution,) = shapes.solve({"x": shapes.parse([text])}, ["x"], set(known))
    size = eval(text, None, known | {"n": n})
    assert sizes.value_of(solution.value, known | {shapes.ANY: size}) == n
