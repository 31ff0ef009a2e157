"""The finished library, called from Python and from C."""

import inspect
import subprocess
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

from pipeline.device import harness
from pipeline.model import schema
from pipeline.verify.device_array import DeviceArray
from pipeline.verify.placement import contiguous
from tests.support.projects import kernel_file
from tests.support.schemas import FULL

EVERYTHING = """
schema = '''everything(Tensor x, Tensor(a!) total, Tensor? bias, int k, int[] pad, float eps=0.5, int? extra=None,
    *, bool negate=False) -> (Tensor y, Tensor count)'''
source = "k.cu"
strided = ["x"]
requires = ["cols > 0"]
checks = [{ rows = 3, cols = 5, k = 2, pad = [1, 2], extra = 7 },
  { rows = 1, cols = 1, k = 3, pad = [], absent = ["bias"] }]
[shapes]
x = ["...rows", "cols"]
total = [1]
bias = ["cols + 1"]
y = ["...rows", "cdiv(cols, k)"]
count = []
[dtypes]
total = "float64"
bias = "float32"
count = "index_t"
[variants]
dtype = ["float32", "bfloat16"]
index_t = ["int32", "int64"]
negate = [false, true]
[[exclude]]
when = "dtype == 'bfloat16' and (negate or index_t == 'int64')"
reason = "too \\"rare\\""
"""

KERNEL = """
#include <string>
#include "op.h"
__global__ void kernel(kp::Tensor<const scalar_t> x, double* total, const float* bias, int k, float add,
                       kp::Tensor<scalar_t> y, index_t* count) {
  int64_t rows = x.numel() / x.size(-1), stride = x.dim() > 1 ? x.stride(-2) : 0;
  for (int64_t i = 0; i < y.numel(); ++i) {
    int64_t row = i / y.size(-1), col = i % y.size(-1) * k;
    y.data()[i] = scalar_t((negate ? -1 : 1) * float(x.data()[row * stride + col]) + (bias ? bias[col] : 0) + add);
  }
  *total += 1;
  *count = rows;
}
void Kernels::everything(kp::Tensor<const scalar_t> x, kp::Tensor<double> total, kp::Tensor<const float> bias,
                         int64_t k, kp::Ints pad, double eps, std::optional<int64_t> extra, kp::Tensor<scalar_t> y,
                         kp::Tensor<index_t> count, cudaStream_t stream) {
  KP_CHECK(eps >= 0, "eps is " + std::to_string(int(eps)));
  KP_CHECK(eps != 7, "stream " + std::to_string(size_t(stream)));
  KP_CHECK(x.dim() < 3 || x.stride(-3) == x.size(-2) * x.stride(-2), "the rows of x must be evenly spaced");
  double add = eps + extra.value_or(0);
  for (int i = 0; i < pad.size(); ++i) add += pad[i];
  kernel<<<1, eps == 99 ? 4096 : 1, 0, stream>>>(x, total.data(), bias.data(), k, add, y, count.data());
}
"""

REFERENCE = """
def reference(x, total, bias, k, pad, eps, extra, *, negate):
    total += 1
    y = (-x if negate else x) + (0 if bias is None else bias[:-1]) + eps + (extra or 0) + sum(pad)
    return y[..., ::k], len(x)
"""

# The same names, with another body in each variant.
SHARED_NAMES = """\
#include "op.h"
int calls = 0;
template <class T> __host__ __device__ __noinline__ T width() { return sizeof(scalar_t); }
template <class T> __global__ void kernel(T* out, int host) { *(scalar_t*)out = host + width<int>(); }
void Kernels::private_names(kp::Tensor<const scalar_t> x, kp::Tensor<scalar_t> out, cudaStream_t stream) {
  KP_CHECK(x.numel() == 1 || x.numel() == 777);  // the second is a size that no check is derived at
  kernel<<<1, 1, 0, stream>>>((char*)out.data(), 10 * width<int>() + (x.numel() > 1 ? 100 * ++calls : 0));
}
"""

C_PROGRAM = r"""
#include <stdio.h>
#include "demo.h"
int main(void) {
  float in[3] = {1, 2, 3}, out[3] = {0};
  int64_t three = 3, two = 2;
  DLTensor x = {in, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &three, NULL, 0}, y = x;
  y.data = out;
  int status = demo_twice(&x, &y, NULL);
  printf("%d %g %s\n", status, out[2], demo_last_error());
  y.shape = &two;
  status = demo_twice(&x, &y, NULL);
  printf("%d %s\n", status, demo_last_error());
  status = demo_off(&x, &y, NULL);
  printf("%d %s\n", status, demo_last_error());
}
"""


