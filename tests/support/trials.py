"""Ops that are read and judged in the test's own process, with no kernel."""

from textwrap import dedent

import pytest

from pipeline.model.gpus import Model
from pipeline.model.library import read_library
from pipeline.verify import trial
from pipeline.verify.trial import Trial


def unary(dtype="float32", n=1000, more=""):
    """op.toml for an op from x[n] to out[n]."""
    return f"""\
        schema = "f(Tensor x) -> Tensor out"
        checks = [{{ n = {n} }}]
        shapes = {{ x = ["n"], out = ["n"] }}
        variants = {{ dtype = ["{dtype}"] }}
        {more}
        """


@pytest.fixture
def read_op(unbuilt, monkeypatch):
    monkeypatch.chdir(unbuilt.root)

    def read_op(table, reference=""):
        unbuilt.write("kernels/f/op.toml", f'source = "k.cu"\n{dedent(table)}').write("kernels/f/k.cu", "")
        unbuilt.write("kernels/f/reference.py", f"import numpy as np\n{dedent(reference)}")
        (op,) = read_library().ops
        return op

    return read_op


@pytest.fixture
def first_trial(read_op):
    """The first check of the op's first variant."""

    def first_trial(table, reference):
        # A worker keeps each reference for a whole run, in which the project doesn't change.
        trial.reference_at.cache_clear()
        op = read_op(table, reference)
        variant = op.variants[0]
        return Trial(op, variant, op.fitting(op.checks, variant)[0], harness="", gpu=Model(80), checked=True)

    return first_trial
