"""What a tree ships, as `doit compare` needs it: each kernel's resources and counts, and what a GPU could time."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from pipeline.compile.candidates import Candidates
from pipeline.compile.objects import IN_PLACE_OF_DEFAULTS, listed
from pipeline.device.device import Device, chosen, gpus
from pipeline.device.linker import LINKERS
from pipeline.dispatch import table
from pipeline.dispatch.shipment import WINNER_SUFFIX, Shipment
from pipeline.model import space
from pipeline.model.archs import Target
from pipeline.model.op import Candidate, Op, Params, Variant, Workload, label
from pipeline.model.winner import DispatchEntry
from pipeline.nvcc import compile_log
from pipeline.nvcc.compile_log import Kernel
from pipeline.nvcc.compiler import Built
from pipeline.package import sizes
from pipeline.project import layout
from pipeline.steps.build_context import BuildContext
from pipeline.system import files, jobs
from pipeline.unity import kernel_names, splitter
from pipeline.verify.builds import Builds, Entry
from pipeline.verify.counts import Counted, prepare, profile_all

FILE = layout.SNAPSHOT / "snapshot.msgpack"
DEFAULT = "default"

Sizes = dict[str, dict[str, int]]  # the bytes that the library stores, by op or plain source, and by architecture


class Place(Struct, frozen=True):
    """What stays the same from one revision to the next, even where another candidate takes it."""

    owner: str  # an op, or a plain source
    variant: str = ""
    role: str = DEFAULT
    target: str = ""


class Item(Struct, frozen=True):
    place: Place
    params: Params
    kernels: list[Kernel]  # by their own names. Code that is only PTX has none
    counted: Counted | str = ""  # or why not. Of a candidate's targets, one is counted


class Call(Struct, frozen=True):
    """A timed workload on one model of GPU."""

    op: str
    interface: str  # a digest of all that decides the arguments
    device: str
    variant: Variant
    workload: Workload


class Runnable(Struct, frozen=True):
    call: Call
    params: Params
    entry: Entry
    code: str  # its library's digest


class Snapshot(Struct, frozen=True):
    items: list[Item]
    runnables: list[Runnable]
    sizes: Sizes = {}


def write(context: BuildContext) -> str:
    files.write(FILE, files.pack(take(context)))
    return f"wrote {FILE}"


def read(project: Path) -> Snapshot:
    """What `write` has left in another project."""
    found = files.unpack((project / FILE).read_bytes(), Snapshot)
    runnables = [
        replace(one, entry=one.entry._replace(library=str(project / one.entry.library))) for one in found.runnables
    ]
    return replace(found, runnables=runnables)


def take(context: BuildContext) -> Snapshot:
    """Ask once everything has been compiled. Nothing is tuned: the winners are those of the tuning files."""
    files.remove(layout.SNAPSHOT)
    ops = context.library.ops
    if ops:
        prepare(context.builder)
    parts = jobs.parallel(lambda op: _of_op(context.candidates(op)), ops)
    items = [item for part in parts for item in part.items]
    stored = {owner: own for part in parts for owner, own in part.sizes.items()}
    for path, source in context.recipe.plain_objects().items():
        stored[source.name] = dict(sizes.by_target([Path(path).read_bytes()]))
    return Snapshot([*items, *_plain_items(context)], [one for part in parts for one in part.runnables], stored)


def _plain_items(context: BuildContext) -> Iterator[Item]:
    for source in context.recipe.plain_objects().values():
        reported = compile_log.decode(context.builder.compile_source(source).log).kernels
        kernels = [owned.kernel for owned in kernel_names.in_object(source.name, reported)]
        for target in dict.fromkeys(kernel.target for kernel in kernels):
            own = [kernel for kernel in kernels if kernel.target == target]
            yield Item(Place(source.name, target=target), params={}, kernels=own)


def _of_op(candidates: Candidates) -> Snapshot:
    op = candidates.op
    shipment = Shipment(candidates)
    # A candidate may be a default for one target and a winner for another.
    kernels = _by_candidate(splitter.compile_all(candidates, candidates.defaults))
    for key, found in _by_candidate(splitter.compile_all(candidates, shipment.unbuilt(), WINNER_SUFFIX)).items():
        kernels.setdefault(key, []).extend(found)
    profiles = profile_all(candidates.builder, op, listed(shipment.entries), layout.SNAPSHOT)
    items: dict[Place, Item] = {}
    for entry in shipment.entries:
        candidate, target = entry.candidate, entry.target
        place = Place(op.name, label(candidate.variant), _role(entry), str(target))
        if place in items:  # a later default
            place = replace(place, role=f"{DEFAULT} where {entry.rule}" if entry.rule.parts else f"last {DEFAULT}")
        own = [kernel for kernel in kernels.get(candidate.id, ()) if kernel.target == str(target)]
        counted = profiles[candidate]
        is_for_another_target = isinstance(counted, Counted) and counted.target != target
        items[place] = Item(place, candidate.params, own, "" if is_for_another_target else counted)
    able = [gpu for gpu in gpus(chosen()) if gpu.targets_for(op)]
    runnables = [one for gpu in able for one in _runnables(candidates, shipment.entries, gpu)]
    return Snapshot(list(items.values()), runnables, {op.name: _stored(candidates, shipment)})


def _stored(candidates: Candidates, shipment: Shipment) -> dict[str, int]:
    added = table.added(candidates, shipment)
    has_defaults = any(name.startswith(IN_PLACE_OF_DEFAULTS) for name in added)
    defaults = {} if has_defaults else splitter.compile_all(candidates, candidates.defaults)
    return dict(sizes.by_target(built.data for built in [*defaults.values(), *added.values()]))


def _role(entry: DispatchEntry) -> str:
    return f"winner on {entry.winner.device} with {entry.winner.workload}" if entry.winner else DEFAULT


def _by_candidate(objects: Mapping[str, Built]) -> dict[str, list[Kernel]]:
    """By its id."""
    found: dict[str, list[Kernel]] = {}
    for name, built in objects.items():
        for candidate_id, kernel in kernel_names.in_object(name, compile_log.decode(built.log).kernels):
            found.setdefault(candidate_id, []).append(kernel)
    return found


def _runnables(candidates: Candidates, entries: Sequence[DispatchEntry], gpu: Device) -> Iterator[Runnable]:
    op = candidates.op
    (target,) = gpu.targets_for(op)
    interface = _interface(op)
    calls = [
        Call(op.name, interface, gpu.name, variant, workload)
        for variant in op.variants
        for workload in op.calling(op.tuning.workloads, variant)
    ]
    takers = [_taker(candidates, entries, call, target) for call in calls]
    builds = Builds(candidates, target, LINKERS[gpu.backend].loadable, layout.SNAPSHOT)
    builds.build(list(dict.fromkeys(takers)))
    for call, taker in zip(calls, takers, strict=True):
        built = builds.loadable(taker)
        yield Runnable(call, taker.params, built.entry, built.code)


def _interface(op: Op) -> str:
    parameters = [parameter.name for parameter in op.kernel_parameters]
    return files.key(str(op.schema), parameters, op.shapes, op.dtypes, op.strided, op.aligned, op.strides_like)


def _taker(candidates: Candidates, entries: Sequence[DispatchEntry], call: Call, target: Target) -> Candidate:
    """This GPU's winner for the workload, or else the default."""
    op = candidates.op
    for entry in entries:
        winner = entry.winner
        is_recorded = winner and (winner.device, winner.workload.table) == (call.device, call.workload.table)
        if is_recorded and entry.candidate.variant == call.variant and entry.rule.allows(op.values(call.workload)):
            return entry.candidate
    return space.default_serving(op, candidates.defaults_of(call.variant, target), call.workload)