@pytest.fixture(scope="module")
def built(new_project):
    project = new_project().op(
        "twice",
        kernel_file("twice", "if (i < n) out[i] = 2 * x[i];", "int helper();", "helper(); kernel<<<n, 1, 0, stream>>>"),
    )
    project.write("kernels/everything/op.toml", EVERYTHING).write("kernels/everything/k.cu", KERNEL)
    project.write("kernels/everything/reference.py", REFERENCE)
    project.op(
        "private_names",
        SHARED_NAMES,
        dtypes=["float32", "int16"],
        n=1,
        reference="x * 0 + (22 if x.dtype == 'int16' else 44)",
    )
    project.op("off", top="disabled = 'on hold'")
    project.sources(
        helper="int deeper();\nint helper() { return deeper(); }\n",
        deeper="int deeper() { return 1; }\n",
        ptx='__global__ void k() { asm("exit;"); }\n',
    )
    project.doit()
    return project


@pytest.fixture(scope="module")
def demo(built):
    return built.package()


def call(demo, **changes):
    arguments = {"x": np.ones((2, 4), "f"), "total": np.zeros(1), "bias": None, "k": 2, "pad": [], "index_t": "int32"}
    return demo.everything(**arguments | changes)


def test_every_type_and_shape_rule(demo):
    x, total = np.arange(42, dtype="f").reshape(2, 3, 7)[..., :5], np.float64([10])
    y, count = demo.everything(x, total, np.arange(6, dtype="f"), 2, (1, 2), extra=4, negate=True, index_t=np.int64)
    np.testing.assert_array_equal(y, (-x + np.arange(5) + 7.5)[..., ::2])
    assert y.dtype == "float32"
    assert count.dtype == "int64"
    assert count.shape == ()
    assert count == 6
    assert total == 11


def test_the_signature_follows_the_schema(demo):
    assert str(inspect.signature(demo.everything)) == (
        "(x, total, bias, k, pad, eps=0.5, extra=None, *, negate=False, index_t=None, stream=None)"
    )


@pytest.mark.parametrize(
    "convention", [{"cuda_stream": 5}, {"native_handle": 5}, {"ptr": 5}, {"__cuda_stream__": lambda: (0, 5)}]
)
def test_a_stream_object_of_any_framework_gives_its_handle(demo, convention):
    with pytest.raises(ValueError, match=r"stream 5$"):
        call(demo, eps=7, stream=SimpleNamespace(**convention))


def test_bfloat16_and_read_only_arrays(demo):
    y, _ = call(demo, x=np.broadcast_to(np.ones(4, ml_dtypes.bfloat16), (2, 4)))
    assert y.dtype == ml_dtypes.bfloat16
    assert y.tolist() == [[1.5, 1.5]] * 2


def test_any_dlpack_tensor_gets_results_of_its_own_kind(built, demo):
    device = harness.load(str(built / "build/emulator/libkp_harness.so"))
    x = DeviceArray(device, np.dtype(np.float32), contiguous((2,))).upload(np.float32([1, 2]))
    result = demo.twice(x)
    assert type(result) is DeviceArray
    assert result.download().tolist() == [2, 4]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"x": np.ones((2, 4))},
            "no variant was built for dtype=float64 index_t=int32 negate=False; built:\n  dtype=float32",
        ),
        ({"x": np.ones(4, ml_dtypes.bfloat16), "negate": True}, 'is excluded: too "rare"'),
        ({"total": np.zeros(1, "f")}, "total has dtype float32, but must have float64"),
        ({"total": np.zeros(2)}, "total has shape [2], but must have shape [1]"),
        ({"total": np.broadcast_to(0.0, 1)}, "read-only"),
        ({"bias": np.ones(4, "f")}, "bias has shape [4], but must have shape [cols + 1] with cols + 1 = 5"),
        ({"bias": np.ones(10, "f")[::2]}, "bias has strides [2], but must be contiguous"),
        ({"x": np.ones((4, 2), "f").T}, "its last stride must be 1"),
        ({"x": np.ones((), "f")}, "x has shape [], but must have shape [...rows, cols]"),
        ({"k": 0}, "divides by zero"),
        ({"k": -1}, "the size cdiv(cols, k) is -4"),
        ({"k": 2**64}, "does not fit"),
        ({"eps": -3}, "everything: eps is -3"),
        ({"index_t": None}, "pass index_t="),
    ],
)
def test_a_wrong_call_says_why(demo, changes, message):
    with pytest.raises(ValueError) as raised:
        call(demo, **changes)
    assert message in str(raised.value)


@pytest.mark.parametrize("changes", [{"x": [1.0]}, {"x": None}, {"k": 1.5}, {"negate": "no"}, {"pad": 3}, {"eps": "1"}])
def test_a_wrong_type_names_the_argument(demo, changes):
    with pytest.raises(TypeError, match=f"everything: {next(iter(changes))}: "):
        call(demo, **changes)


def test_a_launch_error_reaches_the_caller_and_does_not_stick(demo):
    with pytest.raises(RuntimeError, match="was refused"):
        call(demo, eps=99)
    assert call(demo)[1] == 2


