"""Settings, jobs, users' own tasks and the terminal, in a whole run."""

import os
import pty
import re
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

import pytest

from tests.support.projects import FILL

HIDE_CURSOR = b"\x1b[?25l"
SHOW_CURSOR = b"\x1b[?25h"


def test_the_command_line_beats_the_environment_which_beats_the_file(project):
    project.write("kernels/x.txt", "").library('[[generators]]\nname = "g"\nrun = "echo $KP_TARGETS > $KP_OUT/t"')

    def targets(*words, **env):
        project.doit("codegen", "mine=1", *words, env=env)
        return (project / "build/gen/g/t").read_text().strip()

    assert targets() == "sm_80"
    assert targets(TORCH_CUDA_ARCH_LIST="8.6;12.0+PTX") == "sm_86 sm_120 compute_120"
    assert targets(TORCH_CUDA_ARCH_LIST="8.6", KP_ARCHS="9.0") == "sm_90"
    assert targets("archs=120-virtual", KP_ARCHS="9.0") == "compute_120"


def most_at_once(project, wanted, *words, env=None):
    """How many of four generators ran at once. Each waits until `wanted` have started, so too few would never end."""
    script = f"echo + >> log; until (( $(grep -c + log) >= {wanted} )); do sleep 0.01; done; "
    script += "sleep 0.2; echo - >> log; touch $KP_OUT/x"
    project.library("".join(f"[[generators]]\nname = 'g{i}'\nrun = '{script}'\n" for i in range(4)))
    project.doit(*words, "codegen", env=env)
    log = (project / "kernels/log").read_text().split()
    return max(accumulate(1 if mark == "+" else -1 for mark in log))


def has_cpu_quota():
    """Whether any cgroup in sight has one, in either version of their files."""
    root = Path("/sys/fs/cgroup")
    for path in [*root.rglob("cpu.max"), *root.rglob("cpu.cfs_quota_us")]:
        with suppress(OSError):  # cgroups come and go
            if path.read_text().split()[0] not in ("max", "-1"):
                return True
    return False


def test_max_jobs_limits_the_jobs(project):
    assert most_at_once(project, 1, env={"MAX_JOBS": "1"}) == 1


def test_the_option_beats_max_jobs(project):
    assert most_at_once(project, 3, "-n", "3", env={"MAX_JOBS": "1"}) == 3


def test_there_is_a_job_for_each_usable_core(project):
    cores = len(os.sched_getaffinity(0))
    jobs = int(re.search(r"^jobs +(\d+)", project.doit("doctor").output, re.M)[1])
    if has_cpu_quota():
        assert jobs <= cores
    else:
        assert jobs == cores
    wanted = min(jobs, 4)
    assert most_at_once(project, wanted) == wanted


def test_users_tasks_and_config_work_beside_ours(project):
    project.sources(fill=FILL).dodo("""
        DOIT_CONFIG = {"verbosity": 2}
        def task_size():
            return {"file_dep": ["build/lib/demo/libdemo.so"], "targets": ["size"],
                    "actions": [shell("wc -c < build/lib/demo/libdemo.so > size"), lambda: print("measured")]}
    """)
    run = project.doit("size")
    assert run.ran == {"compile:src/fill.cu", "link", "size"}
    assert "measured" in run
    assert project.doit().ran == set()
    project.doit("forget", "size")
    assert project.doit().ran == {"size"}


def test_a_terminal_gets_live_progress_and_a_pipe_gets_plain_lines(project):
    project.library("[[generators]]\nname = 'g'\nrun = 'sleep 0.6; echo \"[red]hi\"; touch $KP_OUT/x'")
    ours, theirs = pty.openpty()
    child = project.start("codegen", stdout=theirs, stderr=theirs, env={"TERM": "xterm-256color", "CI": ""})
    os.close(theirs)
    shown = b""
    with pytest.raises(OSError):  # how a terminal ends
        while True:
            shown += os.read(ours, 4096)
    assert child.wait() == 0
    for part in (HIDE_CURSOR, b"0/2", b"[red]hi", SHOW_CURSOR, b"ok: 2 run"):
        assert part in shown
    assert "\x1b" not in project.doit("-a", "codegen")
