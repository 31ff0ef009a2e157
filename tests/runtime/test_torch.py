"""PyTorch's tensors in compiled code, and what torch.compile makes of the ops."""

import re
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest

from tests.support.projects import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(scope="module")
def ops(calling, torch):
    """They are registered as the docs show, with a backward for `scale` alone."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/calling.md").read_text(), re.S)
    (example,) = [block for block in blocks if "register_autograd" in block]
    exec(example.replace("demo", "calling"), {"calling": calling, "torch": torch})
    calling.scale(torch.ones(1), 1.0)  # the first call is the one that meets PyTorch
    return torch.ops.calling


@pytest.fixture
def compiled(torch, ops):
    torch.compiler.reset()
    return lambda function, backend="aot_eager": torch.compile(function, fullgraph=True, backend=backend)


def test_a_plain_call_runs_none_of_our_python_but_its_function_and_the_test_for_tracing(calling, torch, ops):
    x = torch.nn.Parameter(torch.ones(2, 3))
    files = []
    with torch.no_grad():
        sys.setprofile(lambda frame, event, _: event == "call" and files.append(frame.f_code))
        result = calling.scale(x, 2.0)
        sys.setprofile(None)
    assert {code.co_name for code in files if "/calling/" in code.co_filename} == {"scale", "<lambda>"}
    assert result.tolist() == [[2] * 3] * 2


def test_a_call_keeps_no_reference(calling, torch, ops):
    x = torch.ones(4)
    before = sys.getrefcount(x)
    results = [weakref.ref(calling.scale(x, 2.0)), weakref.ref(calling.head(x, 2, out_t="int32"))]
    with pytest.raises(ValueError, match="no variant"):
        calling.head(x, 2, 5, out_t="int32")
    assert [result() for result in results] == [None, None]
    assert sys.getrefcount(x) == before


def test_a_lazily_negated_view_is_refused(calling, torch, ops):
    with pytest.raises(ValueError, match="lazily conjugated or negated"):
        calling.scale(torch.ones(1, dtype=torch.complex64).conj().imag, 2.0)


@pytest.mark.parametrize("change", [lambda x: x.to_sparse(), lambda x: x.to("meta")], ids=["sparse", "meta"])
def test_a_tensor_with_no_dense_memory_is_an_error(calling, torch, ops, change):
    with pytest.raises((RuntimeError, BufferError, ValueError)):
        calling.scale(change(torch.ones(2)), 2.0)


def test_autograd_notices_a_write_to_what_it_has_saved(calling, torch, ops):
    saved = torch.ones(2)
    loss = (torch.ones(2, requires_grad=True) * saved).sum()
    calling.mix(saved, np.ones(1, "f"))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_plain_call_is_traced_whole(calling, torch, compiled):
    def model(x):
        return calling.head(calling.scale(x + 1, 2.0), count=2, out_t="int32")

    result = compiled(model)(torch.arange(4.0))
    assert (result.dtype, result.tolist()) == (torch.int32, [2, 4])


def test_a_plain_call_is_exported(calling, torch, ops):
    class Model(torch.nn.Module):
        def forward(self, x):
            return calling.scale(x, 2.0)

    exported = torch.export.export(Model(), (torch.ones(2),))
    assert exported.module()(torch.tensor([3.0, 4.0])).tolist() == [6, 8]


def test_sizes_share_a_graph(calling, torch, compiled):
    graphs = []
    backend = lambda graph, inputs: graphs.append(graph) or graph  # noqa: E731
    head = compiled(lambda x, count: calling.head(x, count, out_t=torch.float32), backend)
    assert [len(head(torch.ones(6), count)) for count in range(2, 10)] == [2, 3, 4, 5, 6, 6, 6, 6]
    assert len(graphs) == 2  # PyTorch takes a number for a constant until it has seen it change


def test_an_int_that_chooses_the_variant_is_no_symint(ops):
    assert "SymInt count, int step=1" in str(ops.head.default._schema)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_with_no_backward_an_input_that_needs_a_gradient_is_refused(torch, ops, compiled, is_compiled):
    def model(x):
        return ops.head(x * 2, 2, out_t=torch.float32) + x

    function = compiled(model) if is_compiled else model
    x = torch.ones(2, requires_grad=True)
    with pytest.raises((ValueError, RuntimeError), match="head: x: it requires a gradient"):
        function(x)
    with torch.no_grad():
        assert function(x).tolist() == [3, 3]


def test_the_backward_in_the_docs_gives_right_gradients(calling, torch, ops, compiled):
    def model(x):
        return (ops.scale(x * x, 3.0) + x).sum()

    def plain_model(x):
        return (calling.scale(x * x, 3.0) + x).sum()

    for function in (model, compiled(model), compiled(plain_model)):
        x = torch.tensor([1.0, 2.0], requires_grad=True)
        function(x).backward()
        assert x.grad.tolist() == [7, 13]


def with_dual(torch, function, x):
    forward = torch.autograd.forward_ad
    with forward.dual_level():
        return forward.unpack_dual(function(forward.make_dual(x, torch.ones_like(x)))).tangent


FORWARD_MODES = {
    "dual": with_dual,
    "jvp": lambda torch, function, x: torch.func.jvp(function, (x,), (torch.ones_like(x),))[1],
    "jacfwd": lambda torch, function, x: torch.func.jacfwd(function)(x).sum(1),
    "jvp of vmap": lambda torch, function, x: torch.func.jvp(torch.vmap(function), (x[None],), (x[None] * 0 + 1,))[1][
        0
    ],
}


@pytest.mark.parametrize("mode", FORWARD_MODES)
def test_a_tangent_is_never_dropped(calling, torch, ops, mode):
    differentiate = FORWARD_MODES[mode]
    x = torch.ones(2)
    calls = [
        lambda x: calling.scale(x, 2.0),
        lambda x: ops.scale(x, 2.0),  # it has a backward
        lambda x: ops.head(x, 2, out_t=torch.float32),
        lambda x: ops.bump(x.clone(), torch.ones(2)),
    ]
    for call in calls:
        with pytest.raises((ValueError, RuntimeError), match=r"it has a tangent|storage|_unpack_dual"):
            differentiate(torch, lambda x, call=call: call(x) + x, x)
    assert differentiate(torch, lambda x: ops.scale(torch.ones(2), 3.0) * x, x).tolist() == [3, 3]


def test_a_forward_derivative_of_the_users_own_can_call_the_op(calling, torch, ops):
    class Tripled(torch.autograd.Function):
        forward = jvp = staticmethod(lambda _, x: calling.scale(x, 3.0))

    assert with_dual(torch, Tripled.apply, torch.ones(2)).tolist() == [3, 3]


def test_torch_funcs_gradient_is_refused_where_there_is_no_backward(torch, ops):
    with pytest.raises(ValueError, match="head: x: it requires a gradient"):
        torch.func.grad(lambda x: (ops.head(x, 2, out_t=torch.float32) + x).sum())(torch.ones(2))


TRACERS = {
    "make_fx": "make_fx(model)(x)",
    "make_fx on fake tensors": "make_fx(model, tracing_mode='fake')(x)",
    "make_fx before dispatch": "make_fx(model, pre_dispatch=True)(x)",
    "jit.trace": "torch.jit.trace(model, x, check_trace=False)",
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_tracer_records_a_plain_call(calling, torch, ops, tracer):
    from torch.fx.experimental.proxy_tensor import make_fx

    def trace(model):
        return eval(TRACERS[tracer], {"torch": torch, "make_fx": make_fx, "model": model, "x": torch.ones(2)})

    traced = trace(lambda x: calling.bump(calling.scale(x, 2.0), x) + 0)
    assert traced(torch.tensor([3.0, 4.0])).tolist() == [10, 11]
    with pytest.raises(ValueError, match="scale: a call with stream= can't be traced"):
        trace(lambda x: calling.scale(x, 2.0, stream=0))


def test_before_the_ops_are_registered_a_tracer_is_refused_and_torch_compile_breaks_its_graph(calling_project, torch):
    code = f"""
