import numpy as np
import pytest

from pipeline.verify.mismatch import describe_pattern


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
