"""Each construct of a schema and of op.toml, through every layer. The ops are in tests/data/constructs."""

import ctypes
import importlib.util
import os
import shutil
import subprocess
import sys
from textwrap import dedent

import ml_dtypes
import numpy as np
import pytest

from tests.support.projects import ROOT, require


@pytest.fixture(scope="module")
def built(new_project):
    """That it builds shows that each method, reference and derived check agree."""
    project = new_project()
    shutil.copytree(ROOT / "tests/data/constructs", project / "kernels", dirs_exist_ok=True)
    project.doit()
    return project


@pytest.fixture(scope="module")
def demo(built):
    return built.package()


def floats(*values):
    return np.array(values, np.float32)


def test_lists_are_matched_element_by_element(demo):
    params = [floats(1, 2), np.ones((2, 2), np.float32)]
    before, joined, counts = demo._step_fused(params, (floats(1, 1), floats(1, 2, 3, 4)), None, iter([1, 0.5]))
    assert [tensor.tolist() for tensor in params] == [[0, 1], [[0.5, 0], [-0.5, -1]]]
    assert [tensor.tolist() for tensor in before] == [[1, 2], [[1, 1], [1, 1]]]
    assert joined.tolist() == [0, 1, 0.5, 0, -0.5, -1]
    assert counts.tolist() == [2, 4]


def test_empty_lists_need_a_tensor_to_say_where_results_go(demo):
    with pytest.raises(TypeError, match="pass one as like="):
        demo._step_fused([], [], None, [])
    before, joined, _ = demo._step_fused([], [], None, [], like=floats())
    assert (before, joined.shape) == ([], (0,))


TWO = [floats(1), floats(1, 2)]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((TWO, TWO[:1], None, [1, 1]), ValueError, "grads has 1 tensors, but params has 2"),
        ((TWO, TWO, [], [1, 1]), ValueError, "masks has 0 tensors, but params has 2"),
        ((TWO, TWO[::-1], None, [1, 1]), ValueError, "grads[0] has shape [2], but must have shape [...n] with n = 1"),
        (
            (TWO, [TWO[0], np.ones(2)], None, [1, 1]),
            ValueError,
            "grads[1] has dtype float64, but params[0] has float32",
        ),
        ((TWO, TWO, None, [1]), ValueError, "it requires len(rates) == len(params)"),
        (([floats(1), floats(*range(13))],) * 2 + (None, [1, 1]), ValueError, "it requires n != 13, but n = 13"),
        ((floats(1), TWO, None, [1]), TypeError, "params: must be a list, not ndarray"),
        ((None, TWO, None, [1]), TypeError, "params: must be a list, not NoneType"),
        (([None], TWO, None, [1]), TypeError, "params: must be a tensor"),
        ((TWO, TWO, None, ["1", 1]), TypeError, "rates: must be real number"),
    ],
)
def test_a_bad_list_is_refused(demo, arguments, error, message):
    with pytest.raises(error) as raised:
        demo._step_fused(*arguments)
    assert f"_step_fused: {message}" in str(raised.value)


@pytest.mark.parametrize("dtype", ["float64", np.float64, np.dtype("f8")])
def test_a_scalar_type_chooses_the_variant_and_the_results_dtype(demo, dtype):
    assert demo.convert(floats(1), dtype)[0].dtype == np.float64


def test_defaults_and_an_optional_result_that_is_not_wanted(demo):
    out, sign = demo.convert(in_=floats(1e30, -2))
    assert (out.dtype, out.tolist(), sign) == (np.float32, floats(1e30, -2).tolist(), None)


@pytest.mark.parametrize("switch", [True, np.True_, 1])
def test_a_str_axis_and_one_number_for_a_fixed_list(demo, switch):
    out, sign = demo.convert(floats(1, -2), None, 'a "negated" one', 1, switch, default_=1.5)
    assert out.tolist() == [0, -1, 1.5, 0]
    assert sign.tolist() == [False, True]


