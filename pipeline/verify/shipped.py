"""The last word on an op: what ships is run, and the finished package is called."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from pipeline.codegen import kernel
from pipeline.compile.candidates import Candidates
from pipeline.compile.objects import by_entry, objects_in, read
from pipeline.compile.objects import shipped as listed_as_shipped
from pipeline.device.device import Device, Emulator, gpus
from pipeline.device.outcome import Failure, Outcome
from pipeline.device.pools import Pools
from pipeline.errors import CannotEmulate, PipelineError
from pipeline.model import findings
from pipeline.model.archs import Backend, Target
from pipeline.model.findings import Finding, Found
from pipeline.model.op import Candidate, Variant, label
from pipeline.nvcc import cmdline
from pipeline.project import layout
from pipeline.store.inputs import Inputs, merged
from pipeline.system import jobs
from pipeline.unity import splitter
from pipeline.verify import check, compare, coverage, layouts
from pipeline.verify.builds import Shipping
from pipeline.verify.evaluator import Evaluator


class Verdict(NamedTuple):
    inputs: Inputs  # what it rests on
    notes: list[str]


def verify(candidates: Candidates, devices: Sequence[Device], pools: Pools, folder: Path) -> Verdict:
    """Raises if anything is wrong. The emulator runs beside any GPU, since it sees bugs that a GPU hides."""
    op = candidates.op
    reviewed = _review(Evaluator(candidates, devices[0], min(op.targets), pools, folder))
    places = [(gpu, target) for gpu in gpus(devices) for target in gpu.targets_for(op)]
    on_gpus = {target.dotted for _, target in places}
    notes = []
    # Machine code and PTX for one architecture come from the same PTX, so the first stands for both.
    distinct = {target.dotted: target for target in sorted(op.targets, key=lambda one: (one.sm, not one.ptx))}
    for target in distinct.values():
        if not (why := op.no_emulator.get(str(target))):
            places.append((Emulator(), target))
        elif target.dotted not in on_gpus:
            notes.append(f"not verified: {op.name} for {target}: {why}")
    is_optimised_later = cmdline.is_link_time_optimised(candidates.builder.recipe.flags(op.nvcc_flags))
    if is_optimised_later and any(target.dotted not in on_gpus for _, target in places):
        notes.append(f"verified without LTO: {op.name}: the emulator ran its PTX from before link-time optimisation")

    shipped = _shipped_by_target(candidates)
    evaluators = [Evaluator(candidates, device, target, pools, folder, shipped[target]) for device, target in places]

    def run(evaluator: Evaluator) -> list[Outcome]:
        try:
            groups = evaluator.device.groups(shipped[evaluator.target])
            return [outcome for passed in jobs.parallel(partial(_run, evaluator), groups) for outcome in passed]
        except CannotEmulate:
            if evaluator.target.dotted not in on_gpus:
                raise
            return []

    # In order, so that a bug which all architectures have is always reported for the same one.
    outcomes = [run(evaluator) for evaluator in evaluators]
    warnings: dict[Found, str] = {}
    for evaluator, passed in zip(evaluators, outcomes, strict=True):
        warnings |= evaluator.warnings(passed, known=warnings)
    emulated = [pair for pair in zip(evaluators, outcomes, strict=True) if pair[1] and not pair[0].device.has_clock]
    objects = [
        (one.object, evaluator.target) for evaluator, _ in emulated for one in shipped[evaluator.target].values()
    ]
    notes += findings.report(op, coverage.unlaunched(op, objects, [one for _, passed in emulated for one in passed]))
    inputs = merged([reviewed.inputs, *(evaluator.inputs for evaluator in evaluators)])
    return Verdict(inputs, [*reviewed.notes, *notes, *warnings.values()])


def call_package(evaluator: Evaluator, package: Path) -> Inputs:
    """Raises if a check is wrong when it is called as users will."""
    op = evaluator.op

    def call(variant: Variant) -> None:
        try:
            with evaluator.worker(variant, [package]) as worker:
                for workload in op.fitting(op.checks, variant):
                    worker.call(check.check_package, worker.checked(workload), package, bool(evaluator.device.seats))
        except Failure as failure:
            raise PipelineError(f"{op.name} {label(variant)} is wrong in the finished package: {failure}") from None

    jobs.parallel(call, op.variants)
    return evaluator.inputs


def as_compiled(candidates: Candidates, target: Target) -> dict[Candidate, Shipping]:
    """The defaults as `compile` makes them, though perhaps before it has, and so for no other architecture."""
    op = candidates.op
    narrow = Candidates(candidates.builder, op, candidates.defaults, only=target)
    wanted = {default: targets for default, targets in candidates.defaults.items() if target in targets}
    compiled = splitter.compile_all(narrow, wanted).values()
    objects = by_entry(
        candidates.builder.compiler, (replace(one, inputs=narrow.origins(one.inputs)) for one in compiled)
    )
    symbols = {default: kernel.entry(op, default) for default in candidates.defaults_for(target)}
    return {default: Shipping(objects[symbol], symbol) for default, symbol in symbols.items()}


def _review(evaluator: Evaluator) -> Verdict:
    """Runs the reference on each check, to see that it can fail. The device need not be able to run the op."""
    op = evaluator.op
    found: dict[tuple[str, Found], Finding] = {}
    reviews = jobs.parallel(partial(_review_variant, evaluator), op.variants)
    for variant, by_place in zip(op.variants, reviews, strict=True):
        for_variant = f" for {label(variant)}" if variant else ""
        # Variants mostly have the same to say, so the first speaks for all.
        for place, remarks in by_place.items():
            for remark in remarks:
                verb = " can tell nothing" if remark.kind == Found.USELESS_CHECK else ""
                message = f"{op.file}: {place}{verb}{for_variant}: {remark.message}"
                found.setdefault((place, remark.kind), Finding(remark.kind, message))
    return Verdict(evaluator.inputs, findings.report(op, list(found.values())))


def _review_variant(evaluator: Evaluator, variant: Variant) -> dict[str, list[Finding]]:
    """What is amiss with the checks themselves, by their place in op.toml."""
    op = evaluator.op
    found = {}
    with evaluator.worker(variant) as worker:
        for number, declared in enumerate(op.checks):
            for trial in map(worker.checked, op.fitting((declared,), variant)):
                worker.prepare(trial)
                found[f"checks[{number}]"] = worker.process.call(compare.review, trial, timeout=jobs.current().timeout)
    if not op.calling(op.checks, variant):
        found["checks"] = [Finding(Found.USELESS_CHECK, "all their results are empty, so no kernel runs. Add one")]
    for written, other in layouts.unchecked_aliases(op, variant):
        why = f"no check lets {written} and {other} be one contiguous tensor. Add one that gives them one shape"
        found["may_alias"] = [Finding(Found.USELESS_CHECK, why)]
    return found


def _run(evaluator: Evaluator, group: Sequence[Candidate]) -> list[Outcome]:
    passed = []
    with evaluator.reserved(group[0].variant):
        for outcome in evaluator.evaluate(group):
            if not outcome.passed:
                cause = f"for {evaluator.target}, {outcome.cause}"
                raise evaluator.error(replace(outcome, cause=cause), "shipped candidate")
            passed.append(outcome)
    return passed


def _shipped_by_target(candidates: Candidates) -> dict[Target, dict[Candidate, Shipping]]:
    name = candidates.op.name
    paths = objects_in(layout.objects(name), layout.dispatch(name) / Backend.REAL)
    objects = by_entry(candidates.builder.compiler, map(read, paths))
    found: defaultdict[Target, dict[Candidate, Shipping]] = defaultdict(dict)
    for entry in listed_as_shipped(candidates.op):
        # Winners come after the defaults, and a candidate may be both.
        found[entry.target][entry.candidate] = Shipping(objects[entry.symbol], entry.symbol, entry.is_winner)
    return found
