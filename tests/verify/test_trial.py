"""What reference.py gives is checked where it enters, so that a mistake in it is a message."""

import os
import warnings

import numpy as np
import pytest

from pipeline import PipelineError
from pipeline.model.library import read_library
from pipeline.verify import trial
from pipeline.verify.reference import Reference

OP = """
schema = "f(Tensor x, float a, int k, int[] ks, int? maybe=None) -> Tensor"
source = "k.cu"
checks = [{ n = 3, a = 2.0, k = 1, ks = [1] }]
shapes = { x = ["n"], out = ["n"] }
variants = { dtype = ["float16"] }
"""
RIGHT = "def reference(x, *_): return 2 * x\n"


@pytest.fixture
def make(unbuilt, monkeypatch):
    monkeypatch.chdir(unbuilt.root)

    def make(reference, table=OP):
        unbuilt.write("kernels/f/op.toml", table).write("kernels/f/k.cu", "")
        unbuilt.write("kernels/f/reference.py", f"import numpy as np\n{reference}")
        (op,) = read_library().ops
        (variant,) = op.variants
        (workload,) = op.fitting(op.checks, variant)
        return trial.checked_case(Reference(op.reference), op, variant, workload)

    return make


@pytest.mark.parametrize(
    ("returned", "cause"),
    [
        ("x, x[:0]", "it gave out as a tuple that is not one array"),
        ("x, x", "it gave out as float64 [2, 3], but its shape is [3]"),
        ("{'out': x}", "it gave out as object []"),
        ("None", "reference(): it must return out"),
        ("['a', 'b', 'c']", "it gave out as <U1 [3]"),
    ],
)
def test_a_wrong_result(make, returned, cause):
    with pytest.raises(PipelineError) as raised:
        make(f"def reference(x, *_): return {returned}")
    assert cause in str(raised.value)


@pytest.mark.parametrize(
    ("chosen", "cause"),
    [
        ("'a': rng.standard_normal(n)", "it gave a as float64 [3], but its type is float"),
        ("'a': 'two'", "but its type is float"),
        ("'a': 1j", "but its type is float"),
        ("'a': None", "but its type is float"),
        ("'k': 2.5", "it gave k as 2.5, which is not a 64-bit integer"),
        ("'k': float('nan')", "not a 64-bit integer"),
        ("'k': 2**63", "not a 64-bit integer"),
        ("'k': 2**99", "but its type is int"),
        ("'ks': 3", "but its type is int[]"),
        ("'ks': [[1], [2, 3]]", "it gave ks as a list that is not one array"),
        ("'x': [[1], [2, 3], 4]", "it gave x as a list that is not one array"),
        ("3: 4", "unknown argument '3'"),
    ],
)
def test_a_wrong_input(make, chosen, cause):
    with pytest.raises(PipelineError, match=r"reference\.py: inputs\(\)") as raised:
        make(f"{RIGHT}def inputs(rng, n): return {{{chosen}}}")
    assert cause in str(raised.value)


@pytest.mark.parametrize(
    ("name", "given", "value"),
    [
        ("a", "np.float32(0.5)", 0.5),
        ("a", "3", 3.0),
        ("k", "np.array(4)", 4),
        ("k", "4.0", 4),
        ("ks", "np.arange(2)", [0, 1]),
        ("ks", "()", []),
        ("maybe", "None", None),
    ],
)
def test_a_scalar_may_come_in_any_type_that_holds_it(make, name, given, value):
    found = make(f"{RIGHT}def inputs(rng): return {{'{name}': {given}}}").arguments[name]
    assert found == value
    assert type(found) is type(value)


def test_a_shape_beyond_any_machine_is_a_lack_of_memory(make):
    with pytest.raises(MemoryError):
        make(RIGHT, "large = true\n" + OP.replace("n = 3", f"n = {2**62}"))


def test_a_reference_keeps_its_working_folder_and_we_keep_ours(make, unbuilt):
    unbuilt.write("kernels/f/factor.txt", "5")
    moving = "import os\nos.chdir(os.path.dirname(__file__))\n"
    case = make(f"{moving}def reference(x, *_): return np.full(3, np.loadtxt('factor.txt'))")
    assert case.expected["out"].tolist() == [5, 5, 5]
    assert os.getcwd() == str(unbuilt.root)


def test_its_strictness_about_numpy_does_not_reach_us(make):
    errors, filters = np.geterr(), list(warnings.filters)
    make(f"import warnings\nwarnings.simplefilter('error')\nnp.seterr(all='raise')\n{RIGHT}")
    assert np.geterr() == errors
    assert warnings.filters == filters