@pytest.mark.parametrize("switch", [np.False_, 0])
def test_any_false_value_leaves_the_result_out(demo, switch):
    assert demo.convert(floats(1), want_sign=switch)[1] is None


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"mode": "fast"}, ValueError, "no variant was built for mode=fast; built:\n  mode=plain"),
        ({"mode": "plain\0x"}, ValueError, "mode: a string ends at a NUL"),
        ({"mode": b"plain"}, TypeError, "mode: must be a str, not bytes"),
        ({"out_dtype": "int8"}, ValueError, "no variant was built for out_dtype=int8 mode=plain"),
        ({"out_dtype": float}, TypeError, "out_dtype: must be one of the dtypes"),
        ({"pad": [1]}, ValueError, "pad has 1 items, but must have 2"),
        ({"pad": [1, -1]}, ValueError, "it requires 0 <= min(pad[0], pad[-1])"),
    ],
)
def test_a_bad_scalar_is_refused(demo, keywords, error, message):
    with pytest.raises(error) as raised:
        demo.convert(floats(1), **keywords)
    assert f"convert: {message}" in str(raised.value)


def workspace(demo, n, extra=None):
    return demo.workspace(n, np.float16, None, [True], ["ab", "c"], [np.bool_], extra)


def test_an_op_with_no_tensor_returns_numbers(demo):
    assert [(type(item), item) for item in workspace(demo, 8)] == [(int, 17), (float, 2), (bool, True)]


def test_an_empty_list_is_not_an_absent_one(demo):
    assert workspace(demo, 8, extra=[])[0] == 117


@pytest.mark.parametrize(
    ("n", "message"),
    [
        (6, "it requires n & (n - 1) == 0 or n in (3, 5), but n = 6"),
        (-(2**63), "a size does not fit in 64 bits"),
        (16, "expected n != 16 to be true"),
        (32, "n is 32 -1.5 %sab float16 [ab, c] 7 18446744073709551615 own"),
        (64, "x" * 2043),
    ],
    ids=["requires", "overflow", "no message", "parts", "too long"],
)
def test_requires_and_kp_check_say_what_is_wrong(demo, n, message):
    with pytest.raises(ValueError) as raised:
        workspace(demo, n)
    assert str(raised.value) == f"workspace: {message}"


def test_a_written_argument_is_given_back(demo):
    x, out = floats(1, 2, 3, 4), floats(0, 0, 0, 0)
    same, also_same, (first, indices) = demo.bump(x, out)
    assert same is x
    assert also_same is out
    assert (first.tolist(), indices.tolist()) == (1, [0, 1])


def test_an_optional_argument_that_is_always_returned_is_made(demo):
    assert demo.bump(floats(1, 2))[1].tolist() == [2, 4]


def sums(demo, x, heads=1, starts=(0, 2)):
    return demo.sums(x, np.array(starts, np.int32), np.empty((7, 1), np.float32), heads)


@pytest.mark.parametrize(("size", "bound"), [(1, 4), (4, 4), (5, 8), (8, 8)])
def test_a_call_takes_the_smallest_bucket_that_holds_it(demo, size, bound):
    assert sums(demo, np.zeros((2, 2 * size), np.float32), heads=2).tolist() == [[[bound] * size] * 2]


@pytest.mark.parametrize("view", [np.transpose, np.flip, lambda x: np.broadcast_to(x[:, :1], (2, 2))])
def test_any_strides_are_taken(demo, view):
    x = view(floats([1, 2], [30, 50]))
    assert sums(demo, x).ravel().tolist() == (x.sum(0) + 4).tolist()


