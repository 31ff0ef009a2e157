"""What `doit` makes of a planted bug, found in scratch projects that each hold one op for one architecture."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from pipeline.device.outcome import DESCRIPTIONS

ROOT = Path(__file__).parents[1]
KERNELS = ROOT / "kernels"

# In seconds. A right candidate needs well under one for a check, so a busy machine can't pass for an endless loop.
TIMEOUT = 15
# After a fault the pipeline compiles again with these, to name the line. If it had them already, that is a cache hit.
WITH_LINES = ["-lineinfo", "-g"]

RUN_TIME_CAUSES = [DESCRIPTIONS[status] for status in ("wrong", "hazard", "crash", "timeout", "refused")]
IN_THE_PACKAGE = "is wrong in the finished package"
COMPILING_TASKS = ("codegen", "check", "compile", "dispatch", "link")


class Fate(StrEnum):
    CAUGHT = "caught"
    SURVIVED = "survived"
    UNRUN = "could not be run"  # `doit` fails, but says nothing of the bug
    UNCOMPILED = "did not compile"


class Verdict(NamedTuple):
    fate: Fate
    cause: str = ""


class UnclearFailure(Exception):
    """`doit` failed, but perhaps not because of the bug."""


class Op(NamedTuple):
    name: str
    source: str  # below kernels/
    arch: str  # the lowest, which is the one that the emulator tunes
    first_variant: str  # as `only` takes it


def read_op(folder):
    table = tomllib.loads((folder / "op.toml").read_text())
    library = tomllib.loads((KERNELS / "library.toml").read_text())
    lowest = table.get("archs", library["archs"])[0].removesuffix("+")
    variant = ",".join(f"{axis}:{str(values[0]).lower()}" for axis, values in table["variants"].items())
    return Op(folder.name, f"{folder.name}/{table['source']}", lowest, variant)


def every_op():
    """The shortest first, as a guess at the quickest."""
    ops = [read_op(path.parent) for path in KERNELS.glob("*/op.toml")]
    return sorted(ops, key=lambda op: (KERNELS / op.source).stat().st_size)


def reads(source, file):
    """Whether `source` is `file`, or includes it at any depth."""
    included = re.findall(r'#include "(.+)"', (KERNELS / source).read_text())
    headers = [f"include/{name}" for name in included if (KERNELS / "include" / name).exists()]
    return source == file or any(reads(header, file) for header in headers)


def verdict_of(status, output):
    if status == 0:
        return Verdict(Fate.SURVIVED)
    error = re.search(r"^error: (?P<task>\w+)\S* (?P<cause>.*)", output, re.MULTILINE)
    if not error:
        raise UnclearFailure(output)
    if IN_THE_PACKAGE in error["cause"]:
        return Verdict(Fate.CAUGHT, error["cause"])
    has_nvcc_failed = re.search(r"^  \$ \S*nvcc -c ", output, re.MULTILINE)
    if error["task"] in COMPILING_TASKS or DESCRIPTIONS["compile"] in error["cause"] or has_nvcc_failed:
        return Verdict(Fate.UNCOMPILED, error["cause"])
    if "the emulator can't run" in error["cause"]:
        return Verdict(Fate.UNRUN, error["cause"])
    if any(cause in error["cause"] for cause in RUN_TIME_CAUSES):
        return Verdict(Fate.CAUGHT, error["cause"])
    raise UnclearFailure(output)


class Builds:
    def __init__(self, work, cache):
        self._work = work
        self._cache = cache

    def judge(self, mutant, quickly=False):
        """The whole project's build does all that each of these does, so it rejects whatever they reject."""
        ops = [op for op in every_op() if reads(op.source, mutant.file)]
        builds = [self.quick] if quickly else [self.quick, self.full]
        for build in builds:
            for op in ops:
                verdict = build(op, mutant)
                if verdict.fate != Fate.SURVIVED:
                    return verdict
        return Verdict(Fate.SURVIVED)

    def quick(self, op, mutant=None):
        """Only the default candidate of one variant."""
        project = self._project(f"{op.name}-quick", op, mutant)
        add_key(project / "kernels" / op.name / "op.toml", "budget = 1", table="tune")
        add_key(project / "kernels/library.toml", f"nvcc_flags = {WITH_LINES}")
        return self._doit(project, op, f"only={op.first_variant}", "tune")

    def full(self, op, mutant=None):
        return self._doit(self._project(op.name, op, mutant), op)

    def _project(self, name, op, mutant):
        project = self._work / name
        kernels = project / "kernels"
        shutil.rmtree(kernels, ignore_errors=True)
        others = [other.name for other in every_op() if other != op]
        shutil.copytree(KERNELS, kernels, ignore=shutil.ignore_patterns(*others))
        shutil.copy(ROOT / "dodo.py", project)
        add_key(kernels / op.name / "op.toml", f"timeout = {TIMEOUT}", table="tune")
        if mutant:
            (kernels / mutant.file).write_text(mutant.text)
        return project

    def _doit(self, project, op, *words):
        settings = ["device=emulator", f"archs={op.arch}", f"cache_dir={self._cache}"]
        done = subprocess.run(
            [sys.executable, "-m", "doit", "-n", "1", *settings, *words],
            cwd=project,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
        return verdict_of(done.returncode, done.stdout)


def add_key(path, line, table=None):
    text = path.read_text()
    heading = f"[{table}]\n" if table else ""
    path.write_text(text.replace(heading, f"{heading}{line}\n", 1))
