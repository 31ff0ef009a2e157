"""Tests as a library has them, for a GPU. The second word of a name says how it must end."""

import copy
import io

import demo
import pytest
import torch

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU")

RACING, OVERRUNNING, UNWRITTEN, SHUFFLING, UNORDERED, HARMLESS = range(1, 7)

MAKERS = {
    "keyword": lambda: torch.randn(100, device="cuda"),
    "index": lambda: torch.randn(100, device=torch.device("cuda", torch.cuda.current_device())),
    "cuda": lambda: torch.randn(100).cuda(),
    "to": lambda: torch.arange(100).to("cuda:0", torch.float32),
    "like": lambda: torch.randn_like(torch.ones(100), device="cuda"),
    "new": lambda: torch.ones(1, device="cuda").new_full((100,), 3.0),
    "generator": lambda: torch.rand(100, device="cuda", generator=torch.Generator("cuda").manual_seed(1)),
    "module": lambda: torch.nn.Linear(1, 100).cuda()(torch.ones(1, device="cuda")).detach(),
    "module's keyword": lambda: torch.nn.Linear(1, 100, device="cuda").bias.detach(),
    "module's to": lambda: torch.nn.Linear(1, 100).to("cuda").bias.detach(),
    "accelerator": lambda: torch.ones(100, device=torch.accelerator.current_accelerator()),
    "frequencies": lambda: torch.fft.fftfreq(100, device="cuda"),
    "loaded": lambda: torch.load(saved(torch.ones(100)), map_location="cuda"),
}


def saved(tensor):
    torch.save(tensor, file := io.BytesIO())
    return io.BytesIO(file.getvalue())


@pytest.mark.parametrize("maker", MAKERS)
def test_passed_tensors(maker):
    x = MAKERS[maker]()
    out = demo.act(x)
    torch.cuda.synchronize()
    assert (out.is_cuda, out.device.type, out.device) == (True, "cuda", x.device)
    assert not (out.cpu() + 1).is_cuda
    torch.testing.assert_close(out, 2 * x)
    assert out.cpu().numpy().tolist() == (2 * x).tolist()


def test_passed_default_device():
    with torch.device("cuda"):
        assert demo.act(torch.ones(2)).tolist() == [2, 2]
        assert torch.get_default_device() == torch.device("cuda:0")
    assert torch.get_default_device() == torch.device("cpu")


def test_passed_what_stays_on_the_host():
    x = torch.normal(0, 1, (2,), requires_grad=True)
    (3 * x.cuda()).sum().backward()
    assert x.grad.tolist() == [3, 3]
    assert not any(one.is_cuda for one in (x, x.grad, copy.deepcopy(x)))


def test_passed_seeds():
    torch.cuda.random.manual_seed(7)
    with torch.random.fork_rng(devices=[0]):
        first = torch.rand(3, device="cuda")
    assert torch.cuda.initial_seed() == 7
    assert torch.equal(first, torch.rand(3, device="cuda"))


def test_passed_autocast():
    class Same(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
        def forward(ctx, x):
            return demo.act(x)

    x = torch.ones(2, 2, device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        assert torch.is_autocast_enabled()
        assert (x @ x).dtype == torch.get_autocast_dtype("cuda") == torch.bfloat16
        assert Same.apply((x @ x)[0]).dtype == torch.float32
    assert not torch.is_autocast_enabled()


def test_passed_compiled():
    def squared(x):
        with torch.autocast("cuda", torch.bfloat16):
            return demo.act(x[0]), x @ x, torch.is_autocast_enabled()

    demo.register_torch_ops()
    out, product, is_enabled = torch.compile(squared, fullgraph=True, backend="eager")(torch.ones(2, 2, device="cuda"))
    assert (out.tolist(), product.dtype, is_enabled) == ([2, 2], torch.bfloat16, True)


def test_passed_streams():
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.device(0), torch.cuda.stream(side):
        assert demo.act(torch.ones(2, device="cuda"), stream=side).tolist() == [2, 2]


def test_passed_properties():
    gpu = torch.cuda.get_device_properties("cuda")
    print("properties:", gpu.name, torch.cuda.get_device_capability(), gpu.multi_processor_count)
    assert gpu.warp_size == 32
    assert float(torch.version.cuda) >= 12


def test_passed_refusals():
    with pytest.raises(ValueError, match="x must be on a CUDA device"):
        demo.act(torch.ones(2) + 1)
    with pytest.raises(ValueError, match="no such mode"):
        demo.act(torch.ones(2, device="cuda"), -1)


def test_failed_race():
    demo.act(torch.randn(64, device="cuda"), RACING)


def test_failed_overrun():
    with pytest.raises(Exception):  # noqa: B017, since it must not swallow the finding
        demo.act(torch.randn(60, device="cuda"), OVERRUNNING)


def test_failed_unwritten():
    demo.act(torch.randn(64, device="cuda"), UNWRITTEN)


def test_failed_hazard():
    demo.act(torch.randn(64, device="cuda"), SHUFFLING)


def test_failed_unordered():
    demo.act(torch.randn(64, device="cuda"), UNORDERED)


def test_passed_harmless():
    assert demo.act(torch.ones(2, device="cuda"), HARMLESS).tolist() == [2, 2]


def test_skipped_large():
    demo.act(torch.ones(1 << 20, device="cuda"))


def test_skipped_graph():
    torch.cuda.CUDAGraph()


def test_skipped_time():
    torch.cuda.Event(enable_timing=True).elapsed_time(torch.cuda.Event(enable_timing=True))


def test_passed_afterwards():
    assert demo.act(torch.ones(2, device="cuda")).tolist() == [2, 2]
