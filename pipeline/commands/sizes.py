"""`doit sizes`: the library's bytes by op, architecture and kernel."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from pipeline.commands.table import aligned
from pipeline.compile.objects import IN_PLACE_OF_DEFAULTS
from pipeline.engine.graph import Graph
from pipeline.engine.records import Records
from pipeline.model.archs import Backend
from pipeline.package import sizes
from pipeline.package.sizes import HOST, spelled
from pipeline.project import layout
from pipeline.steps.build_context import BuildContext
from pipeline.unity import kernel_names

_MOST_KERNELS = 30


def describe(context: BuildContext, graph: Graph, records: Records) -> str:
    library = context.library
    path = layout.package(library.name) / f"lib{library.name}.so"
    total = path.stat().st_size
    owners = sizes.by_owner(library)
    every = sum(owners.values(), Counter[str]())
    columns = [*sorted(every.keys() - {HOST}, key=lambda target: (len(target), target)), HOST]
    ranked = [*sorted(owners.items(), key=lambda item: -item[1].total()), ("all of them", every)]
    rows = [
        [owner, spelled(own.total()), *(spelled(own[one]) if own[one] else "" for one in columns)]
        for owner, own in ranked
    ]
    parts = [
        f"{path} has {spelled(total)}",
        aligned([["op or source", "stored", *columns], *rows]),
        f"The other {spelled(total - every.total())} are CUDA's runtime, ours, symbols, and whatever link_flags add.",
    ]
    return "\n\n".join([*parts, *_largest_kernels(_kernels(graph, records))])


def _kernels(graph: Graph, records: Records) -> dict[tuple[str, str], Counter[str]]:
    """By their owner and their name, each with its bytes for each architecture, in all the candidates that have it."""
    found: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    logs = {task: records.logs(task) for task in graph.nodes}
    for task, own in logs.items():
        kind, _, owner = task.partition(":")
        if kind == "compile" and any(f"/{IN_PLACE_OF_DEFAULTS}" in path for path in logs.get(f"dispatch:{owner}", ())):
            continue
        for path, log in own.items():
            if f"/{Backend.EMULATED}/" not in path:
                for _, kernel in kernel_names.in_object(path, log.kernels):
                    found[owner, kernel.name][kernel.target] += kernel.code_bytes
    return found


def _largest_kernels(kernels: Mapping[tuple[str, str], Counter[str]]) -> Iterator[str]:
    if not kernels:
        return
    targets = sorted({target for own in kernels.values() for target in own}, key=lambda target: (len(target), target))
    ranked = sorted(kernels.items(), key=lambda item: -item[1].total())[:_MOST_KERNELS]
    rows = [
        [owner, *(spelled(own[target]) if own[target] else "" for target in targets), kernel_names.shortened(name)]
        for (owner, name), own in ranked
    ]
    which = f"The {len(rows)} largest of {len(kernels)} kernels" if len(rows) < len(kernels) else "Each kernel"
    yield f"{which}, as machine code before compression, in all the candidates that ship:"
    yield aligned([["op or source", *targets, "kernel"], *rows])
