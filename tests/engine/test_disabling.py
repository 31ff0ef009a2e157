import numpy as np
import pytest

from tests.support.projects import FILL


def test_a_disabled_op_is_skipped_and_its_reason_shows_everywhere(project):
    project.op().op("broken", "this is not CUDA", top="disabled = 'waits for a fix'")
    run = project.doit()
    assert "link" in run.ran
    assert [task for task in run.ran if "broken" in task] == []
    stages = ("codegen", "check", "compile", "tune", "dispatch", "verify")
    assert f"skipped: {', '.join(f'{stage}:broken' for stage in stages)}: waits for a fix" in run
    listed = [line for line in project.doit("list", "--all").output.splitlines() if ":broken" in line]
    assert len(listed) == len(stages)
    for line in listed:
        assert line.endswith("disabled: waits for a fix")
    assert "ERROR: compile:broken is disabled: waits for a fix" in project.fails("compile:broken")

    assert project.package().twice(np.float32([1])) == 2
    for backend in ("lib", "emulated"):
        with pytest.raises(RuntimeError, match="broken: the op is disabled: waits for a fix"):
            project.package(backend).broken(np.float32([1]))


def test_disabling_an_op_removes_what_it_built(project):
    project.op().op("other").doit("compile")
    project.op("other", top="disabled = 'no'").doit("compile")
    assert [path.name for path in (project / "build/obj").iterdir()] == ["twice"]


def test_a_disabled_creator_takes_its_dependents_with_it(project):
    project.sources(fill=FILL).dodo("""
        @disable(reason="no docs server")
        def task_docs():
            yield {"name": "html", "actions": [shell("false")], "targets": ["index.html"]}
        def task_upload():
            return {"actions": [shell("false")], "file_dep": ["index.html"]}
        def task_announce():
            return {"actions": [shell("false")], "task_dep": ["upload", "link"]}
        @disable
        def task_bare():
            return {"actions": [shell("false")]}
        def task_fine():
            return {"actions": [shell("touch fine")]}
    """)
    run = project.doit()
    assert "skipped: docs:html, upload, announce: no docs server" in run
    assert "skipped: bare: no reason given" in run
    assert (project / "fine").exists()
    assert project.doit("list", "--all").output.count("disabled: no docs server") == 4
    for task in ("docs", "docs:html", "announce"):
        assert f"{task} is disabled: no docs server" in project.fails(task)


def test_a_library_whose_only_op_is_disabled_still_links(project):
    project.op(top="disabled = 'later'").doit()
    with pytest.raises(RuntimeError, match="later"):
        project.package().twice(np.float32([1]))
