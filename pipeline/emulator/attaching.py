"""The objects that go beside a real one, so that it can be linked with the emulator's runtime."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from pipeline.compiling.builder import Builder
from pipeline.model.archs import Target
from pipeline.nvcc import host
from pipeline.nvcc.device_code import DeviceCode, Ptx
from pipeline.system import files

NOTE_SOURCE = "note.s"

_SIZE_BYTES = 8

# It is data alone, so that no compiler has to start. runtime/api/registry.cpp finds it in the library's notes.
_NOTE = """\
.section .note.kp_ptx, "a", %note
.balign 4
.long 3, 1f - 0f, 1
.asciz "KP"
.balign 4
0: .incbin "attached"
1: .balign 4
.section .note.GNU-stack, "", %progbits
"""

_STAND_IN = """\
extern "C" int stand_in_{number}() asm("{symbol}");
int stand_in_{number}() {{ return kp_emulator_lacks("{symbol}"); }}
"""


def ptx_for(code: DeviceCode, target: Target) -> Ptx | None:
    """The PTX that a GPU would run. A plain source may have been built for other architectures than the op."""
    exact = [ptx for ptx in code.ptx if (ptx.sm, ptx.suffix) == (target.sm, target.suffix)]
    older = [ptx for ptx in reversed(code.ptx) if ptx.sm == target.sm or (ptx.sm < target.sm and ptx.suffix != "a")]
    return next(iter([*exact, *older, *code.ptx]), None)


def attachment(builder: Builder, codes: Iterable[DeviceCode], target: Target) -> bytes:
    """Tells the runtime the PTX behind each fatbin."""
    return _compile(builder, NOTE_SOURCE, note_files(codes, target))


def note_files(codes: Iterable[DeviceCode], target: Target) -> dict[str, bytes]:
    """`NOTE_SOURCE`, and the data that it includes."""
    parts = []
    for code in codes:
        ptx = ptx_for(code, target)
        if ptx:
            registers = "".join(f"{name} {count}\n" for name, count in ptx.registers.items())
            parts += [code.fatbin, ptx.text, registers.encode()]
    data = b"".join(len(part).to_bytes(_SIZE_BYTES, "little") + part for part in parts)
    return {NOTE_SOURCE: _NOTE.encode(), "attached": data}


def stand_ins(builder: Builder, symbols: Sequence[str]) -> bytes:
    """Functions that we lack, such as cuBLAS's. Each says so if it is ever called."""
    text = 'extern "C" int kp_emulator_lacks(const char*);\n'
    text += "".join(_STAND_IN.format(number=number, symbol=symbol) for number, symbol in enumerate(symbols))
    return _compile(builder, "stand_ins.cpp", {"stand_ins.cpp": text.encode()})


def _compile(builder: Builder, main: str, contents: dict[str, bytes]) -> bytes:
    def make(output: Path) -> host.Made:
        folder = output.parent
        for name, data in contents.items():
            files.write(folder / name, data)
        return host.Made(host.produce([builder.toolchain().cxx, "-fPIC", f"-I{folder}", "-c", folder / main], output))

    key = builder.compiler.key("attachment", builder.recipe.host_compiler_args(), contents)
    return host.cached(builder.compiler, "emulator", key, make).data
