"""Which answers pass, and which fail."""

import re

import numpy as np
import pytest

from pipeline import PipelineError
from pipeline.device.outcome import Failure
from pipeline.verify import compare, mismatch, placement
from tests.support.trials import unary

FLOATS = ["float64", "float32", "float16", "bfloat16"]
FLOAT8S = ["float8_e4m3fn", "float8_e5m2"]


def scaled_by(factor):
    return f"def reference(x): return {factor} * x"


def verdict(trial, **answers):
    """What is said against these answers, once they are rounded to their dtypes."""
    got = {name: np.asarray(answer).astype(placement.dtype_of(trial, name)) for name, answer in answers.items()}
    try:
        compare.judge(trial, got)
    except Failure as failure:
        return f"error: {failure.cause}"
    return ""


def right(trial, name="out"):
    return trial.case().expected[name]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("scale", [1e-4, 1e-2, 1, 1e3])
def test_zeros_and_a_tenth_off_are_remarked_at_any_scale(first_trial, dtype, scale):
    trial = first_trial(unary(dtype), scaled_by(scale))
    assert not verdict(trial, out=right(trial))
    for factor in (0, 0.9, 1.1):
        assert verdict(trial, out=factor * right(trial))


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
def test_so_they_are_near_the_end_of_the_range(first_trial, dtype):
    trial = first_trial(unary(dtype), scaled_by(1e-35))
    assert not verdict(trial, out=right(trial))
    assert verdict(trial, out=1.1 * right(trial))


@pytest.mark.parametrize("dtype", FLOAT8S)
@pytest.mark.parametrize("scale", [0.05, 1, 30])
def test_float8_may_be_one_step_off_but_not_two(first_trial, dtype, scale):
    trial = first_trial(unary(dtype), scaled_by(scale))
    bits = right(trial).astype(dtype).view(np.uint8)
    assert not verdict(trial, out=right(trial))
    assert verdict(trial, out=(bits + 2).view(dtype))
    assert verdict(trial, out=0 * right(trial))

    was_rounded_up = np.abs(bits.view(dtype).astype(float)) > np.abs(right(trial))
    assert not verdict(trial, out=(bits - was_rounded_up).view(dtype))


def test_small_results_are_held_to_their_own_scale(first_trial):
    trial = first_trial(unary("bfloat16"), scaled_by(1e-3))
    assert verdict(trial, out=0 * right(trial)).startswith("error: out[0] is 0.0, but the reference gives")


def test_the_huge_values_of_a_mask_do_not_loosen_the_rest(first_trial):
    trial = first_trial(unary(), "def reference(x): return np.where(x > 0, x, -1e9)")
    assert verdict(trial, out=np.where(right(trial) > 0, 1.1, 1) * right(trial)).startswith("error")


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_long_sum_passes(first_trial, dtype):
    table = f"""
        schema = "f(Tensor x) -> Tensor out"
        checks = [{{ rows = 200, cols = 8192 }}]
        shapes = {{ x = ["rows", "cols"], out = ["rows"] }}
        variants = {{ dtype = ["{dtype}"] }}
        """
    trial = first_trial(table, "def reference(x): return x.sum(-1)")
    one_after_another = np.cumsum(trial.case().arguments["x"].astype(np.float32), axis=-1)[:, -1]
    assert not verdict(trial, out=one_after_another)


@pytest.mark.parametrize(("dtype", "scale"), [("float16", 1e-7), ("float16", 1e-12), ("float32", 1e-50)])
def test_values_that_underflow_pass(first_trial, dtype, scale):
    trial = first_trial(unary(dtype), scaled_by(scale))
    assert not verdict(trial, out=right(trial))


def test_subnormals_may_be_flushed_as_fast_math_does(first_trial):
    trial = first_trial(unary(), scaled_by(1e-40))
    assert not verdict(trial, out=0 * right(trial))


def test_for_a_result_that_is_all_cancellation_the_suggested_atol_works(first_trial):
    reference = "def reference(x): return (x + 1 / 3) - 1 / 3 - x"
    trial = first_trial(unary(), reference)
    x = trial.case().arguments["x"]
    third = np.float32(1 / 3)
    answer = (x + third) - third - x
    cure = re.search(r"all cancellation, declare (.*)", verdict(trial, out=answer))[1]
    assert not verdict(first_trial(unary(more=cure), reference), out=answer)


def test_a_declared_tolerance_is_taken_as_it_stands(first_trial):
    trial = first_trial(unary(more="tolerance = { rtol = 0, atol = 0.5 }"), scaled_by(1e-3))
    assert not verdict(trial, out=right(trial) + 0.49)
    assert verdict(trial, out=right(trial) + 0.51).startswith("error")


THREE_RESULTS = """
    schema = "f(Tensor x) -> (Tensor a, Tensor b, Tensor c)"
    checks = [{ n = 10 }]
    shapes = { x = ["n"], a = ["n"], b = ["n"], c = ["n"] }
    dtypes = { c = "float64" }
    variants = { dtype = ["float32"] }
    [tolerance]
    rtol = 0
    atol = 0.001
    fp32 = { atol = 0.01 }
    a = { atol = 0.1 }
    """


