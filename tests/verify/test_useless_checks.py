"""A check that can't fail is reported, with its cure."""

import pytest

from pipeline.model.findings import Found
from pipeline.verify.compare import review
from tests.support.trials import unary

DOUBLE = "def reference(x): return 2 * x\n"


@pytest.mark.parametrize(
    ("table", "reference", "cause", "cure"),
    [
        (unary(), "def reference(x): return x * np.nan", "NaN for all of out", "Define inputs()"),
        (unary(more="tolerance = { atol = 100 }"), DOUBLE, "zeros would meet", "tighter tolerance.out"),
        (unary(more="tolerance = { rtol = 1 }"), DOUBLE, "zeros would meet", "tighter tolerance.out"),
        (unary("float16"), "def reference(x): return 1e-12 * x", "zeros would meet", "larger results"),
        (
            unary(more="tolerance = { atol = 100 }"),
            "def reference(x): return np.where(x > 0, x, -np.inf)",
            "zeros would meet",
            "tighter tolerance.out",
        ),
        (unary(), f"{DOUBLE}def compare(got, want, arguments): pass", "accepts zeros", "raise AssertionError"),
    ],
)
def test_a_check_that_tells_nothing(first_trial, table, reference, cause, cure):
    (remark,) = review(first_trial(table, reference))
    assert remark.kind == Found.USELESS_CHECK
    assert cause in remark.message
    assert cure in remark.message


def test_a_tolerance_that_a_tenth_off_would_meet_is_only_loose(first_trial):
    (remark,) = review(first_trial(unary(more="tolerance = { rtol = 0.2 }"), DOUBLE))
    assert remark.kind == Found.LOOSE_TOLERANCE
    assert "10% off" in remark.message


@pytest.mark.parametrize(
    ("table", "reference"),
    [
        pytest.param(unary(), DOUBLE, id="plain"),
        pytest.param(unary("float8_e5m2"), DOUBLE, id="float8"),
        pytest.param(unary("int32"), DOUBLE, id="integers"),
        pytest.param(unary(n=0), DOUBLE, id="empty"),
        pytest.param(unary(), "def reference(x): return np.where(x > 0, x, np.nan)", id="some NaNs"),
        pytest.param(unary(), "def reference(x): return 0 * x", id="zeros are right"),
        pytest.param(
            unary(more="tolerance = { atol = 1e-6 }"),
            "def reference(x): return (x + 1 / 3) - 1 / 3 - x",
            id="all cancellation, with the atol that we ask for",
        ),
    ],
)
def test_a_sound_check_gets_no_remark(first_trial, table, reference):
    assert review(first_trial(table, reference)) == []
