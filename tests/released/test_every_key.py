"""A project with every TOML key, the package that it gives, and the tuning file that the release wrote for it."""

import ast
import ctypes
import inspect
import json
import re
import subprocess

import numpy as np
import pytest

from tests.support.projects import NVCC
from tests.support.released import SAVED, restore

TUNING_FILE = "kernels/scale/tuning/fake-a100.json"
RELEASES_NVCC = "13.0.88"
NEW_DTYPE_CODES = " , kDLFloat8_e8m0fnu = 14 , kDLFloat4_e2m1fn = 17"


@pytest.fixture(scope="module")
def project(new_project):
    project = restore("every_key", new_project())
    # Another nvcc makes the winners stale, and rightly so.
    version = re.search(r", V([\d.]+)", subprocess.check_output([NVCC, "--version"], text=True))[1]
    project.edit(TUNING_FILE, RELEASES_NVCC, version)
    return project


@pytest.fixture(scope="module")
def tuning_text(project):
    """From before the build."""
    return (project / TUNING_FILE).read_text()


@pytest.fixture(scope="module")
def run(project, tuning_text):
    return project.doit("wheel")


@pytest.fixture(scope="module")
def demo(project, run):
    return project.package()


def declarations(header):
    """Its words, without comments or layout."""
    return re.findall(r"\w+|\S", re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.S))


def stubs(path):
    """Each function's line in a .pyi file."""
    functions = [node for node in ast.parse(path.read_text()).body if isinstance(node, ast.FunctionDef)]
    return [f"{node.name}({ast.unparse(node.args)}) -> {ast.unparse(node.returns)}" for node in functions]


def test_it_reads_without_a_compiler(unbuilt):
    assert "demo for sm_80: 2 ops, 2 sources, 1 generators" in restore("every_key", unbuilt).doit("doctor")


def test_the_keys_of_library_toml_reach_the_library(project, run):
    library = ctypes.CDLL(str(project / "build/lib/demo/libdemo.so"))
    assert library.demo_digits() == 1234  # from nvcc_flags, include_dirs, a generator, and the source's own flags
    assert library.demo_host() == 7
    assert library.demo_alias() == 7  # from link_flags
    assert len(list(project.root.glob("build/dist/demo-1.2.3-*.whl"))) == 1


def test_an_op_takes_its_defaults_and_its_optional_tensor(demo):
    x = np.float32([1, 2])
    assert demo.scale(x, None).tolist() == [2, 4]
    assert demo.scale(x, np.float32([10, 20]), 3.0).tolist() == [13, 26]


def test_what_was_left_out_gives_its_reason(demo):
    with pytest.raises(ValueError, match="too slow to be of use"):
        demo.scale(np.float64([1]), None)
    with pytest.raises(ValueError, match="give a negative factor"):
        demo.scale(np.float32([1]), None, negate=True)
    with pytest.raises(RuntimeError, match="it uses PTX"):
        demo.raw(np.int32([1]), 1, [1])
    with pytest.raises(RuntimeError, match="it is not written yet"):
        demo.later(np.float32([1]))


@pytest.mark.parametrize("backend", ["lib", "emulated"])
def test_the_c_header_declares_what_it_did(project, run, backend):
    words = " ".join(declarations(project / f"build/{backend}/demo/demo.h"))
    assert words.replace(NEW_DTYPE_CODES, "") == " ".join(declarations(SAVED / "package/demo.h"))


@pytest.mark.parametrize("backend", ["lib", "emulated"])
def test_the_type_stubs_declare_what_they_did(project, run, backend):
    assert stubs(project / f"build/{backend}/demo/__init__.pyi") == stubs(SAVED / "package/__init__.pyi.txt")


def test_the_packages_functions(demo):
    assert {name: str(inspect.signature(getattr(demo, name))) for name in demo.__all__} == {
        "later": "(x, eps=None, fast=None, *, stream=None)",
        "raw": "(x, k, pad, limit=None, *, stream=None)",
        "scale": "(x, bias, factor=2.0, *, negate=False, stream=None)",
        "register_torch_ops": "()",
    }


def test_the_tuning_files_winner_ships_beside_the_default(project, run):
    library = (project / "build/lib/demo/libdemo.so").read_bytes()
    assert b"Fake A100" in library
    assert set(re.findall(rb"way-[a-z-]+", library)) == {b"way-by-default", b"way-that-wins"}


@pytest.mark.parametrize("note", ["dropped:", "unused:", "untuned:", "warning:"])
def test_the_tuning_file_is_taken_without_remark(run, note):
    assert note not in run


def test_its_winners_count_as_stale_since_it_has_no_digest_of_todays_kind(run):
    assert f"stale: {TUNING_FILE} is shipped, but perhaps the kernel changed" in run


def test_the_tuning_file_is_left_as_it_was(project, run, tuning_text):
    assert (project / TUNING_FILE).read_text() == tuning_text


def test_the_log_of_the_search_is_in_the_t4_format(project, run):
    log = json.loads((project / "build/tuning/scale.json").read_text())
    assert log["schema_version"] == "1.0.0"
    assert len(log["results"]) == 3
    for row in log["results"]:
        assert row["configuration"].keys() == {"dtype", "negate", "WAY"}
        assert row["invalidity"] == "correct"
