"""Keeping the host compile when only device code has changed.

nvcc has the host compiler read the fatbin, as the text of an `asm` statement. We have that statement name a file
instead, stop the compiler before it assembles, and run the assembler as a stage of its own.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from pipeline.nvcc.lexer import raw_strings
from pipeline.nvcc.plan import ASSEMBLE, FATBINARY, HOST, Plan, Stage, Uncacheable, named

EMBEDDING = ".fatbin.c"
_FATBIN = ".fatbin"
_LINK_NAME = "kp-embedded.fatbin"  # the assembler looks in the working folder first, so no user's file may have it

_DATA = re.compile(rb'(?P<label>"fatbinData:\\n"\n)(?:"\.quad .*\n)++')
_LENGTH = re.compile(rb"(?<=fatbinData\[)\d+")
_QUAD_BYTES = 8
_DEVICE_BODY = re.compile(rb"\n#if 0\n(?:.*+\n)*?#endif(?=\n(?P<marker>\n*# \d)?)")
_REGISTERING = re.compile(rb"\nstatic void __nv_cudaEntityRegisterCallback\( ?void \*\*(?P<name>__T\d+)\).*")
_ID_MACRO = b"_NV_ANON_NAMESPACE"
_DIRECTIVES_ON_ID_MACRO = 3  # define, ifdef and undef
# What generated code includes, and the source need not have.
_LATE_HEADERS = ("crt", "fatbinary_section.h", "math_constants.h")


def split(plan: Plan) -> Plan:
    """For gcc, which runs the assembler anyway. With -flto, the `asm` would be left for the linker."""
    *earlier, host = plan.stages
    if host.kind != HOST or not named(host.reads, EMBEDDING) or any(word.startswith("-flto") for word in host.cmd):
        return plan
    (fatbin,) = (path for stage in earlier if stage.kind == FATBINARY for path in named(stage.writes, _FATBIN))
    source, (output,) = host.reads[0], host.writes
    assembly = f"{source}.s"
    compiling = [{"-c": "-S", output: assembly}.get(word, word) for word in host.cmd]
    assembling = [{"c++": "assembler", source: assembly}.get(word, word) for word in host.cmd]
    last = (
        Stage(HOST, tuple(compiling), host.reads, (assembly,)),
        Stage(ASSEMBLE, tuple(assembling), (assembly, fatbin), (output,)),
    )
    return replace(plan, stages=(*earlier, *last))


def remove_data(stage: Stage, keep_length: bool) -> None:
    """From the C file that fatbinary has written. Debug information records the length."""
    (embedding,) = map(Path, named(stage.writes, EMBEDDING))
    (fatbin,) = named(stage.writes, _FATBIN)
    text, count = _DATA.subn(rb'\g<label>".incbin \\"%b\\"\\n"\n' % _LINK_NAME.encode(), embedding.read_bytes())
    if count != 1 or [int(length) * _QUAD_BYTES for length in _LENGTH.findall(text)] != [os.path.getsize(fatbin)]:
        raise Uncacheable("unknown tool")
    embedding.write_bytes(text if keep_length else _LENGTH.sub(b"", text))


@contextmanager
def finding_data(stage: Stage) -> Iterator[list[str]]:
    """Gives the options with which the assembler finds the fatbin."""
    (fatbin,) = map(Path, named(stage.reads, _FATBIN))
    link = fatbin.with_name(_LINK_NAME)
    link.symlink_to(fatbin.name)
    try:
        yield [f"-I{fatbin.parent}"]
    finally:
        link.unlink()


def as_host_sees(generated: bytes) -> bytes:
    """Without device functions' bodies, which cudafe++ puts under `#if 0`. Every other line keeps its number."""
    if any(b"\n#" in string for string in raw_strings(generated)):
        return generated
    return _DEVICE_BODY.sub(lambda body: b"" if body["marker"] else b"\n" * body[0].count(b"\n"), generated)


def without_idle_names(texts: Mapping[str, bytes]) -> dict[str, bytes]:
    """Two names in the generated files change with device code or with each run, and only debug information has them.

    One parameter is named by the number of temporaries that kernels have. One macro holds the module id.
    """
    is_macro_used = sum(text.count(_ID_MACRO) for text in texts.values()) > _DIRECTIVES_ON_ID_MACRO

    def renamed(text: bytes) -> bytes:
        text = _REGISTERING.sub(lambda function: re.sub(rb"\b%b\b" % function["name"], b"__T", function[0]), text)
        return text if is_macro_used else re.sub(rb"\n#define %b \w+" % _ID_MACRO, b"\n", text)

    return {path: renamed(text) for path, text in texts.items()}


def laid_out_alike(stub: bytes) -> bytes:
    """A kernel's stub ends on its last statement's line if the kernel has only one line."""
    return stub.replace(b"); }\n", b");\n}\n")


def without_idle_folders(options: Sequence[str]) -> list[str]:
    """The source has been preprocessed by now, so most include folders have nothing more to give."""
    kept = []
    words = iter(options)
    for word in words:
        folder = next(words) if word in ("-I", "-isystem") else word.removeprefix("-I") if word.startswith("-I") else ""
        if not folder:
            kept.append(word)
        elif any(os.path.exists(f"{folder}/{name}") for name in _LATE_HEADERS):
            kept += [word, folder]
    return kept
