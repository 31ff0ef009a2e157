"""A new user's first hours: the README's example and both guides, followed as they are written."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.projects import ROOT, Project, require

BIN = Path(sys.executable).parent
# A block of code: the file that the line above it names, if any, then its language and its text.
BLOCK = re.compile(r"(?:`(\S+)`:\n\n)?```(\w+)\n(.*?)```", re.S)


def sh(*cmd, **options):
    done = subprocess.run(cmd, capture_output=True, text=True, **options)
    assert done.returncode == 0, done
    return done.stdout


def follow(page, project):
    """Writes the page's files, and builds wherever it quotes a message. Gives how each build ended, and what ran."""
    builds, printed = [], []
    for path, kind, text in BLOCK.findall((ROOT / page).read_text()):
        if kind == "diff":
            context, *added = (line[1:] for line in text.splitlines(keepends=True))
            project.edit(path, context, "".join([context, *added]))
        elif path:
            project.write(path, text)
        elif kind == "text":
            run = project.attempt(*["wheel"] * text.startswith("wheel"))
            assert " ".join(text.split()) in " ".join(run.output.split()), run
            builds.append("passed" if run.status == 0 else "failed")
        elif text.startswith("PYTHONPATH"):
            printed.append(sh("bash", "-c", text, cwd=project.root, env=os.environ | {"PATH": f"{BIN}:/bin"}))
    return builds, printed


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """An environment in which `pipeline` is the built wheel's."""
    folder = tmp_path_factory.mktemp("installed")
    sh(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=ROOT)
    (wheel,) = folder.glob("*.whl")
    sh(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", folder / "site", wheel)
    env = {"PYTHONPATH": str(folder / "site")}
    assert str(folder) in sh(sys.executable, "-c", "import pipeline; print(pipeline)", env=os.environ | env, cwd=folder)
    return folder / "site/bin", env


def test_the_tutorial_from_kp_init_to_a_wheel(installed, tmp_path, shared_cache):
    scripts, env = installed
    sh(scripts / "kp-init", "mylib", cwd=tmp_path, env=os.environ | env)
    written = {path: path.read_bytes() for path in (tmp_path / "mylib").rglob("*") if path.is_file()}
    again = subprocess.run([scripts / "kp-init", "mylib"], cwd=tmp_path, env=os.environ | env, capture_output=True)
    assert again.returncode == 1
    assert b"already exists" in again.stderr
    project = Project(tmp_path / "mylib", shared_cache)
    project.env |= env
    for path, data in written.items():
        path.write_bytes(data)

    builds, printed = follow("docs/tutorial.md", project)
    assert builds == ["failed", "failed", "passed"]
    assert printed == ["[5. 5.]\n"]
    assert not (project / "build/dist").exists()

    project.edit("pyproject.toml", "0.1.0", "1.2")
    project.doit("wheel")
    (wheel,) = (project / "build/dist").glob("mylib-1.2-*.whl")
    sh(sys.executable, "-m", "pip", "install", "--no-index", "--target", tmp_path / "site", wheel)
    shutil.rmtree(project / "build")
    # -S and an empty PATH leave it without this tool, NumPy or nvcc.
    bare = {"PYTHONPATH": str(tmp_path / "site"), "PATH": ""}
    assert "saxpy" in sh(sys.executable, "-S", "-c", "import mylib; print(mylib.__all__)", env=bare, cwd="/")

    (tmp_path / "site/use.py").write_text(
        "import mylib, numpy\nx = numpy.ones(1)\nmylib.saxpy(2, x, x).sum()\nmylib.saxpy('2', x, x)\n"
    )
    checked = subprocess.run([BIN / "mypy", "use.py"], cwd=tmp_path / "site", capture_output=True, text=True)
    assert re.findall(r"^(\S+): error", checked.stdout, re.M) == ["use.py:4"], checked


def test_the_readmes_example(project):
    assert follow("README.md", project) == (["failed"], [])


@pytest.mark.slow
def test_the_guide_to_a_tensor_core_product(project):
    require(importlib.util.find_spec("torch"), "PyTorch")
    project.edit("kernels/library.toml", '"demo"', '"mylib"\nversion = "0.1.0"')
    builds, printed = follow("docs/tensor-cores.md", project)
    assert builds == ["failed", "passed", "failed", "passed", "passed"]
    assert printed == ["tensor(64.)\n"]


PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
