"""Which objects the emulator runs alike, so that one's outcome stands for the other's.

An op's architectures often have the same PTX, and an object for one of them is the same as that for all but its fatbin.
"""

import re
from functools import lru_cache

from pipeline.compile import link
from pipeline.compile.builder import Builder
from pipeline.emulator import build
from pipeline.model.archs import Target
from pipeline.model.sizes import cdiv
from pipeline.nvcc.compiler import Built
from pipeline.system import elf, files

# These may tell host code what its kernels were built for, or how many registers they have. What it asks of the GPU
# itself, the emulator notes.
_MAY_ASK = re.compile(r"cuda(FuncGetAttributes|Occupancy|LaunchCooperative|LaunchKernelEx)|dlv?sym")
_TARGET = re.compile(rb"\n\.target sm_\d+\n")
_REGISTERS_AT_A_TIME = 8
_HARMLESS_REGISTERS = 64  # a block of any size has room for these


def of(builder: Builder, built: Built, target: Target) -> str:
    """A digest of all that the emulator takes from an op's object for a target."""
    device_code = []
    for ptx in filter(None, (build.ptx_for(code, target) for code in built.device_code)):
        limiting = {
            kernel: cdiv(count, _REGISTERS_AT_A_TIME)
            for kernel, count in sorted(ptx.registers.items())
            if count > _HARMLESS_REGISTERS
        }
        device_code.append((_TARGET.sub(b"", ptx.text), limiting))
    needed = link.undefined(builder.compiler, built.data)
    tells_targets_apart = any(map(_MAY_ASK.match, needed)) or link.called_objects(
        builder, [built.data], link.already_built
    )
    return files.key(_host_code(built.data), device_code, target if tells_targets_apart else None)


@lru_cache(maxsize=16)
def _host_code(data: bytes) -> str:
    return files.key([section for section in elf.sections(data) if section[0] != ".nv_fatbin"])
