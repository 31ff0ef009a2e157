"""The conditions that winners would be measured under now.

Tuning files store these digests, so whatever changes how one is computed makes every such file stale.
"""

from collections.abc import Iterable

from pipeline.compile.candidates import Candidates
from pipeline.model.op import Op, Variant
from pipeline.model.winner import Winner
from pipeline.store.inputs import Inputs
from pipeline.system import files
from pipeline.tune.fingerprint import Fingerprints
from pipeline.tune.tuning_file import Provenance

_DIGITS = 16


class CurrentProvenance:
    """Of one op. Ask once its defaults and the plain sources have been compiled."""

    def __init__(self, candidates: Candidates) -> None:
        self._op = op = candidates.op
        self._nvcc = candidates.builder.toolchain(op.nvcc_flags).version
        self._fingerprints = Fingerprints(candidates)

    @property
    def inputs(self) -> Inputs:
        """What the answers so far were made from."""
        return self._fingerprints.inputs

    def provenance(self, variant: Variant, sm: int, winners: Iterable[Winner], driver: str = "") -> Provenance:
        """On a GPU of this compute capability."""
        fingerprint = self._fingerprints.of(variant, sm, [winner.candidate.params for winner in winners])
        return Provenance(_space_digest(self._op, variant), self._nvcc, driver, fingerprint[:_DIGITS])


def _space_digest(op: Op, variant: Variant) -> str:
    """Of all in op.toml that could change a search's result."""
    tuning = op.tuning
    workloads = op.fitting(tuning.workloads, variant)
    restrictions = (*tuning.restrictions, *tuning.size_restrictions)
    return files.key(tuning.params, restrictions, tuning.budget, workloads)[:_DIGITS]
