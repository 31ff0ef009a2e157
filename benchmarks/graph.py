"""All of `doit` with no GPU, beside another version on its own kernels: graph.py PATH_OR_REVISION [ROUNDS]

The two take turns at each step. Every round starts with an empty cache, and the table has each step's least cost.
"""

import shutil
import sys
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

from harness import DOIT, JOBS, ROOT, checked_out, cost, header, least, row, timed, verdict

NEW_PROJECT = "import sys; from pipeline.cli.kp_init import main; sys.argv[1:] = ['fresh']; main()"
EDITED = "kernels/softmax/softmax.cu"


class Version:
    def __init__(self, tree, folder):
        self.env = {"PYTHONPATH": str(tree), "KP_DEVICE": "emulator"}
        self.folder = folder
        shutil.copytree(tree / "kernels", folder / "kernels")
        shutil.copy(tree / "dodo.py", folder)

    def build(self, project="", fails=False):
        return timed([*DOIT, "-n", JOBS], self.folder / project, self.env, fails=fails)

    def edit(self, old, new, fails=False):
        source = self.folder / EDITED
        assert old in source.read_text()
        source.write_text(source.read_text().replace(old, new, 1))
        return self.build(fails=fails)

    def start_project(self):
        timed([sys.executable, "-c", NEW_PROJECT], self.folder, self.env)
        return self.build("fresh")


# With the most that each may take of the other version's time.
STEPS = {
    "Cold, on `kernels/`": (Version.build, 0.75),
    "After a one-line edit to a kernel": (partial(Version.edit, old="top = -FLT_MAX", new="top = -FLT_MAX / 2"), 0.6),
    "Until a wrong edit fails": (partial(Version.edit, old="sum += expf", new="sum -= expf", fails=True), 1),
    "A new project's first build": (Version.start_project, 1),
}


def main(work, baseline, rounds="2"):
    trees = [checked_out(baseline, work), ROOT]
    costs = defaultdict(list)
    for number in range(int(rounds)):
        versions = [Version(tree, work / f"{number}-{index}") for index, tree in enumerate(trees)]
        for name, (step, _) in STEPS.items():
            for tree, version in zip(trees, versions, strict=True):
                costs[name, tree].append(cost(partial(step, version)))
    header("Seconds (CPU seconds)", baseline, "Now", "Ratio", "")
    for name, (_, target) in STEPS.items():
        before, now = (least(costs[name, tree]) for tree in trees)
        row(name, before, now, now.over(before), verdict(now.wall / before.wall, target, baseline))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), *sys.argv[1:])
