"""Whose name and version a wheel takes, and what may lie in the `python` folder."""

import subprocess
import tarfile

import pytest

from pipeline import PipelineError, backend
from pipeline.model.library import read_library
from pipeline.package import metadata, own_python, wheel

OURS = '[build-system]\nbuild-backend = "pipeline.backend"\n'


def summary():
    return metadata.summary(metadata.read("demo", "3.0"))


@pytest.mark.parametrize(
    ("pyproject", "version"),
    [
        (f'{OURS}[project]\nname = "a"\nversion = "1.0"', "1.0"),
        (f'\ufeff{OURS}[project]\r\nname = "a"\r\nversion = "1.0"', "1.0"),
        (f'{OURS}[project]\nname = "a"\ndynamic = ["version"]', "3.0"),
        (f'{OURS}[project]\nname = "a"\ndynamic = ["version"]\n[tool.hatch.version]\npath = "about.py"', "2.0"),
        (OURS, "3.0"),
        ('[project]\nname = "larger"\nversion = "9"  # not built by pipeline.backend', "3.0"),
        ("not even TOML", "3.0"),
    ],
)
def test_only_a_project_with_our_backend_has_the_say(here, pyproject, version):
    here.write("pyproject.toml", pyproject.encode()).write("about.py", '__version__ = "2.0"')
    assert summary().version == version


def test_a_version_that_is_overruled_is_pointed_out(here):
    here.write("pyproject.toml", f'{OURS}[project]\nname = "a"\nversion = "1.0"')
    assert "not kernels/library.toml's 3.0" in metadata.version_notes("3.0", summary())[0]
    assert metadata.version_notes("0.0.0", summary()) == []


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ('version = "1"', "project.name"),
        ('name = "a"', "project.version"),
        ('name = "a"\nversion = "one"', "Invalid version"),
        ('name = "a"\nversion = "1"\nreadme = "gone.md"', "gone.md"),
        ('name = "a"\nversion = "1"\ndependencies = "torch"', "project.dependencies"),
        ("name = ", "not valid TOML"),
    ],
)
def test_a_mistake_names_the_file_and_the_cause(here, table, cause):
    here.write("pyproject.toml", f"{OURS}[project]\n{table}")
    with pytest.raises(PipelineError, match=f"^pyproject.toml: .*{cause}"):
        summary()


def test_a_build_on_a_machine_with_no_toolkit_asks_for_nvidias_wheels():
    (requirement,) = backend.get_requires_for_build_wheel()
    assert requirement.startswith("cuda-toolkit[")
    assert backend.get_requires_for_build_wheel({"nvcc": "/opt/nvcc"}) == []


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("twice.py", "would hide the op 'twice'"),
        ("twice/layers.py", "would hide the op 'twice'"),
        ("_ops.py", "the generated package uses the name '_ops'"),
    ],
)
def test_a_module_may_not_take_a_name_of_the_packages(here, path, cause):
    here.op().library("python = 'py'").write(f"kernels/py/{path}", "")
    with pytest.raises(PipelineError, match=f"kernels/py/{path}: .*{cause}"):
        own_python.sources(read_library())


@pytest.mark.parametrize(("folder", "cause"), [("gone", "is not a folder"), ("..", "a folder of their own")])
def test_the_python_key_names_a_folder_of_modules(here, folder, cause):
    here.op().library(f"python = '{folder}'")
    with pytest.raises(PipelineError, match=f"python: .*{cause}"):
        read_library()


def test_a_module_that_does_not_compile_is_refused(here):
    here.write("python/layers.py", "class Linear:\n  def __init__(self)\n").write("python/notes.txt", "def (")
    with pytest.raises(PipelineError, match=r"(?s)python/layers.py is not valid Python.*line 2"):
        own_python.read("python/layers.py")
    assert own_python.read("python/notes.txt") == b"def ("


def in_sdist(folder):
    with tarfile.open(folder / backend.build_sdist(str(folder))) as archive:
        return {name.partition("/")[2] for name in archive.getnames()}


@pytest.mark.parametrize("table", ["tool.hatch.build", "tool.hatch.build.targets.sdist"])
def test_an_sdist_holds_nothing_hidden_ignored_or_excluded(here, tmp_path, table):
    here.write("pyproject.toml", f'{OURS}[{table}]\nexclude = ["*.key", "!.clang-format"]')
    subprocess.run(["git", "init", "--quiet"], check=True)
    here.write(".git/info/exclude", "mine*").write("kernels/.gitignore", "local.toml")
    private = [".env", "kernels/.env.local", ".aws/credentials", "a.key", "mine [1].txt", "kernels/local.toml"]
    for path in [*private, "build/x", "cache/x", ".clang-format", "local.toml"]:
        here.write(path, "")
    kept = {"PKG-INFO", "pyproject.toml", "dodo.py", "kernels/library.toml", ".clang-format", "local.toml"}
    assert in_sdist(tmp_path) == kept


def test_an_sdist_holds_a_hidden_file_that_is_asked_for(here, tmp_path):
    here.write("pyproject.toml", f'{OURS}[tool.hatch.build.targets.sdist]\ninclude = ["kernels", ".version"]')
    here.write(".version", "").write("kernels/.env", "")
    assert in_sdist(tmp_path) == {"PKG-INFO", "pyproject.toml", "kernels/library.toml", ".version"}


def test_an_sdist_holds_a_linked_folder_by_each_of_its_paths_and_no_link(here, tmp_path):
    here.write("pyproject.toml", OURS).write("third_party/dep/dep.h", "").write("../outside.h", "text")
    (here / "kernels/dep").symlink_to("../third_party/dep")
    (here / "kernels/loop").symlink_to("..")
    (here / "kernels/outside.h").symlink_to("../../outside.h")
    assert in_sdist(tmp_path) >= {"third_party/dep/dep.h", "kernels/dep/dep.h", "kernels/outside.h"}
    with tarfile.open(*tmp_path.glob("*.tar.gz")) as archive:
        assert [member.name for member in archive if not member.isfile()] == []


def test_a_wheel_leaves_out_the_users_files_that_are_excluded(here):
    here.write("pyproject.toml", f'{OURS}[tool.hatch.build]\nexclude = ["python/private"]').write(".gitignore", "*.py")
    sources = {"private/a.py": "kernels/../python/private/a.py", "b.py": "kernels/../python/b.py"}
    assert wheel.excluded(metadata.read("demo", "1"), sources) == {"private/a.py"}
