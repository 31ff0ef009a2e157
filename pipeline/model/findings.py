"""All that a check can find, and how much each thing matters."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Literal, Self

from msgspec import Struct

from pipeline.errors import PipelineError, located, require_known
from pipeline.model.op import Op

# What becomes of a candidate. The first two failures are expected in a search. The rest are bugs in the kernel.
Status = Literal["ok", "compile", "refused", "wrong", "crash", "timeout", "hazard"]


class Severity(StrEnum):
    FAULT = "fault"  # an error, always
    HAZARD = "hazard"  # the answer was right, and a GPU may forgive it: an error, unless waived or not `strict`
    GAP = "gap"  # something is left unchecked, or fails loudly: a warning, unless it is waived
    SUSPICION = "suspicion"  # never shown. A second look makes it a fault, or drops it


class Values(StrEnum):
    """The kinds of values that checks are derived with, by their names in `waive`."""

    SCALARS = "scalars"
    NEGATIVE = "negative-values"
    LARGE = "large-values"
    TIES = "ties"
    ZEROS = "zeros"
    MASKS = "masked-rows"
    INFINITY = "infinity"
    NAN = "nan"
    UNUSED_NAN = "unused-nan"


class Found(StrEnum):
    """Users write these names in `waive`, so they never change. A candidate that one fails ends as its `status`."""

    severity: Severity
    status: Status

    def __new__(cls, name: str, severity: Severity = Severity.FAULT, status: Status = "hazard") -> Self:
        kind = str.__new__(cls, name)
        kind._value_, kind.severity, kind.status = name, severity, status
        return kind

    WRONG_RESULT = "wrong-result", Severity.FAULT, "wrong"
    CHANGED_INPUT = "changed-input", Severity.FAULT, "wrong"
    STRAY_WRITE = "stray-write", Severity.FAULT, "wrong"
    UNINITIALIZED_MEMORY = "uninitialized-memory", Severity.FAULT, "wrong"
    UNINITIALIZED_MBARRIER = "uninitialized-mbarrier", Severity.FAULT, "wrong"
    RACE = "race", Severity.FAULT, "wrong"
    MISSING_WAIT = "missing-wait", Severity.FAULT, "wrong"
    MISSING_PROXY_FENCE = "missing-proxy-fence", Severity.FAULT, "wrong"
    UNORDERED_STREAM = "unordered-stream", Severity.FAULT, "wrong"
    WRAPPED_OFFSET = "wrapped-offset", Severity.FAULT, "wrong"
    ILLEGAL_ADDRESS = "illegal-address", Severity.FAULT, "crash"
    MISALIGNED_ADDRESS = "misaligned-address", Severity.FAULT, "crash"
    ILLEGAL_INSTRUCTION = "illegal-instruction", Severity.FAULT, "crash"
    DIVERGENT_BARRIER = "divergent-barrier", Severity.FAULT, "crash"
    DEADLOCK = "deadlock", Severity.FAULT, "crash"
    LEAKED_TENSOR_MEMORY = "leaked-tensor-memory", Severity.FAULT, "crash"
    FAILED_ASSERT = "failed-assert", Severity.FAULT, "crash"
    CRASH = "crash", Severity.FAULT, "crash"
    TIMEOUT = "timeout", Severity.FAULT, "timeout"
    REFUSED_LAUNCH = "refused-launch", Severity.FAULT, "refused"
    USELESS_CHECK = "useless-check", Severity.FAULT, "wrong"

    # The emulator's findings.cpp has these names too, and those of the suspicions.
    SHUFFLE_AS_BARRIER = "shuffle-as-barrier", Severity.HAZARD
    VARIABLE_RACE = "variable-race", Severity.HAZARD
    LUCKY_ALIGNMENT = "lucky-alignment", Severity.HAZARD
    ARRAY_OVERRUN = "array-overrun", Severity.HAZARD
    UNSEEN_PHASE = "unseen-phase", Severity.HAZARD
    MISSING_FENCE = "missing-fence", Severity.HAZARD
    UNDEFINED_BEHAVIOR = "undefined-behavior", Severity.HAZARD
    EARLY_ACCESS = "early-access", Severity.HAZARD, "wrong"  # a race, unless callers promise otherwise

    LOOSE_TOLERANCE = "loose-tolerance", Severity.GAP
    REFUSED_LAYOUT = "refused-layout", Severity.GAP
    REFUSED_SIZE = "refused-size", Severity.GAP
    REFUSED_GPU = "refused-gpu", Severity.GAP
    UNCHECKED_GPU = "unchecked-gpu", Severity.GAP
    UNCHECKED_LAYOUT = "unchecked-layout", Severity.GAP
    UNCHECKED_SIZE = "unchecked-size", Severity.GAP
    UNLAUNCHED_KERNEL = "unlaunched-kernel", Severity.GAP
    UNCAPTURABLE = "uncapturable", Severity.GAP, "refused"

    SKIPPED_BARRIER = "skipped-barrier", Severity.SUSPICION
    EARLY_EXIT = "early-exit", Severity.SUSPICION

    def is_error(self, op: Op) -> bool:
        is_unexcused_hazard = self.severity == Severity.HAZARD and op.strict and self not in op.waive
        return self.severity == Severity.FAULT or is_unexcused_hazard

    def is_warning(self, op: Op) -> bool:
        return self.severity != Severity.SUSPICION and not self.is_error(op) and self not in op.waive


class Finding(Struct, frozen=True):
    kind: Found
    message: str

    def __str__(self) -> str:
        """The name ends the first line, as a compiler's warnings have it."""
        first, *rest = self.message.split("\n")
        lines = [f"{first} [{self.kind}]", *rest]
        if self.kind.severity in (Severity.HAZARD, Severity.GAP):
            lines.append(
                f'  To accept this {self.kind.severity}, put in op.toml: waive = {{ {self.kind} = "<reason>" }}'
            )
        return "\n".join(lines)


def report(op: Op, found: list[Finding]) -> list[str]:
    """Raises for the errors among them, or gives the summary's lines for the warnings."""
    if errors := [str(finding) for finding in found if finding.kind.is_error(op)]:
        raise PipelineError("\n".join(errors))
    return [f"warning: {finding}" for finding in found if finding.kind.is_warning(op)]


def waivers(table: Mapping[str, str]) -> dict[str, str]:
    """op.toml's `waive`, validated."""
    waivable = [kind.value for kind in Found if kind.severity in (Severity.HAZARD, Severity.GAP)]
    with located("waive"):
        for name, reason in table.items():
            if name in list(Found) and Found(name).severity == Severity.FAULT:
                raise PipelineError(f"{name} is a fault, and only a hazard or a gap can be waived")
            require_known("hazard, gap or kind of values", [name], [*waivable, *Values])
            if not reason.strip():
                raise PipelineError(f"{name} needs a reason")
    return dict(table)
