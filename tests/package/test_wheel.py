"""From a project to a wheel that works in a new virtual environment."""

import platform
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.projects import FILL

BIN = Path(sys.executable).parent

PYPROJECT = """
[build-system]
requires = ["kernel-pipeline"]
build-backend = "pipeline.backend"

[project]
name = "Demo.Kernels"
version = "1.2"
description = "Twice as much"
readme = "README.md"
requires-python = ">=3.9"
"""

OWN_INIT = """
"Our kernels."
from . import twice as _twice
from .layers.sums import total

__all__ = ["total", "twice"]
__version__ = "1.2"


def twice(x):
    raise NotImplementedError(f"it wraps {_twice.__name__}")
"""

C_PROGRAM = r"""
#include <stdio.h>
#include "demo.h"
int demo_answer(void);
int main(void) {
  int status = demo_twice(NULL, NULL, NULL);
  printf("%d %d %s\n", demo_answer(), status, demo_last_error());
}
"""

CMAKE_LISTS = """
cmake_minimum_required(VERSION 3.19)
project(app C)
find_package(demo ${WANTED} REQUIRED)
add_executable(app main.c)
target_link_libraries(app PRIVATE demo::demo)
"""


def sh(*cmd, **options):
    done = subprocess.run(cmd, capture_output=True, text=True, **options)
    assert done.returncode == 0, done
    return done.stdout


