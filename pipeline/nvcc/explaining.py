"""What the cache would do with each stage of a plan, for `doit why`. Only the preprocessor is run."""

from pipeline.nvcc.keys import Ingredients
from pipeline.nvcc.plan import PREPROCESS, VERIFY, Plan, Stage
from pipeline.nvcc.stages import Stages
from pipeline.nvcc.trail import Trail
from pipeline.system.changes import differences


def explain(plan: Plan, stages: Stages, old: Trail) -> list[str]:
    lines = []
    labels = plan.labels()
    pending: set[Stage] = set()  # those whose outputs are unknown until they have run
    for stage, label in labels.items():
        awaited = [labels[other] for other in plan.before(stage) if other in pending and other.writes]
        if awaited:
            pending.add(stage)
            lines.append(f"{label}: runs if the output of {', '.join(awaited)} changes")
            continue
        if stage.kind == VERIFY:
            continue
        request = stages.request(stage)
        changed = causes(old.keys.get(label), request.ingredients)
        if stage.kind == PREPROCESS:
            stages.obtain(request)
            if changed:
                lines.append(f"{label}: {changed}")
        elif stage.reads_source:
            pending.add(stage)
            lines.append(f"{label}: runs: {changed or 'its source changed'}")
        elif stages.restore(request):
            lines.append(f"{label}: cached")
        else:
            pending.add(stage)
            lines.append(f"{label}: runs: {changed or 'it is not in the cache'}")
    return lines


def causes(old: Ingredients | None, new: Ingredients) -> str:
    """Names each ingredient that differs. Empty if none does."""
    if not old:
        return "it is new"
    return ", ".join(differences(old, new))