@pytest.mark.parametrize(
    ("width", "keywords", "message"),
    [
        (9, {}, "no variant was built for head_dim=9; the largest holds 8"),
        (4, {"heads": 4}, "no variant was built for heads=4; the largest holds 3"),
        (5, {"heads": 2}, "x has shape [2, 5], but must have shape [rows, heads * head_dim]"),
        (4, {"heads": 0}, "a size divides by zero"),
        (4, {"starts": ()}, "starts has shape [0], but must have shape [batch + 1], and batch can't be negative"),
    ],
)
def test_a_size_with_no_solution_or_no_bucket_is_refused(demo, width, keywords, message):
    with pytest.raises(ValueError) as raised:
        sums(demo, np.zeros((2, width), np.float32), **keywords)
    assert f"sums: {message}" in str(raised.value)


def test_numpy_holds_packed_numbers_as_bytes(demo):
    values, negated, doubled = demo.rescale(np.uint8([0xF1]), np.array([4], ml_dtypes.float8_e8m0fnu))
    assert values.tolist() == [2, -24]
    assert negated.tolist() == [0x79]
    assert doubled.astype(float).tolist() == [8]


def test_results_go_where_like_is(demo):
    assert demo.iota(3, like=floats()).tolist() == [0, 1, 2]


C_PROGRAM = r"""
#include <stdio.h>
#include "demo.h"

static DLTensor vector(void* data, int64_t* size) {
  DLTensor tensor = {data, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, size, 0, 0};
  return tensor;
}

int main(void) {
  float param[] = {1, 2}, grad[] = {1, 1}, old[2], all[2], count;
  int64_t two = 2, one = 1, pad[] = {0, 0}, bytes;
  DLTensor params = vector(param, &two), grads = vector(grad, &two), before = vector(old, &two);
  DLTensor joined = vector(all, &two), counts = vector(&count, &one);
  double rate = 0.5, letters;
  int status = demo__step_fused(&params, 1, &grads, 1, NULL, 0, &rate, 1, &before, 1, &joined, &counts, NULL);
  printf("%d %g %g\n", status, param[1], old[1]);

  DLDataType half = {kDLFloat, 16, 1}, wide = {kDLFloat, 64, 1};
  const char* words[] = {"abc", NULL};
  bool has_bool;
  status = demo_workspace(4, half, "t", NULL, 0, words, 1, NULL, 0, NULL, 0, &bytes, &letters, &has_bool, NULL);
  printf("%d %d %g\n", status, (int)bytes, letters);

  demo_workspace(4, half, "t", NULL, 0, words, 2, NULL, 0, NULL, 0, &bytes, &letters, &has_bool, NULL);
  puts(demo_last_error());
  demo_workspace(4, half, "t", NULL, 0, words, 1, NULL, 0, NULL, 0, NULL, &letters, &has_bool, NULL);
  puts(demo_last_error());
  demo__step_fused(NULL, 1, &grads, 1, NULL, 0, &rate, 1, &before, 1, &joined, &counts, NULL);
  puts(demo_last_error());
  demo_convert(&grads, NULL, "plain", pad, 2, true, 0, &joined, NULL, NULL);
  puts(demo_last_error());
  demo_convert(&grads, &wide, "plain", pad, 2, false, 0, &joined, NULL, NULL);
  puts(demo_last_error());
}
"""


def test_from_c(built, tmp_path):
    (tmp_path / "main.c").write_text(C_PROGRAM)
    package = built / "build/emulated/demo"
    flags = ["-std=c99", "-Wall", "-Werror", f"-I{package}", f"-L{package}", f"-Wl,-rpath,{package}"]
    subprocess.run(["gcc", tmp_path / "main.c", *flags, "-ldemo", "-o", tmp_path / "main"], check=True)
    assert subprocess.check_output(tmp_path / "main", text=True).splitlines() == [
        "0 1.5 2",
        "0 8 3.5",
        "workspace: words[1] is null",
        "workspace: out0 is required",
        "_step_fused: params is not a list",
        "convert: sign is required with want_sign",
        "convert: out0 has dtype float32, but out_dtype has float64",
    ]


def test_the_real_library_has_the_same_functions(built):
    assert ctypes.CDLL(str(built / "build/lib/demo/libdemo.so")).demo__step_fused


