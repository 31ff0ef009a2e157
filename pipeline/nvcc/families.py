"""Running cicc once for architectures whose input is the same.

NVIDIA does not promise that their PTX is then the same, and for 10.0 and 12.0 with CUDA 13.5 it is not. So this is done
only for the releases and architectures that `benchmarks/families.py` has been run on.
"""

import re
from pathlib import Path

from pipeline.nvcc.plan import CICC, Plan, Stage, named

Families = tuple[tuple[str, ...], ...]

_AMPERE = ("compute_80", "compute_86", "compute_89")
_BLACKWELL = ("compute_100", "compute_120")
BY_RELEASE: dict[str, Families] = {
    "12.9.86": (_AMPERE, _BLACKWELL),
    "13.0.88": (_AMPERE, _BLACKWELL),
    "13.5.79": (_AMPERE,),
}

_UNTRIED_MODES = ("-g", "--Ofast-compile", "-lto", "-olto", "--emit-optix-ir")
_ASKS_FOR_ARCHITECTURE = b"nvvm_reflect"  # the one way that does not go through the preprocessor


def lower_twins(stage: Stage, plan: Plan, families: Families) -> list[Stage]:
    """The stages that can stand in for this one if they read the same. A higher one might accept what it would not."""
    if stage.kind != CICC or any(word.startswith(_UNTRIED_MODES) for word in stage.cmd):
        return []
    own = _architecture(stage)
    lower = [name for family in families if own in family for name in family[: family.index(own)]]
    alike = [other for other in plan.stages if other.kind == CICC and _options(other) == _options(stage)]
    return [other for name in lower for other in alike if _architecture(other) == name]


def asks_for_architecture(stage: Stage) -> bool:
    return any(_ASKS_FOR_ARCHITECTURE in Path(path).read_bytes() for path in named(stage.reads, ".ii"))


def retargeted(output: bytes, stage: Stage) -> bytes:
    """One of a twin's outputs, as this stage would have written it."""
    target = _architecture(stage).replace("compute", "sm").encode()
    return re.sub(rb"\n\.target sm_\d+\n", b"\n.target %b\n" % target, output, count=1)


def _architecture(stage: Stage) -> str:
    return stage.cmd[stage.cmd.index("-arch") + 1] if "-arch" in stage.cmd else ""


def _options(stage: Stage) -> list[str]:
    return [word for word in stage.cmd if word not in (*stage.files, _architecture(stage))]
