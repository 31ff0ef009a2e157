"""The checks that are derived from the declared ones, and where their elements lie."""

import numpy as np
import pytest
from msgspec.structs import replace

from pipeline import PipelineError
from pipeline.verify import layouts
from pipeline.verify.layouts import Layout, Quirk
from pipeline.verify.placement import of_check

FLOAT32_BYTES = 4


def rows_op(checks="{ rows = 6, cols = 8 }", more='strided = ["x"]', rows="...rows"):
    return f"""
        schema = "f(Tensor x) -> Tensor out"
        checks = [{checks}]
        shapes = {{ x = ["{rows}", "cols"], out = ["{rows}", "cols"] }}
        variants = {{ dtype = ["float32"] }}
        {more}
        """


@pytest.fixture
def derived(first_trial):
    def derived(table):
        trial = first_trial(table, "def reference(x): return x")
        checks = layouts.checks(trial.op, trial.variant)
        return [replace(trial, workload=check.workload, layout=check.layout) for check in checks]

    return derived


def with_quirk(trials, quirk):
    """Where the elements of x lie."""
    chosen = [trial for trial in trials if trial.layout.quirk == quirk and trial.layout.tensor == "x"]
    assert chosen
    return [of_check(trial, "x") for trial in chosen]


def test_every_layout_that_callers_bring_is_derived(derived):
    assert [trial.context for trial in derived(rows_op())] == [
        "with rows=6 cols=8 and x as a view at an odd offset",
        "with rows=6 cols=8 and x with an odd row stride",
        "with rows=6 cols=8 and out as a view at an odd offset",
        "with rows=6 cols=8 and no gaps between rows",
        "with rows=6 cols=8 and ...rows as the dimensions [2, 3]",
        "with rows=6 cols=8 and ...rows as the dimensions [2, 3] and x with leading strides that don't collapse",
        "with rows=1 cols=8 and ...rows as the dimensions []",
    ]


def test_what_the_interface_refuses_is_not(derived):
    found = [trial.layout for trial in derived(rows_op(more="", rows="rows"))]
    assert found == [Layout(Quirk.OFFSET, "x"), Layout(Quirk.OFFSET, "out")]


def test_the_quirks_are_real(derived):
    trials = derived(rows_op())
    assert all(placement.offset % 2 for placement in with_quirk(trials, Quirk.OFFSET))
    assert all(placement.strides[0] % 2 for placement in with_quirk(trials, Quirk.ODD_STRIDE))
    for placement in with_quirk(trials, Quirk.GAPS):
        assert placement.strides[0] != placement.shape[1] * placement.strides[1]


@pytest.mark.parametrize("alignment", [8, 16, 128])
def test_aligned_is_obeyed_and_no_more(derived, alignment):
    trials = derived(rows_op("{ rows = 6, cols = 7 }", f'strided = ["x"]\naligned = {{ x = {alignment} }}'))
    for trial in trials:
        placement = of_check(trial, "x")
        for elements in (placement.offset, *placement.strides[:-1]):
            assert elements * FLOAT32_BYTES % alignment == 0
    for placement in with_quirk(trials, Quirk.OFFSET):
        assert placement.offset * FLOAT32_BYTES == alignment


def test_no_two_elements_share_memory(derived):
    for trial in derived(rows_op()):
        placement = of_check(trial, "x")
        places = placement.view(np.arange(placement.size))
        assert len(np.unique(places)) == 8 * trial.workload.values["rows"]


def test_a_prime_number_of_rows_is_resized_so_that_it_splits(derived):
    leading = [trial.layout.leading.get("rows") for trial in derived(rows_op("{ rows = 7, cols = 8 }"))]
    assert (2, 3) in leading


def test_of_the_large_checks_only_the_one_likeliest_to_use_vectors_is_taken(derived):
    checks = "{ rows = 2, cols = 3 }, { rows = 2, cols = 4099 }, { rows = 2, cols = 4096 }"
    assert {trial.workload.values["cols"] for trial in derived(rows_op(checks))} == {3, 4096}


def test_a_check_with_empty_results_calls_no_kernel(read_op):
    op = read_op(rows_op("{ rows = 0, cols = 8 }, { rows = 1, cols = 8 }"))
    assert [str(check) for check in op.calling(op.checks, op.variants[0])] == ["rows=1 cols=8"]


def channels_op(more='any_strides = ["x"]\nstrides_like = { out = "x" }'):
    return f"""
        schema = "f(Tensor x) -> Tensor out"
        checks = [{{ b = 2, c = 3, n = 4 }}]
        shapes = {{ x = ["b", "c", "n"], out = ["b", "c", "n"] }}
        variants = {{ dtype = ["float32"] }}
        {more}
        """


CHANNEL_LAST = """
    def reference(x): return x
    def inputs(rng, b, c, n): return {"x": rng.normal(size=(b, n, c)).swapaxes(1, 2)}
    """


def innermost(trial, name):
    return of_check(trial, name).strides.index(1)


def test_an_array_from_inputs_keeps_its_order_and_a_result_follows_it(first_trial):
    trial = first_trial(channels_op(), CHANNEL_LAST)
    assert innermost(trial, "x") == 1
    assert of_check(trial, "out").strides == (12, 1, 3)


@pytest.mark.parametrize("more", ["", 'strided = ["x"]'])
def test_an_order_that_the_op_refuses_is_an_error(first_trial, more):
    with pytest.raises(PipelineError, match=r"order \[0, 2, 1\] in memory, a layout that the op refuses"):
        first_trial(channels_op(more), CHANNEL_LAST).case()


def test_tensors_are_transposed_together_with_each_dimension_innermost(derived):
    reordered = [trial for trial in derived(channels_op()) if trial.layout.quirk == Quirk.REORDERED]
    assert [(innermost(trial, "x"), innermost(trial, "out")) for trial in reordered] == [(0, 0), (1, 1), (2, 2)]


@pytest.mark.parametrize(("cols", "offset"), [(8, 4), (7, 1)])
def test_an_alignment_holds_only_where_its_condition_does(derived, cols, offset):
    aligned = 'aligned = { x = { bytes = 16, when = "cols * itemsize % 16 == 0" } }'
    trials = derived(rows_op(f"{{ rows = 6, cols = {cols} }}", aligned))
    assert [placement.offset for placement in with_quirk(trials, Quirk.OFFSET)] == [offset]
