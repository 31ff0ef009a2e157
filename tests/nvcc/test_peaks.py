import sys

from pipeline.nvcc import executor
from pipeline.store.folder import Folder
from tests.support.projects import FILL


def test_a_stages_peak_is_remembered_and_a_kill_is_put_down_to_memory(cold):
    hungry = f"[[ $* == *cudafe1.cpp* ]] && {sys.executable} -c \"b'x' * 400_000_000\" && test -e kill && kill -9 $$"
    cold.write("g++", f'#!/bin/bash\n{hungry}\nexec g++ "$@"\n')
    (cold / "g++").chmod(0o755)
    cold.sources("nvcc_flags = ['-ccbin=./g++']", fill=FILL).write("kill", "")
    assert "probably for running out of memory" in cold.fails("compile").error("compile:src/fill.cu")
    assert executor.expected_peak(Folder(cold / "cache", 1 << 30), "kernels/src/fill.cu", "host compile") > 400_000_000
    (cold / "kill").unlink()
    assert cold.doit("compile").stages("run") == {"object": 1, "host compile": 1}
