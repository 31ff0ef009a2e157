"""`doit why TASK`: what would run, and which input of which stage's key differs."""

import networkx

from pipeline.engine import selection
from pipeline.engine.graph import Graph
from pipeline.engine.node import Node
from pipeline.engine.records import Records
from pipeline.errors import PipelineError


def explain(graph: Graph, records: Records, words: list[str]) -> str:
    if not words:
        raise PipelineError("name a task, as in: doit why compile:softmax")
    lines = []
    for name in _with_ancestors(graph, words):
        if name in graph.nodes:
            lines += _explain(graph.nodes[name], graph, records)
        elif graph.tasks[name].actions:
            lines.append(f"{name} is your own task: see `doit info {name}`")
    return "\n".join(lines) or f"{' '.join(words)} is up to date"


def _with_ancestors(graph: Graph, words: list[str]) -> list[str]:
    """In an order in which they could run."""
    digraph = graph.digraph()
    wanted: set[str] = set()
    for name in selection.resolve(words, graph.tasks, graph.targets(), graph.disabled):
        if name not in digraph:  # such as a task's option
            raise PipelineError(f"'{name}' is not a task or a target")
        wanted |= {name, *networkx.ancestors(digraph, name)}
    return [name for name in networkx.topological_sort(digraph) if name in wanted]


def _explain(node: Node, graph: Graph, records: Records) -> list[str]:
    if node.is_fresh:
        return []
    reasons = list(node.changes(every=True))
    waiting = [name for name in node.needs if not graph.nodes[name].is_fresh]
    if reasons:
        lines = [f"{node.name} would run:", *(f"  {reason}" for reason in reasons)]
    elif waiting:
        lines = [f"{node.name} would run if the output of {', '.join(waiting)} changes"]
    else:
        return []
    if not (node.step.explain and node.record):
        return lines
    # Stages can be worked out only from generated files that are up to date.
    if generating := [name for name in waiting if name.startswith("codegen:")]:
        return [*lines, f"  to see its stages, first run: doit {' '.join(generating)}"]
    return lines + [f"  {line}" for line in node.step.explain(records.logs(node.name))]
