"""Fixtures for projects on disk, and the `nvcc` marker.

`pytest -m "not nvcc"` runs the quick tests, which need no compiler. A test has the marker if it uses a fixture that
builds, or if it sets it itself. Any other test is kept from nvcc, so a missing marker is a failure on every machine.
"""

import compileall
import fcntl
import os
import shutil
import subprocess

import pytest
from hypothesis import settings

from tests.support.projects import NO_NVCC, NVCC, ROOT, Project

pytest_plugins = ["tests.support.hardware", "tests.support.stand_in", "tests.support.trials"]

# `new_project` and `project` count too, since they use `emulator_cache`.
FIXTURES_THAT_BUILD = {"emulator_cache", "cold"}

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_sessionstart():
    # Hundreds of processes import the package, and PYTHONDONTWRITEBYTECODE may be set.
    compileall.compile_dir(ROOT / "pipeline", quiet=1)


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if FIXTURES_THAT_BUILD.intersection(item.fixturenames):
            item.add_marker(pytest.mark.nvcc)


class PopenWithoutNvcc(subprocess.Popen):
    """Refuses a command that names nvcc itself, and so would not look at CUDACXX."""

    def __init__(self, args, *more, **options):
        if NVCC in str(args):
            pytest.fail(f"this test runs nvcc, so it needs pytest.mark.nvcc: {args}")
        super().__init__(args, *more, **options)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """This is a hook and not a fixture, so that it covers the fixtures of a wider scope too."""
    with pytest.MonkeyPatch.context() as patch:
        if not item.get_closest_marker("nvcc"):
            patch.setenv("CUDACXX", NO_NVCC)
            patch.setattr(subprocess, "Popen", PopenWithoutNvcc)
        return (yield)


def pytest_runtest_setup(item):
    wants_slow = os.environ.get("KP_TEST_ALL") or "slow" in item.config.option.markexpr
    if item.get_closest_marker("slow") and not wants_slow:
        pytest.skip("it is slow; `-m slow` and CI run it")
    if item.get_closest_marker("nvcc") and NVCC == NO_NVCC:
        pytest.fail('there is no nvcc; -m "not nvcc" selects the tests that need none', pytrace=False)


@pytest.fixture(scope="session", autouse=True)
def clean_environment():
    """The developer's own settings must not reach the projects under test."""
    for name in list(os.environ):
        if (name.startswith("KP_") and not name.startswith("KP_TEST_")) or name in ("TORCH_CUDA_ARCH_LIST", "MAX_JOBS"):
            del os.environ[name]


@pytest.fixture(scope="session")
def common_folder(tmp_path_factory):
    """The same for all test processes."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session")
def emulator_cache(common_folder):
    """Holds the emulator and nothing else. A test that needs a cache of its own starts from a copy."""
    cache = common_folder / "emulator-cache"
    with (common_folder / "emulator.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not cache.exists():
            # A `doit` in the checkout has compiled the same files, which take a minute.
            borrowing = [f"remote={ROOT / 'cache'}", "remote_mode=read-only"] if (ROOT / "cache").is_dir() else []
            Project(common_folder / "emulator", cache).op().doit("_device", *borrowing)
            shutil.copytree(cache, common_folder / "shared-cache")
    return cache


@pytest.fixture(scope="session")
def shared_cache(common_folder, emulator_cache):
    return common_folder / "shared-cache"


@pytest.fixture(scope="session")
def new_project(tmp_path_factory, shared_cache):
    return lambda: Project(tmp_path_factory.mktemp("project"), shared_cache)


@pytest.fixture
def project(new_project):
    """A project to build. A test that compiles nothing takes `unbuilt` instead."""
    return new_project()


@pytest.fixture
def cold(tmp_path):
    """A project with a cache of its own, for counting hits and misses."""
    return Project(tmp_path / "project")


@pytest.fixture
def unbuilt(tmp_path):
    """A project for a test that needs no nvcc: it reads the TOML files, or runs a doit that compiles nothing.

    It has the methods of `project`, but does not bring the `nvcc` marker with it.
    """
    return Project(tmp_path / "project")


@pytest.fixture
def here(unbuilt, monkeypatch):
    """A project in the current folder, to be read by this process."""
    monkeypatch.chdir(unbuilt.root)
    return unbuilt
