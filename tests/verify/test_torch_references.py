import numpy as np
import pytest

from pipeline.store.inputs import Checker, existing
from tests.support.references import load

pytestmark = pytest.mark.usefixtures("root")


@pytest.fixture(autouse=True)
def torch():
    return pytest.importorskip("torch")


def returning(expression, op="add"):
    return load(f"import torch\ndef reference():\n    return {expression}\n", op)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("torch.tensor([1.5], dtype=torch.bfloat16)", [1.5]),
        ("torch.tensor([1.5]).to(torch.float8_e4m3fn)", [1.5]),
        ("torch.tensor([1.5], requires_grad=True) * 2", [3.0]),
        ("torch.tensor(2**62 + 1)", 2**62 + 1),
        ("torch.tensor([1j]).conj()", [-1j]),
    ],
)
def test_a_tensor_comes_back_as_an_array(expression, expected):
    array = returning(expression).call("reference")
    assert isinstance(array, np.ndarray)
    assert array.tolist() == expected


def test_tensors_among_several_results_are_converted():
    values, indices = returning("{'x': [torch.ones(2, 3).max(1)]}").call("reference")["x"][0]
    assert isinstance(values, np.ndarray)
    assert isinstance(indices, np.ndarray)


def test_pytorch_is_shared_between_ops(torch):
    assert [returning("torch", op).call("reference") for op in ("add", "sub")] == [torch, torch]


def test_none_of_pytorchs_modules_is_an_input():
    reference = returning("torch.ops.aten.relu(torch.ones(1))")
    reference.call("reference")
    assert {path for path in existing(reference.inputs) if not path.endswith("/RECORD")} == {"kernels/add/reference.py"}
    assert Checker().change(reference.inputs) is None
