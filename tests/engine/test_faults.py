"""Kills, damage, races and misbehaving tools, from outside. KP_TEST_KILLS=100 makes the long run."""

import os
import random
import shutil
import signal
import sys
import time

import numpy as np
import pytest

from tests.support.projects import FILL, LEAN, LEAN_LIBRARY, NVCC, Project, eventually

pytestmark = pytest.mark.nvcc

KILLS = int(os.environ.get("KP_TEST_KILLS", "2"))  # for each of two seeds
IS_LONG_RUN = KILLS > 2
DAMAGED_SHARES = [0.1, 0.4, 1] if IS_LONG_RUN else [0.1, 0.4]


def tunable(project):
    return project.op(tune="params = { MODE = [0, 1, 2] }").sources(fill=FILL)


@pytest.fixture(scope="module")
def finished(tmp_path_factory, emulator_cache):
    project = tunable(Project(tmp_path_factory.mktemp("finished")))
    shutil.copytree(emulator_cache, project / "cache")
    project.doit()
    return project


@pytest.fixture(scope="module")
def spared(emulator_cache):
    """The names of the entries that come to no harm, or most of the time would go on compiling the emulator."""
    return {path.name for path in emulator_cache.rglob("*.kp")}


@pytest.fixture
def built(finished, tmp_path):
    """A copy, with its own cache."""
    shutil.copytree(finished.root, tmp_path / "project")
    return Project(tmp_path / "project").sources()


@pytest.fixture
def clean(finished):
    """The library that a clean build gives."""
    return finished.contents()


def leftovers(project):
    return [path for path in project.root.rglob("*") if path.name == ".tmp" or path.name.endswith("partial")]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_a_kill_at_any_moment_loses_only_unfinished_work(built, clean, spared, seed):
    project, rng = built, random.Random(seed)
    latest_kill = 3.0  # in seconds; it follows how long a build takes on this machine
    for _ in range(KILLS):
        shutil.rmtree(project / "build")
        project.write("kernels/twice/reference.py", f"def reference(x):\n    return 2 * x  # {rng.random()}\n")
        for path in sorted((project / "cache").rglob("*.kp")):
            if rng.random() < 0.04 and path.name not in spared:
                path.unlink()
        with project.start(start_new_session=True) as child:
            first = child.stdout.readline()
            started = time.monotonic()
            time.sleep(rng.uniform(0, latest_kill))
            number = rng.choice([signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
            os.killpg(child.pid, number)  # as a terminal sends Ctrl-C
            output = first + child.stdout.read()
        assert "Traceback" not in output, output
        assert child.returncode in (-number, 0)
        if child.returncode == 0:
            latest_kill = 0.8 * min(latest_kill, time.monotonic() - started)
        else:
            latest_kill *= 1.03
        eventually(lambda: not project.processes(), 5)

        done = {line.split()[1] for line in output.splitlines() if line.startswith("done ")}
        assert project.doit().ran & done == set()
        assert project.contents() == clean
        assert leftovers(project) == []


@pytest.mark.parametrize(("seed", "share"), list(enumerate(DAMAGED_SHARES)))
@pytest.mark.slow
def test_damaged_files_are_made_again(built, clean, spared, seed, share):
    project, rng = built, random.Random(seed)
    project.doit()
    paths = [*(project / "build").rglob("*"), *(project / "cache").rglob("*")]
    everything = sorted(path for path in paths if path.is_file() and (IS_LONG_RUN or path.name not in spared))
    for path in [project / "build/lib/demo/libdemo.so", *rng.sample(everything, int(share * len(everything)))]:
        if path.exists():
            data = bytearray(path.read_bytes() or b"x")
            before = path.stat()
            at = rng.randrange(len(data))
            data[at] ^= 1
            path.write_bytes(rng.choice([data, data[:at]]))
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
            if rng.random() < 0.3:
                path.unlink()
    project.doit()
    assert project.contents() == clean
    assert project.package().twice(np.float32([1, 2])).tolist() == [2, 4]
    assert project.doit().ran == set()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("kill -TERM $$", "killed by signal 15"),
        ("sleep 1000", "longer than the command_timeout"),
        ("exit 0", "did not write"),
        ("head -c 20000000 /dev/urandom; exit 3", "characters left out"),
    ],
)
def test_a_misbehaving_compiler_is_a_clear_error_and_is_not_cached(project, tmp_path, fault, message):
    script = f'#!/bin/bash\n# {tmp_path}\nif [[ $* == *cudafe1.cpp* && -e armed ]]; then {fault}; fi\nexec g++ "$@"\n'
    project.write("g++", script).write("armed", "").sources(f"nvcc_flags = {['-ccbin=./g++', *LEAN]}", fill=FILL)
    (project / "g++").chmod(0o755)
    run = project.fails("compile", f"command_timeout={4 if 'sleep' in fault else 600}")
    assert len(run.output) < 100_000
    assert message in run
    assert "\n  $ " in run
    eventually(lambda: not project.processes(), 5)
    (project / "armed").unlink()
    assert project.doit("compile").stages("run") == {"object": 1, "host compile": 1, "assemble": 1}


