"""The package that `pytest --emulate` imports: what one GPU would run, with source lines, on the emulator."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from pipeline.codegen import kernel
from pipeline.compile import host_code, link, watch
from pipeline.compile.builder import Builder
from pipeline.compile.candidates import Candidates
from pipeline.device import linker
from pipeline.dispatch.shipment import Shipment
from pipeline.emulator import build
from pipeline.errors import PipelineError
from pipeline.model import archs, gpus
from pipeline.model.archs import Backend, Target
from pipeline.model.findings import Found
from pipeline.model.gpus import Model
from pipeline.model.library import Library
from pipeline.model.op import DisabledOp, Op
from pipeline.model.winner import DispatchEntry
from pipeline.nvcc import cmdline
from pipeline.nvcc.compiler import Built
from pipeline.package import package
from pipeline.project import layout
from pipeline.steps.build_context import BuildContext
from pipeline.system import files, jobs
from pipeline.unity import kernel_names, splitter
from pipeline.verify import coverage

_LINES = ("-lineinfo", "--generate-line-info", "-G", "--device-debug")


class Rules(Struct, frozen=True):
    """How an op's calls are judged."""

    checks_races: bool
    errors: frozenset[str]  # the names of findings, like the next
    warnings: frozenset[str]


class Manifest(Struct, frozen=True):
    name: str
    gpu: Model
    cuda_version: str  # such as 13.0
    rules: dict[str, Rules]
    not_emulated: dict[str, str]  # the reason, by op
    kernels: dict[str, str]  # how to name each, by its symbol


def folder_for(word: str) -> Path:
    """`word` names a GPU, or is empty."""
    return layout.TESTED / (gpus.named(word).word if word else "default")


def manifest_in(folder: Path) -> Path:
    return folder / "manifest.msgpack"


class _Compiled(NamedTuple):
    objects: list[bytes]
    kernels: dict[str, str]


def write(context: BuildContext, words: Sequence[str]) -> str:
    library = context.library
    word = " ".join(words)
    gpu = gpus.named(word) if word else max(gpus.GPUS, key=partial(_suitability, library))
    target = archs.serving(library.targets, gpu.sm)
    if not target:
        raise PipelineError(f"the library has no code for {gpu}: it is built for {archs.names(library.targets)}")
    targets = {op.name: archs.serving(op.targets, gpu.sm) for op in library.ops}
    not_emulated = {op.name: why for op in library.ops if (why := op.no_emulator.get(str(targets[op.name])))}
    served = [op for op in library.ops if targets[op.name] and op.name not in not_emulated]
    lacking = [DisabledOp(op.schema, op.folder, f"it has no code for {gpu}") for op in library.ops if op not in served]
    narrowed = replace(library, ops=tuple(served), disabled_ops=(*library.disabled_ops, *lacking))

    builder = _with_lines(context.builder, gpu, target)
    parts = jobs.parallel(lambda op: _compile(context, builder, op, gpu), served)
    objects = [data for part in parts for data in part.objects]
    linking = partial(linker.watchable_package, builder, narrowed, objects, target)
    folder = folder_for(word)
    with context.scratch.folder() as staging:
        package.write(builder, narrowed, Backend.EMULATED, linking, staging)
        _replace_files(folder / library.name, staging)

    kernels = {symbol: name for part in parts for symbol, name in part.kernels.items()}
    for source in builder.recipe.plain_objects().values():
        kernels |= _kernels(builder.compile_source(source), target, {None: source.name})
    rules = {op.name: _rules(op) for op in served}
    version, _, _ = builder.toolchain().version.rpartition(".")
    files.write(manifest_in(folder), files.pack(Manifest(library.name, gpu, version, rules, not_emulated, kernels)))
    return f"wrote {folder / library.name}, as {gpu}"


def _suitability(library: Library, gpu: Model) -> tuple[int, int]:
    """Best is the first that takes the most ops, with code that was built for it."""
    taken = [target for op in library.ops if (target := archs.serving(op.targets, gpu.sm)) in op.emulated_targets]
    return len(taken), sum(target.sm == gpu.sm for target in taken if target)


