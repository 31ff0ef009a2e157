"""What a compile leaves behind: each stage's key inputs, each kernel's resources, and the PTX."""

import io
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec import Struct

from pipeline.system import files

# Both are for what `ptxas -v` prints. Its remarks, such as that it has serialised a wgmma, come without -v too.
_INFO = r"(?m)^(?:ptxas info(?!\s*: (?:\(C\d+\)|Potential)).*|    \d+ bytes stack frame.*)\n"
_KERNEL = r"(?ms)entry function '(\S+)' for '(\w+)'(.*?Used .*?$)"

_TARGET = rb"(?m)^\.target\s+(?P<name>sm_(?P<sm>\d+)(?P<suffix>\w*))"


class Kernel(msgspec.Struct, frozen=True):
    name: str
    target: str
    registers: int
    spill_bytes: int
    shared_bytes: int
    code_bytes: int


class CompileLog(msgspec.Struct, frozen=True):
    keys: dict[str, dict[str, object]] = {}  # the key inputs, by the stage's label
    kernels: list[Kernel] = []


def decode(data: bytes) -> CompileLog:
    return files.unpack(data, CompileLog) if data else CompileLog()


def kernels(printed: str, cubin: bytes) -> list[Kernel]:
    """From what `ptxas -v` printed and made."""
    sizes = _section_sizes(cubin)
    return [
        Kernel(
            name=name,
            target=target,
            registers=_total(text, "reg"),
            spill_bytes=_total(text, "bytes spill"),
            shared_bytes=_total(text, "bytes smem"),
            code_bytes=sizes.get(f".text.{name}", 0),
        )
        for name, target, text in re.findall(_KERNEL, printed)
    ]


def without_info(printed: str) -> str:
    return re.sub(_INFO, "", printed)


def _total(text: str, unit: str) -> int:
    return sum(int(number) for number in re.findall(rf"(\d+) {unit}", text))


def _section_sizes(cubin: bytes) -> dict[str, int]:
    # Imported here, because only a run of ptxas under doit needs it.
    from elftools.elf.elffile import ELFFile

    return {section.name: section["sh_size"] for section in ELFFile(io.BytesIO(cubin)).iter_sections()}


class Ptx(Struct, frozen=True):
    sm: int
    suffix: str
    text: bytes
    registers: dict[str, int]  # by kernel; empty if ptxas made no machine code from it


class DeviceCode(Struct, frozen=True):
    """Of one source file."""

    fatbin: bytes  # as it lies in the object
    ptx: tuple[Ptx, ...]  # from the lowest architecture up


def collect_device_code(keep: Path, source: str, kernels: Iterable[Kernel] = ()) -> tuple[DeviceCode, ...]:
    """From the files that `nvcc --keep` has left. A C++ source has none."""
    stem = Path(source).stem
    fatbin = keep / f"{stem}.fatbin"
    if not fatbin.is_file():
        return ()
    registers: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for kernel in kernels:
        registers[kernel.target][kernel.name] = kernel.registers
    found = []
    for path in keep.glob("*.ptx"):
        text = path.read_bytes()
        target = re.search(_TARGET, text)
        if target and path.name.startswith(f"{stem}."):
            found.append(Ptx(int(target["sm"]), target["suffix"].decode(), text, registers[target["name"].decode()]))
    found.sort(key=lambda ptx: (ptx.sm, ptx.suffix))
    return (DeviceCode(fatbin.read_bytes(), tuple(found)),)
