"""Direct calls of the driver, such as cuTensorMapEncodeTiled, in a library that must link and load without one."""

import re
from collections.abc import Sequence
from pathlib import Path

from pipeline.codegen.renderer import render
from pipeline.compile.builder import Builder
from pipeline.nvcc import host
from pipeline.system import files

_LINKS_DRIVER = r"\0(-l|--library)[=\0]?(cuda|:libcuda\.so(\.1)?)(?=\0)"  # among words with NULs between
_SUFFIXES = r"(_v\d+)?(_ptsz|_ptds)?$"  # that cuda.h's macros add


def without_driver(link_flags: Sequence[str]) -> list[str]:
    """`forwarders` take its place."""
    joined = "\0".join(["", *link_flags, ""])
    return re.sub(_LINKS_DRIVER, "", joined).split("\0")[1:-1]


def among(builder: Builder, symbols: Sequence[str]) -> list[str]:
    """Those that the toolkit's headers declare as the driver's."""
    headers = [path for folder in builder.toolchain().include_dirs for path in Path(folder).glob("cuda*.h")]
    declared = {name for path in headers for name in re.findall(r"CUDAAPI\s+(cu\w+)", files.read_source(path))}
    return [symbol for symbol in symbols if symbol in declared or re.sub(_SUFFIXES, "", symbol) in declared]


def forwarders(builder: Builder, functions: Sequence[str]) -> bytes:
    text = render("forwarders.cpp", functions=functions)

    def make(output: Path) -> host.Made:
        files.write(source := output.with_name("forwarders.cpp"), text)
        flags = ["-O2", "-fPIC", "-fno-stack-protector", "-c"]
        return host.Made(host.produce([builder.toolchain().cxx, *flags, source], output))

    key = builder.compiler.key("forwarders", builder.recipe.host_compiler_args(), text)
    return host.cached(builder.compiler, "host compile", key, make).data
