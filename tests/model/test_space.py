import itertools

import pytest

from pipeline import PipelineError
from pipeline.model import expressions, space
from pipeline.model.library import read_library
from pipeline.model.op import Candidate
from pipeline.model.space import Defaults

SMALL = "params = { A = [1, 2, 4], B = [0, 1, 2], C = [0, 1] }"
MILLION = "\n".join(f"params.{name} = {list(range(10))}" for name in "ABCDEF")
VARIANT = {"dtype": "float32"}


@pytest.fixture
def read(unbuilt, monkeypatch):
    """Reads an op of two dtypes and two targets."""
    monkeypatch.chdir(unbuilt.root)

    def read(params, restrictions, more=""):
        tune = f"{params}\nrestrictions = {restrictions}\n{more}"
        unbuilt.library(archs="['8.0', '9.0']").op(dtypes=["float32", "float16"], tune=tune)
        (op,) = read_library().ops
        return op

    return read


@pytest.fixture
def seen(monkeypatch):
    """What restrictions have passed to abs(), which shows how often they are checked."""
    calls = []

    def noting_abs(value):
        calls.append(value)
        return abs(value)

    monkeypatch.setitem(expressions.FUNCTIONS, "abs", noting_abs)
    return calls


def test_the_default_is_the_first_that_the_restrictions_allow(read):
    op = read("params = { A = [1, 2, 4], B = [1, 2] }", ["A > B", "A < 4 or sm >= 90"])
    assert Defaults(op).of(VARIANT, 80)[0].candidate.params == {"A": 2, "B": 1}


@pytest.mark.parametrize(("sm", "params"), [(90, {"A": 4, "B": 2}), (80, {"A": 2, "B": 1})])
def test_the_first_default_table_that_is_allowed_counts(read, sm, params):
    tables = "default = [{ A = 4, B = 2 }, { A = 2 }]"
    op = read("params = { A = [1, 2, 4], B = [1, 2] }", ["A > B", "A < 4 or sm >= 90"], tables)
    assert Defaults(op).of(VARIANT, sm)[0].candidate.params == params


@pytest.mark.parametrize(
    "restrictions",
    [
        [],
        ["sm > 80"],
        ["C == 1", "A > 1"],
        ["B != 0", "A % B == 0"],
        ["C * B != 0", "A % B == 0"],
        ["all(A > x for x in (B, C))"],
    ],
)
def test_the_combinations_are_those_of_checking_the_whole_product_in_order(read, restrictions):
    op = read(SMALL, restrictions)
    product = [dict(zip("ABC", values, strict=True)) for values in itertools.product(*op.tuning.params.values())]
    expected = [params for params in product if all(eval(text, {"sm": 80, **params}) for text in restrictions)]
    assert list(space.allowed(op, VARIANT, 80)) == expected


def test_an_unguarded_exception_names_the_first_restriction_and_the_combination(read):
    op = read(SMALL, ["C // B == 0", "A % B == 0"])
    with pytest.raises(PipelineError, match="'C // B == 0' fails for dtype=float32 A=1 B=0 C=0: integer division"):
        list(space.allowed(op, VARIANT, 80))


@pytest.mark.parametrize(
    ("params", "contained"),
    [
        ({"C": 0, "B": 1, "A": 2}, True),
        ({"A": 1, "B": 1, "C": 0}, False),
        ({"A": 3, "B": 1, "C": 0}, False),
        ({"A": 2, "B": 1}, False),
    ],
)
def test_a_space_contains_only_whole_allowed_candidates(read, params, contained):
    assert space.contains(read(SMALL, ["A > B"]), Candidate(VARIANT, params), 80) == contained


def test_a_restriction_is_checked_as_soon_as_its_params_are_bound(read, seen):
    op = read(MILLION, ["F >= 1", "abs(A) >= 8"])
    assert Defaults(op).of(VARIANT, 80)[0].candidate.params == {"A": 8, "B": 0, "C": 0, "D": 0, "E": 0, "F": 1}
    assert seen == list(range(9))


def test_variants_and_targets_that_no_restriction_names_share_one_search(read, seen):
    op = read(SMALL, ["abs(A) > 1"])
    assert list(Defaults(op).with_targets().values()) == [op.targets, op.targets]
    assert seen == [1, 2]


def test_variants_and_targets_that_a_restriction_names_get_their_own_defaults(read):
    op = read("params = { A = [1, 2, 4] }", ["A > 1 or sm < 90", "A > 2 or 'fp16' != dtype"])
    sm_80, sm_90 = op.targets
    assert Defaults(op).with_targets() == {
        Candidate({"dtype": "float32"}, {"A": 1}): (sm_80,),
        Candidate({"dtype": "float32"}, {"A": 2}): (sm_90,),
        Candidate({"dtype": "float16"}, {"A": 4}): (sm_80, sm_90),
    }
