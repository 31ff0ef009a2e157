"""A plan for one of a call's architectures, whose stages then serve the whole call from the cache.

A call for that architecture alone would not: the list of them is in every stage's input.
"""

from msgspec.structs import replace

from pipeline.nvcc.plan import CICC, CUDAFE, FATBINARY, HOST, Plan, Stage, named

_STUB = ".stub.c"


def narrowed(plan: Plan, architecture: str) -> Plan:
    """`architecture` is a virtual one, such as compute_80."""
    compilers = [stage for stage in plan.stages if stage.kind == CICC]
    kept = [stage for stage in compilers if architecture in stage.cmd]
    if len(kept) != 1 or len(compilers) == 1 or not any(stage.kind == CUDAFE for stage in plan.stages):
        return plan
    others = [stage for stage in compilers if stage not in kept]
    # The host code includes the stub of one architecture, by name.
    (own_stub,) = named(kept[0].writes, _STUB)
    (included,) = (path for stage in plan.stages if stage.kind == HOST for path in named(stage.reads, _STUB))
    lost = {path for stage in others for path in [*named(stage.reads, ".ii"), *stage.writes]} - {included}
    stages = []
    for stage in plan.stages:
        if stage in kept:
            stages.append(_renamed(stage, own_stub, included))
        elif stage.kind == FATBINARY:
            stages.append(_without(stage, lost))
        elif lost.isdisjoint(stage.files):
            stages.append(stage)
        else:
            lost.update(set(stage.writes) - {included})
    return replace(plan, stages=tuple(stages))


def _renamed(stage: Stage, old: str, new: str) -> Stage:
    cmd, writes = (tuple(new if word == old else word for word in words) for words in (stage.cmd, stage.writes))
    return replace(stage, cmd=cmd, writes=writes)


def _without(fatbinary: Stage, lost: set[str]) -> Stage:
    cmd = tuple(word for word in fatbinary.cmd if not word.endswith(tuple(lost)))
    return replace(fatbinary, cmd=cmd, reads=tuple(path for path in fatbinary.reads if path not in lost))
