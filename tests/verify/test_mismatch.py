import numpy as np
import pytest

from pipeline.verify import tolerance
from pipeline.verify.mismatch import describe_pattern, mismatch, poison
from tests.support.trials import unary

MANY_BLOCKS = (300, 401)


@pytest.mark.parametrize(
    ("shape", "where", "description"),
    [
        ((4, 35), np.s_[:, -3:], "the last 3 columns of every row"),
        ((2, 3, 35), np.s_[..., -1], "the last column of every row"),
        ((9, 35), np.s_[1:], "all of the last 8 rows"),
        ((9, 35), np.s_[2:4, :8], "the first 8 columns of rows 2 to 3"),
        ((4, 32), np.s_[:, 3::4], "column 3 in every 4 of every row"),
        ((100,), np.s_[64:], "the last 36 elements"),
        ((1, 100), np.s_[:, 7], "element 7"),
        ((100,), np.s_[1::2], "element 1 in every 2"),
        ((100,), np.s_[[1, 2, 50, 77]], "scattered"),
        ((9, 9), np.s_[[2, 3], [5, 6]], "some in rows 2 to 3, within columns 5 to 6"),
    ],
)
def test_how_the_wrong_elements_lie(shape, where, description):
    wrong = np.zeros(shape, bool)
    wrong[where] = True
    assert describe_pattern(wrong) == description


def test_a_dropped_tail_may_begin_inside_a_row():
    wrong = np.arange(100).reshape(10, 10) >= 64
    assert describe_pattern(wrong) == "the last 36 elements"


def test_a_large_tensor_is_judged_to_its_last_element():
    want = np.random.default_rng(0).standard_normal(MANY_BLOCKS)
    got, before = np.asfortranarray(want, np.float32), poison(want, np.dtype(np.float32))
    bounds = tolerance.Bounds(1e-5, 0)
    assert mismatch("out", got, want, bounds, before) is None
    got[-1, -1] = before[-1, -1]
    assert mismatch("out", got, want, bounds, before).startswith("out[299, 400] was never written (1 of 120300 ")
    got[200, 7] = 9
    assert mismatch("out", got, want, bounds, before).startswith("out[200, 7] is 9.0, but")


def test_the_scale_of_a_large_tensor_follows_all_its_values(first_trial):
    trial = first_trial(unary(), "def reference(x): return x")
    want = np.random.default_rng(0).integers(-(10**6), 10**6, MANY_BLOCKS) / 10**7

    def scale():
        return trial.bounds("out", np.dtype(np.float32), want).atol / 1e-5

    assert scale() == pytest.approx(np.sqrt(np.mean(want**2)), rel=1e-12)
    want *= 1000
    want[-1] = -1e9
    want[0, :2] = np.nan, np.inf
    distinct = np.unique(np.abs(want[np.isfinite(want)]))
    assert scale() == pytest.approx(4 * np.quantile(distinct, 0.25, method="lower"), rel=1e-12)
