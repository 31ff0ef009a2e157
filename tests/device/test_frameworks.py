"""Calling the library on a real GPU."""

import pytest

from tests.support import hardware

pytestmark = [*hardware.NEEDS_GPU, pytest.mark.usefixtures("whole_gpu")]

BUSY_CYCLES = 10**9


@pytest.fixture(scope="module", autouse=True)
def modest_jax():
    """It would take most of the GPU's memory for as long as this process lives."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        yield


@pytest.fixture(scope="module")
def demo(new_project):
    project = new_project().op()
    project.doit("device=gpu", "archs=native")
    return project.package("lib")


@pytest.fixture
def warm(demo, torch):
    """Loading a kernel may wait for the whole device, and a test of order would then pass with none."""
    for size in (100, 1000):
        demo.twice(torch.full((size,), 7.0, device="cuda").add_(1))
    torch.cuda._sleep(1)
    torch.cuda.synchronize()


def test_a_call_runs_on_pytorchs_current_stream(demo, torch, warm):
    x = torch.zeros(100, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(BUSY_CYCLES)
        assert demo.twice(x.add_(1)).tolist() == [2] * 100


def test_another_stream_waits_for_pytorchs_work(demo, torch, warm):
    x, side = torch.zeros(100, device="cuda"), torch.cuda.Stream()
    torch.cuda._sleep(BUSY_CYCLES)
    result = demo.twice(x.add_(1), stream=side)
    torch.cuda.synchronize()
    assert result.tolist() == [2] * 100


def test_an_input_is_not_reused_under_another_stream(demo, torch, warm):
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        torch.cuda._sleep(BUSY_CYCLES)
    result = demo.twice(torch.ones(100, device="cuda"), stream=side)
    torch.full((100,), 7.0, device="cuda")
    torch.cuda.synchronize()
    assert result.tolist() == [2] * 100


def test_a_call_can_be_captured_in_a_cuda_graph(demo, torch, warm):
    x = torch.zeros(1000, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = demo.twice(x)
    x.fill_(3)
    graph.replay()
    assert result.tolist() == [6] * 1000


def test_torch_compile_takes_a_plain_call_whole(demo, torch):
    demo.register_torch_ops()
    compiled = torch.compile(lambda x: demo.twice(x + 1) - 1, fullgraph=True)
    for size in (100, 200):
        assert compiled(torch.ones(size, device="cuda")).tolist() == [3] * size


def test_cupy_is_served_on_its_own_stream(demo):
    cupy = pytest.importorskip("cupy")
    demo.twice(cupy.zeros(1, cupy.float32))  # loads the kernel
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.zeros(1 << 26, cupy.float32)
        for _ in range(50):
            x += 1
        result = demo.twice(x)
        assert isinstance(result, cupy.ndarray)
        assert bool((result == 100).all())


def test_jax_gets_a_finished_result(demo):
    jnp = pytest.importorskip("jax.numpy")
    if jnp.ones(1).device.platform != "gpu":
        pytest.skip("this JAX has no CUDA")
    for value in range(10):
        assert (demo.twice(jnp.full(1 << 26, float(value))) == 2 * value).all()


def test_a_call_for_the_second_gpu_keeps_the_current_one(demo, torch):
    if torch.cuda.device_count() < 2:
        pytest.skip("there is one GPU")
    assert demo.twice(torch.ones(100, device="cuda:1")).tolist() == [2] * 100
    assert torch.cuda.current_device() == 0
