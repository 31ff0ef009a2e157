"""An op's objects in build/. Beside each lies its PTX, so that the emulator can run the very code that is linked."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import msgspec

from pipeline.model.archs import Backend, Target
from pipeline.model.gpus import Model
from pipeline.model.op import Candidate, Op
from pipeline.model.winner import DispatchEntry
from pipeline.nvcc import host
from pipeline.nvcc.compile_log import DeviceCode
from pipeline.nvcc.compiler import Built, Compiler
from pipeline.project import layout
from pipeline.store.inputs import Watch
from pipeline.system import files

# Starts the names of objects which `dispatch` has built in place of all those of `compile`.
IN_PLACE_OF_DEFAULTS = "defaults-"

_OBJECT = ".o"
_DEVICE_CODE = ".code"
_FUNCTION = "T"  # nm's letter


def with_device_code(objects: Mapping[str, Built]) -> dict[str, Built]:
    """The files to publish for `objects`. Both are by their names."""
    found = dict(objects)
    for name, built in objects.items():
        found[name.removesuffix(_OBJECT) + _DEVICE_CODE] = Built(files.pack(built.device_code), "", frozenset())
    return found


def objects_in(*folders: Path) -> list[str]:
    return [path for folder in folders for path in files.below(folder) if path.endswith(_OBJECT)]


def linked_objects(op: Op, backend: Backend) -> list[str]:
    """Those that go into the library."""
    dispatched = objects_in(layout.dispatch(op.name) / backend)
    has_defaults = any(Path(path).name.startswith(IN_PLACE_OF_DEFAULTS) for path in dispatched)
    return dispatched if has_defaults else [*objects_in(layout.objects(op.name)), *dispatched]


def read(path: str) -> Built:
    watch = Watch()
    data = Path(path).read_bytes()
    beside = Path(path).with_suffix(_DEVICE_CODE)
    if not beside.exists():
        return Built(data, "", watch.inputs([path]))
    code = files.unpack(beside.read_bytes(), tuple[DeviceCode, ...])
    return Built(data, "", watch.inputs([path, beside]), device_code=code)


def by_entry(compiler: Compiler, objects: Iterable[Built]) -> dict[str, Built]:
    """Each object, under the name of every entry point that it has."""
    found = {}
    for built in objects:
        for symbol in host.symbol_table(compiler, built.data):
            if symbol.letter == _FUNCTION:
                found[symbol.name] = built
    return found


class Shipped(msgspec.Struct, frozen=True):
    """What later tasks need to know of a dispatch entry."""

    candidate: Candidate
    target: Target
    symbol: str
    won_on: Model | None = None  # with the name that its driver gives the GPU

    @property
    def is_winner(self) -> bool:
        return self.won_on is not None


def listed(entries: Sequence[DispatchEntry]) -> list[Shipped]:
    return [
        Shipped(
            entry.candidate,
            entry.target,
            entry.symbol,
            Model(entry.winner.sm, entry.winner.device) if entry.winner else None,
        )
        for entry in entries
    ]


def encode_shipped(entries: Sequence[DispatchEntry]) -> bytes:
    return msgspec.json.encode(listed(entries))


def shipped(op: Op) -> list[Shipped]:
    return msgspec.json.decode(layout.shipped(op.name).read_bytes(), type=list[Shipped])
