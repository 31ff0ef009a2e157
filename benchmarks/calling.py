"""What a call from PyTorch costs before its kernel, beside `torch.mul`.

The tensors are empty and on the CPU, so the checks and the result's allocation run, and no kernel does. Choosing and
entering a candidate is timed apart, with a method that does nothing once it has been verified.
"""

import importlib
import os
import shutil
import sys
import tempfile
import timeit
from contextlib import nullcontext
from pathlib import Path

import torch
from harness import DOIT, JOBS, header, row, timed, verdict, write

ROOT = Path(__file__).parents[1]
CALLS = 2000
ROUNDS = 100
MICROSECONDS = 1e6  # in a second
REAL_OPS = ("rms_norm", "transpose")  # the second's result is shaped like no argument

# All but its last variant are excluded, so that a table of any size needs one candidate.
IDLE = """\
schema = "{name}(Tensor x, int a, int b, int c) -> Tensor"
source = "k.cu"
checks = [{{ n = 2, a = {last}, b = {last}, c = {last} }}]
shapes = {{ x = ["n"], out = ["n"] }}
variants = {{ dtype = ["float32"], a = {values}, b = {values}, c = {values} }}
exclude = [{{ when = "a + b + c < 3 * {last}", reason = "it is not called" }}]
"""
IDLE_METHOD = """\
#include <stdlib.h>
#include "op.h"
static const bool is_timed = getenv("IS_TIMED");
void Kernels::{name}(kp::Tensor<const float> x, kp::Tensor<float> out, cudaStream_t stream) {{
  if (!is_timed) cudaMemcpyAsync(out.data(), x.data(), sizeof(float) * x.numel(), cudaMemcpyDefault, stream);
}}
"""
VALUES_PER_AXIS = {"few": 2, "many": 16}


def build(project):
    ops = [path.parent.name for path in ROOT.glob("kernels/*/op.toml")]
    others = shutil.ignore_patterns(*(op for op in ops if op not in REAL_OPS))
    shutil.copytree(ROOT / "kernels", project / "kernels", ignore=others)
    shutil.copy(ROOT / "dodo.py", project)
    for name, count in VALUES_PER_AXIS.items():
        write(project / f"kernels/{name}/op.toml", IDLE.format(name=name, last=count - 1, values=list(range(count))))
        write(project / f"kernels/{name}/k.cu", IDLE_METHOD.format(name=name))
        write(project / f"kernels/{name}/reference.py", "def reference(x, a, b, c):\n    return x\n")
    timed([*DOIT, "-n", JOBS, "device=emulator", "archs=8.0", "tune=off", "link"], project)
    os.environ["IS_TIMED"] = "1"
    sys.path.insert(0, str(project / "build/emulated"))
    return importlib.import_module("nnops")


def in_turns(statements, names, mode=nullcontext):
    """The least microseconds of each."""
    timers = [timeit.Timer(text, globals=names) for text in statements]
    with mode():
        rounds = [[timer.timeit(CALLS) for timer in timers] for _ in range(ROUNDS)]
    return [min(seconds) / CALLS * MICROSECONDS for seconds in zip(*rounds, strict=True)]


def main(project):
    nnops = build(project)
    nnops.register_torch_ops()
    names = {"torch": torch, "nnops": nnops, "x": torch.ones(0, 64), "weight": torch.ones(64), "one": torch.ones(1)}
    cases = [
        ("nnops.rms_norm(x, weight)", nullcontext, 2),
        ("nnops.transpose(x)", nullcontext, 2),
        ("torch.ops.nnops.rms_norm(x, weight)", torch.inference_mode, 5),
        ("torch.ops.nnops.rms_norm(x, weight)", nullcontext, 8),
    ]
    header("Call", "Microseconds", "`torch.mul`", "Ratio")
    for statement, mode, target in cases:
        ours, theirs = in_turns([statement, "torch.mul(x, x)"], names, mode)
        under = "" if mode is nullcontext else " under `inference_mode`"
        row(f"`{statement}`{under}", ours, theirs, verdict(ours / theirs, target, "`torch.mul`"))
    few, many = in_turns(["nnops.few(one, 1, 1, 1)", "nnops.many(one, 15, 15, 15)"], names)
    row("Entering a candidate, among 4,096 variants", many, "", f"{many / few:.2f}x the time among 8")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
