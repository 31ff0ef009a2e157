"""Whole CUDA programs, run on the emulator with every check on."""

import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from pipeline.emulator import build
from pipeline.model.archs import Backend, Target
from pipeline.nvcc import compile_log
from pipeline.project import layout
from pipeline.system import files
from tests.support.projects import NVCC, ROOT, Run, require

SM_80 = Target(80)
SM_89 = Target(89)
SM_90A = Target(90, "a")

PROGRAMS = ROOT / "tests/emulator/programs"

# Does what the tuner would. A fault is an exception, whose message is printed as the program aborts.
WATCHER = r"""
#include <stdio.h>
extern "C" void kp_emulator_configure(int sm, bool check_races);
extern "C" const char* kp_emulator_hazard(size_t index);
static struct Watcher {
  Watcher() { kp_emulator_configure(SM, true); }
  ~Watcher() {
    for (size_t i = 0; kp_emulator_hazard(i); ++i) printf("hazard: %s\n", kp_emulator_hazard(i));
  }
} watcher;
"""


@dataclass
class Program:
    path: Path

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

    def build(self, source, target=SM_80, flags=()):
        """`source` is a path, which may be relative to PROGRAMS."""
        source = PROGRAMS / source
        folder = Path(tempfile.mkdtemp(dir=self.root))
        # With no machine code there is no ptxas, which is half the time.
        virtual = f"compute_{target.sm}{target.suffix}"
        compiling = [self.nvcc, "-c", "-std=c++17", "--keep", f"-gencode=arch={virtual},code={virtual}", *flags]
        _must(*compiling, source, "-o", "program.o", cwd=folder)
        for name, data in build.note_files(compile_log.collect_device_code(folder, str(source)), target).items():
            files.write(folder / name, data)
        files.write(folder / "watcher.cpp", WATCHER)
        harness = self.root / layout.harness(Backend.EMULATED)
        parts = ["watcher.cpp", "program.o", build.NOTE_SOURCE, harness]
        _must("g++", "-fPIE", "-pie", f"-DSM={target.sm}", *parts, f"-Wl,-rpath,{harness.parent}", cwd=folder)
        return Program(folder / "a.out")


def cutlass_flags():
    folder = os.environ.get("KP_TEST_CUTLASS")
    require(folder, "CUTLASS, whose include folder KP_TEST_CUTLASS names,")
    include = Path(folder).resolve()
    utilities = include.parent / "tools/util/include"
    return [f"-I{include}", f"-I{utilities}", "--expt-relaxed-constexpr"]


def _must(*cmd, cwd):
    done = subprocess.run(cmd, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
