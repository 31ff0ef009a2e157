"""What a compile leaves for `doit why` and `doit report`: each stage's key, and each kernel's resources."""

import re
import struct

import msgspec

_INFO = re.compile(r"^(?:ptxas info.*|    \d+ bytes stack frame.*)\n", re.M)


class Kernel(msgspec.Struct, frozen=True):
    name: str
    target: str
    registers: int
    spill_bytes: int
    shared_bytes: int
    code_bytes: int


class Trail(msgspec.Struct, frozen=True):
    keys: dict[str, dict[str, object]] = {}  # the ingredients, by stage
    kernels: list[Kernel] = []


def decode(data: bytes) -> Trail:
    return msgspec.msgpack.decode(data, type=Trail) if data else Trail()


def kernels(printed: str, cubin: bytes) -> list[Kernel]:
    """From what `ptxas -v` printed and made."""
    sizes, found = _section_sizes(cubin), []
    for name, target, text in re.findall(r"entry function '(\S+)' for '(\w+)'(.*?Used .*?$)", printed, re.S | re.M):
        numbers = (sum(map(int, re.findall(rf"(\d+) {what}", text))) for what in ("reg", "bytes spill", "bytes smem"))
        registers, spills, shared = numbers
        found.append(Kernel(name, target, registers, spills, shared, sizes.get(f".text.{name}", 0)))
    return found


def without_info(printed: str) -> str:
    return _INFO.sub("", printed)


def _section_sizes(elf: bytes) -> dict[str, int]:
    (table,), (count, names) = struct.unpack_from("<Q", elf, 40), struct.unpack_from("<HH", elf, 60)
    sections = [struct.unpack_from("<I20xQQ", elf, table + 64 * i) for i in range(count)]
    strings = elf[sections[names][1] : sections[names][1] + sections[names][2]]
    return {strings[name : strings.index(0, name)].decode(): size for name, _, size in sections}
