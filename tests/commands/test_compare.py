"""`doit compare`."""

import re
import subprocess

import pytest

from pipeline import PipelineError
from pipeline.commands.compare import command, comparison
from pipeline.commands.compare.comparison import Change, Comparison
from pipeline.commands.compare.snapshot import Item, Place
from pipeline.device.device import Counts, LaunchCounts
from pipeline.model.archs import Target
from pipeline.model.op import Workload
from pipeline.nvcc.compile_log import Kernel
from pipeline.verify.counts import Counted
from tests.support.projects import FILL, Project, kernel_file
from tests.support.stand_in import FILE, log

TILED = "__shared__ volatile float tile[64 * STRIDE]; tile[threadIdx.x * STRIDE] = i < n ? x[i] : 0; "
TILED += "if (i < n) out[i] = 2 * tile[threadIdx.x * STRIDE];"


def git(folder, *words):
    settings = ["user.name=tests", "user.email=tests@example.invalid", "protocol.file.allow=always"]
    options = [word for setting in settings for word in ("-c", setting)]
    return subprocess.check_output(["git", *options, *words], cwd=folder, text=True)


def commit(folder):
    (folder / ".gitignore").write_text("build/\n__pycache__/\n")
    git(folder, "init", "--quiet")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message", "A state")


def all_but_builds(folder):
    paths = [path for path in folder.rglob("*") if path.is_file()]
    return {path: path.read_bytes() for path in paths if {"build", "__pycache__"}.isdisjoint(path.parts)}


def test_what_has_changed_is_listed_and_nothing_is_touched(tmp_path, shared_cache):
    project = Project(tmp_path / "a folder/project", shared_cache)
    source = kernel_file("twice", TILED)
    project.op(source=source, tune="params = { STRIDE = [1, 32] }", n=64).op("same").sources(fill=FILL)
    commit(tmp_path)
    project.edit("kernels/twice/op.toml", "[1, 32]", "[32, 1]").sources(fill=FILL + "__global__ void newer() {}\n")
    git(tmp_path, "add", "a folder/project/kernels/src")
    before = all_but_builds(tmp_path)

    run = project.doit("compare", "HEAD")
    page = (project / "build/compare.md").read_text()
    (row,) = [line for line in page.splitlines() if line.startswith("| twice | dtype")]
    assert "| dtype=float32 STRIDE=1 → 32 | kernel | sm_80 |" in row
    assert "shared bytes 256 → 8,192" in row
    assert "bank conflicts 0 → 124" in row  # two warps each store and load, in 32 passes
    assert "bytes read" not in row
    assert "| src/fill.cu |  | newer | sm_80 | added |" in page
    assert "Unchanged: 2 of 4 kernels" in page
    assert re.search(r"\| src/fill.cu \| sm_80 \| [\d.]+ k?B \| [\d.]+ k?B \| \+\d+ \|", page)
    assert "same" not in page
    assert "µs" not in page
    assert "bank conflicts 0 → 124" in run
    assert all_but_builds(tmp_path) == before


def test_on_a_gpu_both_are_timed_in_turns_and_nothing_is_tuned(gpu):
    commit(gpu.root)
    gpu.edit("kernels/bump/k.cu", '{"40",', '{"50",').edit("kernels/bump/k.cu", '"%d/', '"new%d/')
    gpu.doit("compare", "HEAD")
    page = (gpu / "build/compare.md").read_text()
    assert "| n=1000 | Fake A100 | 40,000.0 µs ± 0.0% | 50,000.0 µs ± 0.0% | +25.0%, slower |" in page
    assert "| n=10 | Fake A100 | 4,000.0 µs ± 0.0% | 4,000.0 µs ± 0.0% | +0.0%, within the noise |" in page
    sampled = [row[2] for row in log(gpu) if row[3] == "sample" and row[2].endswith("/1000")]
    assert sampled == ["0/1000", "new0/1000"] * 13
    assert not (gpu / FILE).exists()


def test_a_revision_that_does_not_build_is_named(project):
    commit(project.sources(fill="int x = nope;\n").root)
    error = project.sources(fill=FILL).fails("compare", "HEAD").output
    assert "HEAD does not build" in error
    assert '"nope" is undefined' in error
    assert "name one git revision" in project.fails("compare")


def test_a_revision_comes_whole_with_its_submodules(tmp_path, monkeypatch):
    inner, outer = tmp_path / "inner", tmp_path / "outer"
    for folder in (inner, outer):
        folder.mkdir()
        (folder / "file").write_text("old")
        (folder / ".gitattributes").write_text("file export-ignore\n")
        commit(folder)
    git(outer, "submodule", "--quiet", "add", inner, "third party")
    commit(outer)
    (outer / "third party/file").write_text("new")
    monkeypatch.chdir(outer)
    tree = command.export_revision("HEAD", tmp_path / "exported").here
    assert (tree / "file").read_text() == (tree / "third party/file").read_text() == "old"
    for unknown in ("nowhere", "--all", "HEAD:file"):
        with pytest.raises(PipelineError, match="git knows no commit"):
            command.export_revision(unknown, tmp_path / "other")


def test_a_kernel_that_takes_anothers_place_is_set_against_it():
    def item(launched, conflicts):
        kernels = [Kernel(name, "sm_80", registers, 0, 0, 128) for name, registers in [("plain", 20), ("padded", 24)]]
        launches = [LaunchCounts(launched, {"k.cu:1": Counts(bank_conflicts=conflicts)})]
        return Item(Place("op", target="sm_80"), {}, kernels, Counted(Target(80), Workload({}), launches))

    (change,) = comparison.changes([item("plain", 31)], [item("padded", 0)])
    assert (change.kernel, change.what) == ("plain → padded", "registers 20 → 24, bank conflicts 31 → 0")


def test_names_stay_text_and_a_comment_stays_short_enough():
    change = Change("my_op", "MODE=a|b", "_k<*T*>", "@team #1", "registers 1 → 2")
    page = comparison.as_markdown(Comparison("main", [change] * 5000, uncounted={}, timed=[]))
    assert r"| my_op | MODE=a\|b | \_k\<\*T\*\> | @<!---->team #<!---->1 |" in page
    assert len(page) < 65536
    assert "more rows" in page
