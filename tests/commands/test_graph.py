"""`doit graph`."""

import re

import networkx

from pipeline.commands.graph import critical_path


def arrows(project):
    """Each as the names of its two tasks."""
    project.doit("graph")
    text = (project / "build/graph.dot").read_text()
    names = dict(re.findall(r'(n\d+) \[label="([^" ]+)', text))
    return {(names[earlier], names[later]) for earlier, later in re.findall(r"(n\d+) -> (n\d+)", text)}


def test_the_critical_path_is_the_slowest_and_not_the_longest():
    digraph = networkx.DiGraph([("a", "b"), ("b", "c"), ("c", "end"), ("slow", "end")])
    assert critical_path(digraph, {"a": 1, "b": 1, "c": 1, "slow": 4, "end": 1}) == ["slow", "end"]


def test_a_task_on_its_own_can_be_the_critical_path():
    digraph = networkx.DiGraph([("a", "b")])
    digraph.add_node("alone")
    assert critical_path(digraph, {"alone": 9}) == ["alone"]


def test_an_arrow_that_a_longer_way_implies_is_left_out(unbuilt):
    found = arrows(unbuilt.op())
    assert ("check:twice", "compile:twice") in found
    assert ("compile:twice", "tune:twice") in found
    assert ("check:twice", "tune:twice") not in found


def test_a_group_stands_for_its_subtasks(unbuilt):
    unbuilt.op().dodo("def task_mine(): return {'actions': ['true'], 'task_dep': ['check']}")
    assert ("check:twice", "mine") in arrows(unbuilt)


def test_the_graph_marks_the_critical_path(built):
    path = built.doit("graph").output.splitlines()[-1].partition("): ")[2].split(" -> ")
    mermaid, dot = ((built / f"build/graph.{kind}").read_text() for kind in ("mmd", "dot"))
    assert path[-2:] == ["verify:twice", "link"]
    assert "tune:twice" in path
    assert mermaid.count(":::critical") == len(path)
    assert mermaid.count("==>") == len(path) - 1
    assert dot.count("class=critical") == 2 * len(path) - 1
    edges = mermaid.count("-->") + mermaid.count("==>")
    assert dot.count(" -> ") == edges
    assert edges > len(path)