def shared_library(path, source, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    sh("gcc", "-shared", "-fPIC", "-xc", "-", "-o", path, f"-Wl,-soname,{path.name}", *flags, input=source)


def calling(function):
    return f'extern "C" int {function}();\nextern "C" int demo_answer() {{ return {function}(); }}\n'


ANSWER = "import demo; print(demo._library.functions.demo_answer())"


@pytest.fixture(scope="module")
def published(new_project, tmp_path_factory):
    """It is built from its sdist, and links to a library of the user's own, which needs another."""
    project = new_project().op().write("pyproject.toml", PYPROJECT).write("README.md", "# Demo\n")
    shared_library(project / "dep/libinner.so.1", "int inner(void) { return 41; }")
    outer = "int inner(void); int outer(void) { return inner() + 1; }"
    shared_library(project / "dep/libouter.so", outer, f"-L{project / 'dep'}", "-l:libinner.so.1")
    project.sources("link_flags = ['-Ldep', '-louter']\npython = '../python'", answer=calling("outer"))
    project.write("python/__init__.py", OWN_INIT).write("python/layers/sums.py", "total = sum\n")
    project.write("python/.#swap.py", "").write("build/left-over", "")

    folder = tmp_path_factory.mktemp("published")
    sh(sys.executable, "-m", "build", "--sdist", "--no-isolation", "--outdir", folder, cwd=project.root)
    (sdist,) = folder.glob("*.tar.gz")
    settings = ["-Cdevice=emulator", f"-Ccache_dir={project.env['KP_CACHE_DIR']}"]
    pip = [sys.executable, "-m", "pip"]
    sh(*pip, "wheel", "--no-build-isolation", "--no-index", "--no-cache-dir", *settings, sdist, cwd=folder)
    (wheel,) = folder.glob("*.whl")
    shutil.rmtree(project.root)

    sh(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    python = folder / "venv/bin/python"
    sh(*pip, "--python", python, "install", "--no-index", wheel)
    (site,) = folder.glob("venv/lib/*/site-packages")
    return SimpleNamespace(sdist=sdist, wheel=wheel, site=site, run=lambda code: sh(python, "-I", "-c", code).strip())


def test_the_name_is_the_projects_and_is_normalised(published):
    assert published.wheel.name.startswith("demo_kernels-1.2-py3-none-manylinux")


def test_the_tag_is_the_one_that_auditwheel_finds(published):
    tag = published.wheel.stem.rpartition("-")[2]
    assert f'platform tag: "{tag}"' in " ".join(sh(BIN / "auditwheel", "show", published.wheel).split())


def test_twine_accepts_both(published):
    assert sh(BIN / "twine", "--no-color", "check", "--strict", published.wheel, published.sdist).count("PASSED") == 2


def test_the_sdist_holds_nothing_that_was_built(published):
    with tarfile.open(published.sdist) as archive:
        assert [name for name in archive.getnames() if "/build/" in name] == []


def test_the_users_own_libraries_are_found(published):
    assert published.run(ANSWER) == "42"


def test_the_users_own_python_is_exported(published):
    code = "import demo; print(demo.total([1, 2]), demo.__version__, demo.__doc__, demo.twice.__module__, demo.__all__)"
    assert published.run(code) == "3 1.2 Our kernels. demo._own ['twice', 'register_torch_ops', 'total']"


def test_hidden_files_are_left_out(published):
    assert [name for name in zipfile.ZipFile(published.wheel).namelist() if "swap" in name] == []


def test_cmake_finds_the_package_by_its_version(published, tmp_path):
    (tmp_path / "main.c").write_text(C_PROGRAM)
    (tmp_path / "CMakeLists.txt").write_text(CMAKE_LISTS)
    configure = [BIN / "cmake", "-S", tmp_path, "-B", tmp_path / "out", f"-DCMAKE_PREFIX_PATH={published.site}"]
    assert b"version: 1.2" in subprocess.run([*configure, "-DWANTED=1.3"], capture_output=True).stderr
    sh(*configure, "-DWANTED=1.1")
    sh(BIN / "cmake", "--build", tmp_path / "out")
    assert sh(tmp_path / "out/app") == "42 1 twice: x is required\n"


def unpacked(project, folder):
    (wheel,) = (project / "build/dist").glob("*.whl")
    zipfile.ZipFile(wheel).extractall(folder)
    return wheel.name


@pytest.mark.parametrize(("name", "folder"), [("cublas", "nvidia/cu77/lib"), ("cutensor", "cutensor/lib")])
def test_nvidias_libraries_come_from_their_wheels(project, tmp_path, name, folder):
    """A small library stands in for each, in the place that its wheel gives it."""
    shared_library(project / f"toolkit/lib{name}.so.77", "int theirs(void) { return 1; }")
    shared_library(tmp_path / f"other/{folder}/lib{name}.so.77", "int theirs(void) { return 2; }")
    project.sources(f"link_flags = ['-Ltoolkit', '-l:lib{name}.so.77']", answer=calling("theirs"))
    assert f"needs lib{name}.so.77, but no dependency in pyproject.toml has '{name}'" in project.doit("wheel")

    project.write("pyproject.toml", f"{PYPROJECT}dependencies = ['nvidia-{name}']").write("README.md", "")
    assert "warning" not in project.doit("wheel")
    assert "manylinux" in unpacked(project, tmp_path / "site")
    assert sh(sys.executable, "-c", ANSWER, env={"PYTHONPATH": f"{tmp_path}/site:{tmp_path}/other"}) == "2\n"


def test_a_wheel_names_no_path_of_this_machine_and_asks_for_no_executable_stack(project, tmp_path):
    # With no name of its own, it would be looked for at the path that it was linked by.
    nameless = project / "kernels/libdep.so"
    flags = [f"-Wl,-rpath,{project / 'dep'}", "-Wl,-z,execstack"]
    sh("gcc", "-shared", "-xc", "-", "-o", nameless, *flags, input="int dep(void) { return 1; }")
    shutil.copy(nameless, project.write("kernels/py/a.py", "") / "kernels/py/own.so")
    link_flags = [str(nameless), f"-Xlinker=-rpath={project / 'dep'}"]
    project.sources(f"link_flags = {link_flags}\npython = 'py'", answer=calling("dep")).doit("wheel")
    assert "manylinux" in unpacked(project, tmp_path)
    shutil.rmtree(project.root)

    libraries = list(tmp_path.glob("demo/*.so"))
    assert len(libraries) == 3
    for library in libraries:
        described = sh("readelf", "--wide", "--dynamic", "--segments", library)
        assert str(project.root) not in described
        assert re.search(r"GNU_STACK.* RW ", described)
    assert sh(sys.executable, "-c", ANSWER, cwd=tmp_path) == "1\n"


def test_a_library_of_the_system_that_manylinux_does_not_promise_is_named(project, tmp_path):
    run = project.sources("link_flags = ['-l:libzstd.so.1']", answer=calling("ZSTD_versionNumber")).doit("wheel")
    assert "warning: the wheel needs libzstd.so.1, and will import only where" in run
    assert unpacked(project, tmp_path).endswith(f"-linux_{platform.machine()}.whl")


def test_an_editable_install_follows_each_build(project, tmp_path):
    project.sources(answer='extern "C" int demo_answer() { return 1; }')
    project.write("pyproject.toml", PYPROJECT).write("README.md", "")
    pip = [sys.executable, "-m", "pip", "install", "--no-build-isolation", "--no-index", "--target", tmp_path]
    sh(*pip, "-Cdevice=emulator", f"-Ccache_dir={project.env['KP_CACHE_DIR']}", "-e", project.root)
    answer = [sys.executable, "-c", f"import site; site.addsitedir('{tmp_path}'); {ANSWER}"]
    assert sh(*answer) == "1\n"
    project.edit("kernels/src/answer.cu", "1", "2").doit()
    assert sh(*answer) == "2\n"


def test_a_call_of_the_driver_links_and_loads_with_none_and_reaches_one(project, tmp_path):
    source = """
        #include <cuda.h>
        extern "C" int demo_answer() { return cuMemsetD8(1, 20, 300); }
        """
    project.sources("link_flags = ['-lcuda']", answer=source).doit()
    driver = "int cuMemsetD8_v2(long at, char value, long count) { return at + value + count; }"
    shared_library(tmp_path / "libcuda.so.1", driver)
    assert "libcuda" not in sh("readelf", "--dynamic", project / "build/lib/demo/libdemo.so")
    ask = partial(sh, sys.executable, "-c", ANSWER, cwd=project / "build/lib")
    assert ask(env={"LD_LIBRARY_PATH": str(tmp_path)}) == "321\n"
    assert ask() != "321\n"


def test_a_change_to_what_ships_is_noticed(project, tmp_path):
    project.sources("python = 'py'", fill=FILL).write("kernels/py/a.py", "")
    project.write("pyproject.toml", PYPROJECT).write("README.md", "").doit("wheel")
    assert project.doit("wheel").ran == set()
    assert project.write("README.md", "New").doit("wheel").ran == {"wheel"}
    assert "wheel" in project.write("kernels/py/a.py", "a = 1").doit("wheel").ran
    (project / "kernels/py/a.py").rename(project / "kernels/py/b.py")
    project.doit("wheel")
    unpacked(project, tmp_path)
    assert [path.name for path in tmp_path.glob("demo/?.py")] == ["b.py"]


def test_two_libraries_keep_their_statics_apart(new_project, tmp_path):
    folders = []
    for number, name in enumerate(["one", "two"], 1):
        source = f"inline int& setting() {{ static int value = {number}; return value; }}\n"
        project = new_project().write("kernels/a.cpp", f'{source}extern "C" int {name}() {{ return setting(); }}')
        project.write("kernels/library.toml", f"name = '{name}'\narchs = ['8.0']\nsources = ['a.cpp']").doit()
        folders.append(project / f"build/lib/{name}")
    loaded = "import one, two; print(one._library.functions.one(), two._library.functions.two())"
    assert sh(sys.executable, "-c", loaded, env={"PYTHONPATH": ":".join(str(one.parent) for one in folders)}) == "1 2\n"

    main = "int one(void), two(void); int main(void) { return one() == 1 && two() == 2 ? 0 : 1; }"
    flags = [flag for folder in folders for flag in (f"-L{folder}", f"-Wl,-rpath,{folder}", f"-l{folder.name}")]
    sh("gcc", "-xc", "-", *flags, "-o", tmp_path / "linked", input=main)
    assert subprocess.call([tmp_path / "linked"]) == 0


def test_two_packages_keep_their_libraries_of_one_name_apart(new_project):
    """The two differ only in what they need, which has a folder of its own and is found by a run path."""
    folders = []
    for number, name in enumerate(["one", "two"], 1):
        project = new_project().write("kernels/a.cpp", calling("outer"))
        shared_library(project / "dep/more/libinner.so", f"int inner(void) {{ return {number}; }}")
        flags = [f"-L{project / 'dep/more'}", "-linner", "-Wl,--enable-new-dtags,-rpath,$ORIGIN/more"]
        shared_library(project / "dep/libouter.so", "int inner(void); int outer(void) { return inner(); }", *flags)
        table = f"name = '{name}'\narchs = ['8.0']\nsources = ['a.cpp']\nlink_flags = ['-Ldep', '-louter']"
        project.write("kernels/library.toml", table).doit()
        shutil.rmtree(project / "dep")
        folders.append(str(project / "build/lib"))
    loaded = "import one, two; print(*(package._library.functions.demo_answer() for package in (one, two)))"
    assert sh(sys.executable, "-c", loaded, env={"PYTHONPATH": ":".join(folders)}) == "1 2\n"