def _with_lines(builder: Builder, gpu: Model, target: Target) -> Builder:
    """It compiles plain sources for the one GPU."""
    recipe = builder.recipe
    # With lines of the user's own, the objects are those of the library. Others never ship, and compressing is slow.
    added = ["-lineinfo", *(["--compress-mode=none"] if builder.compression(recipe.nvcc_flags) else [])]
    lines = () if cmdline.has(recipe.nvcc_flags, *_LINES) else added
    sources = tuple(
        replace(source, targets=(archs.serving(source.targets, gpu.sm) or min(source.targets),))
        for source in recipe.sources
    )
    return Builder(
        builder.tools, replace(recipe, nvcc_flags=(*recipe.nvcc_flags, *lines), sources=sources, targets=(target,))
    )


def _compile(context: BuildContext, builder: Builder, op: Op, gpu: Model) -> _Compiled:
    target = archs.serving(op.targets, gpu.sm)
    assert target
    entries = list(_taken(op, Shipment(context.candidates(op), notes_stale=False).entries, gpu, target))
    wanted = {entry.candidate: (target,) for entry in entries}
    built = splitter.compile_all(Candidates(builder, op, defaults={}), wanted)
    has_winners = any(entry.winner for entry in entries)
    is_watched = not (has_winners and watch.unwatched(builder, list(built.values()), look=_compiling(builder)))
    table = host_code.dispatch_table(
        builder, context.library.name, op, entries, Backend.EMULATED, is_watched=is_watched, emulated_sm=gpu.sm
    )
    ptx = build.attachment(builder, [code for one in built.values() for code in one.device_code], target)
    labels: dict[str | None, str] = {candidate.id: f"{op.name} {candidate}" for candidate in wanted}
    kernels: dict[str, str] = {}
    for name, one in built.items():
        kernels |= _kernels(one, target, labels | {None: labels.get(Path(name).stem, op.name)})
    return _Compiled([*(one.data for one in built.values()), ptx, table.data], kernels)


def _compiling(builder: Builder) -> link.Build:
    return lambda path: builder.compile_source(builder.recipe.plain_objects()[path])


def _taken(op: Op, entries: Sequence[DispatchEntry], gpu: Model, target: Target) -> Iterator[DispatchEntry]:
    """The defaults, and the GPU's own winners, or for want of those its capability's."""
    own = [entry for entry in entries if entry.target == target and (not entry.winner or entry.winner.sm == gpu.sm)]

    def is_its_winner(entry: DispatchEntry) -> bool:
        return bool(gpu.name and entry.winner and gpu.name in entry.winner.device)

    tuned_on_it = [entry.candidate.variant for entry in own if is_its_winner(entry)]
    for entry in own:
        if not entry.winner or is_its_winner(entry) or entry.candidate.variant not in tuned_on_it:
            yield replace(entry, symbol=kernel.entry(op, entry.candidate))


def _kernels(built: Built, target: Target, owners: dict[str | None, str]) -> dict[str, str]:
    """`owners` names candidates by their ids, and with None whatever has no candidate's namespace."""
    symbols = sorted(coverage.kernels_in(built, target))
    return {
        symbol: f"{owners[name.candidate_id]}: {kernel_names.shortened(name.text)}"
        for symbol, name in zip(symbols, kernel_names.read(symbols), strict=True)
        if not coverage.is_probe(name.text)
    }


def _rules(op: Op) -> Rules:
    errors = frozenset(kind.value for kind in Found if kind.is_error(op))
    return Rules(not op.no_race_check, errors, frozenset(kind.value for kind in Found if kind.is_warning(op)))


def _replace_files(folder: Path, new: Path) -> None:
    """One by one, since other tests may be running on it."""
    wanted = {folder / Path(path).relative_to(new): Path(path) for path in files.below(new)}
    for path in set(map(Path, files.below(folder))) - wanted.keys():
        path.unlink()
    for path, source in wanted.items():
        files.write(path, source.read_bytes())
