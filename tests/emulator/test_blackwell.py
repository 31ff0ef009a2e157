"""Tensor memory and tcgen05: what is right in programs/blackwell.cu passes, and each bug there is found."""

import pytest

from tests.support.programs import SM_100A, place_of

RIGHT = ["from_shared_memory", "a_stored_by_threads", "a_copied", "four_rows_gathered", "work_stolen"]

ERRORS = {
    "sums_read_early": "of tensor memory, which a tcgen05.mma may still be writing. That needs a tcgen05.commit",
    "operand_reused_before_commit": "which a tcgen05.mma may still be reading",
    "store_not_waited_for": "which a tcgen05.st may still be writing. That needs tcgen05.wait::st",
    "load_not_waited_for": "which a tcgen05.ld may still be reading. That needs tcgen05.wait::ld",
    "freed_under_a_product": "which a tcgen05.mma may still be writing",
    "never_allocated": "which is not allocated",
    "leaked": "it exits with 32 columns of tensor memory that need tcgen05.dealloc",
    "odd_count_of_columns": "48 columns, which is no power of two",
    "more_than_there_is": "waits for more tensor memory than its block has left",
    "shape_that_is_none": "starts a tcgen05.mma with an M that it does not have",
}


@pytest.fixture(scope="module")
def program(emulator):
    return emulator.build("blackwell.cu", SM_100A, ["-lineinfo"])


@pytest.mark.parametrize("name", RIGHT)
def test_it_passes(program, name):
    assert program.run(name).output == "passed\n"


@pytest.mark.parametrize("name", ERRORS)
def test_an_error_ends_the_launch(program, name):
    run = program.run(name, timeout=20)
    assert run.status != 0
    assert ERRORS[name] in run
    assert place_of(name, "blackwell.cu") in run


def test_a_warp_has_only_its_own_lanes(program):
    run = program.run("lanes_of_another_warp")
    assert "names lane 0 of tensor memory, where its warp has only lanes" in run
    assert place_of("lanes_of_another_warp", "blackwell.cu") in run
