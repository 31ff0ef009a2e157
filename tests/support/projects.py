"""Projects on disk, driven through the real `doit`."""

import importlib.util
import json
import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import pytest

from pipeline import PipelineError
from pipeline.nvcc.toolchain import find_nvcc

ROOT = Path(__file__).parents[2]
NO_NVCC = "/no/nvcc/without/pytest.mark.nvcc"
try:
    NVCC = find_nvcc(None)[0]
except PipelineError:
    NVCC = NO_NVCC  # the tests that need none must still be collected
# `.ci/run` adds the oldest and the newest toolkit.
TOOLKITS = [NVCC, *filter(None, os.environ.get("KP_TEST_NVCCS", "").split(":"))]
DODO = (ROOT / "dodo.py").read_text()

# Most of a small compile is spent on CUDA's headers. A test that is not about them may leave them out.
NO_CUDA_HEADERS = ["-D__CUDA_RUNTIME_H__", "-Xcompiler=-D__COMMON_FUNCTIONS_H__,-D__NV_LEGACY_LAUNCH"]
LEAN = [*NO_CUDA_HEADERS, "-include", str(ROOT / "tests/data/lean.h")]
LEAN_LIBRARY = f"nvcc_flags = {LEAN}"
# Any other project still leaves out libstdc++'s Bessel functions and their like, which are a third of its compile.
NO_SPECIAL_MATHS = "-D_GLIBCXX_BITS_SPECFUN_H"

FILL = """\
__global__ void fill(float* x) { x[threadIdx.x] = 1.0f; }
extern "C" void demo_fill(float* x) { fill<<<1, 32>>>(x); }
"""

ADD = "if (i < n) out[i] = x[i] + x[i];"  # for half too
DOUBLE = "if (i < n) out[i] = 2 * x[i];"


def kernel_file(name, body=DOUBLE, above="", launch="kernel<<<(n + 63) / 64, 64, 0, stream>>>"):
    """An op from x[n] to out[n]. With nothing `above`, `body` is on line 5."""
    return f"""\
#include "op.h"
{above}
__global__ void kernel(const scalar_t* x, scalar_t* out, int n) {{
  [[maybe_unused]] int i = blockIdx.x * blockDim.x + threadIdx.x;
  {body}
}}
void Kernels::{name}(kp::Tensor<const scalar_t> x, kp::Tensor<scalar_t> out, cudaStream_t stream) {{
  int n = x.numel();
  {launch}(x.data(), out.data(), n);
}}
"""


@dataclass
class Run:
    status: int
    output: str

    def __contains__(self, text):
        return text in self.output

    def __repr__(self):
        return f"status {self.status}:\n{self.output}"

    @property
    def ran(self):
        return set(re.findall(r"^run   (.+?)(?:  \(.*)?$", self.output, re.M)) - {"_editor"}

    def stages(self, outcome):
        """The summary's counts for "run", "cached" or "uncacheable", without the zeros."""
        column = ["run", "cached", "uncacheable"].index(outcome) + 1
        rows = re.findall(r"^(\S.*?) +(\d+) +(\d+) +(\d+)$", self.output, re.M)
        return {row[0]: int(row[column]) for row in rows if int(row[column])}

    def error(self, task):
        found = re.search(
            rf"^error: {re.escape(task)}: (.*?)(?=^(?:error: |run   |done  |stage  |FAILED))", self.output, re.M | re.S
        )
        assert found, self
        return found[1]


class Project:
    def __init__(self, root, cache=None):
        self.root = Path(root)
        self.env = {"KP_DEVICE": "emulator"} | ({"KP_CACHE_DIR": str(cache)} if cache else {})
        self.launcher = []  # a command that runs doit's command line
        self.write("dodo.py", DODO)
        self.library()

    def __truediv__(self, path):
        return self.root / path

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_bytes(text if isinstance(text, bytes) else dedent(text).encode())
        return self

    def edit(self, path, old, new):
        text = (self.root / path).read_text()
        assert old in text
        (self.root / path).write_text(text.replace(old, new))
        return self

    def library(self, more="", archs='["8.0"]'):
        flags = "" if "nvcc_flags" in more else f"nvcc_flags = ['{NO_SPECIAL_MATHS}']\n"
        return self.write("kernels/library.toml", f'name = "demo"\n{flags}archs = {archs}\n{dedent(more)}')

    def sources(self, more="", archs='["8.0"]', **texts):
        for name, text in texts.items():
            self.write(f"kernels/src/{name}.cu", text)
        return self.library(f'sources = ["src/*.cu"]\n{dedent(more)}', archs)

    def op(
        self, name="twice", source=None, *, top="", tune="", dtypes=("float32",), reference="2 * x", file="k.cu", n=100
    ):
        table = f"""\
schema = "{name}(Tensor x) -> Tensor"
source = "{file}"
checks = [{{ n = {n} }}]
{top}
[shapes]
x = ["n"]
out = ["n"]
[variants]
dtype = {json.dumps(list(dtypes))}
[tune]
{tune}
"""
        self.write(f"kernels/{name}/op.toml", table)
        self.write(f"kernels/{name}/reference.py", f"import numpy as np\ndef reference(x):\n    return {reference}\n")
        return self.write(f"kernels/{name}/{file}", source or kernel_file(name))

    def dodo(self, text):
        return self.write("dodo.py", f"{DODO}from pipeline import disable, shell\n{dedent(text)}")

    def start(self, *args, env=None, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace", **options}
        cmd = [*self.launcher, sys.executable, "-m", "doit", *args]
        return subprocess.Popen(cmd, cwd=self.root, env=os.environ | self.env | (env or {}), **options)

    def attempt(self, *args, env=None):
        with self.start(*args, env=env) as child:
            output = finished(child)
        run = Run(child.returncode, output)
        assert "Traceback" not in run or "debug=1" in args, run
        return run

    def doit(self, *args, env=None):
        run = self.attempt(*args, env=env)
        assert run.status == 0, run
        return run

    def fails(self, *args, env=None):
        run = self.attempt(*args, env=env)
        assert run.status != 0, run
        return run

    def package(self, backend="emulated", name="demo"):
        """Only once for each project: a process can't load a library again."""
        unique = f"package_{len(sys.modules)}"
        spec = importlib.util.spec_from_file_location(unique, self.root / "build" / backend / name / "__init__.py")
        sys.modules[unique] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[unique])
        return sys.modules[unique]

    def contents(self, folder="build/lib"):
        found = [path for path in (self.root / folder).rglob("*") if path.is_file() and "__pycache__" not in path.parts]
        assert found
        return {str(path.relative_to(self.root)): path.read_bytes() for path in found}

    def objects(self, folder):
        return [data for path, data in self.contents(folder).items() if path.endswith(".o")]

    def outcomes(self, op):
        return json.loads((self.root / f"build/tuning/{op}.json").read_text())["results"]

    def trace(self):
        return json.loads((self.root / "build/trace.json").read_text())["traceEvents"]

    def processes(self):
        return processes_in(self.root)


def finished(child):
    """Its output. A hang fails the test instead of holding up the suite."""
    try:
        return child.communicate(timeout=300)[0]
    finally:
        child.kill()


def processes_in(folder):
    """The command lines of the live processes that work below `folder`."""
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        with suppress(OSError):
            if link.readlink().is_relative_to(folder.resolve()):
                found.append((link.parent / "cmdline").read_bytes().replace(b"\0", b" ").decode())
    return found


def require(found, what):
    """Skips a test that needs an optional program, except in CI."""
    if not found:
        (pytest.fail if os.environ.get("KP_TEST_ALL") else pytest.skip)(f"{what} is not installed")


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
