"""Taking a package back once a check has rejected the code in it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pipeline.errors import Rejected
from pipeline.model.archs import Backend
from pipeline.model.library import Library
from pipeline.model.op import Op
from pipeline.project import layout
from pipeline.system import files


def note_linked(library: Library, staging: Path) -> None:
    files.write(staging / layout.LINKED, files.pack({op.name: _code(op) for op in library.ops}))


@contextmanager
def on_rejection(library: Library, op: Op) -> Iterator[None]:
    """A new check may reject code that was linked before. Packages of other code stay, as the last good ones."""
    try:
        yield
    except Rejected:
        linked = files.unpack(layout.LINKED.read_bytes(), dict[str, str]) if layout.LINKED.exists() else {}
        if linked.get(op.name) == _code(op):
            for backend in Backend:
                files.remove(layout.package(library.name, backend))
        raise


def _code(op: Op) -> str:
    return files.key([files.digest(path) for path in files.below(layout.objects(op.name))])
