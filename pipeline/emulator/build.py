"""Compiling the emulator's runtime, and the objects that attach a real object to it."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pipeline.compile.builder import Builder
from pipeline.compile.host_code import toolkit_command
from pipeline.model import gpus
from pipeline.model.archs import Target
from pipeline.nvcc import host
from pipeline.nvcc.compile_log import DeviceCode, Ptx
from pipeline.nvcc.compiler import Built, Compiler
from pipeline.project import layout
from pipeline.store.inputs import Inputs, merged
from pipeline.system import files, jobs

_SOURCES = Path(__file__).with_name("runtime")
# A product that is fused into a sum would not round as PTX says.
_FLAGS = ("-std=c++17", "-fPIC", "-fno-semantic-interposition", "-fno-rtti", "-ffp-contract=off", "-fno-math-errno")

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


class _Part(NamedTuple):
    """Compiled as one file, since the standard headers cost more than most of ours."""

    folders: tuple[str, ...]
    optimization: tuple[str, ...]


# Every cold build waits for this, so only what runs for each instruction is optimised, and without two slow passes that
# gain nothing here. No flag names a CPU: see runtime/base/vectors.h.
_OPTIMIZED = ("-O2", "-fno-schedule-insns2", "-fno-gcse")
_PARTS = {
    "instructions.o": _Part(("instructions",), _OPTIMIZED),
    "machine.o": _Part(("base", "machine"), _OPTIMIZED),
    "host.o": _Part(("ptx", "api"), ("-Og",)),
}
RUNTIME_OBJECTS = tuple(_PARTS)


class Support(NamedTuple):
    objects: dict[str, bytes]  # by their names
    inputs: Inputs


def support(compiler: Compiler, args: Sequence[str]) -> Support:
    """`args` name the host compiler. One runtime imitates every architecture."""
    # Compiling copies gives the same paths, and so the same keys, in every installation.
    sources = {str(path.relative_to(_SOURCES)): path.read_text() for path in sorted(_SOURCES.glob("*/*"))}
    files.write_all(layout.EMULATOR_SOURCE, sources | {"base/gpus.inc": "".join(_gpu_rows())})

    def compile_part(name: str) -> Built:
        part = _PARTS[name]
        members = [path for path in sources if path.endswith(".cpp") and Path(path).parent.name in part.folders]
        whole = (layout.EMULATOR_SOURCE / name).with_suffix(".cpp")
        files.write(whole, "".join(f'#include "{member}"\n' for member in members))
        cmd = [*toolkit_command(compiler, args), *_FLAGS, *part.optimization, "-c", str(whole)]
        return host.compile_cpp(compiler, cmd, "emulator")

    built = dict(zip(_PARTS, jobs.parallel(compile_part, _PARTS), strict=True))
    return Support({name: part.data for name, part in built.items()}, merged(part.inputs for part in built.values()))


def _gpu_rows() -> Iterator[str]:
    """Each of `gpus.MODELS`, as a `Gpu` of runtime/base/gpus.h."""
    for own in gpus.CAPABILITIES:
        shared = f"{own.shared_kib} << 10, {own.block_shared_kib} << 10"
        limits = f"{own.threads}, {own.blocks}, {shared}, {own.block_registers}, {own.cluster}"
        for name, count in {"": max(own.gpus.values(), default="most_multiprocessors"), **own.gpus}.items():
            yield f'{{"{name}", {own.sm}, {count}, {limits}}},\n'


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
