"""What has been measured before, kept in the cache so that even a killed run loses nothing."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from pipeline.compile.builder import Builder
from pipeline.device.device import Device
from pipeline.device.outcome import Outcome
from pipeline.model import space
from pipeline.model.archs import Target
from pipeline.model.gpus import Model
from pipeline.model.op import Candidate, Op, Params, Variant
from pipeline.store.inputs import Inputs
from pipeline.system import files
from pipeline.system.files import own_digest


class Remembered(NamedTuple):
    outcome: Outcome
    inputs: Inputs


class ResultCache:
    """Of one op, built for one target, on one device. The emulator is `gpu`."""

    def __init__(self, builder: Builder, op: Op, device: Device, target: Target, gpu: Model) -> None:
        compiler, recipe = builder.compiler, builder.recipe
        self._cache = compiler.cache
        self._store = compiler.store
        self._op = op
        self._sm = target.sm
        self._workloads = op.tuning.workloads
        # The op's space is left out, so that widening it keeps what has been measured.
        spec = replace(op, tuning=None, variants=None, excluded=None, axes=None, targets=None)
        plain = [files.digest(path) for path in recipe.plain_objects()]
        facts = [
            spec,
            op.tuning.timeout,
            "wrong" in op.tuning.tolerate,
            device.name,
            device.driver,
            gpu,
            plain,
            own_digest(),
        ]
        self._key_for_any_target = compiler.key("trial", recipe.flags(op.nvcc_flags), *facts)
        self._key = files.key(self._key_for_any_target, target)

    def recall(self, candidate: Candidate, final: bool, code: str = "") -> Remembered | None:
        """An outcome is kept twice: with its sources among its inputs, and under a digest of its `code`.

        That digest must cover whatever the target makes a difference to.
        """
        found = self._cache.recall(self._outcome_key(candidate, final, code))
        if not found:
            return None
        return Remembered(files.unpack(found.entry["outcome"], Outcome), found.inputs)

    def remember(self, outcome: Outcome, final: bool, inputs: Inputs, code: str = "") -> None:
        key = self._outcome_key(outcome.candidate, final, code)
        self._cache.remember(key, {"outcome": files.pack(outcome)}, inputs)

    def last_batch(self, candidate: Candidate) -> Sequence[Candidate]:
        """Those that it was built with when it last ran. None, if one of them has left the space."""
        entry = self._store.get(self._batch_key(candidate))
        members = files.unpack(entry["members"], list[Candidate]) if entry else []
        return members if all(map(self._is_in_space, members)) else []

    def set_last_batch(self, candidate: Candidate, batch: Sequence[Candidate]) -> None:
        self._store.put(self._batch_key(candidate), {"members": files.pack(list(batch))})

    def tried(self, variant: Variant) -> Sequence[Candidate]:
        """In the order of the search, so that it can be taken up where it stopped."""
        entry = self._store.get(self._journal_key(variant))
        if not entry:
            return []
        return [Candidate(variant, params) for params in files.unpack(entry["tried"], list[Params])]

    def set_tried(self, variant: Variant, candidates: Iterable[Candidate]) -> None:
        params = [candidate.params for candidate in candidates]
        self._store.put(self._journal_key(variant), {"tried": files.pack(params)})

    def _is_in_space(self, candidate: Candidate) -> bool:
        return candidate.variant in self._op.variants and space.contains(self._op, candidate, self._sm)

    def _outcome_key(self, candidate: Candidate, final: bool, code: str) -> str:
        workloads = self._op.fitting(self._workloads, candidate.variant)
        rule = space.size_rule(self._op, candidate, self._sm)
        return files.key(
            self._key_for_any_target if code else self._key, candidate.id, workloads, str(rule), final, code
        )

    def _batch_key(self, candidate: Candidate) -> str:
        return files.key("batch", self._key, candidate.id)

    def _journal_key(self, variant: Variant) -> str:
        return files.key("journal", self._key, variant)