def test_no_kernel_is_called_for_empty_results(demo):
    assert demo.twice(np.ones(0, "f")).shape == (0,)  # a launch of no blocks would be refused


def test_each_candidate_runs_its_own_code_and_has_its_own_globals(built, demo):
    assert demo.private_names(np.ones(777, "float32"))[0] == 144
    assert demo.private_names(np.ones(777, "float32"))[0] == 244
    assert demo.private_names(np.ones(777, "int16"))[0] == 122
    objects = list((built / "build/obj/private_names").glob("*.o"))
    listing = subprocess.check_output(["nm", "--defined-only", "--extern-only", "-A", *objects], text=True)
    exported = [line.split()[-1] for line in listing.splitlines()]
    assert len(exported) == 2
    for name in exported:
        assert name.startswith("kp_entry_private_names_")


def test_threads_have_their_own_errors(demo):
    def work(number):
        with pytest.raises(ValueError, match=f"eps is -{number}$"):
            call(demo, eps=-number)
        return demo.twice(np.float32([number]))[0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(1, 400))) == list(range(2, 800, 2))


def test_the_real_package_loads_without_a_gpu_and_refuses_host_memory(built):
    with pytest.raises(ValueError, match="x must be on a CUDA device"):
        built.package("lib").twice(np.ones(2, "f"))


@pytest.mark.parametrize(
    ("backend", "first", "second"),
    [
        ("emulated", "0 6 ", "1 twice: out has shape [2], but must have shape [n] with n = 3"),
        ("lib", "1 0 twice: x must be on a CUDA device", "1 twice: x must be on a CUDA device"),
    ],
)
def test_a_c_program_links_against_the_header_and_the_library(built, tmp_path, backend, first, second):
    folder = built / "build" / backend / "demo"
    (tmp_path / "main.c").write_text(C_PROGRAM)
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", f"-I{folder}", f"-L{folder}", f"-Wl,-rpath,{folder}"]
    subprocess.run(["gcc", "main.c", *flags, "-ldemo"], cwd=tmp_path, check=True)
    lines = subprocess.check_output([tmp_path / "a.out"], text=True).splitlines()
    assert lines == [first, second, "2 off: the op is disabled: on hold"]


@pytest.fixture(scope="module")
def torch(torch, demo):
    demo.register_torch_ops()
    demo.register_torch_ops()
    return torch


def test_pytorch_tensors(demo, torch):
    total = torch.zeros(1, dtype=torch.float64)
    y, count = call(demo, x=torch.ones(2, 8, dtype=torch.bfloat16)[:, 4:], total=total)
    assert y.dtype == torch.bfloat16
    assert y.tolist() == [[1.5, 1.5]] * 2
    assert count.dtype == torch.int32
    assert total.item() == 1
    weight = torch.ones(2, requires_grad=True)
    with pytest.raises(ValueError, match="requires a gradient"):
        demo.twice(weight)
    with torch.no_grad():
        assert demo.twice(weight).tolist() == [2, 2]


def test_our_schemas_are_pytorchs(torch):
    for text in [FULL, "f(Tensor(b!)? y, int[] p=[1, -2]) -> ()"]:
        assert torch._C.parse_schema(str(schema.parse(text))) == torch._C.parse_schema(text)


def test_the_registered_ops_pass_opcheck(torch):
    torch.library.opcheck(torch.ops.demo.twice.default, (torch.randn(5),))
    arguments = torch.randn(2, 3, 5), torch.zeros(1, dtype=torch.float64), torch.randn(6), 2, [1, 2]
    torch.library.opcheck(torch.ops.demo.everything.default, arguments, {"negate": True, "index_t": torch.int64})
    with pytest.raises(RuntimeError, match="on hold"):
        torch.ops.demo.off(torch.ones(1))


def test_torch_compile_traces_them_with_symbolic_sizes(torch):
    def model(x, total):
        y, count = torch.ops.demo.everything(x, total, None, 2, [], index_t=torch.int32)
        return torch.ops.demo.twice(y.view(-1)), count

    compiled, total = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager"), torch.zeros(1).double()
    for shape in [(3, 5), (4, 9)]:
        x = torch.randn(shape)
        torch.testing.assert_close(compiled(x, total)[0], 2 * (x[:, ::2].flatten() + 0.5))
    assert total.item() == 2


def test_the_stream_reaches_the_kernel(demo, torch):
    def stream_seen(**options):
        with pytest.raises(ValueError, match="stream") as raised:
            call(demo, x=torch.ones(4), eps=7, **options)
        return str(raised.value).split()[-1]

    assert stream_seen() == "0"
    assert stream_seen(stream=5) == "5"
    assert stream_seen(stream=SimpleNamespace(ptr=6)) == "6"
