from pathlib import Path

import pytest

from pipeline.errors import PipelineError
from pipeline.store.inputs import Checker, existing, is_settled
from tests.support.references import load, write

pytestmark = pytest.mark.usefixtures("root")

READER = """\
import subprocess
from pathlib import Path
import numpy as np
HERE = Path(__file__).parent
def reference():
"""


def comparing(statement):
    return load(f"import numpy as np\ndef reference(): pass\ndef compare(x, *rest):\n    {statement}\n")


def test_a_function_that_returns_rejects_nothing():
    assert comparing("assert x").rejection("compare", 1) is None


def test_a_rejection_has_the_assertions_text_and_line():
    rejection = comparing("assert x, 'too small'").rejection("compare", 0)
    assert rejection == "too small\nkernels/add/reference.py:4: assert x, 'too small'"


def test_a_librarys_assertion_is_placed_at_the_users_line():
    rejection = comparing("np.testing.assert_equal(x, 1)").rejection("compare", 0)
    assert rejection.endswith("\nkernels/add/reference.py:4: np.testing.assert_equal(x, 1)")


def test_another_exception_is_an_error_and_no_rejection():
    with pytest.raises(PipelineError, match="ZeroDivisionError"):
        comparing("1 / x").rejection("compare", 0)


def test_a_helpers_assertion_is_placed_in_the_helper():
    write("helper.py", "def check(x):\n    assert x")
    rejection = comparing("import helper; helper.check(x)").rejection("compare", 0)
    assert rejection == "helper.py:2: assert x"


@pytest.mark.parametrize(
    "reading",
    [
        "np.loadtxt(HERE / ('gol' + 'den.txt'))",
        "open(HERE.parents[1] / 'kernels' / 'add' / ('gol' + 'den.txt')).read()",
        "subprocess.check_output(['cat', HERE / 'golden.txt'])",
    ],
)
def test_a_file_that_it_reads_is_an_input(reading):
    write("kernels/add/golden.txt", "1")
    write("kernels/add/other.txt", "1")
    reference = load(f"{READER}    return {reading}")
    reference.call("reference")
    inputs = reference.inputs
    write("kernels/add/other.txt", "2")
    assert Checker().changes(inputs) == []
    write("kernels/add/golden.txt", "2")
    assert Checker().changes(inputs) == ["kernels/add/golden.txt changed"]


def test_a_folder_that_it_lists_is_an_input():
    write("kernels/add/cases/1", "")
    reference = load(f"{READER}    return len(list(HERE.glob('cases/*')))")
    assert reference.call("reference") == 1
    inputs = reference.inputs
    write("kernels/add/cases/2", "")
    assert Checker().changes(inputs) == ["kernels/add/cases changed"]


def test_its_own_scratch_files_are_no_inputs():
    body = """\
    import tempfile
    with tempfile.TemporaryDirectory() as folder:
        np.save(folder + "/x.npy", 1)
        return np.load(folder + "/x.npy")
"""
    reference = load(READER + body)
    assert reference.call("reference") == 1
    assert is_settled(reference.inputs)
    assert Checker().changes(reference.inputs) == []


def test_a_package_that_it_imports_is_an_input():
    inputs = load("import numpy, xxhash\ndef reference(): pass").inputs
    (record,) = [path for path in existing(inputs) if "site-packages" in path]
    assert Path(record).match("xxhash-*.dist-info/RECORD")
