"""Tuning one op: every variant, on every device that can run it."""

import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from pipeline.compile.candidates import Candidates
from pipeline.device.device import Device, gpus
from pipeline.device.pools import Pools
from pipeline.model.archs import Target
from pipeline.model.op import Candidate
from pipeline.model.winner import Winner
from pipeline.project import layout
from pipeline.store.inputs import Inputs, Watch, merged
from pipeline.system import jobs
from pipeline.tune import t4, tuning_file
from pipeline.tune.fingerprints import Fingerprints
from pipeline.tune.tuner import Tuner
from pipeline.tune.tuning_file import Tuned
from pipeline.verify import shipped
from pipeline.verify.builds import Shipping
from pipeline.verify.evaluator import Evaluator


class OpTuner:
    def __init__(self, candidates: Candidates, devices: Sequence[Device], pools: Pools, folder: Path) -> None:
        self._op = candidates.op
        self._candidates = candidates
        self._devices = devices
        self._pools = pools
        self._folder = folder
        self._evaluators: list[Evaluator] = []
        self._tuners: list[Tuner] = []
        self._fingerprints = Fingerprints(candidates)
        self._file_lock = threading.Lock()

    def run(self, log: Path) -> None:
        """The log is written even after a failure, which is when it is most wanted."""
        winners: list[Winner] = []
        try:
            if self._devices[0].has_clock:
                winners = self._on_gpus()
            else:
                self._on_emulator(self._devices[0])
        finally:
            t4.write(log, self._op.name, self._logged_results(), winners)

    def inputs(self) -> Inputs:
        """The tuning files count, so that deleting one tunes again."""
        paths = [tuning_file.path_for(self._op, gpu.name) for gpu in gpus(one.device for one in self._evaluators)]
        written = Watch().inputs(path for path in paths if path.exists())
        return written | self._fingerprints.inputs | merged(evaluator.inputs for evaluator in self._evaluators)

    def lacked_memory(self) -> bool:
        return any(tuner.lacked_memory for tuner in self._tuners if tuner.device.has_clock)

    def notes(self) -> list[str]:
        name = self._op.name
        outcomes = [outcome for tuner in self._tuners for outcome in tuner.outcomes.values()]
        counts = Counter(outcome.status for outcome in outcomes)
        notes = [
            f"tolerated: {count} of {name}'s candidates ended as '{status}'; see {layout.tuning(name)}"
            for status, count in counts.items()
            if self._op.tuning.tolerates(status)
        ]
        if unchecked := [candidate for tuner in self._tuners for candidate in tuner.unchecked()]:
            why = "no check has sizes that their restrictions allow"
            notes.append(f"not tried: {len(unchecked)} of {name}'s candidates, such as {unchecked[0]}, since {why}")
        if self.lacked_memory():
            notes.append(f"out of memory: some of {name}'s candidates found none, so the next run tries them again")
        if self._evaluators:
            notes += self._evaluators[-1].warnings(outcomes).values()
        return notes

    def _evaluator(self, device: Device, target: Target, shipping: Mapping[Candidate, Shipping] = {}) -> Evaluator:
        self._evaluators.append(Evaluator(self._candidates, device, target, self._pools, self._folder, shipping))
        return self._evaluators[-1]

    def _on_gpus(self) -> list[Winner]:
        evaluators = [self._evaluator(gpu, target) for gpu in self._devices for target in gpu.targets_for(self._op)]
        self._tuners = [Tuner(evaluator, variant) for variant in self._op.variants for evaluator in evaluators]
        return [winner for found in jobs.parallel(self._tune_and_record, self._tuners) for winner in found]

    def _on_emulator(self, emulator: Device) -> None:
        """With the code of the lowest architecture. This only verifies candidates, and none of them wins."""
        if not self._op.emulated_targets:
            return
        target = self._op.emulated_targets[0]
        evaluator = self._evaluator(emulator, target, shipped.as_compiled(self._candidates, target))
        self._tuners = [Tuner(evaluator, variant) for variant in self._op.variants]
        jobs.parallel(Tuner.start, self._tuners)
        # Here compiling is all the cost, so variants share their unity builds.
        evaluator.build_ahead([one for tuner in self._tuners for one in tuner.sure_to_try()], jobs.current().width)
        jobs.parallel(Tuner.finish, self._tuners)

    def _tune_and_record(self, tuner: Tuner) -> list[Winner]:
        """Only a GPU's winners are recorded, and so only they can make a search needless."""
        device = tuner.device
        path = tuning_file.path_for(self._op, device.name)
        old = next(tuning_file.read(path).matching([tuner.variant]), None) if path.exists() else None
        # Even with nothing to compare, the sources are read now, so that an edit during the search isn't recorded.
        now = self._fingerprints.provenance(tuner.variant, device.sm, old.winners if old else (), device.driver)
        is_settled = old and old.provenance.driver == now.driver and not old.provenance.lacked_memory
        if old and is_settled and not old.provenance.changes(now):
            tuner.resume()  # only so that the log has what was measured
            return []
        winners = tuner.run()
        if winners:
            now = self._fingerprints.provenance(tuner.variant, device.sm, winners, device.driver)
            now = replace(now, lacked_memory=tuner.lacked_memory)
            with self._file_lock:
                tuning_file.update(path, device.name, device.sm, Tuned(tuner.variant, now, winners))
        return winners

    def _logged_results(self) -> list[t4.Result]:
        rows = []
        for tuner in self._tuners:
            for candidate, outcome in tuner.outcomes.items():
                rows.append(t4.result(outcome, tuner.device, tuner.workloads, is_default=candidate in tuner.defaults))
        return rows
