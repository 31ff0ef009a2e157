"""The library in the current folder, as a run's settings shape it.

Its paths are relative, so that checkouts share a cache.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from pipeline.errors import PipelineError, located, require_known
from pipeline.model import archs, dtypes
from pipeline.model.archs import Lister
from pipeline.model.library import FILE, Library, read_library
from pipeline.model.op import DisabledOp, Op, Variant
from pipeline.project.settings import TORCH_ARCHS, Only, Settings


def read(settings: Settings, native: Lister, may_name_params: bool = False, supported: Lister = tuple) -> Library:
    """See `archs.parse`."""
    targets = None
    if settings.archs:
        is_torchs = settings.archs.origin == TORCH_ARCHS
        with located(f"{settings.archs} (from {TORCH_ARCHS})" if is_torchs else settings.archs):
            targets = archs.parse(settings.archs.text, native, supported)
    library = read_library(targets, native, supported)
    if not settings.only:
        return library
    with located(settings.only.given):
        only = _without_params(library, settings.only) if may_name_params else settings.only
        return _narrowed(library, only) if only.values else library


def notes(settings: Settings, library: Library) -> list[str]:
    """Images of PyTorch set this variable, so users may not know that it is there."""
    if settings.archs and settings.archs.origin == TORCH_ARCHS:
        return [f"overridden: {TORCH_ARCHS} sets the archs to {archs.names(library.targets)}, in place of {FILE}"]
    return []


def _without_params(library: Library, only: Only) -> Only:
    axes = {axis for op in library.ops for axis in op.axes}
    params = {name for op in library.ops for name in op.tuning.params}
    require_known("axis or param", only.values, axes | params)
    return Only(only.given, {name: values for name, values in only.values.items() if name in axes})


def _narrowed(library: Library, only: Only) -> Library:
    wanted = _wanted_values(library, only)
    ops: list[Op] = []
    disabled = list(library.disabled_ops)
    for op in library.ops:
        variants = tuple(variant for variant in op.variants if _is_wanted(variant, wanted))
        if variants:
            ops.append(replace(op, variants=variants))
        else:
            disabled.append(DisabledOp(op.schema, op.folder, f"it has no variant for {only.given}"))
    if not any(wanted.keys() & op.axes.keys() for op in ops):
        raise PipelineError("no op has such a variant")
    return replace(library, ops=tuple(ops), disabled_ops=tuple(disabled))


def _wanted_values(library: Library, only: Only) -> dict[str, set[str]]:
    require_known("axis", only.values, {axis for op in library.ops for axis in op.axes})
    wanted = {}
    for axis, spellings in only.values.items():
        if any(axis in op.dtype_axes for op in library.ops):
            wanted[axis] = {dtypes.canonical(spelling) for spelling in spellings}
        else:
            wanted[axis] = {spelling.lower() for spelling in spellings}
    return wanted


def _is_wanted(variant: Variant, wanted: Mapping[str, set[str]]) -> bool:
    return all(str(value).lower() in wanted[axis] for axis, value in variant.items() if axis in wanted)
