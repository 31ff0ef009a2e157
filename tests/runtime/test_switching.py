"""A library as the guide to moving one over has it: channel-last, with PyTorch's types and references."""

import re
import shutil

import numpy as np
import pytest

from tests.support.projects import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

ORDERS = [(0, 1, 2), (0, 2, 1), (2, 0, 1), (1, 0, 2)]


@pytest.fixture(scope="module")
def moved(new_project, torch):
    project = new_project().library("sources = ['*.cu']")
    shutil.copytree(ROOT / "tests/data/switching", project / "kernels", dirs_exist_ok=True)
    for text, path in re.findall(r"```python\n(# (\S+)\n.*?)```", (ROOT / "docs/migrating.md").read_text(), re.S):
        project.write(path, text)
    assert "warning" not in project.doit()
    return project


@pytest.fixture(scope="module")
def demo(moved):
    return moved.package()


def in_order(order, shape=(2, 3, 5)):
    in_memory = np.arange(np.prod(shape), dtype="float16").reshape([shape[axis] for axis in order])
    return in_memory.transpose(np.argsort(order))


@pytest.mark.parametrize("order", ORDERS)
def test_a_result_lies_as_its_argument_does(demo, torch, order):
    x, weight = in_order(order), np.array([1, 2, 3], "float16")
    for out in (demo.gain(x, weight), demo.gain(torch.from_numpy(x), torch.from_numpy(weight)).numpy()):
        assert out.strides == x.strides
        assert np.array_equal(out, x * weight[:, None])


def test_the_gaps_of_a_slice_are_not_copied(demo):
    x = in_order((0, 2, 1), (2, 6, 5))[:, :3]
    assert demo.gain(x, np.ones(3, "float16")).strides == in_order((0, 2, 1)).strides


def test_alignment_is_asked_for_only_at_the_sizes_that_need_it(demo):
    def call(dim, seqlen):
        x = np.ones(dim * seqlen + 1, "float16")[1:].reshape(1, dim, seqlen)
        return demo.gain(x, np.ones(dim, "float16"))

    assert call(8, 15).all()
    with pytest.raises(ValueError, match=r"x .*aligned to 16 bytes"):
        call(8, 16)


def test_a_torch_check_refuses_the_call(demo):
    with pytest.raises(ValueError, match="a length of 7 is unlucky"):
        demo.gain(np.ones((1, 1, 7), "float16"), np.ones(1, "float16"))


def test_a_plain_call_takes_the_registered_backward_and_a_compiled_one_its_layout(demo, torch):
    def keep(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    x = torch.from_numpy(in_order((0, 2, 1))).requires_grad_()
    weight = torch.tensor([1, 2, 3], dtype=torch.float16, requires_grad=True)
    demo.register_torch_ops()
    with pytest.raises(ValueError, match="gain: x: it requires a gradient"):
        demo.gain(x, weight)
    backward = lambda ctx, grad: demo.gain_backward(grad, *ctx.saved_tensors)  # noqa: E731
    torch.library.register_autograd("demo::gain", backward, setup_context=keep)
    want = torch.autograd.grad((x * weight[:, None]).sum(), [x, weight])
    torch.testing.assert_close(torch.autograd.grad(demo.gain(x, weight).sum(), [x, weight]), want)
    torch.library.opcheck(torch.ops.demo.gain.default, (x, weight), test_utils="test_faketensor")


def test_a_channel_last_argument_called_out_breaks_no_graph(demo, torch):
    def model(x):
        demo.negate(x, out := torch.empty_like(x))
        return out

    demo.register_torch_ops()
    x = torch.from_numpy(in_order((0, 2, 1)))
    assert torch.compile(model, fullgraph=True, backend="aot_eager")(x).equal(-x)


@pytest.mark.parametrize(
    ("op", "old", "new", "message"),
    [
        ("gain", "* weight[c]", "* weight[x.stride(1) == 1 && out.stride(1) == 1 && x.size(2) > 1 ? 0 : c]", "x as ["),
        ("gain_backward", "dweight[c] = sum", "dweight[c] = -sum", "dweight["),
    ],
    ids=["a path for channel-last", "a gradient"],
)
def test_a_wrong_one_is_found(moved, project, op, old, new, message):
    shutil.copytree(moved / "kernels", project / "kernels", dirs_exist_ok=True)
    shutil.copy(moved / "upstream.py", project.root)
    run = project.edit(f"kernels/{op}/kernel.cu", old, new).fails(f"verify:{op}")
    assert "[wrong-result]" in run
    assert message in run
