"""Whole CUDA programs, run on the emulator with every check on."""

import contextlib
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from msgspec.structs import replace

from pipeline.compile.builder import Tools
from pipeline.emulator import build
from pipeline.model.archs import Backend, Target
from pipeline.nvcc import compile_log
from pipeline.project import layout
from pipeline.store.folder import Folder
from pipeline.system import files
from pipeline.system.files import Scratch
from tests.support.projects import NVCC, ROOT, Run, require
from tests.support.toolchain import ROOMY

SM_80 = Target(80)
SM_89 = Target(89)
SM_90A = Target(90, "a")
SM_100A = Target(100, "a")

# With KP_TEST_SANITIZE=1, programs run on an emulator that is built with these.
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"] * bool(os.environ.get("KP_TEST_SANITIZE"))

PROGRAMS = ROOT / "tests/emulator/programs"

# Does what the tuner would. A fault is an exception, whose message is printed as the program aborts.
WATCHER = r"""
#include <stdio.h>
#include <stdlib.h>
extern "C" void kp_emulator_configure(int sm, bool check_races);
extern "C" const char* kp_emulator_hazard(size_t index);
static struct Watcher {
  Watcher() { kp_emulator_configure(getenv("KP_TEST_SM") ? atoi(getenv("KP_TEST_SM")) : SM, true); }
  ~Watcher() {
    for (size_t i = 0; kp_emulator_hazard(i); ++i) printf("hazard: %s\n", kp_emulator_hazard(i));
  }
} watcher;
"""


@dataclass
class Program:
    path: Path
    codes: tuple = ()
    target: Target | None = None

    def run(self, *args, timeout=120):
        done = subprocess.run(
            [self.path, *args], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace", timeout=timeout
        )
        return Run(done.returncode, done.stdout)


class Emulator:
    """The runtime as one toolkit builds it."""

    def __init__(self, project, nvcc=NVCC):
        project.op().doit(f"nvcc={nvcc}", "_device")
        self.nvcc = nvcc
        self.root = project.root
        self.harness = self.root / layout.harness(Backend.EMULATED)
        if SANITIZERS:
            self.harness = _sanitized_runtime(project, nvcc)

    def build(self, source, target=SM_80, flags=()):
        """`source` is a path, which may be relative to PROGRAMS."""
        source = PROGRAMS / source
        folder = Path(tempfile.mkdtemp(dir=self.root))
        # With no machine code there is no ptxas, which is half the time.
        virtual = f"compute_{target.sm}{target.suffix}"
        compiling = [self.nvcc, "-c", "-std=c++17", "--keep", f"-gencode=arch={virtual},code={virtual}", *flags]
        _must(*compiling, source, "-o", "program.o", cwd=folder)
        return self._link(folder, compile_log.collect_device_code(folder, str(source)), target)

    def edited(self, program, edit):
        """The same program, with `edit` applied to the text of its PTX."""
        folder = Path(tempfile.mkdtemp(dir=self.root))
        (folder / "program.o").symlink_to(program.path.with_name("program.o"))
        codes = [
            replace(code, ptx=tuple(replace(ptx, text=edit(ptx.text.decode()).encode()) for ptx in code.ptx))
            for code in program.codes
        ]
        return self._link(folder, codes, program.target)

    def _link(self, folder, codes, target):
        for name, data in build.note_files(codes, target).items():
            files.write(folder / name, data)
        files.write(folder / "watcher.cpp", WATCHER)
        parts = ["watcher.cpp", "program.o", build.NOTE_SOURCE, self.harness, f"-Wl,-rpath,{self.harness.parent}"]
        _must("g++", "-fPIE", "-pie", f"-DSM={target.sm}", *SANITIZERS, *parts, cwd=folder)
        return Program(folder / "a.out", codes, target)


def _sanitized_runtime(project, nvcc):
    """Only for whole programs: Python can't load it without the sanitizers' own library first."""
    store = Folder(Path(project.env["KP_CACHE_DIR"]), ROOMY)
    with contextlib.chdir(project.root), pytest.MonkeyPatch.context() as patch:
        patch.setenv("KP_TEST_CXXFLAGS", " ".join(SANITIZERS))
        objects = build.support(Tools(nvcc, store, Scratch(layout.TEMPORARY), 1).compiler(), []).objects
    for name, data in objects.items():
        files.write(project / "sanitized" / name, data)
    _must("g++", "-shared", *SANITIZERS, *objects, "-o", "libsanitized.so", cwd=project / "sanitized")
    return project / "sanitized/libsanitized.so"


def place_of(name, source="bugs.cu"):
    """The line whose comment names the case."""
    lines = (PROGRAMS / source).read_text().splitlines()
    (number,) = [number for number, line in enumerate(lines, 1) if line.endswith(f"// {name}")]
    return f"{source}:{number}"


def cutlass_flags():
    folder = os.environ.get("KP_TEST_CUTLASS")
    require(folder, "CUTLASS, whose include folder KP_TEST_CUTLASS names,")
    include = Path(folder).resolve()
    utilities = include.parent / "tools/util/include"
    return [f"-I{include}", f"-I{utilities}", "--expt-relaxed-constexpr"]


def _must(*cmd, cwd):
    done = subprocess.run(cmd, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
