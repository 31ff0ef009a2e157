"""Reading objects and shared libraries."""

from io import BytesIO

from elftools.elf.constants import P_FLAGS, SH_FLAGS
from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

# A symbol's byte `st_info` has its binding in the upper half, and its type in the lower.
_INFO_OFFSET = 4  # in a symbol of a 64-bit file
_FLAGS_OFFSET = 4  # in the header of a segment, likewise
_TYPE_BITS = 4
_TYPE_MASK = (1 << _TYPE_BITS) - 1
_WEAK = 2
_UNIQUE = 10


def needed(library: bytes) -> list[str]:
    """The names of the libraries that are loaded with it."""
    return _dynamic_strings(library, "needed")


def run_path(library: bytes) -> str:
    """The folders in which those are looked for, with colons between."""
    return ":".join(_dynamic_strings(library, "runpath") or _dynamic_strings(library, "rpath"))


def _dynamic_strings(library: bytes, name: str) -> list[str]:
    sections = [section for section in ELFFile(BytesIO(library)).iter_sections() if isinstance(section, DynamicSection)]
    return [vars(tag)[name] for section in sections for tag in section.iter_tags(f"DT_{name.upper()}")]


def without_unique_symbols(library: bytes) -> bytes:
    """g++ marks an inline function's statics as unique, and the loader then shares them among all libraries."""
    changed = bytearray(library)
    for table in ELFFile(BytesIO(library)).iter_sections("SHT_DYNSYM"):
        start = table["sh_offset"]
        for place in range(start + _INFO_OFFSET, start + table["sh_size"], table["sh_entsize"]):
            if changed[place] >> _TYPE_BITS == _UNIQUE:
                changed[place] = _WEAK << _TYPE_BITS | changed[place] & _TYPE_MASK
    return bytes(changed)


def sections(data: bytes) -> list[tuple[str, bytes]]:
    """Each one's name and contents."""
    return [(section.name, section.data()) for section in ELFFile(BytesIO(data)).iter_sections()]


def loaded_sections(data: bytes) -> list[tuple[str, bytes]]:
    """Of `sections`, those that a library takes over and stores."""
    stored = (section for section in ELFFile(BytesIO(data)).iter_sections() if section["sh_type"] != "SHT_NOBITS")
    return [(section.name, section.data()) for section in stored if section["sh_flags"] & SH_FLAGS.SHF_ALLOC]


def without_executable_stack(library: bytes) -> bytes:
    """One object from an assembler is enough to ask for it, and glibc 2.41 then refuses to load the library."""
    file = ELFFile(BytesIO(library))
    for number, segment in enumerate(file.iter_segments()):
        if segment["p_type"] == "PT_GNU_STACK" and segment["p_flags"] & P_FLAGS.PF_X:
            place = file["e_phoff"] + number * file["e_phentsize"] + _FLAGS_OFFSET
            return library[:place] + bytes([segment["p_flags"] & ~P_FLAGS.PF_X]) + library[place + 1 :]
    return library


def thread_variables(data: bytes) -> list[str]:
    """Those that an object defines."""
    if b".tbss" not in data and b".tdata" not in data:
        return []
    tables = [table for table in ELFFile(BytesIO(data)).iter_sections() if isinstance(table, SymbolTableSection)]
    defined = [symbol for table in tables for symbol in table.iter_symbols() if symbol["st_shndx"] != "SHN_UNDEF"]
    return [symbol.name for symbol in defined if symbol["st_info"]["type"] == "STT_TLS"]