def test_the_stubs_type_a_caller(built, tmp_path):
    (tmp_path / "caller.py").write_text(
        dedent("""
        import demo

        class Own:
            def __dlpack_device__(self) -> int: ...

        x = Own()
        reveal_type(demo._step_fused([x], (x,), None, [1.0]))
        reveal_type(demo.convert(x, "float32", pad=1))
        reveal_type(demo.workspace(1, "int8", None, [True], ["a"], []))
        reveal_type(demo.bump(x))
        reveal_type(demo.iota(1, like=x))
        demo.convert(x, mode=1)
        """)
    )
    env = os.environ | {"MYPYPATH": str(built / "build/lib")}
    cmd = [sys.executable, "-m", "mypy", "--allow-empty-bodies", "--no-error-summary", "caller.py"]
    said = subprocess.run(cmd, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
    *revealed, refusal = said.replace("caller.", "").replace("builtins.", "").splitlines()
    assert [line.split('"')[1] for line in revealed] == [
        "tuple[list[Own], Own, Own]",
        "tuple[Own, Own | None]",
        "tuple[int, float, bool]",
        "tuple[Own, Own, list[Own]]",
        "Own",
    ]
    assert 'Argument "mode" to "convert" has incompatible type "int"' in refusal


TORCH_PROGRAM = """
import torch
import demo

demo.register_torch_ops()
ops = torch.ops.demo


def calls(x, y):
    same, made, parts = ops.bump(x)
    out, sign = ops.convert(same + 1, torch.float64, "plain", [1, 0], True)
    capped, no_sign = ops.convert(made, default=3)
    starts = torch.tensor([0, 1], dtype=torch.int32)
    return same, made, *parts, out, sign, capped, no_sign, ops.sums(y[None], starts, y[None], 1), ops.iota(3)


def listed(results):
    return [None if item is None else item.tolist() for item in results]


wanted = [[2, 3], [2, 4], 1, [0], [0, 3, 4], [False, False], [2, 3], None, [[[9, 10]]], [0, 1, 2]]
compiled = torch.compile(calls, backend="aot_eager", fullgraph=True)
for function in (calls, compiled):
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            x = torch.tensor([1.0, 2.0])
            results = function(x, torch.tensor([5.0, 6.0]))
            assert listed(results) == wanted, results
            assert x.tolist() == [2, 3] and results[0].data_ptr() == x.data_ptr()

assert ops.convert(torch.tensor([torch.inf]), None, "plain", 0, True)[0].item() == torch.inf

def plain(x):
    return demo.convert(x, "float64", pad=1)[0], demo.iota(2, like=x), demo.bump(x)[0]

for function in (plain, torch.compile(plain, backend="aot_eager", fullgraph=True)):
    assert listed(function(torch.ones(1))) == [[0, 1, 0], [0, 1], [2]]

def size(x):
    return x + ops.workspace(4, torch.half, "t", [True], ["ab"], [torch.bool])[0]

for function in (size, torch.compile(size, backend="aot_eager")):
    assert function(torch.zeros(())).item() == 9

def step(params):
    return ops._step.fused(params, [torch.ones(2)], None, [0.5])[0]

for function in (step, torch.compile(step, backend="aot_eager", fullgraph=True)):
    params = [torch.ones(2)]
    assert listed([*function(params), *params]) == [[1, 1], [0.5, 0.5]]

packed = torch.tensor([0xF1], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
values, negated, doubled = ops.rescale(packed, torch.tensor([4.0]).to(torch.float8_e8m0fnu))
assert values.tolist() == [2, -24]
assert (negated.dtype, doubled.dtype) == (torch.float4_e2m1fn_x2, torch.float8_e8m0fnu)
"""


def test_through_torch_ops_eagerly_and_compiled(built):
    require(importlib.util.find_spec("torch"), "PyTorch")
    done = subprocess.run(
        [sys.executable, "-c", TORCH_PROGRAM], cwd=built / "build/emulated", capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
