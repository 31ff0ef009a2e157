"""An op's dispatch table in each backend, with the objects that only it needs. All are by their file names."""

from pipeline.compile import host_code, objects, watch
from pipeline.compile.candidates import Candidates
from pipeline.dispatch import twins
from pipeline.dispatch.shipment import WINNER_SUFFIX, Shipment
from pipeline.emulator import build
from pipeline.errors import located
from pipeline.model.archs import Backend
from pipeline.nvcc.compiler import Built
from pipeline.project import layout
from pipeline.unity import splitter


def added(candidates: Candidates, shipment: Shipment) -> dict[str, Built]:
    """The winners, and the defaults again if some of those are twins. It leads each twin's entries to the first."""
    op = candidates.op
    compiled = {path: objects.read(path) for path in objects.objects_in(layout.objects(op.name))}
    all_defaults, all_winners = shipment.defaults(), shipment.unbuilt()
    built = _winners(candidates, shipment)
    shipment.entries = twins.sharing(candidates, shipment.entries, compiled | built)
    if shipment.unbuilt() != all_winners:
        built = _winners(candidates, shipment)
    if shipment.defaults() != all_defaults:
        fewer = splitter.compile_all(candidates, shipment.defaults())
        built |= {objects.IN_PLACE_OF_DEFAULTS + name: one for name, one in fewer.items()}
    return built


def _winners(candidates: Candidates, shipment: Shipment) -> dict[str, Built]:
    with located(f"building the winners in {candidates.op.folder / 'tuning'}"):
        return splitter.compile_all(candidates, shipment.unbuilt(), WINNER_SUFFIX)


def _only_winners(built: dict[str, Built]) -> list[Built]:
    return [one for name, one in built.items() if not name.startswith(objects.IN_PLACE_OF_DEFAULTS)]


def real(library: str, candidates: Candidates, shipment: Shipment, built: dict[str, Built]) -> dict[str, Built]:
    """`built` is what `added` gives. It may add to the shipment's notes."""
    op = candidates.op
    builder = candidates.builder
    unwatched = watch.unwatched(builder, _only_winners(built))
    if unwatched and any(argument.is_written for argument in op.schema.arguments):
        why = f"it works in place, and its winners may enqueue work through {unwatched[0]}"
        shipment.notes.append(f"no fallback: the default of {op.name} can't take a call that a winner refuses: {why}")
    table = host_code.dispatch_table(builder, library, op, shipment.entries, Backend.REAL, is_watched=not unwatched)
    return objects.with_device_code(built) | {"table.o": table}


def emulated(library: str, candidates: Candidates, shipment: Shipment, built: dict[str, Built]) -> dict[str, Built]:
    """It chooses as the real library would on one GPU: the oldest that has winners, or else the oldest of all."""
    op = candidates.op
    builder = candidates.builder
    runnable = [entry for entry in shipment.entries if entry.target in op.emulated_targets]
    tuned = [(entry.winner.sm, entry.target) for entry in runnable if entry.winner]
    sm, target = min(tuned or [(entry.target.sm, entry.target) for entry in runnable])
    entries = [entry for entry in runnable if entry.target == target]
    compiled = map(objects.read, objects.objects_in(layout.objects(op.name)))
    codes = [code for one in [*compiled, *built.values()] for code in one.device_code]
    is_watched = not watch.unwatched(builder, _only_winners(built))
    table = host_code.dispatch_table(
        builder, library, op, entries, Backend.EMULATED, is_watched=is_watched, emulated_sm=sm
    )
    return built | {"ptx.o": Built(build.attachment(builder, codes, target), "", frozenset()), "table.o": table}
