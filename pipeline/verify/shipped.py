"""The last word on an op: what ships is run, and the finished package is called."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from pipeline.codegen import kernel
from pipeline.compile.candidates import Candidates
from pipeline.compile.objects import Shipped, by_entry, linked_objects, read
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
from pipeline.store.inputs import Inputs, merged
from pipeline.system import jobs
from pipeline.unity import splitter
from pipeline.verify import check, compare, coverage, layouts, served
from pipeline.verify.builds import Shipping
from pipeline.verify.evaluator import Evaluator


class Verdict(NamedTuple):
    inputs: Inputs  # what it rests on
    notes: list[str]
    by_gpu: Sequence[served.Served] = ()


def verify(candidates: Candidates, devices: Sequence[Device], pools: Pools, folder: Path) -> Verdict:
    """Raises if anything is wrong. The emulator runs beside any GPU, since it sees bugs that a GPU hides."""
    op = candidates.op
    reviewed = _review(Evaluator(candidates, devices[0], min(op.targets), pools, folder))
    listed = listed_as_shipped(op)
    shipping = _shipping_by_target(candidates, listed)
    on_gpus = [
        Evaluator(candidates, gpu, target, pools, folder, shipping[target])
        for gpu in gpus(devices)
        for target in gpu.targets_for(op)
    ]
    passed = [(evaluator, _run_on_gpu(evaluator, list(shipping[evaluator.target]))) for evaluator in on_gpus]
    ran_on_gpu = {evaluator.target.dotted for evaluator in on_gpus}

    emulating = {
        target: Evaluator(candidates, Emulator(), target, pools, folder, shipping[target])
        for target in op.emulated_targets
    }
    unverified = {target: why for target in op.targets if (why := op.no_emulator.get(str(target)))}
    runs = served.Runs(op, listed)
    # In order, so that a bug which all GPUs have is always reported for the same one.
    for target, gpu in served.places(op, listed):
        try:
            if target not in unverified:
                evaluator = emulating[target].as_gpu(gpu)
                passed.append((evaluator, runs.run(evaluator)))
        except CannotEmulate as error:
            if target.dotted not in ran_on_gpu:
                raise
            unverified |= {
                one: f"the emulator can't run {error.what}" for one in op.targets if one.dotted == target.dotted
            }

    notes = _remarks(candidates, unverified, ran_on_gpu)
    emulated = [(evaluator, outcomes) for evaluator, outcomes in passed if not evaluator.device.has_clock]
    objects = [
        (one.object, target) for target in {one.target for one, _ in emulated} for one in shipping[target].values()
    ]
    unlaunched = coverage.unlaunched(op, objects, [one for _, outcomes in emulated for one in outcomes])
    notes += [*findings.report(op, [*unlaunched, *runs.gaps()]), *_warnings(passed)]
    inputs = merged([reviewed.inputs, *(evaluator.inputs for evaluator, _ in passed)])
    return Verdict(inputs, [*reviewed.notes, *notes], list(runs.served(unverified)))


def _remarks(candidates: Candidates, unverified: dict[Target, str], ran_on_gpu: set[str]) -> list[str]:
    op = candidates.op
    left = {target.dotted: target for target in reversed(op.targets) if target.dotted not in ran_on_gpu}
    notes = [
        f"not verified: {op.name} for {one}: {unverified[one]}" for one in sorted(left.values()) if one in unverified
    ]
    is_optimised_later = cmdline.is_link_time_optimised(candidates.builder.recipe.flags(op.nvcc_flags))
    if is_optimised_later and any(target not in unverified for target in left.values()):
        notes.append(f"verified without LTO: {op.name}: the emulator ran its PTX from before link-time optimisation")
    return notes


def _warnings(passed: Sequence[tuple[Evaluator, list[Outcome]]]) -> list[str]:
    """The first of each kind. Only the size at which launches are refused is given again, where a GPU has another."""
    known: set[Found] = set()
    lines: dict[str, str] = {}
    for evaluator, outcomes in passed:
        found = evaluator.warnings(outcomes, known if evaluator.is_own_gpu else known - {Found.REFUSED_SIZE})
        known |= found.keys()
        for line in found.values():
            lines.setdefault(line, line if evaluator.is_own_gpu else f"{line}\n  This is as {evaluator.gpu}")
    return list(lines.values())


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


def _run_on_gpu(evaluator: Evaluator, candidates: Sequence[Candidate]) -> list[Outcome]:
    def run(group: Sequence[Candidate]) -> list[Outcome]:
        passed = []
        with evaluator.reserved(group[0].variant):
            for outcome in evaluator.evaluate(group):
                if not outcome.passed:
                    raise evaluator.shipping_error(outcome)
                passed.append(outcome)
        return passed

    return [outcome for passed in jobs.parallel(run, evaluator.device.groups(candidates)) for outcome in passed]


def _shipping_by_target(candidates: Candidates, listed: Sequence[Shipped]) -> dict[Target, dict[Candidate, Shipping]]:
    paths = linked_objects(candidates.op, Backend.REAL)
    objects = by_entry(candidates.builder.compiler, map(read, paths))
    found: defaultdict[Target, dict[Candidate, Shipping]] = defaultdict(dict)
    for entry in listed:
        # Winners come after the defaults, and a candidate may be both.
        found[entry.target][entry.candidate] = Shipping(objects[entry.symbol], entry.symbol, entry.is_winner)
    return found
