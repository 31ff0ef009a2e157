"""Where a library's bytes are, as its objects tell."""

import struct
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from pipeline.compile.objects import linked_objects
from pipeline.model.archs import Backend
from pipeline.model.library import Library
from pipeline.project.recipe import Recipe
from pipeline.system import elf

HOST = "host"

_FATBIN_SECTIONS = (".nv_fatbin", "__nv_relfatbin")
_FATBIN = struct.Struct("<I2xHQ")  # its magic number, and the bytes of this header and of its images
_IMAGE = struct.Struct("<H2xIQ12xI8xQ")  # its kind, the bytes of its header and of itself, its sm and its flags
_MAGIC = 0xBA55ED50
_KINDS = {1: "compute", 2: "sm"}  # any other is for link-time optimisation
_SUFFIXES = {1 << 20: "a", 1 << 21: "f"}
_ALIGNMENT = 8
_UNITS = ("B", "kB", "MB", "GB")


def by_owner(library: Library) -> dict[str, Counter[str]]:
    """Of each op and plain source, as they lie in build/."""
    paths = {op.name: linked_objects(op, Backend.REAL) for op in library.ops}
    paths |= {source.name: [path] for path, source in Recipe.of(library).plain_objects().items()}
    return {owner: by_target(Path(path).read_bytes() for path in own) for owner, own in paths.items()}


def by_target(objects: Iterable[bytes]) -> Counter[str]:
    """Device code counts as it is stored, and so compressed."""
    found: Counter[str] = Counter()
    for name, data in (section for one in objects for section in elf.loaded_sections(one)):
        for target, size in _images(data) if name in _FATBIN_SECTIONS else [(HOST, len(data))]:
            found[target] += size
    return found


def _images(section: bytes) -> Iterator[tuple[str, int]]:
    place = 0
    while place + _FATBIN.size <= len(section):
        magic, header, size = _FATBIN.unpack_from(section, place)
        if magic != _MAGIC:  # padding
            place += _ALIGNMENT
            continue
        place, end = place + header, place + header + size
        while place < end:
            kind, header, size, sm, flags = _IMAGE.unpack_from(section, place)
            suffix = "".join(letter for flag, letter in _SUFFIXES.items() if flags & flag)
            yield f"{_KINDS.get(kind, 'lto')}_{sm}{suffix}", header + size
            place += header + size


def spelled(size: float) -> str:
    power = max(power for power in range(len(_UNITS)) if abs(size) >= 1000**power or not power)
    return f"{size / 1000**power:.{1 if power else 0}f} {_UNITS[power]}"
