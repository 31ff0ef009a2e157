"""build/.state: the folder records-v1, and doit-v1.json."""

import pytest

from pipeline.engine.records import Records

DROPPED = """
[[generators]]
name = "dropped"
run = 'echo "// dropped" > "$KP_OUT/dropped.h"'
"""


def test_every_record_opens(old, monkeypatch):
    monkeypatch.chdir(old.root)
    records = Records().by_task
    of_generators = {"codegen:kept", "codegen:dropped", "compile:kept", "compile:dropped"}
    assert records.keys() == of_generators | {"compile:fill.cu", "link", "verify"}
    record = records["codegen:kept"]
    assert list(record.owned) == ["build/gen/kept"]
    assert list(record.outputs) == ["build/gen/kept/kept.h"]
    assert record.key_inputs["architecture"] == ["sm_80"]
    assert record.seconds == pytest.approx(0.011, abs=0.001)


def test_a_users_task_is_up_to_date_until_its_input_changes(old):
    assert old.doit("copy").ran == set()
    old.write("notes.txt", "new notes")
    assert old.doit("copy").ran == {"copy"}


def test_an_ignored_task_stays_ignored_until_it_is_forgotten(old):
    assert "skipped: ignored: marked by `doit ignore`" in old.doit("ignored")
    old.doit("forget", "ignored")
    assert "status 1" in old.fails("ignored").error("ignored")


def test_the_outputs_of_a_task_that_no_longer_exists_are_removed(old):
    old.edit("kernels/library.toml", DROPPED, "")
    assert (old / "build/gen/dropped/dropped.h").exists()
    old.doit("codegen:kept")
    assert list(old.contents("build/gen")) == ["build/gen/kept/kept.h"]


def test_doit_clean_removes_them_too(old):
    old.edit("kernels/library.toml", DROPPED, "")
    old.doit("clean")
    assert not (old / "build/gen").exists()


@pytest.mark.nvcc
def test_why_explains_a_compile_that_the_release_recorded(old):
    old.doit("codegen")  # stages are explained only once the generated files are up to date
    old.edit("kernels/fill.cu", "1.0f", "2.0f")
    run = old.doit("why", "link")
    assert "compile:fill.cu would run:" in run
    assert "cicc compute_80: runs" in run
    assert "link would run" in run


def test_graph_shows_the_releases_times(old):
    old.doit("graph")
    assert "compile:fill.cu (1.0 s)" in (old / "build/graph.dot").read_text()


@pytest.mark.nvcc
def test_report_shows_the_releases_last_build(old):
    old.doit("report")
    assert "cicc compute_80" in (old / "build/report.html").read_text()


@pytest.mark.nvcc
def test_a_build_over_it_keeps_the_users_state_and_is_then_up_to_date(old, shared_cache):
    old.env["KP_CACHE_DIR"] = str(shared_cache)
    run = old.doit()
    assert "link" in run.ran
    assert "copy" not in run.ran
    assert "skipped: ignored" in run
    assert old.doit().ran == {"codegen:kept", "codegen:dropped"}  # they have no `inputs`
