"""Kernels' names as their authors wrote them."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from pipeline.nvcc.compile_log import Kernel
from pipeline.system import process
from pipeline.unity import source

_SHOWN_OF_EACH_END = 60
_NAMES_PER_COMMAND = 50  # a mangled name can be thousands of characters long


class KernelName(NamedTuple):
    text: str
    candidate_id: str | None  # in a unity build, kernels lie in their candidates' namespaces


class OwnedKernel(NamedTuple):
    candidate_id: str
    kernel: Kernel  # by its own name


def in_object(path: str, kernels: Sequence[Kernel]) -> Iterator[OwnedKernel]:
    """An object that is no unity build is named after its candidate."""
    for kernel, name in zip(kernels, read([kernel.name for kernel in kernels]), strict=True):
        yield OwnedKernel(name.candidate_id or Path(path).stem, replace(kernel, name=name.text))


def shortened(name: str) -> str:
    """For a message. A library's kernel can have kilobytes of template arguments."""
    return (
        name if len(name) <= 2 * _SHOWN_OF_EACH_END else f"{name[:_SHOWN_OF_EACH_END]}...{name[-_SHOWN_OF_EACH_END:]}"
    )


def read(mangled: Sequence[str]) -> Iterator[KernelName]:
    for start in range(0, len(mangled), _NAMES_PER_COMMAND):
        for name in process.run(["c++filt", "-p", *mangled[start : start + _NAMES_PER_COMMAND]]).splitlines():
            ids = source.named_in(name)
            yield KernelName(re.sub(rf"{source.NAMESPACE}\w+::", "", name), ids[0] if ids else None)