def test_a_second_run_waits_and_then_finishes(project):
    project.library(
        "[[generators]]\nname = 'g'\nrun = 'touch in; until [ -e go ]; do sleep 0.01; done; touch $KP_OUT/x'"
    )
    with project.start() as first:
        eventually((project / "kernels/in").exists)
        with project.start() as second:
            assert "waiting for another doit" in second.stdout.readline()
            assert "entries" in project.doit("cache-stats")  # looking takes no lock
            project.write("kernels/go", "")
            assert "ok: 1 run, 3 up to date" in second.stdout.read()  # the generator, which has no `inputs`
        first.stdout.read()
    assert first.returncode == 0
    assert second.returncode == 0


@pytest.mark.slow
def test_eight_builds_share_a_cache_while_it_evicts(tmp_path):
    def checkout(name, cache):
        return Project(tmp_path / name, tmp_path / cache).sources(LEAN_LIBRARY, fill=FILL)

    def size_of(cache):
        return sum(path.stat().st_size for path in (tmp_path / cache).rglob("*.kp"))

    projects = [checkout(f"p{number}", "shared") for number in range(8)]
    for child in [project.start("compile", "cache_size=60K") for project in projects]:
        output = child.communicate()[0]
        assert child.returncode == 0, output
        assert "warning" not in output
    clean = checkout("clean", "own")
    clean.doit("compile")
    for project in projects:
        assert project.contents("build/src") == clean.contents("build/src")
    assert size_of("own") > 60 << 10  # so the shared one had to evict
    assert size_of("shared") <= 60 << 10


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n<<<<<<< HEAD\n"version": 1\n=======\n>>>>>>> b\n}', "merge conflict"),
        ('{"version": 2}', "newer"),
        ("{", "not a tuning file"),
    ],
)
def test_a_bad_tuning_file_is_named_and_left_alone(built, text, cause):
    project = built.write("kernels/twice/tuning/a100.json", text)
    error = project.fails().error("dispatch:twice")
    assert error.startswith("kernels/twice/tuning/a100.json: ")
    assert cause in error
    assert (project / "kernels/twice/tuning/a100.json").read_text() == text


def test_cleaning_removes_only_what_we_made(project):
    project.sources(fill=FILL).write("build/notes.txt", "mine").write("build/lib/mine.so", "mine")
    before = project.contents(".")
    project.doit("cache_dir=.", "cache_size=100K")
    project.doit("clean")
    project.doit("cache-clear", "cache_dir=.")
    after = project.contents(".")
    assert before.items() <= after.items()
    assert {name for name in after.keys() - before.keys() if not name.startswith("build/.state")} <= {
        "v1/kp-ledger",
        "v1/kp-running/lock",
    }


def test_a_missing_compiler_is_named(project, tmp_path):
    project.sources(fill=FILL)
    bare = {"PATH": str(tmp_path), "CUDA_HOME": "", "CUDACXX": ""}
    assert "names the compiler '/no/nvcc'" in project.fails("nvcc=/no/nvcc")
    assert "no g++ found" in project.fails(f"nvcc={NVCC}", env=bare)
    project.dodo(f"import sys\nsys.path[:] = [path for path in sys.path if not path.startswith({sys.prefix!r})]")
    assert "no nvcc found" in project.fails(env=bare)
    assert "compile" in project.doit("list", env=bare)
