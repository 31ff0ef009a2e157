"""The last word on an op: what ships is run, and the finished package is called."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from pipeline.compile.candidates import Candidates
from pipeline.compile.objects import by_entry, objects_in
from pipeline.compile.objects import shipped as listed_as_shipped
from pipeline.device.device import Device, Emulator
from pipeline.device.outcome import Failure, Outcome
from pipeline.device.pools import Pools
from pipeline.errors import CannotEmulate, PipelineError
from pipeline.model import findings
from pipeline.model.archs import Backend, Target
from pipeline.model.findings import Finding, Found
from pipeline.model.op import Candidate, Op, Variant, label
from pipeline.nvcc import cmdline
from pipeline.project import layout
from pipeline.store.inputs import Inputs, merged
from pipeline.system import jobs
from pipeline.verify.builds import Shipping
from pipeline.verify.evaluator import Evaluator, Runner


class Verdict(NamedTuple):
    inputs: Inputs  # what it rests on
    notes: list[str]


def verify(candidates: Candidates, devices: Sequence[Device], pools: Pools, folder: Path) -> Verdict:
    """Raises if anything is wrong. The emulator runs beside any GPU, since it sees bugs that a GPU hides."""
    op = candidates.op
    reviewed = _review(op, devices[0], pools)
    places = [(device, target) for device in devices if device.is_gpu for target in device.targets_for(op)]
    on_gpus = {target.dotted for _, target in places}
    notes = []
    # Machine code and PTX for one architecture come from the same PTX.
    for target in {
        target.dotted: target for target in sorted(op.targets, key=lambda target: (target.sm, not target.ptx))
    }.values():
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
            return _run_all(evaluator, list(shipped[evaluator.target]))
        except CannotEmulate:
            if evaluator.target.dotted not in on_gpus:
                raise
            return []

    # In order, so that a bug which all architectures have is always reported for the same one.
    outcomes = [run(evaluator) for evaluator in evaluators]
    warnings: dict[Found, str] = {}
    for evaluator, passed in zip(evaluators, outcomes, strict=True):
        warnings |= evaluator.warnings(passed, known=warnings)
    inputs = merged([reviewed.inputs, *(evaluator.inputs for evaluator in evaluators)])
    return Verdict(inputs, [*reviewed.notes, *notes, *warnings.values()])


def call_package(op: Op, device: Device, pools: Pools, package: Path) -> Inputs:
    """Raises if a check is wrong when it is called as users will."""
    runner = Runner(op, device, device.targets_for(op)[0], pools.runners(device))

    def call(variant: Variant) -> None:
        try:
            runner.check_package(variant, package)
        except Failure as failure:
            raise PipelineError(f"{op.name} {label(variant)} is wrong in the finished package: {failure}") from None

    jobs.parallel(call, op.variants)
    return runner.inputs


def _review(op: Op, device: Device, pools: Pools) -> Verdict:
    """Runs the reference on each check, to see that it can fail. The device need not be able to run the op."""
    runner = Runner(op, device, min(op.targets), pools.runners(device))
    found: dict[tuple[str, Found], Finding] = {}
    for variant, by_place in zip(op.variants, jobs.parallel(runner.review, op.variants), strict=True):
        for_variant = f" for {label(variant)}" if variant else ""
        # Variants mostly have the same to say, so the first speaks for all.
        for place, remarks in by_place.items():
            for remark in remarks:
                verb = " can tell nothing" if remark.kind == Found.USELESS_CHECK else ""
                message = f"{op.file}: {place}{verb}{for_variant}: {remark.message}"
                found.setdefault((place, remark.kind), Finding(remark.kind, message))
    return Verdict(runner.inputs, findings.report(op, list(found.values())))


def _run_all(evaluator: Evaluator, shipped: Sequence[Candidate]) -> list[Outcome]:
    # A GPU takes a variant's candidates together, so that they share their arguments.
    groups = _by_variant(shipped) if evaluator.device.is_gpu else [[candidate] for candidate in shipped]
    return [outcome for passed in jobs.parallel(partial(_run, evaluator), groups) for outcome in passed]


def _by_variant(candidates: Sequence[Candidate]) -> list[list[Candidate]]:
    groups: defaultdict[str, list[Candidate]] = defaultdict(list)
    for candidate in candidates:
        groups[label(candidate.variant)].append(candidate)
    return list(groups.values())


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
    objects = by_entry(candidates.builder.compiler, paths)
    found: defaultdict[Target, dict[Candidate, Shipping]] = defaultdict(dict)
    for entry in listed_as_shipped(candidates.op):
        found[entry.target][entry.candidate] = Shipping(objects[entry.symbol], entry.symbol)
    return found
