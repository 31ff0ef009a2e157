"""Running cicc once for architectures whose input is the same.

NVIDIA does not promise that their PTX is then the same, and often it is not. So this is done only for the releases and
architectures that `benchmarks/families.py` has been run on, and never for the code on which they were seen to differ.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from pipeline.nvcc.plan import CICC, Plan, Stage, named


class Family(Struct, frozen=True):
    architectures: tuple[str, ...]  # from the lowest up
    unless: tuple[bytes, ...]  # in the preprocessed text


_REFLECTION = (b"nvvm_reflect",)  # the one way to ask for the architecture that does not go through the preprocessor
# Given a block's size, the optimiser aims for as few registers as fill a multiprocessor, and those differ in size.
_BOUNDS = (b"launch_bounds", b"maxnreg", b"((block_size", b"((__block_size")
_AMPERE = Family(("compute_80", "compute_86", "compute_89"), _REFLECTION + _BOUNDS)
_BLACKWELL = Family(("compute_100", "compute_120"), _REFLECTION)
BY_RELEASE = {"12.9.86": (_AMPERE, _BLACKWELL), "13.0.88": (_AMPERE, _BLACKWELL), "13.5.79": (_AMPERE,)}

_UNTRIED_MODES = ("-g", "-maxreg", "-X", "--X", "--Ofast-compile", "-lto", "-olto", "--emit-optix-ir")


def lower_twins(stage: Stage, plan: Plan, families: Sequence[Family]) -> list[Stage]:
    """The stages that can stand in for this one if they read the same. A higher one might accept what it would not.

    Ask when its input files are in place.
    """
    if stage.kind != CICC or any(word.startswith(_UNTRIED_MODES) for word in stage.cmd):
        return []
    own = _architecture(stage)
    alike = {_architecture(other): other for other in plan.stages if _options(other) == _options(stage)}
    for family in families:
        members = [name for name in family.architectures if name in alike]
        if own in members[1:] and not _mentions(stage, family.unless):
            return [alike[name] for name in members[: members.index(own)]]
    return []


def _mentions(stage: Stage, words: Sequence[bytes]) -> bool:
    (source,) = named(stage.reads, ".ii")
    text = Path(source).read_bytes()
    return any(word in text for word in words)


def retargeted(output: bytes, stage: Stage) -> bytes:
    """One of a twin's outputs, as this stage would have written it."""
    target = _architecture(stage).replace("compute", "sm").encode()
    return re.sub(rb"\n\.target sm_\d+\n", b"\n.target %b\n" % target, output, count=1)


def _architecture(stage: Stage) -> str:
    return stage.cmd[stage.cmd.index("-arch") + 1] if "-arch" in stage.cmd else ""


def _options(stage: Stage) -> list[str]:
    return [word for word in stage.cmd if word not in (*stage.files, _architecture(stage))]
