"""Which bugs that real libraries shipped does a build stop?

Each op is a model-written miniature of one bug. Its param BUG picks the shipped version with 1, and the right one
with 0.
"""

import argparse
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness import DOIT, header, row, write

KERNELS = Path(__file__).with_suffix("") / "kernels"
BUG_VALUES = re.compile(r"\bBUG = \[[^]]*\]")
FINDING = re.compile(r"^(.*) \[([a-z]+(?:-[a-z]+)*)\]$", re.MULTILINE)
LAST_LINES = 20  # shown of a failure that names no finding


@dataclass(frozen=True)
class Outcome:
    errors: list[str]
    warnings: list[str]
    unexplained: str  # the output of a failure that names no finding, such as a compiler's

    @classmethod
    def of(cls, done):
        found = FINDING.findall(done.stdout)
        warnings = sorted({name for text, name in found if text.startswith("warning:")})
        errors = sorted({name for text, name in found if done.returncode and not text.startswith("warning:")})
        unexplained = "\n".join(done.stdout.splitlines()[-LAST_LINES:]) if done.returncode and not errors else ""
        return cls(errors, warnings, unexplained)

    def __str__(self):
        if self.unexplained:
            return "failed with no finding"
        return ", ".join([*self.errors, *(f"{name} (warning)" for name in self.warnings)])


def ops_in(kernels):
    return sorted(path.parent.name for path in kernels.glob("*/op.toml"))


def write_project(project, kernels, op, bug):
    others = set(ops_in(kernels)) - {op}
    shutil.copytree(kernels, project / "kernels", ignore=lambda folder, _: others if Path(folder) == kernels else ())
    write(project / "dodo.py", "from pipeline.tasks import *\n")
    path = project / "kernels" / op / "op.toml"
    text, count = BUG_VALUES.subn(f"BUG = [{bug}]", path.read_text())
    if not count:
        raise SystemExit(f"{kernels / op / 'op.toml'} has no param BUG")
    write(path, text)


def verify(work, kernels, op, bug):
    project = work / f"{op}-{bug}"
    write_project(project, kernels, op, bug)
    env = {"KP_CACHE_DIR": str(work / "cache")} | os.environ | {"KP_DEVICE": "emulator"}

    def doit(*words):
        cmd = [*DOIT, *words]
        return subprocess.run(cmd, cwd=project, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    task = f"verify:{op}"  # which older revisions lack
    return Outcome.of(doit("-n", "1", *[task] * (task in doit("list", "--all").stdout.split())))


def report(work, kernels, ops):
    header("Op", "What stopped the bug", "The right version")
    shipped, right = [], []
    for op in ops:
        shipped.append(verify(work, kernels, op, 1))
        right.append(verify(work, kernels, op, 0))
        row(op, str(shipped[-1]) or "missed", str(right[-1]) or "clean")
    stopped = sum(bool(outcome.errors) for outcome in shipped)
    warned = sum(bool(outcome.warnings) and not outcome.errors for outcome in shipped)
    missed = sum(not str(outcome) for outcome in shipped)
    print(f"\nOf {len(ops)} bugs, {stopped} were stopped, {warned} drew only a warning and {missed} were missed.")
    print(f"Of the right versions, {sum(bool(str(outcome)) for outcome in right)} drew an error or a warning.")
    for op, outcome in zip(ops * 2, shipped + right, strict=True):
        if outcome.unexplained:
            print(f"\n{op} failed with no finding:\n{outcome.unexplained}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", metavar="[KERNELS] OP", help="another folder of ops, and the ops to run")
    words = parser.parse_args().words
    kernels = Path(words.pop(0)).resolve() if words and Path(words[0], "library.toml").is_file() else KERNELS
    if unknown := set(words) - set(ops_in(kernels)):
        parser.error(f"{kernels} has no op {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as folder:
        report(Path(folder), kernels, words or ops_in(kernels))


if __name__ == "__main__":
    main()
