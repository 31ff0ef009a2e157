"""On calls that we chose, rounding is excused and a wrong element is not."""

import numpy as np
import pytest
from msgspec.structs import replace

from pipeline.device.outcome import Failure
from pipeline.errors import PipelineError
from pipeline.model.op import Workload
from pipeline.verify import compare, leniency
from pipeline.verify.values import Change
from tests.support.trials import unary

SUM = unary(n=8).replace('out = ["n"]', "out = [1]")
AS_INT = 'dtypes = { out = "int8" }'
TOP_TWO = unary(n=8, more='dtypes = { out = "int32" }').replace('out = ["n"]', "out = [2]")


def at_size(trial, n):
    return replace(trial, workload=Workload({"n": n}), is_declared=False)


def only_strictly_wrong(trial, got):
    with pytest.raises(Failure):
        compare.judge(trial, {"out": got})
    leniency.judge(trial, {"out": got}, {})


def wrong(trial, got):
    with pytest.raises(Failure):
        leniency.judge(trial, {"out": got}, {})


def test_a_long_sum_may_round_but_not_drop_a_term(first_trial):
    trial = at_size(first_trial(SUM, "def reference(x): return x.sum(keepdims=True)"), 65537)
    ascending = np.sort(trial.case().arguments["x"])  # the order in which float32 loses most
    only_strictly_wrong(trial, np.cumsum(ascending)[-1:])
    wrong(trial, np.cumsum(ascending)[-2:-1])


def test_a_result_that_is_zero_at_one_size_may_keep_the_rounding_of_its_terms(first_trial):
    table = unary(n="8, m = 8").replace('["n"]', '["m", "n"]')
    trial = first_trial(table, "def reference(x): return x - x.mean(1, keepdims=True)")
    trial = replace(trial, workload=Workload({"m": 100, "n": 1}), is_declared=False)
    only_strictly_wrong(trial, np.full((100, 1), 1e-6, np.float32))
    wrong(trial, np.full((100, 1), 1e-3, np.float32))


def test_an_integer_at_a_threshold_may_fall_either_way_and_no_other(first_trial):
    trial = at_size(first_trial(unary(more=AS_INT), "def reference(x): return np.rint(20 * x)"), 100_000)
    x = trial.case().arguments["x"].astype(float)
    nearly = np.rint(20 * x * (1 + 1e-6)).astype(np.int8)
    only_strictly_wrong(trial, nearly)
    nearly[np.argmin(abs(x))] += 1
    wrong(trial, nearly)


def test_where_the_reference_is_not_finite_anything_will_do(first_trial):
    trial = at_size(first_trial(SUM, "def reference(x): return x.var(ddof=1, keepdims=True)"), 1)
    only_strictly_wrong(trial, np.float32([0]))


def test_a_nan_may_spoil_its_own_item_of_a_batch_and_no_other(first_trial):
    trial = first_trial(unary(n="8, m = 2").replace('["n"]', '["m", "n"]'), "def reference(x): return np.fmax(x, 0)")
    trial = replace(trial, change=Change("x", "NaN in its first element"))
    got = np.maximum(trial.case().arguments["x"], 0)
    got[0, 5] = np.nan
    only_strictly_wrong(trial, got)
    got[1, 0] = np.nan
    wrong(trial, got)


def test_an_infinity_may_meet_padding_but_must_not_spoil_what_it_takes_part_in(first_trial):
    trial = first_trial(unary(n=8), "def reference(x): return np.r_[np.tanh(x[:2].sum()), x[1:]]")
    trial = replace(trial, change=Change("x", "inf in its first element"))
    got = trial.case().expected["out"].astype(np.float32)
    got[7] = np.nan
    only_strictly_wrong(trial, got)
    got[0] = np.nan
    wrong(trial, got)


def test_among_nans_any_choice_of_indices_will_do_if_it_is_one(first_trial):
    trial = first_trial(TOP_TWO, "def reference(x): return np.argsort(-x, kind='stable')[:2]")
    trial = replace(trial, change=Change("x", "NaN in its first row"))
    only_strictly_wrong(trial, np.int32([7, 3]))
    for invalid in ([3, 3], [0, 8], [-1, 1]):
        wrong(trial, np.int32(invalid))


def test_ties_are_left_to_compare(first_trial):
    reference = """
        def reference(x): return np.argsort(-x, kind='stable')[:2]
        def compare(got, want, arguments): return np.array_equal(*(arguments['x'][one['out']] for one in (got, want)))
        """
    trial = replace(first_trial(TOP_TWO, reference), change=Change("x", "zero in its first row"))
    leniency.judge(trial, {"out": np.int32([5, 6])}, {})
    wrong(trial, np.int32([5, 8]))


def test_what_inputs_chose_is_left_alone(first_trial):
    trial = first_trial(unary(), "def reference(x): return x\ndef inputs(rng, n): return {'x': rng.random(n)}")
    with pytest.raises(PipelineError, match=r"inputs\(\) has chosen x"):
        replace(trial, change=Change("x", "negative")).case()


def test_unused_elements_are_found_up_to_the_last_used_one(first_trial):
    trial = first_trial(SUM.replace("n = 8", "n = 100"), "def reference(x): return x[20:61].sum(keepdims=True)")
    x = replace(trial, change=Change("x", "NaN where the reference does not use it")).case().arguments["x"]
    assert np.flatnonzero(~np.isnan(x)).tolist() == list(range(20, 61))


def test_an_element_is_used_even_if_nan_gives_the_same_result(first_trial):
    trial = first_trial(unary(more=AS_INT), "def reference(x): return np.where(x > 0, 1, 0)")
    with pytest.raises(PipelineError, match="uses all of x"):
        replace(trial, change=Change("x", "NaN where the reference does not use it")).case()


def test_a_reference_that_squares_a_size_is_not_given_the_memory(first_trial):
    trial = at_size(first_trial(unary(), "def reference(x): return np.ones((len(x), len(x))) @ x"), 20_000)
    with pytest.raises(PipelineError, match="MemoryError"):
        trial.case()