@pytest.mark.parametrize(("name", "atol"), [("a", 0.1), ("b", 0.01), ("c", 0.001)])
def test_a_tensors_tolerance_wins_then_its_dtypes_then_the_ops(first_trial, name, atol):
    trial = first_trial(THREE_RESULTS, "def reference(x): return x, x, x")
    answers = trial.case().expected
    assert not verdict(trial, **answers | {name: answers[name] + 0.9 * atol})
    assert verdict(trial, **answers | {name: answers[name] + 1.1 * atol}).startswith(f"error: {name}[0]")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("tolerance.ot = { atol = 1 }", "did you mean 'out'"),
        ("tolerance.out = { atol = -1 }", "tolerance.out"),
        ("tolerance.out = 0.1", "tolerance.out: it must be a table"),
        ("tolerance.out = { tol = 1 }", "tol"),
    ],
)
def test_a_mistake_in_a_tolerance_is_named(read_op, line, cause):
    with pytest.raises(PipelineError, match=cause):
        read_op(unary(more=line))


def test_integers_are_exact_whatever_the_ops_rtol(first_trial):
    trial = first_trial(unary("int64", more="tolerance = { rtol = 0.1 }"), "def reference(x): return x + 2**60")
    assert not verdict(trial, out=right(trial))
    assert verdict(trial, out=right(trial) + 1).startswith("error")


ANY_ORDER = """
    def reference(x):
        return x
    def compare(got, want, arguments):
        assert np.array_equal(want["out"], arguments["x"])
        assert sorted(got["out"]) == sorted(want["out"]), "not a permutation"
    """


def test_compare_replaces_the_usual_comparison(first_trial):
    trial = first_trial(unary("bfloat16"), ANY_ORDER)
    assert not verdict(trial, out=right(trial)[::-1])
    rejected = verdict(trial, out=right(trial) + 1)
    assert rejected.startswith("error: compare() rejects it")
    assert "not a permutation" in rejected


def test_compare_cannot_spoil_the_next_candidates_answers(first_trial):
    spoiler = "def compare(got, want, arguments):\n    want['out'] *= 0\n    arguments['x'] *= 0"
    trial = first_trial(unary(), f"{scaled_by(2)}\n{spoiler}")
    verdict(trial, out=right(trial))
    assert right(trial).all()
    assert trial.case().arguments["x"].all()


def test_a_bug_in_compare_is_not_blamed_on_the_kernel(first_trial):
    trial = first_trial(unary(), f"{scaled_by(2)}\ndef compare(got, want, arguments): got['typo']")
    with pytest.raises(PipelineError, match="KeyError"):
        verdict(trial, out=right(trial))


def test_a_compare_that_returns_false_does_not_pass_for_consent(first_trial):
    trial = first_trial(unary(), f"{scaled_by(2)}\ndef compare(got, want, arguments): return False")
    assert verdict(trial, out=right(trial)) == "error: compare() rejects it: it returned False"


def test_a_compare_that_takes_something_else_is_an_error(first_trial):
    with pytest.raises(PipelineError, match=r"compare\(\) must take \(got, want, arguments\).*rename it"):
        right(first_trial(unary(), "def compare(a, b): return a > b\ndef reference(x): return compare(x, 0) * x"))


VALUE_AND_INDEX = """
    schema = "f(Tensor x) -> (Tensor value, Tensor index)"
    checks = [{ n = 10 }]
    shapes = { x = ["n"], value = ["n"], index = ["n"] }
    dtypes = { index = "int32" }
    variants = { dtype = ["float32"] }
    [tolerance]
    atol = 1.5
    """


@pytest.mark.parametrize(("own", "passes"), [("", False), ("index = { atol = 1 }", True)])
def test_an_integer_beside_a_float_takes_only_its_own_atol(first_trial, own, passes):
    trial = first_trial(VALUE_AND_INDEX + own, "def reference(x): return 100 * x, np.argsort(x)")
    said = verdict(trial, value=right(trial, "value"), index=right(trial, "index") + 1)
    assert (said == "") == passes


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64"])
def test_an_integer_within_its_atol_is_never_taken_for_unwritten(first_trial, dtype):
    trial = first_trial(
        unary(dtype, more="tolerance = { atol = 1 }"), "def reference(x): return x % 2 - (x.dtype.kind == 'i')"
    )
    want = right(trial)
    poison = mismatch.poison(want, np.dtype(dtype))
    for step in (0, 1):
        compare.judge(trial, {"out": (want + step).astype(dtype)}, {"out": poison})
    with pytest.raises(Failure, match="was never written"):
        compare.judge(trial, {"out": poison}, {"out": poison})


PRODUCT = """
    schema = "f(Tensor a, Tensor b) -> Tensor out"
    checks = [{{ m = 64, k = {k}, n = 32 }}]
    shapes = {{ a = ["m", "k"], b = ["k", "n"], out = ["m", "n"] }}
    variants = {{ dtype = ["{dtype}"] }}
    """


def test_a_long_sum_in_float32_may_be_made_term_by_term_but_not_in_tf32(first_trial):
    trial = first_trial(PRODUCT.format(k=50_000, dtype="float32"), "def reference(a, b): return a @ b")
    a, b = trial.case().arguments.values()
    sums = np.zeros((64, 32), np.float32)
    for column, row in zip(a.T, b, strict=True):
        sums += np.outer(column, row)
    assert not verdict(trial, out=sums)
    assert verdict(trial, out=a.astype(np.float16).astype(float) @ b)


def test_each_row_of_a_product_has_its_own_scale(first_trial):
    """As in causal attention, the first row is far larger than the rest."""
    reference = "def reference(a, b): return a @ b / np.where(np.arange(64), 1000, 10)[:, None]"
    trial = first_trial(PRODUCT.format(k=64, dtype="float16"), reference)
    for row, is_wrong in ((0, False), (1, True)):
        answer = right(trial).copy()
        answer[row] += 1e-3
        assert bool(verdict(trial, out=answer)) == is_wrong
