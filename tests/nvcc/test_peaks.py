"""Big builds don't die."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from pipeline.nvcc import peaks
from pipeline.store.folder import Folder
from tests.support.launching import KP_NVCC, Bench
from tests.support.projects import FILL, LEAN, NVCC

MEGABYTE = 1 << 20
LIMIT = 900 * MEGABYTE
FILES = 4
# Its front end takes over half of the limit, from a few lines, so nothing but watching it can tell.
HUNGRY = """
template <int Depth, unsigned Id> struct Tree {
  static constexpr unsigned value = Tree<Depth - 1, 2 * Id>::value * 3 + Tree<Depth - 1, 2 * Id + 1>::value;
};
template <unsigned Id> struct Tree<0, Id> { static constexpr unsigned value = Id; };
__global__ void NAME(unsigned* out) {
#ifdef __CUDA_ARCH__
  *out = Tree<14, 1>::value;
#endif
}
"""


def with_host_compiler(project, before):
    project.write("g++", f'#!/bin/bash\nif [[ $* == *" -S "* ]]; then {before}; fi\nexec g++ "$@"\n')
    (project / "g++").chmod(0o755)
    return project.sources("nvcc_flags = ['-ccbin=./g++']", fill=FILL)


def test_a_stages_peak_is_remembered_and_a_kill_is_put_down_to_memory(cold):
    with_host_compiler(cold, f"{sys.executable} -c \"b'x' * 400_000_000\"; echo >> runs; test -e kill && kill -9 $$")
    cold.write("kill", "")
    _ballast = b"x" * 500_000_000  # Linux counts a large caller, such as PyTorch's setup.py, in its child's peak
    assert "probably for running out of memory" in cold.fails("compile").error("compile:src/fill.cu")
    assert (cold / "runs").read_text() == "\n" * 2
    assert peaks.remembered(Folder(cold / "cache", 1 << 30), "kernels/src/fill.cu", "host compile") > 400_000_000
    (cold / "kill").unlink()
    assert cold.doit("compile").stages("run") == {"object": 1, "host compile": 1, "assemble": 1}


@pytest.mark.parametrize("death", ["kill -9 $$", "echo 'virtual memory exhausted: Cannot allocate memory'; exit 1"])
def test_a_stage_that_lacked_memory_is_tried_again(cold, death):
    with_host_compiler(cold, f"mkdir died 2>/dev/null && {{ {death}; }}")
    assert cold.doit("compile").stages("run")["host compile"] == 2


@pytest.fixture
def limited():
    """A command that runs the rest in a new cgroup below ours, with a real limit."""
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    controller, setting = ("memory", "memory.limit_in_bytes") if "memory" in own else ("", "memory.max")
    group = Path(f"/sys/fs/cgroup/{controller}{own[controller]}/kp-test-{os.getpid()}")
    try:
        group.mkdir()
    except OSError as error:
        pytest.skip(f"no cgroup can be made here: {error}")
    try:
        if not (group / setting).exists():
            pytest.skip("our cgroup does not pass its memory controller on")
        (group / setting).write_text(str(LIMIT))
        yield ["sh", "-c", f'echo $$ > {group}/cgroup.procs && exec "$@"', "sh"]
    finally:
        subprocess.run(["sh", "-c", f"while grep -q . {group}/cgroup.procs; do sleep 0.1; done"], timeout=30)
        group.rmdir()


@pytest.mark.slow
@pytest.mark.nvcc
def test_builds_that_share_a_cache_come_through_a_limit_that_kills_nvcc(tmp_path, limited):
    bench = Bench(tmp_path, tmp_path / "cache")
    for number in range(FILES):
        bench.write(f"k{number}.cu", HUNGRY.replace("NAME", f"k{number}"))
    bench.write("Makefile", f"%.o: %.cu\n\t$(NVCC) -arch=sm_80 {' '.join(LEAN)} -c $<\n")
    make = [*limited, "make", f"-j{FILES}", *(f"k{number}.o" for number in range(FILES))]
    if bench.run(*make, f"NVCC={NVCC}").returncode == 0:
        assert "SwapTotal:             0" not in Path("/proc/meminfo").read_text()
        pytest.skip("swap has let plain nvcc through")
    done = bench.run(*make, "-B", f"NVCC={KP_NVCC} {NVCC}")
    assert done.returncode == 0, done.stderr
    assert bench.counts()["object", "run", "new command"] == FILES


@pytest.mark.slow
def test_so_does_doit(cold, limited):
    cold.sources(**{f"k{number}": HUNGRY.replace("NAME", f"k{number}") for number in range(FILES)})
    done = subprocess.run(
        [*limited, sys.executable, "-m", "doit", "-n", str(FILES), "compile"], cwd=cold.root, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    assert len(cold.objects("build/src")) == FILES
