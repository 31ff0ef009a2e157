"""What changes a variant's fingerprint, and what must not. Nothing here compiles a kernel."""

import os
import shutil
from pathlib import Path

import pytest

from pipeline.compile.builder import Builder, Tools
from pipeline.compile.candidates import Candidates
from pipeline.model.library import read_library
from pipeline.model.space import Defaults
from pipeline.project import layout
from pipeline.project.recipe import Recipe
from pipeline.store.folder import Folder
from pipeline.store.inputs import Checker
from pipeline.system import files
from pipeline.system.files import Scratch
from pipeline.tune.fingerprints import Fingerprints, plain_name
from tests.support.projects import NVCC
from tests.support.toolchain import ROOMY

SOURCE = '#include "fast.h"\n#include "op.h"\n'
KERNEL = "kernels/twice/k.cu"
TEMPLATE = f"{KERNEL}.j2"
SM = 90


@pytest.fixture
def here(project, monkeypatch):
    monkeypatch.chdir(project.root)
    return project.library(archs="'9.0'").op(source=SOURCE)


@pytest.fixture
def load(here, shared_cache):
    def load(nvcc=""):
        library = read_library()
        builder = Builder(Tools(nvcc, Folder(shared_cache, ROOMY), Scratch(layout.TEMPORARY), 1), Recipe.of(library))
        for path, source in builder.recipe.plain_objects().items():
            files.write(Path(path), builder.compile_source(source).data)
        op = library.ops[-1]
        candidates = Candidates(builder, op, Defaults(op).with_targets())
        files.write_all(layout.generated(op.name), candidates.texts(candidates.defaults))
        return Fingerprints(candidates)

    return load


@pytest.fixture
def fingerprint(load):
    return lambda *winners, nvcc="": load(nvcc).of({"dtype": "float32"}, SM, winners)


