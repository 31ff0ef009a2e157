"""Instructions against the host's arithmetic, libm, and the host versions in the toolkit's headers."""

import pytest

from tests.support.oracles import assert_all_right, mistakes
from tests.support.programs import SM_100A

CASES = {"integers": 136, "video": 72, "floats": 109, "halves": 63, "maths": 48, "conversions": 147}


@pytest.fixture(scope="module")
def scalars(emulator):
    """For the oldest architecture that has every conversion."""
    return emulator.build("oracles/scalars.cu", SM_100A)


@pytest.fixture(scope="module")
def wmma(emulator):
    return emulator.build("oracles/wmma.cu")


@pytest.mark.parametrize("part", CASES)
def test_scalar_instructions(scalars, part):
    assert_all_right(scalars.run(part), CASES[part])


def test_wmma(wmma):
    assert_all_right(wmma.run("products"), cases=39)


@pytest.mark.parametrize("part", ["integers", "floats", "halves", "conversions"])
def test_scalar_instructions_on_a_cpu_without_avx2(scalars, part, monkeypatch):
    monkeypatch.setenv("KP_TEST_NO_AVX2", "1")
    assert_all_right(scalars.run(part), CASES[part])


def test_wmma_on_a_cpu_without_avx2(wmma, monkeypatch):
    monkeypatch.setenv("KP_TEST_NO_AVX2", "1")
    assert_all_right(wmma.run("products"), cases=39)


def test_a_wrong_value_is_reported(scalars):
    names = [line.split(":")[0] for line in mistakes(scalars.run("mistakes"))]
    assert names == ["case a bit", "case a rounding", "case the sign of zero", "case a NaN", "case a tolerance"]


def test_a_wrong_matrix_is_reported(wmma):
    (mistake,) = mistakes(wmma.run("mistake"))
    assert mistake.startswith("case a sign: ")
