"""CUTLASS's products for Blackwell against the host's, and tensor memory against CuTe's layouts."""

import re

import pytest

from pipeline.model.archs import Target
from tests.support.oracles import assert_all_right
from tests.support.programs import SM_100A, cutlass_flags

CASES = {"float16": 1, "pair": 1, "float8": 1, "nvfp4": 1, "tensor_memory": 8, "matrix_moves": 4}


@pytest.fixture(scope="module")
def sm100(emulator):
    return emulator.build("oracles/sm100.cu", SM_100A, cutlass_flags())


@pytest.fixture(scope="module")
def sm120(emulator):
    return emulator.build("oracles/sm120.cu", Target(120, "a"), cutlass_flags())


@pytest.mark.parametrize("part", CASES)
def test_sm100_gives_right_answers(sm100, part):
    assert_all_right(sm100.run(part), CASES[part])


def test_sm120_gives_right_answers(sm120):
    assert_all_right(sm120.run(), cases=1)


def without_last_waits(ptx):
    """In each kernel, its last wait for an mbarrier ends at once."""
    last = r"mbarrier\.try_wait\S* P1,[^;]*;(?!(?:(?!\.entry ).)*mbarrier\.try_wait)"
    return re.sub(last, "setp.eq.u32 P1, 0, 0;", ptx, flags=re.S)


def test_a_removed_wait_is_caught_in_each_product(emulator, sm100, sm120):
    broken = emulator.edited(sm100, without_last_waits)
    for part in ("float16", "pair", "float8", "nvfp4"):
        assert "missing wait" in broken.run(part)
    assert "race" in emulator.edited(sm120, without_last_waits).run()
