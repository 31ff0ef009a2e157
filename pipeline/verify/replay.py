"""What build/replay/<op>/run does."""

import argparse
import os
import pickle
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct

from pipeline.device.outcome import Failure
from pipeline.errors import PipelineError
from pipeline.project import layout
from pipeline.verify import compare, mismatch, smoke
from pipeline.verify.builds import Entry
from pipeline.verify.check import run_check
from pipeline.verify.numpy_dtypes import Array
from pipeline.verify.trial import Trial

PLAN = "plan.pickle"
ARRAYS = "arrays.npz"

Say = Callable[[str], object]


class Plan(Struct, frozen=True):
    entry: Entry
    usual: list[Trial]  # what runs unless --timed is given
    timed: list[Trial]


def main(program: str) -> int:
    parser = argparse.ArgumentParser(description="Runs one candidate on its checks, and stops at the first that fails.")
    parser.add_argument("--timed", action="store_true", help="run the timed workloads instead")
    parser.add_argument("number", type=int, nargs="?", help="run only this one")
    asked = parser.parse_args()
    here = Path(program).absolute().parent
    folder = layout.REPLAYS / here.name
    os.chdir(here.parents[len(folder.parts) - 1])
    plan = _read(folder)
    numbered = dict(enumerate(plan.timed if asked.timed else plan.usual))
    if asked.number is not None:
        if asked.number not in numbered:
            parser.error(f"there are {len(numbered)}, numbered from 0")
        numbered = {asked.number: numbered[asked.number]}
    try:
        return 0 if _run_all(plan, numbered, folder, lambda line: print(line, flush=True)) else 1
    except PipelineError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


def transcript(folder: Path) -> str:
    """What the program prints, apart from the kernel's own output."""
    lines: list[str] = []
    plan = _read(folder)
    _run_all(plan, dict(enumerate(plan.usual)), folder, lines.append)
    return "\n".join(lines)


def _read(folder: Path) -> Plan:
    plan: Plan = pickle.loads((folder / PLAN).read_bytes())
    return plan


def _run_all(plan: Plan, numbered: Mapping[int, Trial], folder: Path, say: Say) -> bool:
    for number, check in numbered.items():
        start = f"{number}: {check.context}:"
        try:
            verdict = _run(check, plan.entry, folder)
        except Failure as failure:
            say(f"{start} {failure.status}: {failure}")
            return False
        say(f"{start} {verdict}")
    return True


def _run(check: Trial, entry: Entry, folder: Path) -> str:
    if not check.checked:
        if failure := smoke.smoke_run(check, entry).failure:
            raise failure
        return "nothing found in its first and last blocks"
    _save(check, folder, {})  # in case the kernel ends the process
    found = run_check(check, entry, lambda memories: _save(check, folder, memories)).findings
    return "\n  ".join(["passed", *(f"warning: {finding}" for finding in found if finding.kind.is_warning(check.op))])


def _save(check: Trial, folder: Path, memories: Mapping[str, Array]) -> None:
    """Floating types are widened, so that NumPy alone can read them."""
    case = check.case()
    arrays: dict[str, Any] = {"check": check.context}
    arrays |= {f"input_{name}": value for name, value in case.wide_arguments().items() if value is not None}
    for name, want in case.expected.items():
        arrays[f"want_{name}"] = want
        if name in memories:
            arrays[f"got_{name}"] = mismatch.widened(compare.tensor_in(check, name, memories[name]))
    np.savez(folder / ARRAYS, **arrays)