import calling, pytest, torch
from torch.fx.experimental.proxy_tensor import make_fx
model, x = lambda x: calling.scale(x + 1, 2.0), torch.ones(2)
compiled = torch.compile(model, backend="aot_eager")
assert [compiled(x).tolist(), compiled(x + 1).tolist()] == [[4, 4], [6, 6]]
for tracer in {list(TRACERS.values())}:
    with pytest.raises(RuntimeError, match="first call calling.register_torch_ops"):
        eval(tracer)
with torch.device("cpu"), torch.utils.flop_counter.FlopCounterMode(display=False):
    assert model(x).tolist() == [4, 4]
"""
    subprocess.run([sys.executable, "-c", code], cwd=calling_project / "build/emulated", check=True)


def test_a_compile_in_one_thread_leaves_a_call_in_another_alone(calling, torch, compiled):
    results = []

    def backend(graph, inputs):
        thread = threading.Thread(target=lambda: results.append(calling.scale(np.ones(2, "f"), 2.0)))
        thread.start()
        thread.join()
        return graph

    compiled(lambda x: x + 1, backend)(torch.ones(1))
    assert [result.tolist() for result in results] == [[2, 2]]


@pytest.mark.parametrize(
    "model",
    [
        lambda calling, x: calling.bump(x[:4], x[4:8]),
        lambda calling, x: calling.bump(x[:4], x[5:].clone()),
        lambda calling, x: calling.bump(x[1:5].clone(), x[4:8]),
        lambda calling, x: calling.bump(x, x.clone()),
    ],
    ids=["in place", "a clone that aligns", "a written one", "a clone that keeps two arguments apart"],
)
def test_the_default_backend_gives_what_eager_does(calling, torch, compiled, model, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    eager, x = torch.arange(9.0), torch.arange(9.0)
    want = model(calling, eager)
    assert compiled(lambda x: model(calling, x), "inductor")(x).tolist() == want.tolist()
    assert x.tolist() == eager.tolist()