def script(path, text):
    files.write(path, f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


@pytest.mark.parametrize(
    ("setting", "variable"),
    [
        ("include_dirs = ['{}']", ""),
        ("nvcc_flags = ['-isystem', '{}']", ""),
        ("nvcc_flags = ['-Xcompiler=-iquote{}']", ""),
        ("nvcc_flags = ['--pre-include={}/fast.h']", ""),
        ("", "CPATH"),
    ],
)
def test_a_header_counts_but_not_its_place_or_its_comments(here, fingerprint, monkeypatch, tmp_path, setting, variable):
    def with_header(name, text):
        folder = tmp_path / name
        files.write_all(folder, {"fast.h": '#ifdef __CUDA_ARCH__\n#include "inner.h"\n#endif', "inner.h": text})
        here.library(setting.format(folder), archs="'9.0'")
        if variable:
            monkeypatch.setenv(variable, str(folder))
        return fingerprint()

    if "pre-include" in setting:
        here.write(KERNEL, '#include "op.h"\n')
    before = with_header("sdk", "int fast = 1;")
    assert with_header("moved", "// Fast.\r\nint fast=1;\r\n") == before
    assert with_header("sdk", "int fast = 2;") != before


def test_it_is_computed_as_it_was_for_the_files_that_users_have_committed(here, fingerprint):
    here.library("nvcc_flags = []", archs="'9.0'")
    here.write("kernels/twice/fast.h", '#define F(x) x >>= 1\nauto text = u8"a" R"(b)";')
    assert fingerprint() == "a8a57c20e84ec005fcd10c9f0549c80d"


def test_a_header_that_a_macro_names_counts(here, fingerprint):
    here.write(KERNEL, "#define TEXT(x) #x\n#ifdef __CUDA_ARCH__\n#include TEXT(fast.h)\n#endif\n")
    here.write("kernels/twice/fast.h", "int fast = 1;")
    before = fingerprint()
    here.write("kernels/twice/fast.h", "int fast = 2;")
    assert fingerprint() != before


def test_its_inputs_notice_a_header_that_appears(here, load):
    here.library("include_dirs = ['.']", archs="'9.0'").write("kernels/fast.h", "")
    asked = load()
    asked.of({"dtype": "float32"}, SM, [])
    assert not Checker().change(asked.inputs)
    here.write("kernels/twice/fast.h", "")
    assert Checker().change(asked.inputs) == "kernels/twice/fast.h appeared"


def test_flags_count_wherever_they_are_given(here, fingerprint, monkeypatch):
    found = [fingerprint()]
    variables = {"NVCC_APPEND_FLAGS": "-ftz=true", "NVCC_PREPEND_FLAGS": "-DA", "PTXAS_FLAGS": "-O1"}
    for name, value in (variables | {"OCG_FLAGS": "-O2", "NV_NVVM_VERSION": "nvvm70"}).items():
        monkeypatch.setenv(name, value)
        found.append(fingerprint())
    here.op(source=SOURCE, top="nvcc_flags = ['-optf=nvcc.txt', '-Xptxas=-optf=ptxas.txt']")
    for nvcc, ptxas in [("-DB", "-O0"), ("-DC", "-O0"), ("-DC", "-O3")]:
        here.write("nvcc.txt", nvcc).write("ptxas.txt", ptxas)
        found.append(fingerprint())
    found.append(fingerprint(nvcc=script(here / "bin/nvcc", f'exec {NVCC} -maxrregcount=32 "$@"')))
    assert len(set(found)) == len(found)


def test_only_the_architecture_that_serves_the_gpu_counts(here, fingerprint):
    before = fingerprint()
    here.library(archs="'8.0 9.0+PTX'")
    assert fingerprint() == before
    here.library(archs="'9.0a'")
    assert fingerprint() != before


def test_other_ops_variants_and_our_own_headers_do_not_count(here, fingerprint, monkeypatch):
    before = fingerprint()
    here.op("again").op(source=SOURCE, dtypes=["float16", "float32"])
    monkeypatch.setattr("pipeline.codegen.kernel.header", lambda op, candidate: "int newer;")
    assert fingerprint() == before


def test_the_machine_does_not_count(here, fingerprint, monkeypatch, tmp_path):
    before = fingerprint()
    files.write(tmp_path / "system/fast.h", "int fast;")
    host = script(tmp_path / "bin/g++", f'exec g++ -isystem {tmp_path}/system "$@"')
    monkeypatch.setenv("NVCC_APPEND_FLAGS", f"-ccbin {host} -allow-unsupported-compiler -t 4 -Xptxas -v")
    monkeypatch.chdir(shutil.copytree(here.root, tmp_path / "checkout"))
    (tmp_path / "cuda").symlink_to(os.path.dirname(os.path.dirname(os.path.realpath(NVCC))))
    assert fingerprint(nvcc=str(tmp_path / "cuda/bin/nvcc")) == before


def test_a_template_counts_as_it_is_rendered(here, fingerprint, monkeypatch):
    monkeypatch.setattr("pipeline.tune.fingerprints._FIRST_RENDERED", 1)
    text = "{% if A == 1 %}int loser;{% endif %}\n{% if A + B == 2 %}{% include 'winner.j2' %}{% endif %}\n"
    here.op(source=text, file="k.cu.j2", tune="params = { A = [0, 1], B = [0, 1] }")
    here.write("kernels/winner.j2", '#include "fast.h"').write("kernels/twice/fast.h", "int fast;")
    winner = {"A": 1, "B": 1}
    first = fingerprint(winner)
    here.write(TEMPLATE, "{# Two\nlines. #}\n// A is {{ A }}.\n" + text)
    assert fingerprint(winner) == first
    here.write("kernels/twice/fast.h", "int faster;")
    second = fingerprint(winner)
    assert second != first
    here.edit(TEMPLATE, "loser", "better")
    assert fingerprint(winner) != second


def test_plain_sources_count_if_they_may_be_called(here, fingerprint):
    here.library("sources = ['*.cpp']", archs="'9.0'")
    here.write(KERNEL, SOURCE + "int f() { if constexpr (WAY) return my::outer(); }")
    here.write("kernels/twice/fast.h", "namespace my { int outer(); } int unused();")
    here.write("kernels/outer.cpp", "int inner(); namespace my { int outer() { return inner(); } }")
    here.write("kernels/inner.cpp", "int inner() { return 1; }")
    before = fingerprint()
    here.write("kernels/unused.cpp", "int unused() { return 1; }").edit("kernels/inner.cpp", "1;", "1; /* one */")
    assert fingerprint() == before
    here.edit("kernels/inner.cpp", "1;", "2;")
    assert fingerprint() != before


def test_a_plain_source_that_only_instantiates_a_template_counts(here, fingerprint):
    here.library("sources = ['*.cpp']", archs="'9.0'")
    here.write(KERNEL, SOURCE + "template <class> int size(); int f() { return size<int>(); }")
    here.write("kernels/twice/fast.h", "")
    here.write("kernels/size.cpp", "template <class> int size() { return 1; } template int size<int>();")
    before = fingerprint()
    here.edit("kernels/size.cpp", "1;", "2;")
    assert fingerprint() != before


@pytest.mark.parametrize(
    ("symbol", "name"), [("f", "f"), ("_Z2f13Arg", "f1"), ("_ZNK2my3Box4sizeEv", "size"), ("_ZN3BoxC1Ev", "Box")]
)
def test_a_symbols_plain_name(symbol, name):
    assert plain_name(symbol) == name
