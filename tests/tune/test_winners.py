"""A winner is right where it won, and stays so. The emulator's runtime stands in for the GPU."""

import pytest

from tests.support.stand_in import winners

OP = "kernels/bump/op.toml"
SOURCE = "kernels/bump/k.cu"
REFERENCE = "kernels/bump/reference.py"


def skip_work(project, when):
    """The kernel then leaves the last element alone."""
    project.edit(SOURCE, "add_one<<<x.numel(),", f"add_one<<<x.numel() - ({when}),")


@pytest.mark.slow
def test_a_candidate_that_differs_on_a_timed_workload_cannot_win(gpu):
    skip_work(gpu, "MODE == 2 && x.numel() > 100")
    error = gpu.fails().error("tune:bump")
    assert "MODE=2 gave a wrong answer on Fake A100: with n=1000, x[999] is 0.0, but the default gives 1.0" in error
    assert "the last element" in error

    gpu.edit(OP, "[tune]", "[tune]\ntolerate = ['wrong']").doit()
    assert winners(gpu) == [(10, 1), (1000, 3)]


def test_a_recorded_winner_is_compared_where_it_won(gpu):
    gpu.doit("tune")
    skip_work(gpu, "MODE == 2 && x.numel() == 1000")
    error = gpu.fails("tune=off").error("verify:bump")
    assert "shipped candidate dtype=float32 MODE=2 gave a wrong answer" in error
    assert "with n=1000, x[999] is 0.0" in error


def test_the_default_is_held_against_the_reference_there(gpu):
    skip_work(gpu, "x.numel() > 100")
    error = gpu.fails().error("tune:bump")
    assert "MODE=0 gave a wrong answer on Fake A100: with n=1000, x[999] is 0.0, but the reference gives 1.0" in error


@pytest.mark.slow
def test_other_rounding_is_no_difference(gpu):
    gpu.edit(SOURCE, "+= 1;", "+= 1 + MODE * 1e-6f;")
    gpu.doit()
    assert winners(gpu) == [(10, 1), (1000, 2)]


def test_compare_judges_the_timed_results_too(gpu):
    gpu.edit(SOURCE, "+= 1;", "+= 1 + MODE;")
    skip_work(gpu, "MODE == 2 && x.numel() > 100")
    any_rise = "def compare(got, want, arguments):\n    assert (got['x'] > arguments['x']).all(), 'no rise'\n"
    gpu.edit(REFERENCE, "def reference", f"{any_rise}def reference")
    error = gpu.fails().error("tune:bump")
    assert "MODE=2 gave a wrong answer" in error
    assert "with n=1000, compare() rejects it: no rise" in error


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        pytest.param(OP, "{ n = 4 }", "{ n = 4 }, { n = 77 }", id="check"),
        pytest.param(OP, "[tune]", "tolerance = { rtol = 0, atol = 0 }\n[tune]", id="tolerance"),
        pytest.param(REFERENCE, "x += 1", "x += 1 - 8e-6", id="reference"),
    ],
)
@pytest.mark.slow
def test_a_winner_is_verified_again_on_the_gpu(gpu, path, old, new):
    gpu.edit(SOURCE, "+= 1;", "+= MODE == 2 ? 1 + 1.5e-5f : 1;")
    skip_work(gpu, "MODE == 2 && x.numel() == 77")
    gpu.doit()
    assert (1000, 2) in winners(gpu)
    gpu.edit(path, old, new)
    assert "MODE=2 gave a wrong answer on Fake A100" in gpu.fails()


def test_the_winners_of_an_op_that_cannot_be_emulated_are_still_compiled(gpu):
    gpu.edit(OP, "[tune]", "no_emulator = 'needs a GPU'\n[tune]")
    gpu.doit("tune")
    gpu.edit(SOURCE, "// MORE", 'static_assert(MODE != 2, "broken since");')
    assert "broken since" in gpu.fails("device=emulator").error("dispatch:bump")


def test_a_finalist_that_is_wrong_at_a_size_nobody_listed_does_not_win(gpu):
    skip_work(gpu, "MODE == 2 && x.numel() == 257")
    assert "MODE=2 gave a wrong answer on Fake A100: with n=257" in gpu.fails("tune")
    gpu.edit(OP, "[tune]", "[tune]\ntolerate = ['wrong']").doit("tune")
    assert winners(gpu) == [(10, 1), (1000, 3)]
