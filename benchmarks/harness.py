"""What the benchmarks share: timing commands, writing projects, and printing tables."""

import compileall
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import pipeline
from pipeline.nvcc.compiler import Compiler
from pipeline.store.cache import Cache
from pipeline.store.folder import Folder
from pipeline.system.files import Scratch

ROOT = Path(__file__).resolve().parents[1]
CORPUS = Path(__file__).with_name("corpus")
DOIT = [sys.executable, "-m", "doit"]
JOBS = "2"
_TICKS = os.sysconf("SC_CLK_TCK")

# As after `pip install`, even where PYTHONDONTWRITEBYTECODE is set.
compileall.compile_dir(Path(pipeline.__file__).parent, quiet=1)


def real_nvcc(work):
    """Not a wrapper script, which the peers would take for the compiler."""
    toolchain = Compiler("", Cache(Folder(work / "toolchain", 1 << 20)), Scratch(work), None).toolchain()
    print(f"nvcc {toolchain.version}, {JOBS} jobs, {os.cpu_count()} cores\n")
    return f"{toolchain.root}/bin/nvcc"


def timed(cmd, folder, env=None, repeats=1, fails=False):
    """The least seconds of `repeats` runs."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        done = subprocess.run(cmd, cwd=folder, env=os.environ | (env or {}), capture_output=True, text=True)
        times.append(time.perf_counter() - start)
        if bool(done.returncode) != fails:
            sys.exit(f"{shlex.join(map(str, cmd))} failed:\n{done.stdout}{done.stderr}")
    return min(times)


class Cost(NamedTuple):
    wall: float
    cpu: float

    def __str__(self):
        return f"{self.wall:.3g} ({self.cpu:.3g})"

    def over(self, other):
        return Cost(self.wall / other.wall, self.cpu / other.cpu)


def cost(work):
    """CPU time is the whole machine's, which should be idle: that covers servers, and workers that are killed."""
    before = _busy_seconds()
    wall = work()
    return Cost(wall, max(_busy_seconds() - before, 1 / _TICKS))


def _busy_seconds():
    user, nice, system = Path("/proc/stat").read_text().split()[1:4]
    return (int(user) + int(nice) + int(system)) / _TICKS


def least(costs):
    return Cost(*map(min, zip(*costs, strict=True)))


def checked_out(baseline, work):
    """A folder with another version of the project, which is given as a folder or a revision."""
    if Path(baseline).is_dir():
        return Path(baseline).resolve()
    archive = subprocess.run(["git", "archive", baseline], cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    (work / "baseline").mkdir()
    subprocess.run(["tar", "x"], cwd=work / "baseline", input=archive, check=True)
    compileall.compile_dir(work / "baseline/pipeline", quiet=1)
    return work / "baseline"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists() or path.read_text() != text:
        path.write_text(text)


def empty_doit(work):
    write(work / "empty/dodo.py", "")
    return timed(DOIT, work / "empty", repeats=15)


def preamble(kind):
    return "#include <cub/block/block_scan.cuh>\n" * (kind == "cub") + '#include "common.cuh"\n'


class Ours:
    name = "kernel-pipeline"

    def __init__(self, folder, nvcc):
        self.folder, self.nvcc = folder, nvcc
        write(folder / "dodo.py", "from pipeline.tasks import *\n")

    def configure(self, targets, flags=(), sources="src/*.cu"):
        table = f"name = 'bench'\narchs = {list(targets)}\nnvcc_flags = {list(flags)}\ninclude_dirs = ['.']\n"
        write(self.folder / "kernels/library.toml", table + (f"sources = ['{sources}']\n" if sources else ""))

    def build(self, *words, **options):
        return timed([*DOIT, "-n", JOBS, f"nvcc={self.nvcc}", *(words or ["compile"])], self.folder, **options)

    def wipe(self):
        shutil.rmtree(self.folder / "build")

    def close(self):
        pass


class Ninja(Ours):
    """One nvcc call for each file, behind `launcher` if there is one."""

    def __init__(self, folder, nvcc, launcher=None):
        self.folder, self.nvcc, self.launcher, self.name = folder, nvcc, launcher, launcher or "nvcc"
        self.env = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "KP_CACHE_DIR": f"{folder}/cache",
            "CCACHE_DIR": f"{folder}/cache",
            "CCACHE_DEPEND": "1",
            "CCACHE_SLOPPINESS": "include_file_mtime,include_file_ctime",
            "SCCACHE_DIR": f"{folder}/cache",
            "SCCACHE_SERVER_UDS": f"{folder}/socket",
            "SCCACHE_DIRECT": "true",
        }
        folder.mkdir(parents=True, exist_ok=True)
        if launcher == "sccache":
            timed(["sccache", "--start-server"], folder, self.env)

    def configure(self, targets, flags=(), sources="src/*.cu"):
        codes = [f"-gencode=arch=compute_{target.split('_')[1]},code={target}" for target in targets]
        cmd = [*filter(None, [self.launcher]), self.nvcc, *codes, *flags, "-Xcompiler=-fPIC", "-Ikernels"]
        text = f"rule cu\n  command = {shlex.join(cmd)} -MD -MF $out.d -c $in -o $out\n"
        text += "  depfile = $out.d\n  deps = gcc\n"
        for path in sorted((self.folder / "kernels").glob(sources)):
            text += f"build build/{path.stem}.o: cu {path.relative_to(self.folder)}\n"
        write(self.folder / "build.ninja", text)

    def build(self, **options):
        return timed(["ninja", "-j", JOBS], self.folder, self.env, **options)

    def close(self):
        if self.launcher == "sccache":
            timed(["sccache", "--stop-server"], self.folder, self.env)


def row(*cells):
    print("| " + " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells) + " |", flush=True)


def header(*cells):
    row(*cells)
    print("|---" * len(cells) + "|")


def verdict(ratio, target, of):
    return f"{ratio:.2f}x {of}; target {target}x{'' if ratio <= target else ', missed'}"
