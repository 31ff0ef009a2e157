"""What a dodo.py can import."""

import inspect
import re

import pytest

import pipeline

TASKS = {"codegen", "check", "compile", "tune", "dispatch", "link", "verify"}
COMMANDS = {"wheel", "doctor", "why", "graph", "report", "watch", "cache-stats", "cache-clear"}
COMMANDS |= {"replay", "compare", "gpus", "sizes", "_snapshot", "_tested"}  # added since
HIDDEN_TASKS = {"_device", "_editor"}


def without_types(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters]))


def test_the_public_names():
    added = {"from_autograd", "from_torch"}
    assert set(pipeline.__all__) == {"CompileError", "PipelineError", "disable", "search", "shell"} | added


@pytest.mark.parametrize(
    ("name", "signature"),
    [
        ("CompileError", "(cmd, output, status=1)"),
        ("disable", "(fn=None, *, reason=None)"),
        ("search", "(candidates, measure, *, budget, seed=0)"),
        ("shell", "(script)"),
    ],
)
def test_a_signature(name, signature):
    assert without_types(getattr(pipeline, name)) == signature


def test_a_compile_error_is_a_pipeline_error_with_its_command_and_output():
    error = pipeline.CompileError(("nvcc", "k.cu"), "no such file")
    assert isinstance(error, pipeline.PipelineError)
    assert error.cmd == ["nvcc", "k.cu"]
    assert error.output == "no such file"


def test_search_returns_the_fastest_candidate():
    times = {32: 2.0, 64: 1.0, 128: None}
    candidates = [{"BLOCK": block} for block in times]
    assert pipeline.search(candidates, lambda candidate: times[candidate["BLOCK"]], budget=3) == {"BLOCK": 64}


def test_the_star_import_gives_the_task_creators_and_nothing_else(unbuilt):
    unbuilt.op().write(
        "dodo.py",
        """
        before = set(globals()) | {"before"}
        from pipeline.tasks import *
        print("imported:", *set(globals()) - before)
        """,
    )
    imported = re.search(r"^imported: (.*)$", unbuilt.doit("list").output, re.M)[1].split()
    assert set(imported) == {f"task_{name.replace('-', '_')}" for name in TASKS | COMMANDS | HIDDEN_TASKS}


def test_the_names_of_the_tasks(unbuilt):
    unbuilt.op().sources("[[generators]]\nname = 'table'\nrun = 'true'", fill="")
    listed = unbuilt.doit("list", "--all", "--private", "--quiet").output.split()
    of_the_op = {"codegen:twice", "check:twice", "compile:twice", "tune:twice", "dispatch:twice", "verify:twice"}
    of_the_rest = {"codegen:table", "compile:table", "compile:src/fill.cu"}
    assert set(listed) == TASKS | COMMANDS | HIDDEN_TASKS | of_the_op | of_the_rest
