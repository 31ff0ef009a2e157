import numpy as np
import pytest

from pipeline import PipelineError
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


IN_PLACE = """
    schema = "f(Tensor x, Tensor! state, Tensor! out, bool unused) -> ()"
    checks = [{ n = 3, unused = true }]
    shapes = { x = ["n"], state = ["n"], out = ["n"] }
    variants = { dtype = ["float32"] }
    """


def test_a_function_of_tensors_writes_what_it_takes_and_returns_the_rest(first_trial):
    reference = "from pipeline import from_torch\nreference = from_torch(lambda state, x: state.copy_(x).neg())"
    case = first_trial(IN_PLACE, reference).case()
    assert case.expected["state"].tolist() == case.arguments["x"].tolist() == (-case.expected["out"]).tolist()


def test_a_misspelt_gradient_is_named(first_trial):
    made = "from_autograd(lambda x: x * x, grad_outputs=['state'], gradients={'otu': 'x'})"
    with pytest.raises(PipelineError, match="'otu'; did you mean 'out'"):
        first_trial(IN_PLACE, f"from pipeline import from_autograd\nreference = {made}").case()
